"""Which waiting Workload is tried next, and what comes of the try.

Each awake queue puts its head forward, and the heads are tried in the order of their rank. Events
only leave a note of the cohort tree that they touch, so none of them loops over Workloads.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import nullcontext
from math import inf
from typing import TYPE_CHECKING

from sortedcontainers import SortedDict

from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.cluster import gate
from moorage_core.engine.admission.attempt import Attempt, Preemption
from moorage_core.engine.admission.planning import Claim, Plan, Rank
from moorage_core.engine.admission.room import Foothold, Need
from moorage_core.engine.admission.workload import Wait, Workload
from moorage_core.quota.kueue.assignment import Assignment, Mode
from moorage_core.quota.kueue.queues import ClusterQueue, subtree
from moorage_core.quota.kueue.tree import QuotaNode, Usage

if TYPE_CHECKING:
    from moorage_core.engine.admission.front import Admission

BEHIND = Wait(pb.WORKLOAD_WAIT_REASON_ORDER, "a Workload ahead of it in the queue must go first")


class Rounds:
    def __init__(self, admission: Admission) -> None:
        self._admission, self._s = admission, admission.s
        self._touched: dict[QuotaNode, bool] = {}  # True if reconfigured, and not only freed
        self._awake: dict[ClusterQueue, None] = {}
        self._heads: SortedDict[Rank, Workload] = SortedDict()
        self._ranks: dict[ClusterQueue, Rank] = {}
        self._growing: dict[ClusterQueue, dict[Workload, None]] = {}  # their extra pods wait
        self._paused: dict[ClusterQueue, None] = {}  # until the admitted pods are ready

    @property
    def busy(self) -> bool:
        return bool(self._touched or self._awake or self._heads)

    # Events

    def freed(self, node: QuotaNode) -> None:
        self._touched.setdefault(node, False)

    def reconfigured(self, node: QuotaNode) -> None:
        self._touched[node] = True

    def resume(self) -> None:
        while self._paused:
            self.freed(self._paused.popitem()[0])

    def await_quota(self, workload: Workload) -> None:
        self._growing.setdefault(workload.queue, {})[workload] = None

    def join(self, workload: Workload) -> None:
        line = workload.queue.line
        line.add(workload)
        assert workload.group is not None
        if line.first() is workload:
            self._awake[workload.queue] = None
        elif not workload.group.awake and workload.group.wait is not None:
            del workload.group.untold[workload]
            self._admission.tell(workload, workload.group.wait)

    def leave(self, workload: Workload) -> None:
        if workload.group is not None:
            workload.queue.line.remove(workload)
            self._withdraw(workload.queue)  # it may come forward again for another queue
            self._awake[workload.queue] = None
            self._let_go(workload)

    def forget(self, workload: Workload) -> None:
        """It is leaving its queue."""
        growing = self._growing.get(workload.queue, {})
        growing.pop(workload, None)
        if not growing:
            self._growing.pop(workload.queue, None)

    # Steps

    def step(self) -> Iterator[None]:
        if self._touched:
            self._wake_trees()
        elif self._awake:
            queue = next(iter(self._awake))
            del self._awake[queue]
            self._put_forward(queue)
        elif self._heads:
            rank, workload = self._heads.popitem(0)
            del self._ranks[workload.queue]
            self._awake[workload.queue] = None
            yield from self._try(workload, rank)

    def _wake_trees(self) -> None:
        roots: dict[QuotaNode, bool] = {}
        while self._touched:
            node, reconfigured = self._touched.popitem()
            roots[node.root] = reconfigured or roots.get(node.root, False)
        self._admission.queues.settle()
        for root, reconfigured in roots.items():
            for queue in subtree(root):
                if isinstance(queue, ClusterQueue):
                    queue.line.wake_all(reconfigured)
                    if queue.line.first() is not None:
                        self._awake[queue] = None
                    for workload in self._growing.pop(queue, ()):
                        self._s.order.wake(workload)

    def _withdraw(self, queue: ClusterQueue) -> None:
        if queue in self._ranks:
            del self._heads[self._ranks.pop(queue)]

    def _put_forward(self, queue: ClusterQueue) -> None:
        self._withdraw(queue)
        workload = queue.line.first()
        if workload is None:
            return
        if (plan := self._plan(workload)) is None:
            self._awake[queue] = None
        else:
            self._ranks[queue], self._heads[plan.rank] = plan.rank, workload

    def _plan(self, workload: Workload) -> Plan | None:
        """None if it has been put to sleep, since quota alone rules it out."""
        admission, queue = self._admission, workload.queue
        claim = admission.planner.claims.get(queue)
        if wait := admission.queues.obstacle(queue):
            self._sleep(workload, wait)
        elif claim is not None and claim.workload.order < workload.order:
            self._sleep(workload, BEHIND)
        elif (plan := admission.planner.plan(workload)).best.mode < Mode.PREEMPT:
            self._sleep(workload, plan.wait(), plan.standing_claim())
        else:
            return plan
        return None

    def _try(self, workload: Workload, rank: Rank) -> Iterator[None]:
        s, claims = self._s, self._admission.planner.claims
        plan = self._plan(workload)
        if plan is None or plan.rank > rank:  # it must borrow more now, so it queues up again
            return
        claim = claims.get(workload.queue)
        if claim is not None and claim.workload is not workload:
            self._let_go(claim.workload)
        own = claim if claim and claim.workload is workload and claim.deadline else None
        attempt = Attempt(self._admission, plan, own)
        foothold = workload.foothold
        with s.reservations.lifted(foothold.job) if foothold else nullcontext():
            outcome = yield from attempt.run()
        if isinstance(outcome, Assignment):
            self._book(workload, outcome)
        elif isinstance(outcome, Preemption):
            self._preempt(plan, outcome, own, attempt.needs)
            return
        elif attempt.lacks_room:
            self._await_room(workload, outcome, attempt.needs)
            return
        else:
            self._sleep(workload, outcome)
        for need in attempt.needs:
            need.close()

    # Outcomes

    def _book(self, workload: Workload, assignment: Assignment) -> None:
        """Finding room took steps, and other Workloads' extra pods may have come meanwhile."""
        if gate.refuses(workload.app):
            self.leave(workload)
        elif Usage().fits(workload.queue, assignment.usage):
            self.leave(workload)
            self._admission.admit(workload, assignment)
        workload.members.review()

    def _preempt(
        self, plan: Plan, preemption: Preemption, before: Claim | None, needs: list[Need]
    ) -> None:
        s, workload = self._s, plan.workload
        claim = self._admission.evictions.start(plan, preemption, before)
        if isinstance(claim, Claim):
            message = "it waits for preempted Workloads, or their pods, to go"
            self._sleep(workload, Wait(pb.WORKLOAD_WAIT_REASON_PREEMPTION, message), claim)
            seats, when = preemption.seats, claim.deadline if claim.deadline > s.now else inf
        else:
            message = "it could preempt others, but evictions are paused or at their cap"
            self._sleep(workload, Wait(pb.WORKLOAD_WAIT_REASON_QUOTA, message))
            seats, when = [], claim
        foothold = self._foothold(workload)
        foothold.reserve(seats)
        foothold.park(message, needs)
        if when < inf:
            s.timers.set(workload, when, lambda: self.freed(workload.queue))

    def _await_room(self, workload: Workload, wait: Wait, needs: list[Need]) -> None:
        line = workload.queue.line
        if any(need.crowded() for need in needs) and not line.strict:
            line.remove(workload)
            line.add(workload, alone=True)
        self._sleep(workload, wait)
        self._foothold(workload).park(wait.message, needs)

    def _foothold(self, workload: Workload) -> Foothold:
        def woken() -> Iterator[None]:
            assert workload.group is not None and workload.foothold is not None
            workload.foothold.park("it is about to be tried again", ())
            workload.queue.line.wake(workload.group)
            self._awake[workload.queue] = None
            yield from ()

        if workload.foothold is None:
            workload.foothold = Foothold(self._s, workload, woken)
        return workload.foothold

    def _sleep(self, workload: Workload, wait: Wait, claim: Claim | None = None) -> None:
        group, queue, claims = workload.group, workload.queue, self._admission.planner.claims
        assert group is not None
        before = claims.get(queue)
        if before and before.workload is not workload and before.workload.group is group:
            self._let_go(before.workload)  # it is not the head any more
        if claim is None:
            self._let_go(workload)
        else:
            claims[queue] = claim
            if before is not None and before != claim:
                self.freed(queue)
            if not claim.deadline:
                self._step_back(workload)
        queue.line.sleep(group, wait)
        if wait.reason == pb.WORKLOAD_WAIT_REASON_PODS_READY:
            self._paused[queue] = None
        # Those behind a head that blocks them keep the reason they had, which saves their writes.
        rest = BEHIND if queue.line.strict or claim is not None else wait
        everyone = rest != BEHIND and rest != group.wait
        group.untold.pop(workload, None)
        for each in group.members if everyone else group.untold:
            self._admission.tell(each, rest)
        if wait != BEHIND or workload.told is None:
            self._admission.tell(workload, wait)
        group.wait, group.untold = rest, {}

    def _let_go(self, workload: Workload) -> None:
        claims, queue = self._admission.planner.claims, workload.queue
        if queue in claims and claims[queue].workload is workload:
            del claims[queue]
            self.freed(queue)
        self._step_back(workload)

    def _step_back(self, workload: Workload) -> None:
        """Give up its place in the scheduling order, and any room reserved for it."""
        self._s.timers.cancel(workload)
        if workload.foothold is not None:
            foothold, workload.foothold = workload.foothold, None
            foothold.close()
