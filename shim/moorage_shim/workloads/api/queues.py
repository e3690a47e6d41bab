"""Queues, cohorts, flavors and priority classes. Both API versions' spellings are read."""

from msgspec import field

from moorage_shim.kube.meta import Fields, Object
from moorage_shim.kube.objects import Taint
from moorage_shim.workloads.api.conditions import Conditions
from moorage_shim.workloads.api.selector import Selector
from moorage_shim.workloads.api.workload import Json

NOT_STOPPED = "None"
DRAIN = "HoldAndDrain"


class FlavorSpec(Fields):
    node_labels: dict[str, str] = field(default_factory=dict)
    node_taints: tuple[Taint, ...] = ()
    tolerations: tuple[Json, ...] = ()
    topology_name: str = ""


class Flavor(Object):
    spec: FlavorSpec = field(default_factory=FlavorSpec)


class Level(Fields):
    node_label: str = ""


class TopologySpec(Fields):
    levels: tuple[Level, ...] = ()


class Topology(Object):
    spec: TopologySpec = field(default_factory=TopologySpec)


class ResourceQuota(Fields):
    name: str
    nominal_quota: str | int = 0
    borrowing_limit: str | int | None = None
    lending_limit: str | int | None = None


class FlavorQuota(Fields):
    name: str
    resources: tuple[ResourceQuota, ...] = ()


class ResourceGroup(Fields):
    covered_resources: tuple[str, ...] = ()
    flavors: tuple[FlavorQuota, ...] = ()


class FairSharing(Fields):
    weight: str | int = 1


class QuotaSpec(Fields):
    """What a ClusterQueue and a Cohort share."""

    resource_groups: tuple[ResourceGroup, ...] = ()
    fair_sharing: FairSharing | None = None

    @property
    def quotas(self) -> list[FlavorQuota]:
        return [flavor for group in self.resource_groups for flavor in group.flavors]


class CohortSpec(QuotaSpec):
    parent_name: str = ""


class CohortStatus(Fields):
    fair_sharing: Json | None = None


class Cohort(Object):
    spec: CohortSpec = field(default_factory=CohortSpec)
    status: CohortStatus = field(default_factory=CohortStatus)


class BorrowWithinCohort(Fields):
    policy: str = "Never"
    max_priority_threshold: int | None = None


class Preemption(Fields):
    within_cluster_queue: str = "Never"
    reclaim_within_cohort: str = "Never"
    borrow_within_cohort: BorrowWithinCohort = field(default_factory=BorrowWithinCohort)


class FlavorFungibility(Fields):
    when_can_borrow: str = "MayStopSearch"
    when_can_preempt: str = "TryNextFlavor"
    preference: str = ""


class CheckRule(Fields):
    name: str
    #: Empty means every flavor.
    on_flavors: tuple[str, ...] = ()


class ChecksStrategy(Fields):
    admission_checks: tuple[CheckRule, ...] = ()


class ClusterQueueSpec(QuotaSpec):
    cohort_name: str = ""
    cohort_v1beta1: str = field(name="cohort", default="")
    namespace_selector: Selector | None = None
    queueing_strategy: str = "BestEffortFIFO"
    preemption: Preemption = field(default_factory=Preemption)
    flavor_fungibility: FlavorFungibility = field(default_factory=FlavorFungibility)
    stop_policy: str = NOT_STOPPED
    admission_checks: tuple[str, ...] = ()
    admission_checks_strategy: ChecksStrategy = field(default_factory=ChecksStrategy)
    admission_scope: Json = field(default_factory=dict)
    concurrent_admission_policy: Json = field(default_factory=dict)

    @property
    def cohort(self) -> str:
        return self.cohort_name or self.cohort_v1beta1

    @property
    def checks(self) -> tuple[CheckRule, ...]:
        return *map(
            CheckRule, self.admission_checks
        ), *self.admission_checks_strategy.admission_checks


class ResourceUsage(Fields):
    name: str
    total: str | int | None = None
    borrowed: str | int | None = None


class FlavorUsage(Fields):
    name: str
    resources: tuple[ResourceUsage, ...]


class QueueStatus(Conditions):
    """Of a ClusterQueue or a LocalQueue. A count of zero is written, hence the default of None."""

    pending_workloads: int | None = None
    reserving_workloads: int | None = None
    admitted_workloads: int | None = None
    flavors_reservation: tuple[FlavorUsage, ...] = ()
    flavors_usage: tuple[FlavorUsage, ...] = ()
    local_usage_v1beta1: tuple[FlavorUsage, ...] = field(name="flavorUsage", default=())
    fair_sharing: Json | None = None


class ClusterQueue(Object):
    spec: ClusterQueueSpec = field(default_factory=ClusterQueueSpec)
    status: QueueStatus = field(default_factory=QueueStatus)


class LocalQueueSpec(Fields):
    cluster_queue: str = ""
    stop_policy: str = NOT_STOPPED
    fair_sharing: FairSharing | None = None


class LocalQueue(Object):
    spec: LocalQueueSpec = field(default_factory=LocalQueueSpec)
    status: QueueStatus = field(default_factory=QueueStatus)


class PriorityClass(Object):
    """A WorkloadPriorityClass, or Kubernetes' own."""

    value: int = 0
    global_default: bool = False
