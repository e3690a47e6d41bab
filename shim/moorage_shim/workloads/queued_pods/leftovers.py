"""Takes Kueue's gates and finalizer off pods. Moorage needs neither, and nothing else would."""

from contextlib import suppress

from moorage_shim.kube.client import STRATEGIC_PATCH
from moorage_shim.kube.errors import NotFoundError
from moorage_shim.kube.objects import PODS, Pod
from moorage_shim.plugin import Host
from moorage_shim.work_queue import WorkQueue
from moorage_shim.workloads.api.names import KUEUES_GATES, MANAGED
from moorage_shim.workloads.api.workload import Json

WORKERS = 8


class Leftovers:
    def __init__(self, host: Host) -> None:
        self._host = host
        #: By the pod's key: its path, and the patch.
        self._patches: dict[str, tuple[str, Json]] = {}
        self.queue: WorkQueue[str] = WorkQueue(self._lift, WORKERS)

    def on_pod(self, pod: Pod, *, keeps_gates: bool) -> None:
        """A queued pod's gates go when it is started."""
        meta, gates = pod.metadata, () if keeps_gates else pod.spec.scheduling_gates
        patch: Json = {}
        if lifted := [
            {"name": g.name, "$patch": "delete"} for g in gates if g.name in KUEUES_GATES
        ]:
            # By its next version it may be queued.
            patch = {"metadata": {"resourceVersion": meta.resource_version}}
            patch["spec"] = {"schedulingGates": lifted}
        if MANAGED in meta.finalizers:
            removal = {"uid": meta.uid, "$deleteFromPrimitiveList/finalizers": [MANAGED]}
            patch["metadata"] = patch.get("metadata", {}) | removal
        if patch and self._host.serves(meta.namespace):
            self._patches[meta.key] = PODS.path_of(meta), patch
            self.queue.add(meta.key)
        else:
            self.forget(meta.key)

    def forget(self, key: str) -> None:
        self._patches.pop(key, None)

    def wake(self) -> None:
        for key in self._patches:
            self.queue.add(key)

    async def _lift(self, key: str) -> None:
        if found := self._patches.get(key):
            with suppress(NotFoundError):
                await self._host.client.patch(*found, STRATEGIC_PATCH)
