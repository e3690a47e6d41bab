"""Binds a pod's waiting claims, as the core chose, before the pod itself is bound."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from moorage_api.v1.constraints_pb2 import VolumeChoice
from moorage_shim.cluster import Cluster
from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.errors import ApiError, ConflictError, KubeError
from moorage_shim.kube.meta import Meta
from moorage_shim.translate.storage import CLAIMS, SELECTED_NODE, VOLUMES, Claim, Volume
from moorage_shim.work_queue import WorkQueue

TIMEOUT_SECONDS = 600.0
WRITERS = 16
_BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"


class VolumeBindingError(KubeError):
    """A claim could not be bound for the chosen node, so the pod must not be."""


@dataclass(slots=True, eq=False)
class _Waiter:
    claims: list["_ClaimBinding"]
    deadline: float
    on_done: Callable[[str], None]
    #: The claims and volumes whose changes it is woken by.
    keys: set[str] = field(default_factory=set)


class VolumeBinder:
    """Follows the watches on claims and volumes, so a pod that waits costs no request."""

    def __init__(self, client: KubeClient, cluster: Cluster) -> None:
        self._client = client
        self._cluster = cluster
        self._waiters: dict[str, _Waiter] = {}
        self._waiting_on: dict[str, set[str]] = {}
        self._queue = WorkQueue(self._advance, WRITERS)
        cluster.storage_listeners.append(self._on_change)

    async def run(self) -> None:
        await self._queue.run()

    def start(
        self, uid: str, node: Meta, choices: Sequence[VolumeChoice], on_done: Callable[[str], None]
    ) -> None:
        """Calls `on_done("")` once every claim is bound to a volume that the node can reach.

        On failure it undoes the writes that have not yet led to a binding, and gives the cause.
        """
        self.cancel(uid)
        claims = [_ClaimBinding(self._client, choice, node) for choice in choices]
        self._waiters[uid] = _Waiter(claims, time.monotonic() + TIMEOUT_SECONDS, on_done)
        self._queue.add(uid)

    def cancel(self, uid: str) -> None:
        """The writes stay: the next leader reads the choice from the objects, and carries on."""
        if waiter := self._waiters.pop(uid, None):
            self._queue.discard(uid)
            for key in waiter.keys:
                self._waiting_on[key].remove(uid)
                if not self._waiting_on[key]:
                    del self._waiting_on[key]

    def _on_change(self, key: str) -> None:
        for uid in self._waiting_on.get(key, ()):
            self._queue.add(uid)

    async def _advance(self, uid: str) -> None:
        if (waiter := self._waiters.get(uid)) is None:
            return
        try:
            if not await self._are_bound(uid, waiter):
                return
            cause = ""
        except (VolumeBindingError, ApiError) as error:
            if isinstance(error, ApiError) and _may_pass(error):
                raise
            cause = f"cannot bind volumes: {error}"
            for binding in waiter.claims:
                with suppress(KubeError):  # What cannot be undone stays valid for the next attempt.
                    await binding.undo()
        if self._waiters.get(uid) is waiter:
            self.cancel(uid)
            waiter.on_done(cause)

    async def _are_bound(self, uid: str, waiter: _Waiter) -> bool:
        left = waiter.deadline - time.monotonic()
        if left <= 0:
            names = ", ".join(each.name for each in waiter.claims if not each.done)
            raise VolumeBindingError(f"claim {names} was not bound within {TIMEOUT_SECONDS:g} s")
        self._queue.add_after(uid, left)
        for binding in waiter.claims:
            if self._waiters.get(uid) is not waiter:
                return False
            claim = self._cluster.claims.get(binding.name)
            volume = claim.spec.volume_name if claim and claim.is_bound else binding.volume
            for key in filter(None, (binding.name, volume)):
                waiter.keys.add(key)
                self._waiting_on.setdefault(key, set()).add(uid)
            await binding.advance(claim, self._cluster.volumes.get(volume))
        return all(binding.done for binding in waiter.claims)


def _may_pass(error: ApiError) -> bool:
    return isinstance(error, ConflictError) or error.code >= 429


class _ClaimBinding:
    """One claim's way to a volume. Every write has the version just read as its precondition."""

    def __init__(self, client: KubeClient, choice: VolumeChoice, node: Meta) -> None:
        self.name = f"{choice.namespace}/{choice.claim}"
        self.volume = choice.volume
        self.done = False
        self._client = client
        self._choice = choice
        self._node = node.name
        self._labels = node.labels
        self._path = CLAIMS.path(choice.namespace, choice.claim)
        self._asked = False
        """The request is known to have been in place, whoever wrote it."""
        self._wrote = False
        self._replaced = ""
        """The version that the write replaced. While the watch shows it, the watch is behind."""

    async def advance(self, claim: Claim | None, volume: Volume | None) -> None:
        """`volume` is the claim's once that is bound, and until then the chosen one."""
        if self.done:
            return
        if claim is None or claim.metadata.uid != self._choice.claim_uid:
            raise VolumeBindingError(f"claim {self.name} was deleted")
        if claim.is_bound:
            if volume:  # A new one may still be on its way, on its own watch.
                self._check_reach(volume)
                self.done = True
        elif not self.volume:
            await self._select_node(claim)
        elif volume:
            await self._reserve(volume)
        else:
            raise VolumeBindingError(f"volume {self.volume} was deleted")

    async def undo(self) -> None:
        """It reads the objects themselves, as the watch may not show the write yet."""
        if not self._wrote or self.done:
            return
        if self.volume:
            volume = await self._client.get(VOLUMES.path(name=self.volume), Volume)
            # Once the phase is Bound, the volume controller is finishing and must be left to it.
            if self._is_ours(volume) and volume.status.phase != "Bound":
                await self._set_claim_ref(volume, None, None)
            return
        claim = await self._client.get(self._path, Claim)
        selected = claim.metadata.annotations.get(SELECTED_NODE)
        if selected == self._node and not claim.spec.volume_name:
            await self._set_selected_node(claim, None)

    async def _reserve(self, volume: Volume) -> None:
        name, holder = volume.metadata.name, volume.spec.claim_ref
        if holder.name and not self._is_ours(volume):
            raise VolumeBindingError(
                f"volume {name} went to claim {holder.namespace}/{holder.name}"
            )
        if not holder.name and volume.metadata.resource_version != self._replaced:
            if self._asked:
                raise VolumeBindingError(f"volume {name} was taken back from claim {self.name}")
            self._wrote = True
            reference = {
                "apiVersion": "v1",
                "kind": "PersistentVolumeClaim",
                "namespace": self._choice.namespace,
                "name": self._choice.claim,
                "uid": self._choice.claim_uid,
            }
            await self._set_claim_ref(volume, reference, "yes")
            self._replaced = volume.metadata.resource_version
        self._asked = True

    async def _select_node(self, claim: Claim) -> None:
        if claim.metadata.resource_version == self._replaced:
            return
        selected = claim.metadata.annotations.get(SELECTED_NODE)
        if selected is None:
            if self._asked:  # This is how a driver says that it cannot provision there.
                raise VolumeBindingError(f"provisioning failed for claim {self.name}")
            self._wrote = True
            await self._set_selected_node(claim, self._node)
            self._replaced = claim.metadata.resource_version
        elif selected != self._node:
            raise VolumeBindingError(f"claim {self.name} is being provisioned for node {selected}")
        self._asked = True

    def _is_ours(self, volume: Volume) -> bool:
        holder, choice = volume.spec.claim_ref, self._choice
        named = (holder.namespace, holder.name) == (choice.namespace, choice.claim)
        return named and holder.uid in ("", choice.claim_uid)

    def _check_reach(self, volume: Volume) -> None:
        """A driver, or another writer, may have bound a volume that the core never saw."""
        required = volume.spec.node_affinity.required
        if required and not required.selects(self._labels):
            name = volume.metadata.name
            raise VolumeBindingError(f"volume {name} is out of reach of {self._node}")

    async def _set_claim_ref(
        self, volume: Volume, reference: dict[str, str] | None, by_controller: str | None
    ) -> None:
        metadata = {
            "resourceVersion": volume.metadata.resource_version,
            "annotations": {_BOUND_BY_CONTROLLER: by_controller},
        }
        patch = {"metadata": metadata, "spec": {"claimRef": reference}}
        await self._client.patch(VOLUMES.path_of(volume.metadata), patch)

    async def _set_selected_node(self, claim: Claim, node: str | None) -> None:
        version = claim.metadata.resource_version
        metadata = {"resourceVersion": version, "annotations": {SELECTED_NODE: node}}
        await self._client.patch(self._path, {"metadata": metadata})
