"""Which object is at the top of a pod's controllers."""

from functools import partial

from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.meta import Kind, Meta, Object
from moorage_shim.kube.watch import Watch
from moorage_shim.translate.pods import Owner

#: The kinds that often have a controller of their own. Any other kind counts as the top.
OWNED_KINDS = {
    "ReplicaSet": Kind("apps/v1", "replicasets"),
    "Deployment": Kind("apps/v1", "deployments"),
    "StatefulSet": Kind("apps/v1", "statefulsets"),
    "Job": Kind("batch/v1", "jobs"),
}
# Nothing checks an owner reference: it may be of any length, and objects may own each other.
MAX_DEPTH = 8
MAX_NAME = 253


class _Owned(Object):
    def __post_init__(self) -> None:
        self.metadata.labels = self.metadata.annotations = {}


class Owners:
    def __init__(self, client: KubeClient) -> None:
        watch = partial(Watch, client, shape=_Owned, on_change=lambda old, new: None)
        self.watches = {name: watch(kind) for name, kind in OWNED_KINDS.items()}

    def top(self, pod: Meta) -> Owner:
        """A bare pod is its own."""
        kind, name, above = "Pod", pod.name, pod.controller
        for _ in range(MAX_DEPTH):
            if above is None:
                break
            kind, name = above.kind, above.name
            watch = self.watches.get(kind)
            owner = watch.objects.get(f"{pod.namespace}/{name}") if watch else None
            above = owner.metadata.controller if owner and owner.metadata.uid == above.uid else None
        return Owner(kind[:MAX_NAME], name[:MAX_NAME])
