"""Whether a queue can admit, and which of its fields Moorage does not honour."""

from moorage_api.quantity import QuantityError
from moorage_shim.workloads.api.checks import MULTIKUEUE_CONTROLLER
from moorage_shim.workloads.api.conditions import Type
from moorage_shim.workloads.api.names import POLICY_KEY, RUNTIME_CAP_ANNOTATION
from moorage_shim.workloads.api.queues import (
    NOT_STOPPED,
    ClusterQueue,
    Cohort,
    LocalQueue,
)
from moorage_shim.workloads.budgets import BUDGET, budget
from moorage_shim.workloads.fair_sharing import unreadable_weight
from moorage_shim.workloads.queue_messages import OPTIONS, option, resource_groups
from moorage_shim.workloads.run_limits import runtime_cap
from moorage_shim.workloads.stray_keys import stray_keys
from moorage_shim.workloads.view import Cause, View

STOPPED = "Stopped"


def cluster_queue_problem(queue: ClusterQueue, view: View) -> Cause | None:
    name, spec = f"ClusterQueue {queue.metadata.name}", queue.spec
    if queue.metadata.deletion_timestamp:
        return Cause("Terminating", f"{name} is being deleted")
    if spec.stop_policy != NOT_STOPPED:
        return Cause(STOPPED, f"{name} is stopped")
    if missing := [quota.name for quota in spec.quotas if quota.name not in view.flavors]:
        return Cause("FlavorNotFound", f"{name} names no existing flavor: {', '.join(missing)}")
    named = dict.fromkeys(view.flavors[quota.name].spec.topology_name for quota in spec.quotas)
    if absent := ", ".join(each for each in named if each and each not in view.topologies):
        return Cause(
            "TopologyNotFound", f"the flavors of {name} name no existing Topology: {absent}"
        )
    if problem := _check_problem(queue, view):
        return problem
    for key, values in OPTIONS.items():
        if option(queue, key) not in values:
            return Cause("Misconfigured", f"{name}: {key} must be {' or '.join(values)}")
    if option(queue, POLICY_KEY) == "balanced" and spec.queueing_strategy == "StrictFIFO":
        return Cause("Misconfigured", f"{name}: {POLICY_KEY} balanced needs BestEffortFIFO")
    if runtime_cap(queue.metadata) is None:
        rule = "must be a duration such as 90s or 48h"
        return Cause("Misconfigured", f"{name}: {RUNTIME_CAP_ANNOTATION} {rule}")
    if BUDGET in queue.metadata.annotations and budget(queue.metadata) is None:
        return Cause("Misconfigured", f"{name}: {BUDGET} must be a number, such as 500 or 0.5")
    cohorts = _cohorts_above(queue, view)
    if cohorts and cohorts[-1].spec.parent_name in view.cohorts:
        return Cause("CohortCycle", f"the cohorts above {name} form a cycle")
    holders: list[ClusterQueue | Cohort] = [queue, *cohorts]
    for holder in holders:
        try:
            resource_groups(holder.spec)
        except QuantityError as error:
            return Cause("Misconfigured", f"a quota of {holder.metadata.name} is wrong: {error}")
    return None


def local_queue_problem(queue: LocalQueue, view: View) -> Cause | None:
    target = queue.spec.cluster_queue
    if queue.spec.stop_policy != NOT_STOPPED:
        return Cause(STOPPED, f"LocalQueue {queue.metadata.name} is stopped")
    if target not in view.cluster_queues:
        return Cause("ClusterQueueDoesNotExist", f"ClusterQueue {target} does not exist")
    if problem := cluster_queue_problem(view.cluster_queues[target], view):
        return Cause("ClusterQueueIsInactive", problem.message)
    return None


def unsupported_in_cluster_queue(queue: ClusterQueue, view: View) -> list[str]:
    """Flavors and cohorts have no conditions, so their fields are reported here too."""
    spec = queue.spec
    used = {
        "MultiKueue": uses_multikueue(queue, view),
        "spec.concurrentAdmissionPolicy": bool(spec.concurrent_admission_policy),
    }
    for cohort in _cohorts_above(queue, view):
        for fault in unreadable_weight(cohort.spec.fair_sharing):
            used[f"{fault} of cohort {cohort.metadata.name}"] = True
        for stray in stray_keys(cohort):
            used[f"{stray}, as {cohort.metadata.name} has"] = True
    found = [name for name, is_used in used.items() if is_used]
    return found + unreadable_weight(spec.fair_sharing) + stray_keys(queue)


def uses_multikueue(queue: ClusterQueue, view: View) -> bool:
    checks = filter(None, (view.checks.get(rule.name) for rule in queue.spec.checks))
    return any(check.spec.controller_name == MULTIKUEUE_CONTROLLER for check in checks)


def _check_problem(queue: ClusterQueue, view: View) -> Cause | None:
    """Skipping a check could start a job that it was meant to stop, or on the wrong cluster."""
    subject, names = f"ClusterQueue {queue.metadata.name}", [one.name for one in queue.spec.checks]
    if missing := ", ".join(name for name in names if name not in view.checks):
        return Cause("AdmissionCheckNotFound", f"{subject} names no existing check: {missing}")
    if uses_multikueue(queue, view):
        return Cause("Unsupported", f"{subject} uses MultiKueue, which is not supported")
    if idle := ", ".join(name for name in names if not view.checks[name].status.true(Type.ACTIVE)):
        return Cause("AdmissionCheckInactive", f"{subject} names an inactive check: {idle}")
    return None


def _cohorts_above(queue: ClusterQueue, view: View) -> list[Cohort]:
    """Those that have an object, nearest first, each once."""
    found: dict[str, Cohort] = {}
    name = queue.spec.cohort
    while name in view.cohorts and name not in found:
        found[name] = view.cohorts[name]
        name = found[name].spec.parent_name
    return list(found.values())
