"""The jobs of Kubeflow's training operator, and the MPIJob, which all have replica types."""

from typing import ClassVar

import msgspec
from msgspec import field

from moorage_shim.kube.meta import Fields, Kind, Meta
from moorage_shim.translate.topology import REPLICA_INDEX
from moorage_shim.workloads.api.conditions import Conditions
from moorage_shim.workloads.api.workload import Json
from moorage_shim.workloads.kinds.base import Claim, Outcome, Part, QueuedJob, outcome_of

NAME_LABEL = "training.kubeflow.org/job-name"
TYPE_LABEL = "training.kubeflow.org/replica-type"
ROLE_LABEL = "training.kubeflow.org/job-role"

_ORDER = ("launcher", "chief", "master", "ps", "worker", "evaluator")


class ReplicaSpec(Fields):
    replicas: int = 1
    template: Json = field(default_factory=dict)


class SchedulingPolicy(Fields):
    priority_class: str = ""


class RunPolicy(Fields):
    suspend: bool = False
    active_deadline_seconds: int = 0
    scheduling_policy: SchedulingPolicy = field(default_factory=SchedulingPolicy)


class TrainingSpec(Fields):
    run_policy: RunPolicy = field(default_factory=RunPolicy)


class ReplicaStatus(Fields):
    active: int = 0


class TrainingStatus(Conditions):
    replica_statuses: dict[str, ReplicaStatus] | None = None


class TrainingJob(QueuedJob):
    SUSPEND: ClassVar[tuple[str, ...]] = ("spec", "runPolicy", "suspend")
    #: The field of the spec that has a `ReplicaSpec` for each replica type.
    REPLICAS: ClassVar[str]
    #: The label in which a pod names its replica type.
    SET_LABEL: ClassVar[str] = TYPE_LABEL

    spec: Json = field(default_factory=dict)
    status: TrainingStatus = field(default_factory=TrainingStatus)

    def __post_init__(self) -> None:
        """One that cannot be read is refused as it is decoded, like any other kind."""
        self._policy()
        self._replicas()

    @classmethod
    def claim_of(cls, pod: Meta) -> Claim | None:
        """The labels do not tell a TFJob from a PyTorchJob of the same name."""
        owner, pod_set = pod.controller, pod.labels.get(cls.SET_LABEL, "").lower()
        return Claim(owner.uid, pod_set) if owner and owner.kind == cls.KIND else None

    def parts(self) -> list[Part]:
        replicas = {name: one for name, one in self._replicas().items() if one}
        return [
            Part(
                name.lower(),
                replicas[name].replicas,
                replicas[name].template,
                f"/spec/{self.REPLICAS}/{name}/template",
                labels={NAME_LABEL: self.metadata.name, self.SET_LABEL: name.lower()},
                index_label=REPLICA_INDEX,
            )
            for name in sorted(replicas, key=_place)
        ]

    def priority_class(self) -> str:
        return self._policy().scheduling_policy.priority_class or super().priority_class()

    def is_suspended(self) -> bool:
        return self._policy().suspend

    def is_active(self) -> bool:
        return any(one.active for one in (self.status.replica_statuses or {}).values())

    def is_ready(self) -> bool:
        return self.status.true("Running") is not None

    def outcome(self) -> Outcome | None:
        return outcome_of(self.status, "Succeeded")

    def pays_for_leftovers(self) -> bool:
        """By default the operator leaves parameter servers idle for as long as the job exists."""
        return False

    def deadline(self) -> int:
        return self._policy().active_deadline_seconds

    def _policy(self) -> RunPolicy:
        return msgspec.convert(self.spec, TrainingSpec).run_policy

    def _replicas(self) -> dict[str, ReplicaSpec | None]:
        return msgspec.convert(self.spec.get(self.REPLICAS) or {}, dict[str, ReplicaSpec | None])


class MPIJob(TrainingJob):
    KIND: ClassVar[str] = "MPIJob"
    API: ClassVar[Kind] = Kind("kubeflow.org/v2beta1", "mpijobs")
    REPLICAS: ClassVar[str] = "mpiReplicaSpecs"
    SET_LABEL: ClassVar[str] = ROLE_LABEL

    @classmethod
    def claim_of(cls, pod: Meta) -> Claim | None:
        """The launcher's pod belongs to a Job."""
        if pod.labels.get(ROLE_LABEL) == "launcher" and NAME_LABEL in pod.labels:
            return Claim(pod.labels[NAME_LABEL], "launcher")
        return super().claim_of(pod)


def _training_kind(kind: str, replicas: str) -> type[QueuedJob]:
    api = Kind("kubeflow.org/v1", f"{kind.lower()}s")
    return type(kind, (TrainingJob,), {"KIND": kind, "API": api, "REPLICAS": replicas})


TRAINING_KINDS = (
    _training_kind("PyTorchJob", "pytorchReplicaSpecs"),
    _training_kind("TFJob", "tfReplicaSpecs"),
    _training_kind("XGBoostJob", "xgbReplicaSpecs"),
    _training_kind("PaddleJob", "paddleReplicaSpecs"),
    _training_kind("JAXJob", "jaxReplicaSpecs"),
    MPIJob,
)


def _place(replica_type: str) -> tuple[int, str]:
    name = replica_type.lower()
    return _ORDER.index(name) if name in _ORDER else len(_ORDER), name
