"""Tells the client why a pod or a Workload waits, once for each reason."""

from collections import deque
from collections.abc import Hashable
from math import inf

from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.cluster import gate
from moorage_core.cluster.cluster import Cluster
from moorage_core.jobs.gang import Gang
from moorage_core.jobs.job import Job
from moorage_core.jobs.jobs import Jobs
from moorage_core.jobs.workload import Workload
from moorage_core.model import Ask, AskState, Blocker, WaitReason
from moorage_core.model.blocker import BEHIND, NOT_SHOWN
from moorage_core.model.decisions import Waiting
from moorage_core.pending.lanes import STRICT_FIFO, Branch, JobLane, Lane, lane_of
from moorage_core.pending.order import Order
from moorage_core.pending.sentences import sentence

PATIENCE = 1.0  # reports wait until there is nothing to place, but no longer than this
RETELL_AFTER = 5.0  # a reason that flips back and forth is reported no more often than this
_WAITERS_PER_STEP = 500
_MESSAGES_PER_STEP = 8

_WORKLOAD_REASONS = {
    WaitReason.NO_NODE: pb.WORKLOAD_WAIT_REASON_ROOM,
    WaitReason.RESERVED: pb.WORKLOAD_WAIT_REASON_ORDER,
    WaitReason.EXCEEDS_MAX_QUOTA: pb.WORKLOAD_WAIT_REASON_EXCEEDS_MAX_QUOTA,
    WaitReason.NO_MATCHING_FLAVOR: pb.WORKLOAD_WAIT_REASON_NO_MATCHING_FLAVOR,
    WaitReason.MISCONFIGURED: pb.WORKLOAD_WAIT_REASON_MISCONFIGURED,
    WaitReason.QUEUE_HELD: pb.WORKLOAD_WAIT_REASON_QUEUE_HELD,
    WaitReason.PREEMPTION: pb.WORKLOAD_WAIT_REASON_PREEMPTION,
    WaitReason.PODS_READY: pb.WORKLOAD_WAIT_REASON_PODS_READY,
}


