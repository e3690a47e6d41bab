"""Tells HAMi's device plugin which GPUs a pod has. It finds the pod by a lock on the node."""

import time
from collections.abc import Iterable
from contextlib import suppress

from moorage_api.v1 import devices_pb2 as pb
from moorage_shim.binder.pre_bind import Step, StepError
from moorage_shim.cluster import Cluster
from moorage_shim.devices import hami
from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.meta import Meta, format_time, parse_time
from moorage_shim.kube.objects import NODES, PODS, Pod

LOCK = "hami.io/mutex.lock"
LOCK_SECONDS = 300.0


class HamiStep(Step):
    action = "hand its GPUs to HAMi"
    goes_last = True  # While the pod has the lock, no other can start on the node.
    retry_in = 1.0

    def __init__(
        self, client: KubeClient, cluster: Cluster, pod: Pod, node: Meta, choice: pb.DeviceChoice
    ) -> None:
        self.awaited = f"HAMi's lock on node {node.name}"
        self._client, self._cluster, self._pod, self._node = client, cluster, pod, node.name
        self._allocations, self._choice = cluster.resource_claims.allocations, choice
        uid = pod.metadata.uid
        message = pb.DeviceAllocation(key=choice.key, results=choice.results, reserved_for=[uid])
        self._assumed = self._allocations.assume(message)
        self._annotated = False

    def watched(self) -> Iterable[str]:
        return [NODES.path(name=self._node)]

    async def advance(self) -> None:
        meta = self._pod.metadata
        if (node := self._cluster.nodes.objects.get(self._node)) is None:
            raise StepError(f"node {self._node} was deleted")
        if not self._annotated:
            await self._annotate()
            self._annotated = True
        if not self._is_locked(node.metadata.annotations.get(LOCK, "")):
            lock = f"{format_time(time.time())},{meta.namespace},{meta.name}"
            version = node.metadata.resource_version
            patch = {"metadata": {"resourceVersion": version, "annotations": {LOCK: lock}}}
            await self._client.patch(NODES.path(name=self._node), patch)
            self.done = True

    def close(self) -> None:
        self._allocations.give_up(self._assumed, "", lambda: None)

    async def _annotate(self) -> None:
        meta, now = self._pod.metadata, str(int(time.time()))
        devices = hami.encoded(self._pod, self._choice.results)
        annotations = {
            hami.ALLOCATED: devices,
            "hami.io/vgpu-devices-to-allocate": devices,
            "hami.io/vgpu-node": self._node,
            "hami.io/vgpu-time": now,
            "hami.io/bind-time": now,
            "hami.io/bind-phase": "allocating",
        }
        patch = {"metadata": {"uid": meta.uid, "annotations": annotations}}
        await self._client.patch(PODS.path_of(meta), patch)

    def _is_locked(self, lock: str) -> bool:
        """Not if it has lapsed, or if nobody will lift it: its pod has gone, or its bind failed."""
        since, _, name = lock.partition(",")
        with suppress(ValueError):
            if time.time() < parse_time(since) + LOCK_SECONDS:
                holder = self._cluster.pod_watch.objects.get(name.replace(",", "/"))
                return self._may_lift(holder) if name else True
        return False

    def _may_lift(self, holder: Pod | None) -> bool:
        if holder is None or holder.metadata.uid == self._pod.metadata.uid:
            return False
        if holder.spec.node_name:
            return holder.spec.node_name == self._node
        is_ours = holder.spec.scheduler_name == self._pod.spec.scheduler_name
        return not is_ours or self._allocations.is_assumed(f"{holder.metadata.uid}/{hami.CLAIM}")
