"""Flavors, cohorts and ClusterQueues as the core is told of them."""

from collections.abc import Iterable

from moorage_api.quantity import QuantityError, parse_quantity
from moorage_api.v1 import constraints_pb2, topology_pb2
from moorage_api.v1 import workloads_pb2 as pb
from moorage_shim.translate.pods import MOVABLE
from moorage_shim.workloads.api.names import ADMIT_KEY, POLICY_KEY
from moorage_shim.workloads.api.queues import (
    ClusterQueue,
    Cohort,
    Flavor,
    QuotaSpec,
    ResourceQuota,
    Topology,
)
from moorage_shim.workloads.api.workload import Json
from moorage_shim.workloads.budgets import BUDGET_OPTIONS, PERIOD, WHEN_SPENT, budget
from moorage_shim.workloads.fair_sharing import weight
from moorage_shim.workloads.run_limits import declared_limit, runtime_cap

_VICTIMS = {
    "Never": pb.VICTIM_POLICY_NEVER,
    "LowerPriority": pb.VICTIM_POLICY_LOWER_PRIORITY,
    "LowerOrNewerEqualPriority": pb.VICTIM_POLICY_LOWER_OR_NEWER_EQUAL_PRIORITY,
    "Any": pb.VICTIM_POLICY_ANY,
}


#: Moorage's own options of a ClusterQueue, and their values. The first is the default.
OPTIONS = {
    ADMIT_KEY: ("room", "quota"),
    MOVABLE: ("false", "true"),
    POLICY_KEY: ("backfill", "balanced", "best-effort"),
    **BUDGET_OPTIONS,
}


def option(queue: ClusterQueue, key: str) -> str:
    meta = queue.metadata
    return meta.annotations.get(key) or meta.labels.get(key) or OPTIONS[key][0]


def tolerations(written: Iterable[Json]) -> list[constraints_pb2.Toleration]:
    names = ("key", "operator", "value", "effect")
    return [
        constraints_pb2.Toleration(**{name: one[name] for name in names if name in one})
        for one in written
    ]


def flavor_message(flavor: Flavor) -> pb.Flavor:
    return pb.Flavor(
        name=flavor.metadata.name,
        node_labels=flavor.spec.node_labels,
        node_taints=[
            constraints_pb2.Taint(key=taint.key, value=taint.value, effect=taint.effect)
            for taint in flavor.spec.node_taints
        ],
        tolerations=tolerations(flavor.spec.tolerations),
        topology=flavor.spec.topology_name,
    )


def topology_message(topology: Topology) -> topology_pb2.Topology:
    levels = [level.node_label for level in topology.spec.levels]
    return topology_pb2.Topology(name=topology.metadata.name, levels=levels)


def cohort_message(cohort: Cohort) -> pb.Cohort:
    return pb.Cohort(
        name=cohort.metadata.name,
        parent=cohort.spec.parent_name,
        weight=weight(cohort.spec.fair_sharing),
        resource_groups=_readable_groups(cohort.spec),
    )


def cluster_queue_message(queue: ClusterQueue, *, held: bool) -> pb.ClusterQueue:
    spec = queue.spec
    preemption, fungibility = spec.preemption, spec.flavor_fungibility
    return pb.ClusterQueue(
        name=queue.metadata.name,
        cohort=spec.cohort,
        resource_groups=_readable_groups(spec),
        strict_fifo=spec.queueing_strategy == "StrictFIFO",
        within_cluster_queue=_VICTIMS[preemption.within_cluster_queue],
        reclaim_within_cohort=_VICTIMS[preemption.reclaim_within_cohort],
        borrow_within_cohort=_VICTIMS[preemption.borrow_within_cohort.policy],
        borrow_max_priority_threshold=preemption.borrow_within_cohort.max_priority_threshold,
        try_next_flavor_before_borrowing=fungibility.when_can_borrow == "TryNextFlavor",
        preempt_before_next_flavor=fungibility.when_can_preempt != "TryNextFlavor",
        flavor_preference=(
            pb.FLAVOR_PREFERENCE_PREEMPTION_OVER_BORROWING
            if fungibility.preference == "PreemptionOverBorrowing"
            else pb.FLAVOR_PREFERENCE_BORROWING_OVER_PREEMPTION
        ),
        held=held,
        checks=[pb.CheckRule(flavors=rule.on_flavors) for rule in spec.checks],
        quota_only=option(queue, ADMIT_KEY) == "quota",
        best_effort=option(queue, POLICY_KEY) == "best-effort",
        movable=option(queue, MOVABLE) == "true",
        balanced=option(queue, POLICY_KEY) == "balanced",
        default_max_runtime=declared_limit(queue.metadata),
        runtime_cap=runtime_cap(queue.metadata) or 0,
        budget=budget(queue.metadata),
        budget_period=_chosen(queue, PERIOD),
        budget_spent=_chosen(queue, WHEN_SPENT),
        weight=weight(spec.fair_sharing),
        by_past_usage=spec.admission_scope.get("admissionMode") == "UsageBasedAdmissionFairSharing",
    )


def resource_groups(spec: QuotaSpec) -> list[pb.ResourceGroup]:
    """Raises `QuantityError` for an amount that is negative or too large."""
    return [
        pb.ResourceGroup(
            covered_resources=group.covered_resources,
            flavors=[
                pb.FlavorQuota(flavor=flavor.name, resources=map(_quota, flavor.resources))
                for flavor in group.flavors
            ],
        )
        for group in spec.resource_groups
    ]


def _chosen(queue: ClusterQueue, key: str) -> str:
    return option(queue, key) if option(queue, key) in OPTIONS[key] else ""


def _readable_groups(spec: QuotaSpec) -> list[pb.ResourceGroup]:
    try:
        return resource_groups(spec)
    except QuantityError:
        return []  # The queues that this affects are held, and their status says why.


def _quota(quota: ResourceQuota) -> pb.ResourceQuota:
    def limit(written: str | int | None) -> int | None:
        return None if written is None else parse_quantity(quota.name, written)

    return pb.ResourceQuota(
        resource=quota.name,
        nominal=parse_quantity(quota.name, quota.nominal_quota),
        borrowing_limit=limit(quota.borrowing_limit),
        lending_limit=limit(quota.lending_limit),
    )