class Reporter:
    def __init__(self, cluster: Cluster, jobs: Jobs, order: Order) -> None:
        self._cluster, self._clock, self._jobs, self._order = cluster, cluster.clock, jobs, order
        self.fresh: deque[Ask | Job] = deque()  # those whose client may not know why they wait
        self.overdue = inf
        self.within_quota: dict[Job, None] | None = None
        """The waiting jobs that fit their quotas together, if the client wants to know."""
        self._changed: dict[Branch, None] = {}
        self._postponed: dict[Branch, None] = {}  # until they may be told again
        self._retold = -inf

    def blocker_of(self, ask: Ask) -> Blocker | None:
        """None for a pod that does not wait, or is about to be tried."""
        app = ask.app
        if ask.state is not AskState.WAITING or app is None:
            return None
        if lane := lane_of(ask):
            blocker = blocker_of_lane(lane)
            if blocker and not app.managed:
                # Its bucket was refused as a whole, but more nodes would not help this application.
                return gate.refuses(app) or app.account.refuses_pod(ask) or blocker
            return blocker
        job = self._jobs.of.get(app)
        if ask in self._order.aside or job is None:
            return self._order.aside.get(ask)
        if not job.may_bind:
            return job.blocker()
        if job_lane := self._order.job_lane(app):
            return blocker_of_lane(job_lane)
        return gate.refuses(app) or (job.blocker() if job.keeps_pods() else None)

    def marked(self, branch: Branch) -> None:
        if branch.told != _kind_of(branch):
            self._changed[branch] = None
        self.overdue = min(self.overdue, self._clock.now + PATIENCE)

    def report(self) -> bool:
        """Tell some clients. False means that there was nobody to tell."""
        cluster, fresh = self._cluster, self.fresh
        if not fresh and self._changed:
            self._gather()
        if not fresh:
            self.overdue = inf
            return False
        groups: dict[Blocker, list[Ask]] = {}
        for _ in range(min(len(fresh), _WAITERS_PER_STEP)):
            waiter = fresh.popleft()
            if not isinstance(waiter, Ask):
                self._tell_workload(waiter)
            elif blocker := self._news_for(waiter):
                groups.setdefault(blocker, []).append(waiter)
                if len(groups) == _MESSAGES_PER_STEP:
                    break
        for blocker, asks in groups.items():
            keys, text = tuple(ask.key for ask in asks), sentence(cluster.nodes, asks[0], blocker)
            cluster.emit(Waiting(cluster.name, keys, blocker.reason.for_pods, text))
        # Under unbroken load, reports get one step now and then, and placing gets the rest.
        self.overdue = self._clock.now + 0.005 if fresh else inf
        return True

    def discard(self) -> bool:
        """A standby tells nobody, so it must not pile up what has since started."""
        known = self._cluster.partition.root.waiting_asks + len(self._jobs.of)
        if len(self.fresh) > 2 * known + 1024:
            kept = (w for w in self.fresh if not isinstance(w, Ask) or w.state is AskState.WAITING)
            self.fresh = deque(w for w in dict.fromkeys(kept) if w.app and not w.app.removed)
        return False

    def _news_for(self, ask: Ask) -> Blocker | None:
        if ask.state is not AskState.WAITING or ask.app is None:
            return None
        blocker = self.blocker_of(ask)
        if blocker and blocker.reason is WaitReason.NO_NODE and self._must_buy_nothing(ask):
            blocker = NOT_SHOWN
        if blocker is None:
            ask.told = None
            _retell_when_marked(lane_of(ask) or self._order.job_lane(ask.app))
        elif ask.told != _kind(blocker):
            ask.told = _kind(blocker)
            return blocker
        return None

    def _must_buy_nothing(self, ask: Ask) -> bool:
        """An autoscaler adds nodes for the pods of a gang as it does for its stand-ins."""
        if self.within_quota is None or ask.app is None or ask.lane is not None:
            return False
        job = self._jobs.of.get(ask.app)
        return isinstance(job, Gang) and job not in self.within_quota and ask.app.account.limited

    def _tell_workload(self, job: Job) -> None:
        lane = self._order.job_lane(job.app)
        if not (lane and isinstance(job, Workload) and job.wants_admission):
            return
        blocker = blocker_of_lane(lane)
        if blocker is None:
            _retell_when_marked(lane)
        # Those behind a head keep the reason that they had, which saves their writes.
        elif not job.told or (
            blocker.detail != BEHIND.detail and _kind(blocker) != _kind(job.told)
        ):
            job.told = blocker
            reason = _WORKLOAD_REASONS.get(blocker.reason, pb.WORKLOAD_WAIT_REASON_QUOTA)
            reason = pb.WORKLOAD_WAIT_REASON_TOPOLOGY if blocker.topology else reason
            message = sentence(self._cluster.nodes, None, blocker)
            waiting = pb.WorkloadWaiting(reason=reason, message=message)
            job.emit(pb.WorkloadDecision(waiting=waiting))

    def _gather(self) -> None:
        clock = self._clock
        may_retell = clock.now >= self._retold + RETELL_AFTER
        changed, self._changed = self._changed, {}
        for branch in changed:
            if branch.blocker is None or branch.told == _kind_of(branch):
                continue
            if branch.told is not None and not may_retell:
                self._postponed[branch] = None
                continue
            if branch.told is not None:
                self._retold = clock.now
            branch.told = kind = _kind_of(branch)
            for lane in branch.lanes():
                self.fresh.extend(ask for ask in lane.waiting() if ask.told != kind)
                self.fresh.extend([lane.job] if isinstance(lane, JobLane) else ())
        if self._postponed and clock.due(self) is None:
            clock.set(self, self._retold + RETELL_AFTER, self._take_up)

    def _take_up(self) -> None:
        self._changed, self._postponed = self._postponed | self._changed, {}


def blocker_of_lane(lane: Lane) -> Blocker | None:
    branch = lane.blocked_by()
    if branch is None:
        return None
    return BEHIND if lane.home is STRICT_FIFO and lane not in branch.sources else branch.blocker


def _retell_when_marked(lane: Lane | None) -> None:
    branch = lane.parent if lane else None
    while branch is not None:
        branch.told, branch = None, branch.parent


def _kind_of(branch: Branch) -> Hashable:
    assert branch.blocker is not None
    return STRICT_FIFO if branch.key is STRICT_FIFO else _kind(branch.blocker)


def _kind(blocker: Blocker) -> Hashable:
    """What a client must hear again when it changes. Amounts and counts are not part of it."""
    if blocker.reason is WaitReason.NO_NODE:
        return blocker.reason, "" if blocker.requested else blocker.detail
    return (blocker.reason, blocker.queue, blocker.resource, blocker.detail)
