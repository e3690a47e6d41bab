"""The StatefulSet, which takes quota for all of its replicas at once."""

from typing import ClassVar

from msgspec import Raw, field, json

from moorage_shim.kube.meta import Fields, Kind, Meta
from moorage_shim.workloads.api.names import workload_name_for
from moorage_shim.workloads.kinds.base import Part
from moorage_shim.workloads.kinds.pod_job import MAIN, OwnedPods, PodOwner


class StatefulSetPods(OwnedPods):
    KIND: ClassVar[str] = "StatefulSet"
    API: ClassVar[Kind] = Kind("apps/v1", "statefulsets")


class StatefulSetSpec(Fields):
    replicas: int = 1
    # Undecoded, since every StatefulSet is watched and few are queued.
    template: Raw = Raw(b"{}")

    def __post_init__(self) -> None:
        self.template = self.template.copy()


class StatefulSet(PodOwner):
    KIND: ClassVar[str] = StatefulSetPods.KIND
    API: ClassVar[Kind] = StatefulSetPods.API
    JOB: ClassVar[type[OwnedPods]] = StatefulSetPods

    spec: StatefulSetSpec = field(default_factory=StatefulSetSpec)

    @classmethod
    def workload_names(cls, owner: Meta, group: str) -> list[str]:
        return [workload_name_for(cls.KIND, cls.API, owner.name, uid) for uid in (owner.uid, "")]

    @staticmethod
    def group_of(pod: Meta) -> str:
        return ""

    def groups(self) -> list[str]:
        return [""] if self.spec.replicas else []

    def parts(self) -> list[Part]:
        return [Part(MAIN, self.spec.replicas, json.decode(self.spec.template), "")]
