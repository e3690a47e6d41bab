"""Which object is at the top of a pod's controllers."""

from collections.abc import Callable
from functools import partial

from msgspec import field

from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.meta import Condition, Fields, Kind, Meta, Object, OwnerReference
from moorage_shim.kube.watch import Watch
from moorage_shim.translate import topology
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
#: The labels that say in which queue their pods are.
_KEPT_LABELS = ("kueue.x-k8s.io/", "leaderworkerset.sigs.k8s.io/name")


class _Owned(Object):
    def __post_init__(self) -> None:
        meta = self.metadata
        meta.annotations = topology.notes_in(meta.annotations)
        meta.labels = {k: value for k, value in meta.labels.items() if k.startswith(_KEPT_LABELS)}


class _JobSpec(Fields):
    suspend: bool = False


class _JobStatus(Fields):
    conditions: tuple[Condition, ...] = ()


class OwnedJob(_Owned):
    """With what tells how it ended."""

    spec: _JobSpec = field(default_factory=_JobSpec)
    status: _JobStatus = field(default_factory=_JobStatus)


class Owners:
    def __init__(self, client: KubeClient) -> None:
        self.listeners: list[Callable[[Kind, Object | None, Object | None], None]] = []
        self.watches = {
            name: Watch(
                client, kind, OwnedJob if name == "Job" else _Owned, partial(self._on_change, kind)
            )
            for name, kind in OWNED_KINDS.items()
        }

    def _on_change(self, kind: Kind, old: Object | None, new: Object | None) -> None:
        for listener in self.listeners:
            listener(kind, old, new)

    def topology_notes(self, pod: Meta) -> dict[str, str]:
        """The pod's topology annotations, with any that its controller has."""
        notes, above = topology.notes_in(pod.annotations), pod.controller
        if not (above and (owner := self._watched(pod.namespace, above))):
            return notes
        return topology.merged(topology.notes_in(owner.annotations), notes, f"its {above.kind}")

    def top(self, pod: Meta) -> Owner:
        """A bare pod is its own."""
        kind, name, above = "Pod", pod.name, pod.controller
        for _ in range(MAX_DEPTH):
            if above is None:
                break
            kind, name = above.kind, above.name
            owner = self._watched(pod.namespace, above)
            above = owner.controller if owner else None
        return Owner(kind[:MAX_NAME], name[:MAX_NAME])

    def _watched(self, namespace: str, reference: OwnerReference) -> Meta | None:
        """Not another object of the same name."""
        watch = self.watches.get(reference.kind)
        owner = watch.objects.get(f"{namespace}/{reference.name}") if watch else None
        return owner.metadata if owner and owner.metadata.uid == reference.uid else None
