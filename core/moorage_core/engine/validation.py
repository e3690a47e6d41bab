"""Refuses a malformed command before it has changed anything."""

from collections.abc import Iterable
from functools import lru_cache
from math import inf, isfinite

from moorage_api.v1 import constraints_pb2
from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.config.settings import PERIODS
from moorage_core.model.constraints import parse
from moorage_core.model.errors import Refusal
from moorage_core.model.resource import fault_in
from moorage_core.model.topology import fault_in_levels, fault_in_request

MAX_POD_SETS = 64
MIN_SAMPLING_SECONDS = 0.1


def validate(command: pb.WorkloadCommand) -> None:
    match command.WhichOneof("command"):
        case None:
            raise Refusal("the command is empty, or of a kind that this core does not know")
        case "put_flavor":
            flavor = command.put_flavor
            _named("flavor", flavor.name)
            rules = constraints_pb2.Constraints(tolerations=flavor.tolerations)
            _constraints(f"flavor {flavor.name}", rules)
        case "put_topology":
            _named("Topology", command.put_topology.name)
            if fault := fault_in_levels(tuple(command.put_topology.levels)):
                raise Refusal(f"Topology {command.put_topology.name}: {fault}")
        case "put_cohort":
            _quotas("cohort", command.put_cohort)
        case "put_cluster_queue":
            _quotas("ClusterQueue", command.put_cluster_queue)
            _seconds("the default run-time limit", command.put_cluster_queue.default_max_runtime)
            _seconds("the run-time cap", command.put_cluster_queue.runtime_cap)
            _budget(command.put_cluster_queue)
        case "put_workload":
            _workload(command.application, command.put_workload)
        case "settings":
            _seconds("the hold timeout", command.settings.hold_timeout)
            _seconds("the eviction deadline", command.settings.eviction_deadline)
            _sharing(command.settings)
        case "put_local_queue":
            local = command.put_local_queue
            _named("LocalQueue", local.name)
            _weight(f"LocalQueue {local.name}", local.weight)
            _factors(f"LocalQueue {local.name}", [local.past.time, *local.past.consumed.values()])


def _budget(queue: pb.ClusterQueue) -> None:
    _factors(f"the budget of ClusterQueue {queue.name}", [queue.budget])
    if queue.budget_period not in ("", *PERIODS) or queue.budget_spent not in ("", "wait", "idle"):
        raise Refusal(f"the budget of ClusterQueue {queue.name} has an unknown period or effect")


def _sharing(settings: pb.AdmissionSettings) -> None:
    _seconds("the usage report interval", settings.usage_report_interval)
    strategies = list(settings.fair_strategies)
    if strategies != sorted(set(strategies) & set(pb.PreemptionStrategy.values())):
        raise Refusal("the preemption strategies must be known ones, each once and in order")
    if settings.HasField("admission_fair_sharing"):
        past = settings.admission_fair_sharing
        _seconds("the half-life", past.half_life)
        _factors("the resource weights", past.resource_weights.values())
        if not MIN_SAMPLING_SECONDS <= past.sampling_interval < inf:
            raise Refusal(f"the sampling interval must be at least {MIN_SAMPLING_SECONDS} seconds")


def _weight(subject: str, weight: float) -> None:
    if weight and not 1e-9 <= weight <= 2**64:
        raise Refusal(f"{subject}: the weight is {weight}, and must be 0 or from 1e-9 to 2^64")


def _factors(subject: str, numbers: Iterable[float]) -> None:
    for number in numbers:
        if not 0 <= number <= 2**64:
            raise Refusal(f"{subject}: {number} is not a number from 0 to 2^64")


def _quotas(kind: str, spec: pb.Cohort | pb.ClusterQueue) -> None:
    _named(kind, spec.name)
    _weight(f"{kind} {spec.name}", spec.weight)
    groups = spec.resource_groups
    _distinct(f"{kind} {spec.name}", (name for g in groups for name in g.covered_resources))
    for flavor in (each for group in groups for each in group.flavors):
        _named("flavor", flavor.flavor)
        for quota in flavor.resources:
            least = min(quota.nominal, quota.borrowing_limit, quota.lending_limit)
            _amounts(f"{kind} {spec.name}, flavor {flavor.flavor}", [(quota.resource, least)])


def _workload(application: str, spec: pb.Workload) -> None:
    if not application:
        raise Refusal("a Workload needs an application id")
    if len(spec.pod_sets) > MAX_POD_SETS:
        raise Refusal(f"a Workload has at most {MAX_POD_SETS} pod sets")
    if not all(
        map(isfinite, (spec.queue_time, spec.evicted_time, spec.checked_time, spec.admission.time))
    ):
        raise Refusal("a time is not a finite number")
    _seconds("the run-time limit", spec.max_runtime)
    _distinct("the Workload", (each.name for each in spec.pod_sets))
    _distinct("the admission", (each.name for each in spec.admission.pod_sets))
    for each in spec.pod_sets:
        counts = {"count": each.count, "min_count": each.min_count, "reclaimable": each.reclaimable}
        _amounts(f"pod set {each.name}", [*each.requests.items(), *counts.items()])
        _constraints(f"pod set {each.name}", each.constraints)
        if fault := fault_in_request(each.topology):
            raise Refusal(f"pod set {each.name}: {fault}")
    for given in spec.admission.pod_sets:
        _amounts(f"the admission of {given.name}", [*given.usage.items(), ("count", given.count)])


def _named(kind: str, name: str) -> None:
    if not name:
        raise Refusal(f"a {kind} needs a name")


def _distinct(subject: str, names: Iterable[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise Refusal(f"{subject} lists {name!r} twice")
        seen.add(name)


def _amounts(subject: str, pairs: Iterable[tuple[str, float]]) -> None:
    if fault := fault_in(pairs):
        raise Refusal(f"{subject}: {fault}")


def _seconds(subject: str, seconds: float) -> None:
    if not (isfinite(seconds) and seconds >= 0):
        raise Refusal(f"{subject} is {seconds}, and must be a number of seconds from 0")


def _constraints(subject: str, constraints: constraints_pb2.Constraints) -> None:
    if fault := _fault_in_constraints(constraints.SerializeToString()):
        raise Refusal(f"{subject}: {fault}")


@lru_cache(maxsize=64)
def _fault_in_constraints(source: bytes) -> str:
    """Most Workloads have the same, and each is put several times."""
    try:
        parse(source)
    except ValueError as error:
        return str(error)
    return ""
