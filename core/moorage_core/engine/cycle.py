"""The scheduling cycle, as a series of short steps. Commands are applied between them."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING

from moorage_core.cluster import gate
from moorage_core.engine import lending
from moorage_core.engine.planning import could_ever_fit
from moorage_core.engine.reservations import lane_of
from moorage_core.model import Ask, Blocker, Node, WaitReason
from moorage_core.pending.lanes import UNTRIED, Entry, Job, Lane, PodLane
from moorage_core.pending.requeue import Crowded

if TYPE_CHECKING:
    from moorage_core.engine.scheduler import Scheduler

_OWN_LIMITS = (WaitReason.APPLICATION_LIMIT, WaitReason.USER_LIMIT)


class Cycle:
    def __init__(self, s: Scheduler) -> None:
        self._s = s
        self.placed: Ask | None = None  # between `try_node` and `allocate`
        self.task: Iterator[None] | None = None  # work that spans steps, such as a gang
        self.attempts = 0

    def step(self) -> bool:
        """Do one small thing. False means that there was nothing to do."""
        s = self._s
        if (ask := self.placed) is not None:
            self.placed = None
            s.binder.allocate(ask)
            return True
        if self.task is not None:
            self._advance()
            return True
        if not s.scheduling:
            return s.reporter.discard()
        if s.timers.heap and s.timers.heap[0][0] <= s.now:
            s.timers.fire_first()
            return True
        if s.room.grown or s.fit.waiters.requeued:
            s.sleep.rouse()
        lane = s.order.first()
        if s.admission.busy and not (lane and lane.urgent):
            self.task = s.admission.next_task()
        elif lane is None:
            return s.preemption.stir() or s.reporter.report()
        elif s.reporter.overdue < s.now:
            s.reporter.report()
        else:
            self._attempt(lane)
        return True

    def finish(self) -> None:
        """Bring whatever is half done to its end, before a change that it must not straddle."""
        while self.task is not None or self.placed is not None:
            self.step()

    def _advance(self) -> None:
        task, self.task = self.task, None  # so that `finish` inside the task does nothing
        assert task is not None
        try:
            next(task)
            self.task = task
        except StopIteration:
            self._s.lock.replay()

    def _attempt(self, lane: Lane) -> None:
        self.attempts += 1
        if lane.group is UNTRIED:
            self._first_try(lane.head())
        elif blocker := gate.refuses(lane.app):
            self.block(lane, blocker)
        elif isinstance(lane, PodLane):
            self._place(lane, lane.head())
        else:
            assert isinstance(lane, Job)
            self.task = lane.attempt()
            self._advance()

    def _first_try(self, ask: Ask) -> None:
        """If it fails, the ask joins its like, and one refusal then serves for them all."""
        node = self._choose(ask)
        if node is None or self._try(ask, node):
            self._s.asks.enqueue(ask)

    def _place(self, lane: PodLane, ask: Ask) -> None:
        node = (lane.app.steward and self._s.holds.vacate_for(ask)) or self._choose(ask)
        if node is None:
            self._refuse(lane, ask)
        elif blocker := self._try(ask, node):
            self.block(lane, blocker)

    def _choose(self, ask: Ask) -> Node | None:
        s = self._s
        if s.reservations.held:
            return lending.choose(s, ask)
        return None if ask.shape in s.sleep.rows else s.room.choose(ask, -1, s.now)

    def _try(self, ask: Ask, node: Node) -> Blocker | None:
        s = self._s
        blocker = s.binder.try_node(ask, node)
        if blocker is None:
            self.placed = ask
            if s.reservations.held:
                lending.note_placement(s, ask)
        return blocker

    def _refuse(self, lane: PodLane, ask: Ask) -> None:
        s = self._s
        if cause := ask.shape.rules.unsupported:
            self.block(lane, Blocker(WaitReason.UNSUPPORTED, ask.shape, detail=cause), shared=True)
            return
        if blocker := lane.app.account.refuses(ask):  # more nodes would not help
            self.block(lane, blocker)
            return
        sleeper = s.sleep.refused(ask)
        reserved = ask in s.reservations.held
        if isinstance(sleeper, Crowded) and not reserved:
            # Asks with other labels may fare better, so these wait apart from them.
            s.asks.enqueue(ask, sleeper.labels, lane.urgent)
        also = s.reservations.blocked(ask, [ask])
        shared = ask not in s.reservations.held and not lending.could_lend(s, ask)
        blocker = Blocker(WaitReason.NO_NODE, sleeper, detail=s.fit.obstacle(ask.shape.rules))
        self.block(ask.lane, blocker, *also, shared=shared)

    def block(self, lane: Lane, blocker: Blocker, *also: Hashable, shared: bool = False) -> None:
        """Park the lane, or its whole bucket if the refusal is `shared` by all that is in it."""
        s, reason = self._s, blocker.reason
        holder = lane.head() if isinstance(lane, PodLane) else lane
        if reason is not WaitReason.NO_NODE and s.reservations.held:
            s.reservations.refused(holder, reason)
            lane = lane_of(holder)
        if reason in _OWN_LIMITS:  # gather those behind this one limit, so that one try serves all
            counted = blocker.resource in ("", "applications")
            s.order.regroup(lane, (blocker.source, None if counted else lane.home))
        else:
            s.order.regroup(lane, lane.home)
        assert lane.parent is not None
        shared = shared or reason is WaitReason.QUOTA or reason in _OWN_LIMITS
        entry: Entry = lane.parent if shared else lane
        s.order.park(entry, blocker, *also)
        s.reporter.parked(entry)
        if lane.app.queue.settings.wait_policy == "strict" and not lane.urgent:
            self._hold_back_queue(lane, entry, blocker)
        if reason in (WaitReason.NO_NODE, WaitReason.QUOTA):
            s.preemption.blocked(entry, blocker)

    def _hold_back_queue(self, lane: Lane, entry: Entry, blocker: Blocker) -> None:
        """In a strict queue nothing passes a blocked head, unless the head could never start."""
        s, queue = self._s, lane.app.queue
        if blocker.reason is WaitReason.NO_NODE:
            members = lane.members() if isinstance(lane, Job) else [lane.head()]
            if not could_ever_fit(s, members):
                return
        elif blocker.reason is not WaitReason.QUOTA or blocker.requested > blocker.limit:
            return
        leaf = s.order.branch_of(queue)
        assert leaf is not None
        detail = f"queue {queue.path} is strict, and application {lane.app.id} is first in it"
        behind = Blocker(WaitReason.RESERVED, blocker.source, queue.path, detail=detail)
        s.order.park(leaf, behind, entry)
        s.reporter.parked(leaf)
