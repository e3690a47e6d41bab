"""Allocates and reserves a pod's ResourceClaims, as the core chose, before the pod is bound.

Every write has the version last seen as its precondition, so no allocation replaces another.
"""

import math
import time
from collections.abc import Iterable, Sequence
from functools import partial

from moorage_api.v1 import devices_pb2 as pb
from moorage_shim.binder.pod_status import patch_status
from moorage_shim.binder.pre_bind import TIMEOUT_SECONDS, Step, StepError
from moorage_shim.cluster import Cluster
from moorage_shim.devices import api
from moorage_shim.devices.allocations import UNCLEAR_SECONDS, Assumed
from moorage_shim.devices.status import Chosen, allocation_of, reach_of
from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.errors import ApiError
from moorage_shim.kube.meta import Meta, parse_time
from moorage_shim.kube.objects import Pod
from moorage_shim.kube.protobuf import FINALIZERS, METADATA, RESOURCE_VERSION, STATUS, append, field
from moorage_shim.translate.constraints_fields import NodeSelector


class ClaimStep(Step):
    action = "allocate devices"

    def __init__(
        self,
        client: KubeClient,
        cluster: Cluster,
        pod: Pod,
        node: Meta,
        claim: Meta,
        choice: pb.DeviceChoice | None,
    ) -> None:
        """From here on the core is told that the devices are taken, whatever becomes of the pod."""
        self.awaited = f"the devices of claim {claim.name}"
        self._client, self._cluster, self._claims = client, cluster, cluster.resource_claims
        self._pod, self._node, self._claim = pod, node, claim
        self._results: Sequence[pb.DeviceResult] | None = choice.results if choice else None
        self._own: api.ResourceClaim | None = None  # as the last write left it
        self._replaced: set[str] = set()  # while the watch shows one of these, it is behind
        self._assumed: Assumed | None = None
        self._failed = False  # its devices will not become ready
        if choice is not None:
            found = (self._device(each) for each in choice.results)
            reach = reach_of([each for each in found if each], node.name)
            message = pb.DeviceAllocation(
                key=choice.key,
                results=choice.results,
                node_selector=reach.message() if reach else None,
                reserved_for=[pod.metadata.uid],
            )
            self._assumed = self._claims.allocations.assume(message)

    def watched(self) -> Iterable[str]:
        return [api.CLAIMS.path_of(self._claim)]

    async def advance(self) -> None:
        claim = self._newest()
        if claim is None or claim.metadata.deletion_timestamp:
            raise StepError(f"claim {self._claim.name} was deleted")
        version, until = self._claims.clearing.get(claim.metadata.uid, ("", 0))
        self.retry_in = until - time.monotonic()
        if version == claim.metadata.resource_version and self.retry_in > 0:
            return
        self.retry_in = math.inf
        if claim.status.allocation is None:
            claim = await self._allocate(claim)
        else:
            self._check_reach(claim.status.allocation.node_selector)
        if self._pod.metadata.uid not in claim.consumers:
            claim = await self._reserve(claim)
        self.done = self._is_ready(claim)

    async def undo(self) -> None:
        """Otherwise the claim stays allocated, and the pod comes back to this node if it can."""
        if (self._failed or self._is_waiting()) and (claim := self._newest()):
            await deallocate(self._client, self._cluster, self._pod, claim)

    def close(self) -> None:
        if self._assumed:
            seen = self._claims.watch.objects.get(self._claim.key)
            version = seen.metadata.resource_version if seen else ""
            requeue = partial(self._cluster.requeue_pod, self._pod.metadata.uid)
            self._claims.allocations.give_up(self._assumed, version, requeue)
            self._assumed = None

    def _is_waiting(self) -> bool:
        return not self.done and self._own is not None

    def _newest(self) -> api.ResourceClaim | None:
        claim = self._claims.watch.objects.get(self._claim.key)
        if (claim.metadata.resource_version if claim else "") in self._replaced:
            claim = self._own
        return claim if claim and claim.metadata.uid == self._claim.uid else None

    async def _allocate(self, claim: api.ResourceClaim) -> api.ResourceClaim:
        chosen, classes = self._chosen(), self._cluster.inventory.classes
        options = claim.spec.wanted.options()
        for result, _ in chosen:
            if (
                result.request not in options
                or options[result.request].device_class_name not in classes
            ):
                raise StepError(f"claim {self._claim.name} or its class has changed")
        allocation = allocation_of(chosen, claim.spec.wanted, classes, self._node.name)
        if api.FINALIZER not in claim.metadata.finalizers:
            claim = await self._add_finalizer(claim)
        if self._assumed is None:  # It was given up while the finalizer was being written.
            raise StepError("the bind was given up")
        self._assumed.before_write = sent = self._replaced | {claim.metadata.resource_version}
        try:
            pod = self._pod.metadata
            consumer = api.Consumer("", "pods", pod.name, pod.uid)
            status = {"allocation": allocation, "reservedFor": [consumer]}
            return await self._patch(claim, "/status", {}, status=status)
        except ApiError as error:
            if error.code < 500:
                sent.clear()
            raise

    def _chosen(self) -> Chosen:
        if self._results is None:
            raise StepError(f"claim {self._claim.name} has lost its allocation")
        chosen = []
        for each in self._results:
            if (device := self._device(each)) is None or device.node_name not in (
                "",
                self._node.name,
            ):
                raise StepError(f"node {self._node.name} no longer has device {each.device}")
            self._check_reach(device.node_selector)
            chosen.append((each, device))
        return chosen

    def _device(self, result: pb.DeviceResult) -> api.Device | None:
        return self._cluster.inventory.device(result.driver, result.pool, result.device)

    def _check_reach(self, selector: NodeSelector | None) -> None:
        if selector and not selector.selects(self._node.labels, self._node.name):
            raise StepError(f"{self.awaited} are out of reach of node {self._node.name}")

    async def _add_finalizer(self, claim: api.ResourceClaim) -> api.ResourceClaim:
        if claim.spec.wanted.config:
            return await self._append(claim, "", field(METADATA, field(FINALIZERS, api.FINALIZER)))
        return await self._patch(
            claim, "", {"finalizers": [*claim.metadata.finalizers, api.FINALIZER]}
        )

    async def _reserve(self, claim: api.ResourceClaim) -> api.ResourceClaim:
        pod = self._pod.metadata
        consumer = field(3, "pods"), field(4, pod.name), field(5, pod.uid)
        return await self._append(claim, "/status", field(STATUS, field(2, *consumer)))

    async def _patch(
        self,
        claim: api.ResourceClaim,
        subresource: str,
        metadata: dict[str, object],
        **more: object,
    ) -> api.ResourceClaim:
        patch = {
            "metadata": {"resourceVersion": claim.metadata.resource_version, **metadata},
            **more,
        }
        path = api.CLAIMS.path_of(self._claim) + subresource
        return self._wrote(claim, await self._client.patch(path, patch))

    async def _append(
        self, claim: api.ResourceClaim, subresource: str, fields: bytes
    ) -> api.ResourceClaim:
        fields += field(METADATA, field(RESOURCE_VERSION, claim.metadata.resource_version))
        path = api.CLAIMS.path_of(self._claim)
        return self._wrote(claim, await append(self._client, path, subresource, fields))

    def _wrote(self, claim: api.ResourceClaim, reply: bytes) -> api.ResourceClaim:
        self._replaced.add(claim.metadata.resource_version)
        self._own = api.decode_claim(reply)
        return self._own

    def _is_ready(self, claim: api.ResourceClaim) -> bool:
        """Whether each device's binding conditions are true."""
        allocation, ready = claim.status.allocation or api.Allocation(), True
        reported = {each.id: each.conditions or () for each in claim.status.devices}
        for result in allocation.devices.results:
            true = {c.type: c for c in reported.get(result.id, ()) if c.status == "True"}
            for name in true.keys() & set(result.binding_failure_conditions):
                self._failed = True
                raise StepError(f"device {result.device} reports {name}: {true[name].message}")
            ready = ready and true.keys() >= set(result.binding_conditions)
        if not ready and (since := parse_time(allocation.allocation_timestamp)):
            self.retry_in = since + TIMEOUT_SECONDS - time.time()
            if self.retry_in <= 0:
                self._failed = True
                raise StepError(f"{self.awaited} were not ready within {TIMEOUT_SECONDS:g} s")
        return ready


async def deallocate(
    client: KubeClient, cluster: Cluster, pod: Pod, claim: api.ResourceClaim
) -> None:
    """Clear an allocation that no other pod has reserved. The pod must not be on its way."""
    if claim.status.allocation is None or not set(claim.consumers) <= {pod.metadata.uid}:
        return
    meta, clearing = claim.metadata, cluster.resource_claims.clearing
    clearing[meta.uid] = meta.resource_version, time.monotonic() + UNCLEAR_SECONDS
    if claim.key == f"{pod.metadata.uid}/{api.EXTENDED}":  # Another node may need none.
        await patch_status(client, pod, {"extendedResourceClaimStatus": None}, if_unchanged=False)
    status = {"allocation": None, "reservedFor": None, "devices": None}
    patch = {"metadata": {"resourceVersion": meta.resource_version}, "status": status}
    await client.patch(f"{api.CLAIMS.path_of(meta)}/status", patch)
