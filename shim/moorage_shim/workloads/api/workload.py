"""The Workload: a whole job's request for quota, and the record of what became of it."""

from collections import Counter
from enum import StrEnum
from typing import Any

from msgspec import Raw, Struct, field

from moorage_shim.kube.meta import Fields, Object
from moorage_shim.kube.objects import Quantities
from moorage_shim.workloads.api.conditions import Conditions, Reason, Type

Json = dict[str, Any]


class PodSet(Fields):
    name: str = "main"
    count: int = 1
    min_count: int = 0
    # Undecoded, so that a malformed template is reported on its Workload rather than hiding it.
    template: Raw = Raw(b"{}")
    topology_request: Json = field(default_factory=dict)


class PriorityClassRef(Fields):
    group: str
    kind: str
    name: str


class WorkloadSpec(Fields):
    pod_sets: tuple[PodSet, ...] = ()
    queue_name: str = ""
    active: bool = True
    priority: int = 0
    priority_class_ref: PriorityClassRef | None = None
    priority_class_v1beta1: str = field(name="priorityClassName", default="")
    priority_source_v1beta1: str = field(name="priorityClassSource", default="")
    maximum_execution_time_seconds: int = 0
    preemption_gates: tuple[Json, ...] = ()

    @property
    def priority_class(self) -> tuple[str, str]:
        """Its class's API group and name, in either version's spelling."""
        if ref := self.priority_class_ref:
            return ref.group, ref.name
        return self.priority_source_v1beta1.partition("/")[0], self.priority_class_v1beta1


class PodSetAssignment(Fields):
    name: str
    count: int | None = None
    flavors: dict[str, str] = field(default_factory=dict)
    resource_usage: Quantities = field(default_factory=dict)
    topology_assignment: Json = field(default_factory=dict)
    delayed_topology_request: str = ""


class Admission(Fields):
    cluster_queue: str = ""
    pod_set_assignments: tuple[PodSetAssignment, ...] = ()


class RequeueState(Fields):
    count: int = 0
    requeue_at: str | None = None


class ReclaimablePods(Fields):
    name: str
    count: int


class PodSetRequest(Fields):
    name: str = ""
    resources: Quantities = field(default_factory=dict)


class Evictions(Struct, rename="camel", gc=False):
    """It encodes its defaults, which Kueue's CRD requires."""

    reason: str = ""
    underlying_cause: str = ""
    count: int = 0


class SchedulingStats(Fields):
    evictions: tuple[Evictions, ...] = ()

    def with_eviction(self, reason: str, cause: str) -> "SchedulingStats":
        counts = Counter({(one.reason, one.underlying_cause): one.count for one in self.evictions})
        counts[reason, cause] += 1
        return SchedulingStats(tuple(Evictions(*why, count) for why, count in counts.items()))


class State(StrEnum):
    PENDING = "Pending"
    READY = "Ready"
    RETRY = "Retry"
    REJECTED = "Rejected"


class PodSetUpdate(Fields):
    name: str
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    node_selector: dict[str, str] = field(default_factory=dict)
    tolerations: tuple[Json, ...] = ()


class CheckState(Fields):
    """It has every field of the API's, since a write replaces the whole list."""

    name: str = ""
    state: str = ""
    message: str | None = None
    last_transition_time: str | None = None
    requeue_after_seconds: int = 0
    retry_count: int = 0
    pod_set_updates: tuple[PodSetUpdate, ...] = ()


class WorkloadStatus(Conditions):
    admission: Admission | None = None
    requeue_state: RequeueState | None = None
    reclaimable_pods: tuple[ReclaimablePods, ...] = ()
    admission_checks: tuple[CheckState, ...] = ()
    resource_requests: tuple[PodSetRequest, ...] = ()
    scheduling_stats: SchedulingStats | None = None
    #: Only Kueue lists any.
    unhealthy_nodes: tuple[Json, ...] = ()
    past_seconds: int = field(name="accumulatedPastExecutionTimeSeconds", default=0)
    past_seconds_v1beta1: int = field(name="accumulatedPastExexcutionTimeSeconds", default=0)

    @property
    def reservation(self) -> Admission | None:
        """The admission, unless its owner has given it back by either of the two fields."""
        return self.admission if self.true(Type.QUOTA_RESERVED) else None

    @property
    def seconds_run(self) -> int:
        """Under earlier admissions."""
        return self.past_seconds or self.past_seconds_v1beta1

    @property
    def reclaimable(self) -> dict[str, int]:
        return {pods.name: pods.count for pods in self.reclaimable_pods}


class Workload(Object):
    spec: WorkloadSpec = field(default_factory=WorkloadSpec)
    status: WorkloadStatus = field(default_factory=WorkloadStatus)

    @property
    def is_active(self) -> bool:
        """Whether it may queue or, if it has an admission, whether that is charged.

        Only the status frees quota. `spec.active` may be true again before anything has stopped,
        and by then the quota would be in other hands.
        """
        status = self.status
        if not status.reservation:
            return self.spec.active
        if not (eviction := status.true(Type.EVICTED)):
            return True
        if charged := status.get(Type.QUOTA_CHARGED):
            return charged.status == "True"
        return self.spec.active or not eviction.reason.startswith(Reason.DEACTIVATED)  # Kueue's

    @property
    def is_charged(self) -> bool:
        status = self.status
        return bool(status.reservation) and self.is_active and not status.true(Type.FINISHED)

    @property
    def only_pod_set(self) -> str:
        """Its name; empty if there are several."""
        return self.spec.pod_sets[0].name if len(self.spec.pod_sets) == 1 else ""

    def pod_set(self, name: str) -> PodSet | None:
        return next((one for one in self.spec.pod_sets if one.name == name), None)

    def count_of(self, name: str) -> int:
        return found.count if (found := self.pod_set(name)) else 0

    def admitted_count(self, assignment: PodSetAssignment) -> int:
        return self.count_of(assignment.name) if assignment.count is None else assignment.count

    def needed_count(self, assignment: PodSetAssignment) -> int:
        """Those of the admitted pods that are not reclaimable."""
        needed = self.count_of(assignment.name) - self.status.reclaimable.get(assignment.name, 0)
        return max(min(needed, self.admitted_count(assignment)), 0)
