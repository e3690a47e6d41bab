"""Everything outside a Workload that its next status depends on, gathered once for each pass."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from moorage_shim.kube.meta import Object
from moorage_shim.workloads import templates, topology_requests
from moorage_shim.workloads.api.names import GROUP, POLICY_KEY, SUSPENDED_ANNOTATION
from moorage_shim.workloads.api.queues import NOT_STOPPED, CheckRule, Flavor
from moorage_shim.workloads.api.workload import Workload
from moorage_shim.workloads.costing import Costed
from moorage_shim.workloads.kinds.base import QueuedJob
from moorage_shim.workloads.kinds.pod_job import PodJob
from moorage_shim.workloads.pods import Pods
from moorage_shim.workloads.queue_health import STOPPED, cluster_queue_problem
from moorage_shim.workloads.queue_messages import option
from moorage_shim.workloads.run_limits import declared_limit, enforced_limit, unreadable_limit
from moorage_shim.workloads.settings import EVICTION_DEADLINE, Readiness
from moorage_shim.workloads.view import Cause, View

MISCONFIGURED, ON_HOLD = "Misconfigured", "Suspended"
_UNSUPPORTED_ON_JOBS = (f"{GROUP}/prebuilt-workload-name", f"{GROUP}/elastic-job")
_GATE = f"{GROUP}/admission-gated-by"


@dataclass(frozen=True, slots=True)
class Facts:
    now: float
    readiness: Readiness | None = None
    #: Its owner, if that is of a kind that Moorage starts and stops.
    job: QueuedJob | None = None
    pods: Pods = field(default_factory=Pods)
    #: How long an owner or a dead node may hold an eviction up.
    eviction_deadline: float = EVICTION_DEADLINE
    #: Whether a user has asked for it to stay down.
    suspended: bool = False
    local_stop_policy: str = NOT_STOPPED
    cluster_stop_policy: str = NOT_STOPPED
    #: What keeps it from queueing, among its queues, namespace and templates.
    obstacle: Cause | None = None
    unsupported: list[str] = field(default_factory=list)
    #: Of its ClusterQueue. None if that is not known, and then the listed checks stand.
    check_rules: tuple[CheckRule, ...] | None = None
    #: Why its checks' additions cannot be made to its job.
    clash: str = ""
    flavors: Mapping[str, Flavor] = field(default_factory=dict)
    costs: list[Costed] = field(default_factory=list)
    #: The declared limit that its queue holds it to. None unless that queue is balanced.
    enforced_limit: float | None = None

    @property
    def pods_awaited_until(self) -> float:
        """0 if no pod keeps the quota taken."""
        return self.pods.awaited_until(self.now, self.eviction_deadline)


def is_marked(*objects: Object | None) -> bool:
    marks = (one.metadata.annotations.get(SUSPENDED_ANNOTATION) for one in objects if one)
    return any(mark is not None and mark.lower() != "false" for mark in marks)


def stop_policies(workload: Workload, view: View) -> tuple[str, str]:
    """Of its LocalQueue and its ClusterQueue."""
    local = view.local_queue(workload)
    cluster = view.cluster_queues.get(view.cluster_queue_name(workload))
    return (
        local.spec.stop_policy if local else NOT_STOPPED,
        cluster.spec.stop_policy if cluster else NOT_STOPPED,
    )


def find_obstacle(
    workload: Workload, job: QueuedJob | None, costs: list[Costed], view: View
) -> Cause | None:
    if any(one.metadata.annotations.get(_GATE) for one in (workload, job) if one):
        return Cause("AdmissionGated", f"The annotation {_GATE} holds it back")
    if job and (fault := job.fault() or topology_requests.fault(job)):
        return Cause(MISCONFIGURED, f"Its job cannot start: {fault}")
    if job and not workload.status.reservation and not _is_startable(job, workload):
        return Cause("PendingEvaluation", "Its job has changed, or has yet to stop")
    if isinstance(job, PodJob) and not job.holds_quota and job.has_nothing_to_run():
        return Cause(ON_HOLD, "It has no pods left to run")
    fault = next((cost.fault for cost in costs if cost.fault), "")
    fault = fault or topology_requests.group_fault(cost.message for cost in costs)
    return _queue_obstacle(workload, view) or (Cause(MISCONFIGURED, fault) if fault else None)


def _is_startable(job: QueuedJob, workload: Workload) -> bool:
    """A job that is admitted while it runs would never get its flavor's selector."""
    return (
        job.is_suspended() and not templates.is_injected(job) and templates.matches(job, workload)
    )


def _queue_obstacle(workload: Workload, view: View) -> Cause | None:
    name, namespace = workload.spec.queue_name, workload.metadata.namespace
    local = view.local_queue(workload)
    if local is None:
        missing = f"LocalQueue {name} does not exist" if name else "It names no LocalQueue"
        return Cause(MISCONFIGURED, missing)
    if local.spec.stop_policy != NOT_STOPPED:
        return Cause(ON_HOLD, f"LocalQueue {name} is stopped")
    name = local.spec.cluster_queue
    if (cluster := view.cluster_queues.get(name)) is None:
        return Cause(MISCONFIGURED, f"ClusterQueue {name} does not exist")
    if name not in view.problems:
        view.problems[name] = cluster_queue_problem(cluster, view)
    if problem := view.problems[name]:
        return Cause(ON_HOLD if problem.reason == STOPPED else MISCONFIGURED, problem.message)
    selector, labels = cluster.spec.namespace_selector, view.namespace_labels(namespace)
    if selector is None or labels is None or not selector.matches(labels):
        message = f"The namespaceSelector of ClusterQueue {name} does not select {namespace}"
        return Cause(MISCONFIGURED, message)
    return None


def find_unsupported(workload: Workload, job: QueuedJob | None) -> list[str]:
    names = ["spec.preemptionGates"] if workload.spec.preemption_gates else []
    if job:
        given = job.metadata.labels | job.metadata.annotations
        names += [key for key in _UNSUPPORTED_ON_JOBS if key in given]
        names += unreadable_limit(job.metadata)
    return names + unreadable_limit(workload.metadata)


def check_rules(workload: Workload, view: View) -> tuple[CheckRule, ...] | None:
    queue = view.cluster_queues.get(view.cluster_queue_name(workload))
    return queue.spec.checks if queue else None


def find_enforced_limit(workload: Workload, declared: float, view: View) -> float | None:
    queue = view.cluster_queues.get(view.cluster_queue_name(workload))
    if queue is None or option(queue, POLICY_KEY) != "balanced":
        return None
    return enforced_limit(workload, declared, declared_limit(queue.metadata))
