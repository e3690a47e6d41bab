"""The kinds that cannot be suspended. Their pods exist before admission, and eviction deletes them.

No one object stands for such a job, so a `PodJob` is put together from its pods for each pass.
"""

from collections import Counter
from collections.abc import Mapping
from typing import ClassVar

import msgspec
from msgspec import field

from moorage_shim.kube.meta import Kind, Meta, Object
from moorage_shim.kube.objects import Pod
from moorage_shim.translate.topology import notes_in
from moorage_shim.workloads.api import names
from moorage_shim.workloads.api.workload import Json, Workload
from moorage_shim.workloads.kinds.access import Access
from moorage_shim.workloads.kinds.base import Outcome, Part, QueuedJob
from moorage_shim.workloads.pods import Member

MAIN = "main"


def started_under(pod: Pod) -> str:
    """The name of the Workload whose admission the pod carries; empty if there is none."""
    meta = pod.metadata
    if names.MANAGED not in meta.labels or names.POD_SET_LABEL not in meta.labels:
        return ""
    gated = any(gate.name in names.KUEUES_GATES for gate in pod.spec.scheduling_gates)
    return "" if gated else meta.annotations.get(names.WORKLOAD_ANNOTATION, "")


def is_live(pod: Pod) -> bool:
    return not (pod.finished or pod.metadata.deletion_timestamp)


class PodJob(QueuedJob, kw_only=True):
    """Its metadata is that of the object that users describe, with the queue that applies."""

    name: str
    workload: Workload | None = None
    #: The oldest first, finished ones included.
    members: list[Member] = field(default_factory=list)
    #: Pods that name it, but for which its Workload has no place.
    strangers: list[Pod] = field(default_factory=list)
    #: By pod set, those that did their work, whether or not they still exist.
    succeeded: Mapping[str, int] = field(default_factory=dict)

    @property
    def holds_quota(self) -> bool:
        return bool(self.workload and self.workload.status.reservation)

    def has_started(self, pod: Pod) -> bool:
        return started_under(pod) == self.name

    def runs(self, pod: Pod) -> bool:
        """A pod that got its node some other way is not this job's until the job has quota."""
        return bool(pod.spec.node_name) and (self.holds_quota or self.has_started(pod))

    def live(self) -> list[Member]:
        return [one for one in self.members if is_live(one.pod)]

    def is_wanted(self) -> bool:
        """Whether it should get a Workload, if it has none."""
        return any(not pod.spec.node_name for pod, _ in self.live())

    def has_nothing_to_run(self) -> bool:
        return not (self.live() or self.is_wanted())

    def is_spent(self) -> bool:
        """Whether its Workload stands for nothing any more."""
        return not self.members

    def samples(self) -> list[tuple[Member, int]]:
        """For a new Workload: a pod to copy for each pod set, and the count."""
        return []

    def shape_workload(self, metadata: Json) -> None:
        """Edit the metadata of its new Workload."""

    def surplus(self) -> list[Pod]:
        return []

    def parts(self) -> list[Part]:
        """Pods cannot be changed, so it has the pod sets that its Workload was made with."""
        pod_sets = self.workload.spec.pod_sets if self.workload else ()
        return [
            Part(one.name, one.count, msgspec.json.decode(one.template), "") for one in pod_sets
        ]

    def topology_notes(self) -> dict[str, str]:
        """Its metadata is a pod's, whose annotations count only for that pod's set."""
        return {}

    def is_suspended(self) -> bool:
        return not any(self.runs(pod) for pod, _ in self.live())

    def is_active(self) -> bool:
        return not self.is_suspended()

    def is_ready(self) -> bool:
        ready = Counter(name for pod, name in self.live() if pod.status.ready)
        return all(ready[name] >= count for name, count in self.remaining().items())

    def outcome(self) -> Outcome | None:
        return None

    def remaining(self) -> dict[str, int]:
        pod_sets = self.workload.spec.pod_sets if self.workload else ()
        return {one.name: max(one.count - self.succeeded.get(one.name, 0), 0) for one in pod_sets}


class PodOwner(Object):
    """An object whose controller makes groups of pods. Each group has a Workload."""

    KIND: ClassVar[str]
    API: ClassVar[Kind]
    JOB: ClassVar[type["OwnedPods"]]
    #: If set, the label by which its pods name it, since their owners may not lead to it.
    NAME_LABEL: ClassVar[str] = ""

    @classmethod
    def access(cls) -> list[Access]:
        return [Access(cls.API, queued=True)]

    @classmethod
    def workload_names(cls, owner: Meta, group: str) -> list[str]:
        """The name of a new Workload, and then any that an older Kueue would have given it."""
        raise NotImplementedError

    @staticmethod
    def group_of(pod: Meta) -> str | None:
        raise NotImplementedError

    def pod_set_of(self, pod: Meta) -> str:
        return MAIN

    def groups(self) -> list[str]:
        """Those that need quota even if they have no pods yet."""
        raise NotImplementedError

    def parts(self) -> list[Part]:
        """Of one group."""
        raise NotImplementedError


class OwnedPods(PodJob, kw_only=True):
    """One group of a `PodOwner`. It serves, so it never finishes.

    A change of size or template evicts nothing: the core charges each pod beyond the admission.
    """

    #: None once it has gone, or has left the queue.
    owner: PodOwner | None = None
    #: Whether the owner lists it among its groups.
    listed: bool = False

    def is_wanted(self) -> bool:
        return self.owner is not None and (self.listed or super().is_wanted())

    def is_spent(self) -> bool:
        return not self.is_wanted() and not any(
            self.runs(pod) or self.has_started(pod) for pod, _ in self.members if not pod.finished
        )

    def shape_workload(self, metadata: Json) -> None:
        metadata["annotations"][names.GROUP_WORKLOAD] = "true"

    def parts(self) -> list[Part]:
        return self.owner.parts() if self.owner and not self.holds_quota else super().parts()

    def topology_notes(self) -> dict[str, str]:
        return notes_in(self.owner.metadata.annotations) if self.owner else {}

    def remaining(self) -> dict[str, int]:
        wanted = {part.name: part.pods for part in self.owner.parts()} if self.owner else {}
        return {name: min(n, wanted.get(name, n)) for name, n in super().remaining().items()}
