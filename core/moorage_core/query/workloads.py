"""Workloads that wait to be admitted. They have no pods yet, and a line of their own."""

from collections.abc import Iterator

from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.engine.admission.workload import Wait, Workload
from moorage_core.engine.scheduler import Scheduler
from moorage_core.model import Application, Blocker, WaitReason, ledger_key
from moorage_core.quota.kueue.queues import ClusterQueue

_REASONS = {
    pb.WORKLOAD_WAIT_REASON_QUOTA: WaitReason.QUOTA,
    pb.WORKLOAD_WAIT_REASON_EXCEEDS_MAX_QUOTA: WaitReason.QUOTA,
    pb.WORKLOAD_WAIT_REASON_ROOM: WaitReason.NO_NODE,
    pb.WORKLOAD_WAIT_REASON_PREEMPTION: WaitReason.RESERVED,
    pb.WORKLOAD_WAIT_REASON_ORDER: WaitReason.RESERVED,
    pb.WORKLOAD_WAIT_REASON_PODS_READY: WaitReason.RESERVED,
    pb.WORKLOAD_WAIT_REASON_QUEUE_HELD: WaitReason.INACTIVE,
}
REMEDIES = {
    pb.WORKLOAD_WAIT_REASON_NO_MATCHING_FLAVOR: (
        "Match a flavor's node labels and taints, and ask only for resources that the queue covers."
    ),
    pb.WORKLOAD_WAIT_REASON_MISCONFIGURED: "Create or correct the object that is named above.",
    pb.WORKLOAD_WAIT_REASON_QUEUE_HELD: "Clear the ClusterQueue's stopPolicy, or see its status.",
    pb.WORKLOAD_WAIT_REASON_ROOM: "Free or add room for all of its pods at once.",
    pb.WORKLOAD_WAIT_REASON_PREEMPTION: "Nothing: it starts when its victims have gone.",
    pb.WORKLOAD_WAIT_REASON_ORDER: "Wait for the head of the queue, or raise this one's priority.",
    pb.WORKLOAD_WAIT_REASON_PODS_READY: "Wait until the admitted Workloads' pods are ready.",
}


def name_of(s: Scheduler, app: Application) -> str:
    workload = s.admission.workloads.get(app.id)
    return workload.title if workload and workload.app is app else app.id


def unadmitted(s: Scheduler, app: Application) -> Workload | None:
    workload: Workload | None = s.admission.workloads.get(app.id)
    if workload is None or workload.admission is not None:
        return None
    return None if workload.removed or workload.spec.finished else workload


def blocker_of(workload: Workload) -> Blocker | None:
    """None if it has not been tried yet."""
    if not workload.app.active:
        cause = workload.spec.blocked or "it is deactivated"
        return Blocker(WaitReason.INACTIVE, None, detail=cause)
    return as_blocker(workload.told) if workload.told else None


def as_blocker(wait: Wait) -> Blocker:
    return Blocker(_REASONS.get(wait.reason, WaitReason.UNSUPPORTED), None, detail=wait.message)


def shortages(s: Scheduler, queue: ClusterQueue, wait: Wait) -> Iterator[Blocker]:
    """The limit is what the queue could have now, with what its cohort would lend it."""
    for each in wait.shortages:
        if each.key is not None:
            key = ledger_key(*each.key)
            used = queue.queue.ledger.used.get(key, 0)
            limit = used + max(s.admission.planner.spare(queue, each.key), 0)
            if used + each.amount > limit:
                yield Blocker(
                    WaitReason.QUOTA, None, queue.queue.path, key, each.amount, used, limit
                )


def preemption_note(queue: ClusterQueue, wait: Wait) -> str:
    if wait.reason == pb.WORKLOAD_WAIT_REASON_PREEMPTION:
        return "its victims have been told to leave"
    if wait.reason not in (pb.WORKLOAD_WAIT_REASON_QUOTA, pb.WORKLOAD_WAIT_REASON_ROOM):
        return ""
    if queue.spec.within_cluster_queue or queue.spec.reclaim_within_cohort:
        return f"the Workloads that ClusterQueue {queue.name} lets it preempt free too little"
    return f"the preemption policies of ClusterQueue {queue.name} are Never"
