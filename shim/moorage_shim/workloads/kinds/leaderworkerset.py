"""The LeaderWorkerSet. Each replica, a leader and its workers, is admitted by itself."""

from typing import ClassVar

from msgspec import field

from moorage_shim.kube.meta import Fields, Kind, Meta
from moorage_shim.workloads.api.names import workload_name_for
from moorage_shim.workloads.api.workload import Json
from moorage_shim.workloads.kinds.base import Part
from moorage_shim.workloads.kinds.pod_job import MAIN, OwnedPods, PodOwner

PREFIX = "leaderworkerset.sigs.k8s.io"
GROUP_INDEX_LABEL = f"{PREFIX}/group-index"
LEADER_ANNOTATION = f"{PREFIX}/leader-name"
#: Later replicas, like those of a rolling update's surge, are queued when their pods come.
MAX_QUEUED_AHEAD = 1000


class ReplicaPods(OwnedPods):
    KIND: ClassVar[str] = "LeaderWorkerSet"
    API: ClassVar[Kind] = Kind("leaderworkerset.x-k8s.io/v1", "leaderworkersets")


class GroupTemplate(Fields):
    size: int = 1
    leader_template: Json | None = None
    worker_template: Json = field(default_factory=dict)


class LeaderWorkerSetSpec(Fields):
    replicas: int = 1
    leader_worker_template: GroupTemplate = field(default_factory=GroupTemplate)


class LeaderWorkerSet(PodOwner):
    KIND: ClassVar[str] = ReplicaPods.KIND
    API: ClassVar[Kind] = ReplicaPods.API
    JOB: ClassVar[type[OwnedPods]] = ReplicaPods
    # A worker's StatefulSet is owned by the leader's pod.
    NAME_LABEL: ClassVar[str] = f"{PREFIX}/name"

    spec: LeaderWorkerSetSpec = field(default_factory=LeaderWorkerSetSpec)

    @classmethod
    def workload_names(cls, owner: Meta, group: str) -> list[str]:
        return [workload_name_for(cls.KIND, cls.API, f"{owner.name}-{group}", owner.uid)]

    @staticmethod
    def group_of(pod: Meta) -> str | None:
        index = pod.labels.get(GROUP_INDEX_LABEL, "")
        return index if index.isdecimal() else None

    def pod_set_of(self, pod: Meta) -> str:
        if self.spec.leader_worker_template.leader_template is None:
            return MAIN
        return "worker" if LEADER_ANNOTATION in pod.annotations else "leader"

    def groups(self) -> list[str]:
        return [str(index) for index in range(min(self.spec.replicas, MAX_QUEUED_AHEAD))]

    def parts(self) -> list[Part]:
        group, labels = self.spec.leader_worker_template, {self.NAME_LABEL: self.metadata.name}
        if group.leader_template is None:
            return [Part(MAIN, group.size, group.worker_template, "", labels=labels)]
        return [
            Part("leader", 1, group.leader_template, "", labels=labels),
            Part("worker", group.size - 1, group.worker_template, "", labels=labels),
        ]
