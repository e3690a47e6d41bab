"""Keeps one ProvisioningRequest for each open check, and copies its outcome to the Workload."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import copy

from moorage_shim.kube.decoding import decoder
from moorage_shim.kube.errors import ConflictError, ForbiddenError, InvalidError, NotFoundError
from moorage_shim.kube.meta import Object
from moorage_shim.kube.watch import Watch
from moorage_shim.plugin import Host
from moorage_shim.work_queue import WorkQueue
from moorage_shim.workloads import writes
from moorage_shim.workloads.api import names
from moorage_shim.workloads.api.checks import (
    PROVISIONING_CONTROLLER,
    AdmissionCheck,
    ProvisioningConfig,
    ProvisioningRequest,
)
from moorage_shim.workloads.api.conditions import Type
from moorage_shim.workloads.api.names import POD_TEMPLATES, PROVISIONING_REQUESTS
from moorage_shim.workloads.api.workload import CheckState, Json, State, Workload
from moorage_shim.workloads.provisioning.order import Order, owned_by
from moorage_shim.workloads.view import View

WORKERS = 4
_UNSEEN_SECONDS = 5.0  # a request may come and go before the watch of a new CRD has begun
_CONFIG_KIND = "ProvisioningRequestConfig"


class Provisioning:
    """Like an outside controller, it touches only its own checks' states in a Workload."""

    def __init__(self, host: Host, view: View, workloads: Mapping[str, Workload]) -> None:
        self._host, self._client, self._view, self._workloads = host, host.client, view, workloads
        #: By the key of their Workload, then by name.
        self._requests: dict[str, dict[str, ProvisioningRequest]] = {}
        self.checks = WorkQueue(self._reconcile_check, 1)
        self.queue = WorkQueue(self._reconcile, WORKERS)
        self.watch = Watch(
            host.client,
            PROVISIONING_REQUESTS,
            ProvisioningRequest,
            self._on_request,
            label_selector=names.MANAGED,
            optional=True,
        )

    def review(self) -> None:
        """A check or a config has changed, or writes are allowed from now on."""
        for name in self._view.checks:
            self.checks.add(name)
        for key in (*self._requests, *self._workloads):
            self.on_workload(key)

    def on_workload(self, key: str) -> None:
        workload = self._workloads.get(key)
        if key in self._requests or (workload and workload.status.admission_checks):
            self.queue.add(key)

    def _on_request(self, old: ProvisioningRequest | None, new: ProvisioningRequest | None) -> None:
        for request in filter(None, (old, new)):
            meta, owner = request.metadata, request.metadata.controller
            if not (owner and owner.kind == "Workload"):
                continue
            key = f"{meta.namespace}/{owner.name}"
            requests = self._requests.pop(key, {}) | {meta.name: request}
            if request is old:
                del requests[meta.name]
            if requests:
                self._requests[key] = requests
            self.queue.add(key)

    def _config_of(self, check: AdmissionCheck) -> ProvisioningConfig | None:
        ref = check.spec.parameters
        is_config = (ref.api_group, ref.kind) == (names.GROUP, _CONFIG_KIND)
        return self._view.provisioning_configs.get(ref.name) if is_config else None

    def _own_check(self, name: str) -> AdmissionCheck | None:
        check = self._view.checks.get(name)
        return check if check and check.spec.controller_name == PROVISIONING_CONTROLLER else None

    async def _reconcile_check(self, name: str) -> None:
        if not (check := self._own_check(name)):
            return
        status, is_active = copy(check.status), self._config_of(check) is not None
        reason, message = "Active", "The admission check is active"
        if not is_active:
            reason = "BadParametersRef"
            message = f"spec.parameters names no existing {_CONFIG_KIND} of {names.GROUP}"
        status.set(Type.ACTIVE, is_active, reason, message, time.time(), check.metadata.generation)
        if write := writes.status(names.ADMISSION_CHECKS, check.metadata, check.status, status):
            await write.send(self._client)

    async def _reconcile(self, key: str) -> None:
        await self.watch.synced.wait()
        if not self._host.serves(key.partition("/")[0]):
            return
        workload, requests = self._workloads.get(key), self._requests.get(key, {})
        orders = list(self._orders(workload)) if workload else []
        for request in requests.values():
            if not self._is_needed(request, workload, orders):
                if not request.metadata.deletion_timestamp:
                    await writes.delete(PROVISIONING_REQUESTS, request.metadata).send(self._client)
                return  # Its successor may have the same name.
        for order in orders:
            if order.check.state not in (State.PENDING, State.READY):
                continue
            if order.name in requests:
                if await self._report(order, order.outcome(requests[order.name], time.time())):
                    return
            elif order.check.state == State.PENDING:
                await self._place(order)
                self.queue.add_after(key, _UNSEEN_SECONDS)

    def _orders(self, workload: Workload) -> Iterator[Order]:
        for state in workload.status.admission_checks if _holds_quota(workload) else ():
            if (check := self._own_check(state.name)) and (config := self._config_of(check)):
                yield Order(workload, state, config.spec, self._view)

    @staticmethod
    def _is_needed(
        request: ProvisioningRequest, workload: Workload | None, orders: list[Order]
    ) -> bool:
        """A job that runs keeps its nodes, even if its check or its config has gone."""
        owner = request.metadata.controller
        runs = workload and _holds_quota(workload) and workload.status.true(Type.ADMITTED)
        if runs and workload and owner and owner.uid == workload.metadata.uid:
            return True
        return any(order.is_served_by(request) for order in orders)

    async def _place(self, order: Order) -> None:
        if not (groups := order.groups()):
            ready = order.saying(State.READY, "It asks for no managed resource", time.time())
            await self._report(order, ready)
            return
        client, namespace = self._client, order.workload.metadata.namespace
        with suppress(NotFoundError):
            path = PROVISIONING_REQUESTS.path(namespace, order.name)
            if order.is_served_by(await client.get(path, ProvisioningRequest)):
                return  # The watch is about to bring it.
        try:
            made = [await self._put_template(order.pod_template(group)) for group in groups]
            reply = await client.create(
                PROVISIONING_REQUESTS.path(namespace), order.request(groups)
            )
        except (ConflictError, ForbiddenError, InvalidError, NotFoundError) as error:
            message = f"Cannot create the ProvisioningRequest {order.name}: {error}"
            await self._report(order, order.saying(State.PENDING, message, time.time()))
            raise
        request = decoder(Object)(reply).metadata
        owners = owned_by(PROVISIONING_REQUESTS.api_version, "ProvisioningRequest", request)
        for path in made:
            await client.patch(path, {"metadata": {"ownerReferences": owners}})

    async def _put_template(self, manifest: Json) -> str:
        """One that is left from an earlier request is replaced. Returns its path."""
        client, meta = self._client, manifest["metadata"]
        path = POD_TEMPLATES.path(meta["namespace"], meta["name"])
        with suppress(NotFoundError):
            if names.MANAGED in (old := (await client.get(path, Object)).metadata).labels:
                await client.delete(path, old.uid)
        await client.create(POD_TEMPLATES.path(meta["namespace"]), manifest)
        return path

    async def _report(self, order: Order, new: CheckState) -> bool:
        """Returns whether the Workload has changed."""
        old = order.workload.status
        status = copy(old)
        status.admission_checks = tuple(
            new if s is order.check else s for s in old.admission_checks
        )
        if write := writes.status(names.WORKLOADS, order.workload.metadata, old, status):
            await write.send(self._client)
        return write is not None


def _holds_quota(workload: Workload) -> bool:
    status = workload.status
    return bool(status.reservation) and not (
        status.true(Type.EVICTED) or status.true(Type.FINISHED)
    )
