"""Room set aside for a blocked job, so that smaller ones cannot starve it.

The first blocked job of a queue reserves the nodes on which it can start soonest. Until then the
room is lent to jobs that will be gone in time (`backfill`). A preemptor's claim is firm: it is on
the room that its victims are leaving, and is lent to nobody.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from math import inf
from typing import TYPE_CHECKING

from moorage_core.engine import backfill
from moorage_core.engine.planning import could_ever_fit, has_slot_before, plan
from moorage_core.engine.room import Claim
from moorage_core.model import Application, Ask, Node, Queue, Resource, Shape, WaitReason
from moorage_core.model.decisions import Nominated
from moorage_core.model.resource import add
from moorage_core.pending.lanes import Lane, outranks
from moorage_core.pending.requeue import Oversized, Topic

if TYPE_CHECKING:
    from moorage_core.engine.scheduler import Scheduler

# A lone pod reserves once it has waited this long, as in YuniKorn: most never need to.
RESERVATION_DELAY = 2.0
# Reservations other than preemptors', in one partition.
MAX_RESERVATIONS = 64

Holder = Ask | Lane  # a lone pod, or a gang's place in the order


def lane_of(holder: Holder) -> Lane:
    return holder.lane if isinstance(holder, Ask) else holder


@dataclass(slots=True, eq=False)
class Reservation:
    holder: Holder
    app: Application
    claim: Claim
    slot: Hashable = None  # what has one reservation at a time; None for a firm claim
    # The next job in line may keep other nodes, with no promise: the one ahead can take them.
    behind: Reservation | None = None
    lifted: bool = False
    # The members' shapes, and the room's epoch when it was last planned.
    shapes: frozenset[Shape] = frozenset()
    epoch: int = -1
    quota: Resource = field(default_factory=dict)  # what a firm claim keeps in its queues

    @property
    def firm(self) -> bool:
        return self.slot is None


class Reservations:
    def __init__(self, s: Scheduler) -> None:
        self._s = s
        self.held: dict[Holder, Reservation] = {}
        self.by_slot: dict[Hashable, Reservation] = {}

    # Making and ending

    def blocked(self, holder: Holder, members: list[Ask]) -> tuple[Hashable, ...]:
        """The holder has quota but no room. Return what else it should be woken by."""
        s, app = self._s, holder.app
        assert app is not None
        if reservation := self.held.get(holder):
            if not reservation.firm and self._is_stale(reservation):
                self._move(reservation, members)
            return self._watched_by(holder, members)
        if app.queue.external or app.queue.settings.wait_policy == "best-effort":
            return ()
        slot = (app.queue, members[0].shape if s.yunikorn else None)
        if rival := self.by_slot.get(slot):
            if not outranks(app.queue, holder.priority, app.queue, rival.holder.priority):
                return self._reserve_behind(rival, holder, members)
        elif len(self.by_slot) >= MAX_RESERVATIONS:
            return (self,)
        oversized = tuple({Oversized(ask.shape): None for ask in members})
        if not could_ever_fit(s, members):
            return oversized
        if isinstance(holder, Ask) and not s.room.ending and not self._is_time(slot, holder):
            return (slot,)
        with self.lifted(rival.holder) if rival else nullcontext():
            claim = plan(s, members)
        if claim is None:
            return (self, *oversized) if self.held else oversized
        if rival:
            self.drop(rival.holder)
        self._make(Reservation(holder, app, claim, slot))
        return self._watched_by(holder, members)

    def claim(self, holder: Holder, amounts: dict[Node, Resource]) -> None:
        """Hold room for a preemptor, which then goes before every queue if it is a lone pod."""
        assert holder.app is not None
        self.drop(holder, requeue=False)
        self._make(Reservation(holder, holder.app, Claim(amounts)))
        if isinstance(holder, Ask):
            self._s.emit(Nominated(self._s.name, holder.key, next(iter(amounts)).name))

    def restore_nomination(self, ask: Ask, node_name: str) -> None:
        node = self._s.partition.nodes_by_name.get(node_name)
        if node is not None and ask.lane is not None and ask.app is not None:
            self._make(Reservation(ask, ask.app, Claim({node: dict(ask.shape.requests)})))
            self._s.preemption.nominated(ask, node)

    def drop(self, holder: Holder, requeue: bool = True) -> None:
        """End the holder's reservation, if any. `requeue` is false if it leaves its lane anyway."""
        s = self._s
        reservation = self.held.pop(holder, None)
        if reservation is None:
            return
        if not reservation.lifted:
            s.room.withdraw(reservation.claim)
        s.room.offer(reservation.claim.amounts)
        s.room.epoch += 1
        s.timers.cancel(reservation)
        if reservation.firm:
            for queue in reservation.app.queue.lineage:
                add(queue.promised, reservation.quota.items(), -1)
                s.order.wake(queue)
            s.preemption.claim_ended(holder)
        else:
            del self.by_slot[reservation.slot]
            self._vacated(reservation)
            if second := self._second(reservation):
                self.drop(second.holder)
        if not isinstance(holder, Ask):
            s.order.retry(holder)
        elif requeue:
            s.asks.enqueue(holder, urgent=holder.hold)
            s.order.retry(holder.lane)
            if reservation.firm:
                s.emit(Nominated(s.name, holder.key, ""))

    def refused(self, holder: Holder, reason: WaitReason) -> None:
        """A job that room does not block reserves nothing. Victims may be freeing its quota."""
        reservation = self.held.get(holder)
        if reservation and not (reservation.firm and reason is WaitReason.QUOTA):
            self.drop(holder)

    def node_changed(self, node: Node) -> None:
        """Reservations on it move. A firm claim ends if the node will not do any more."""
        s = self._s
        if node not in s.room.claims and s.lock.holder is None:
            return
        for each in [each for each in self.held.values() if node in each.claim.amounts]:
            holder = each.holder
            unfit = isinstance(holder, Ask) and not s.room.static(holder.shape) >> node.index & 1
            if node.removed or unfit:
                self.drop(holder)
            else:
                each.epoch = -1
                s.order.retry(lane_of(holder))

    def reconsider(self) -> None:
        """The queues' policies may have changed."""
        for each in list(self.by_slot.values()):
            if each.app.queue.settings.wait_policy == "best-effort":
                self.drop(each.holder)

    # Using

    @contextmanager
    def lifted(self, holder: Holder) -> Iterator[None]:
        """Let the holder see its own room as free."""
        reservation = self.held.get(holder)
        if reservation is None:
            yield
            return
        self._s.room.withdraw(reservation.claim)
        reservation.lifted = True
        try:
            yield
        finally:
            reservation.lifted = False
            if self.held.get(holder) is reservation:
                self._s.room.promise(reservation.claim)

    def freed(self, node: Node, declared_end: float) -> None:
        """A pod has left early. Planning again is dear, so it is done only if that could help."""
        for each in self.by_slot.values():
            fresh = each.epoch >= 0 and declared_end >= each.claim.due
            if fresh and has_slot_before(node, each.shapes, each.claim.due):
                each.epoch = -1

    def quota_taken(self, queue: Queue) -> None:
        """Try again the holders whose quota this may have used up: they must then let go."""
        limited = [each for each in queue.lineage if each.max]
        for each in self.by_slot.values() if limited else ():
            if any(above in each.app.queue.lineage for above in limited):
                holder = each.holder
                if not isinstance(holder, Ask):
                    self._s.order.retry(holder)
                elif each.app.account.refuses(holder):
                    self._s.order.retry(holder.lane)

    def returned(self, ask: Ask) -> None:
        for each in self.by_slot.values():
            each.claim.borrowers.pop(ask, None)

    # The details

    def _reserve_behind(
        self, first: Reservation, holder: Holder, members: list[Ask]
    ) -> tuple[Hashable, ...]:
        """Only with dates: nodes that drain for nobody knows how long are too dear."""
        s, slot = self._s, (first.slot, "second")
        if first.claim.due == inf:
            return (first.slot,)
        if slot not in self.by_slot and holder.app is not None and could_ever_fit(s, members):
            claim = plan(s, members)
            if claim is not None and claim.due < inf:
                self._make(Reservation(holder, holder.app, claim, slot, behind=first))
                return (Topic.ANY_ROOM,)
        return (first.slot, slot)

    def _watched_by(self, holder: Holder, members: list[Ask]) -> tuple[Hashable, ...]:
        """Any freed room may move a date or make a borrower due, though the holder does not fit."""
        reservation = self.held.get(holder)
        if reservation is None:
            return (self, Oversized(members[0].shape))
        watchful = self._s.room.ending or reservation.claim.borrowers
        if not reservation.firm and (watchful or members[0].shape.rules.is_dynamic):
            return (Topic.ANY_ROOM,)
        return ()

    def _is_stale(self, reservation: Reservation) -> bool:
        s = self._s
        if reservation.epoch != s.room.epoch or not s.now < reservation.claim.due < inf:
            return True
        return any(shape.rules.is_dynamic for shape in reservation.shapes)

    def _second(self, first: Reservation) -> Reservation | None:
        return self.by_slot.get((first.slot, "second"))

    def _make(self, reservation: Reservation) -> None:
        s, holder = self._s, reservation.holder
        self.held[holder] = reservation
        s.room.promise(reservation.claim)
        if reservation.firm:
            for amounts in reservation.claim.amounts.values():
                add(reservation.quota, amounts.items())
            for queue in reservation.app.queue.lineage:
                add(queue.promised, reservation.quota.items())
        else:
            self.by_slot[reservation.slot] = reservation
            backfill.enforce(s, reservation)
        if isinstance(holder, Ask):
            s.asks.enqueue(holder, holder, urgent=reservation.firm or holder.hold)
        else:
            holder.home = holder
            s.order.regroup(holder, holder)
            if reservation.firm:
                s.order.retry(holder)

    def _move(self, reservation: Reservation, members: list[Ask]) -> None:
        """Room has been freed early, or a node has changed: plan again."""
        s, old = self._s, reservation.claim
        evictable = [ask for ask in old.borrowers if backfill.is_evictable(ask)]
        s.room.withdraw(old)
        second = self._second(reservation)
        with self.lifted(second.holder) if second else nullcontext():
            new = plan(s, members, dict.fromkeys(evictable))
        if (
            second
            and new
            and (new.due == inf or not new.amounts.keys().isdisjoint(second.claim.amounts))
        ):
            self.drop(second.holder)
        if new is None or (reservation.behind and new.due == inf):
            s.room.promise(old)
            self.drop(reservation.holder)
            return
        new.borrowers = {
            ask: None for ask in old.borrowers if ask.binding and ask.binding.node in new.amounts
        }
        reservation.claim = new
        s.room.promise(new)
        if new.due > max(old.due, s.now):  # longer jobs may borrow now
            s.room.offer(old.amounts)
        else:
            s.room.offer(node for node in old.amounts if old.amounts[node] != new.amounts.get(node))
        reservation.shapes = frozenset(ask.shape for ask in members)
        reservation.epoch = s.room.epoch
        backfill.enforce(s, reservation)

    def _is_time(self, slot: Hashable, ask: Ask) -> bool:
        """Lone pods wait a moment, after their creation and after the last reservation."""
        s = self._s
        if s.timers.due(slot) is not None:
            return False
        if s.now >= ask.created + RESERVATION_DELAY:
            return True
        self._reopen(slot, min(ask.created, s.now) + RESERVATION_DELAY)
        return False

    def _vacated(self, reservation: Reservation) -> None:
        s = self._s
        if isinstance(reservation.holder, Ask) and reservation.claim.due == inf:
            self._reopen(reservation.slot, s.now + RESERVATION_DELAY)
        else:
            self._reopen(reservation.slot, s.now)

    def _reopen(self, slot: Hashable, when: float) -> None:
        def wake() -> None:
            self._s.order.wake(slot)
            self._s.order.wake(self)

        self._s.timers.set(slot, when, wake)
