"""The scheduling loop. It takes short steps, and commands are applied between them."""

from moorage_core.actions.allocate import Allocate, Fit
from moorage_core.actions.attempt import Attempt
from moorage_core.actions.preempt import Preempt, Preemption
from moorage_core.actions.reserve import Reserve
from moorage_core.actions.restart import Restart
from moorage_core.actions.stand_ins import StandIns
from moorage_core.cluster.cluster import Cluster
from moorage_core.cluster.transaction import Transaction
from moorage_core.jobs.job import Job
from moorage_core.model import Ask
from moorage_core.pending.lanes import UNTRIED, JobLane, Lane, PodLane, Searches
from moorage_core.pending.pending import Pending
from moorage_core.pending.unschedulable import Unschedulable
from moorage_core.pending.wait import Wait


class Schedule:
    def __init__(
        self,
        cluster: Cluster,
        pending: Pending,
        unschedulable: Unschedulable,
        attempt: Attempt,
        allocate: Allocate,
        preempt: Preempt,
        reserve: Reserve,
        restart: Restart,
        stand_ins: StandIns,
    ) -> None:
        self._cluster, self._clock = cluster, cluster.clock
        self._pending, self._order, self._reporter = pending, pending.order, pending.reporter
        self._unschedulable, self._attempt, self._stand_ins = unschedulable, attempt, stand_ins
        self._allocate, self._preempt, self._reserve = allocate, preempt, reserve
        self._restart, self._sizes = restart, cluster.nodes.packing.sizes
        self.enabled = True  # false for a standby, and while a snapshot is incomplete

    def step(self) -> bool:
        """Do one small thing. False means that there was nothing to do."""
        if self._allocate.placed is not None:
            self._allocate.allocate()
            return True
        if self._pending.catch_up():
            return True
        if not self.enabled:
            return self._reporter.discard()
        clock = self._clock
        if clock.heap and clock.heap[0][0] <= clock.now:
            clock.fire_first()
            return True
        if self._sizes.total:
            self._cluster.nodes.packing.learn_if_due(self._cluster.changes.version, clock.now)
        lane = self._order.first()
        if lane is None:
            return self._reporter.report()
        if self._reporter.overdue < clock.now:
            self._reporter.report()
        elif isinstance(lane, PodLane):
            self._pod(lane, lane.head())
        else:
            assert isinstance(lane, JobLane)
            self._turn(lane, lane.job)
        return True

    def _pod(self, lane: PodLane, ask: Ask) -> None:
        """Most pods simply fit. One that does not joins its likes, and one turn serves them all."""
        if self._allocate.lone_pod(ask):
            return
        if lane.group is UNTRIED:
            self._pending.enqueue(ask)
        else:
            self._turn(lane, ask)

    def _turn(self, lane: Lane, work: Ask | Job) -> None:
        """Start it if it fits. Or else move or preempt pods for it. Or else reserve, and wait."""
        searches = lane.searches = lane.searches or Searches()
        with Transaction(self._cluster) as tx:
            outcome = self._attempt.decide(tx, work, searches)
            if not isinstance(outcome, Wait) and self._order.defers(lane, outcome.request):
                return  # in a cohort, what borrows less, or has the lower share, goes first
            if isinstance(outcome, Fit):
                self._allocate.commit(tx, outcome)
                return
        if isinstance(outcome, Preemption):
            if self._preempt.carry_out(outcome, searches):
                return
            outcome = outcome.wait
        if isinstance(work, Job) and self._restart.if_beyond_repair(work, outcome):
            return
        self._reserve.follow(lane.owner, outcome)
        self._unschedulable.mark(lane, outcome)
        self._stand_ins.follow(lane, outcome)
