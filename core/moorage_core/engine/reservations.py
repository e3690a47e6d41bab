"""Room set aside for a blocked job, so that smaller ones cannot starve it.

The first blocked job of a queue reserves the nodes on which it can start soonest. Until then the
room is lent to jobs that will be gone in time (`backfill`). A preemptor's claim is firm: it is on
the room that its victims are leaving, and is lent to nobody.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import inf
from typing import TYPE_CHECKING

from moorage_core.engine import backfill
from moorage_core.engine.decisions import Nominated
from moorage_core.engine.planning import could_ever_fit, plan
from moorage_core.engine.room import Claim
from moorage_core.model import Application, Ask, Node, Resource, WaitReason
from moorage_core.model.resource import add, covers
from moorage_core.policy.lanes import Lane, outranks
from moorage_core.policy.node_columns import slots_in

if TYPE_CHECKING:
    from moorage_core.engine.scheduler import Scheduler

# A lone pod reserves once it has waited this long, as in YuniKorn: most never need to.
RESERVATION_DELAY = 2.0
# Reservations other than preemptors', in one partition.
MAX_RESERVATIONS = 64

Holder = Ask | Lane  # a lone pod, or a gang's place in the order


@dataclass(slots=True, eq=False)
class Reservation:
    holder: Holder
    app: Application
    claim: Claim
    slot: Hashable = None  # what has one reservation at a time; None for a firm claim
    lifted: bool = False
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
            if not reservation.firm:
                self._move(reservation, members)
            return ()
        if app.queue.external or app.queue.settings.wait_policy == "best-effort":
            return ()
        slot = (app.queue, members[0].shape if s.yunikorn else None)
        if rival := self.by_slot.get(slot):
            if not outranks(app.queue, holder.priority, app.queue, rival.holder.priority):
                return (slot,)
        elif len(self.by_slot) >= MAX_RESERVATIONS:
            return (self,)
        if not could_ever_fit(s, members):
            return ()
        if isinstance(holder, Ask) and not s.room.ending and not self._is_time(slot, holder):
            return (slot,)
        if rival:
            self.drop(rival.holder)
        claim = plan(s, members)
        if claim is None:
            return (self,) if self.held else ()
        self._make(Reservation(holder, app, claim, slot))
        return ()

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
        s.timers.cancel(reservation)
        if reservation.firm:
            for queue in reservation.app.queue.lineage:
                add(queue.promised, reservation.quota.items(), -1)
                s.order.wake(queue)
            s.preemption.claim_ended(holder)
        else:
            del self.by_slot[reservation.slot]
            self._vacated(reservation)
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
                s.order.retry(holder.lane if isinstance(holder, Ask) else holder)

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

    def choose(self, ask: Ask, within: int = -1) -> Node | None:
        """`Room.choose`, counting the ask's own reservation and room that it may borrow."""
        s = self._s
        if reservation := self.held.get(ask):
            with self.lifted(ask):
                own = next(iter(reservation.claim.amounts))
                if reservation.firm and s.room.admits(ask, own):
                    return own
                return s.room.choose(ask) or self._borrow(ask, within, last_resort=True)
        if self.by_slot and (node := self._borrow(ask, within, last_resort=False)):
            return node
        node = (
            None if ask.shape in s.sleep.rows and not s.lock.holder else s.room.choose(ask, within)
        )
        if node is None and self.by_slot:
            return self._borrow(ask, within, last_resort=True)
        return node

    def lent(self, ask: Ask) -> None:
        """The ask was placed. Note it if it took room that is promised."""
        assert ask.binding is not None
        node = ask.binding.node
        if node not in self._s.room.claims:
            return
        for each in self.by_slot.values():
            if node in each.claim.amounts and not each.lifted:
                if backfill.took_promised_room(ask, each.claim) and self._overrides(ask, each):
                    self.node_changed(node)
                else:
                    backfill.note_borrower(self._s, ask, each.claim)

    def returned(self, ask: Ask) -> None:
        for each in self.by_slot.values():
            each.claim.borrowers.pop(ask, None)

    def could_lend(self, members: list[Ask]) -> bool:
        """Whether a shorter or more urgent pod of this shape might get promised room."""
        ask = members[0]
        return (
            bool(self.by_slot)
            and self.lendable_slots(ask, self._s.room.static(ask.shape), True) > 0
        )

    def lendable_slots(self, ask: Ask, allowed: int, lenient: bool) -> int:
        requests, count = ask.shape.requests, 0
        for each in self.by_slot.values():
            if lenient or self._may_borrow(ask, each, last_resort=True):
                for node in self._lendable(each, allowed):
                    if covers(node.free, requests):
                        count += slots_in(node.free, requests) - slots_in(node.room, requests)
        return count

    # The details

    def _borrow(self, ask: Ask, within: int, last_resort: bool) -> Node | None:
        """A job that ends in time goes to promised room first, as nothing longer can use it."""
        s, requests = self._s, ask.shape.requests
        lenders = [
            each for each in self.by_slot.values() if self._may_borrow(ask, each, last_resort)
        ]
        if not lenders or (not last_resort and s.fit.prefers(ask.shape.rules, ask.labels)):
            return None
        allowed = s.room.allowed(ask) & within
        nodes = (node for each in lenders for node in self._lendable(each, allowed))
        fitting = (node for node in nodes if covers(node.free, requests))
        return min(fitting, key=lambda node: node.rank, default=None)

    def _lendable(self, reservation: Reservation, allowed: int) -> Iterator[Node]:
        if not reservation.lifted:
            claims = self._s.room.claims
            for node in reservation.claim.amounts:
                if len(claims[node]) == 1 and allowed >> node.index & 1:
                    yield node

    def _may_borrow(self, ask: Ask, reservation: Reservation, last_resort: bool) -> bool:
        assert ask.app is not None
        settings = ask.app.queue.settings
        if backfill.ends_in_time(ask, self._s.now, reservation.claim):
            return True
        return last_resort and (settings.evict_backfilled or self._overrides(ask, reservation))

    def _overrides(self, ask: Ask, reservation: Reservation) -> bool:
        """A reservation binds only what is not ahead of its holder anyway."""
        assert ask.app is not None
        if ask.shape.spec.required_node or (ask.hold and ask.app.started and not ask.app.locked):
            return True
        theirs = reservation.holder.priority
        return outranks(ask.app.queue, ask.priority, reservation.app.queue, theirs)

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
        new = plan(s, members, dict.fromkeys(evictable))
        if new is None:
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
