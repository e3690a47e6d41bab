"""Choosing a node while some room is reserved: the ask's own, open room, or borrowed room."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from moorage_core.cluster.node_columns import slots_in
from moorage_core.engine import backfill
from moorage_core.model import Ask, Node
from moorage_core.model.resource import covers
from moorage_core.pending.lanes import outranks

if TYPE_CHECKING:
    from moorage_core.engine.reservations import Reservation
    from moorage_core.engine.scheduler import Scheduler


def choose(s: Scheduler, ask: Ask, within: int = -1) -> Node | None:
    reservations = s.reservations
    if reservation := reservations.held.get(ask):
        with reservations.lifted(ask):
            own = next(iter(reservation.claim.amounts))
            if reservation.firm and s.room.admits(ask, own):
                return own
            return _open_or_borrowed(s, ask, within, asleep=False)
    return _open_or_borrowed(s, ask, within, ask.shape in s.sleep.rows and not s.lock.holder)


def note_placement(s: Scheduler, ask: Ask) -> None:
    """If the ask took reserved room, it is a borrower; or else the reservation must move."""
    assert ask.binding is not None
    node = ask.binding.node
    if ask.app is not None and not ask.app.locked:  # a gang's placement may yet be undone
        s.reservations.quota_taken(ask.app.queue)
    if node not in s.room.claims:
        return
    for each in list(s.reservations.by_slot.values()):
        if node in each.claim.amounts and not each.lifted:
            if backfill.took_promised_room(ask) and _overrides(s, ask, each):
                s.reservations.node_changed(node)
            else:
                backfill.note_borrower(s, ask, each.claim)
                if isinstance(each.holder, Ask) and len(each.claim.borrowers) == 1:
                    s.order.retry(each.holder.lane)  # from now on it must watch for its room


def lendable_slots(s: Scheduler, ask: Ask, allowed: int, lenient: bool) -> int:
    """How many more such asks reserved room could take. `lenient` waives the terms."""
    requests = ask.shape.requests
    lenders = [
        each
        for each in s.reservations.by_slot.values()
        if lenient or _ends_in_time(s, ask, each) or _may_overstay(s, ask, each)
    ]
    return sum(
        slots_in(node.free, requests)
        - (slots_in(node.room, requests) if covers(node.room, requests) else 0)
        for node in _lendable(s, ask, lenders, allowed)
    )


def could_lend(s: Scheduler, ask: Ask) -> bool:
    """Whether a shorter or more urgent ask of this shape might get reserved room."""
    lenders = s.reservations.by_slot.values()
    return bool(lenders) and any(_lendable(s, ask, lenders, s.room.static(ask.shape)))


def _open_or_borrowed(s: Scheduler, ask: Ask, within: int, asleep: bool) -> Node | None:
    node = None if asleep else s.room.choose(ask, within, s.now)
    reservations = s.reservations.by_slot.values()
    if not reservations or (node and s.fit.prefers(ask.shape.rules, ask.labels)):
        return node
    lenders = [each for each in reservations if _ends_in_time(s, ask, each)]
    borrowed = _best_of(s, ask, lenders, within)
    if node and borrowed:  # on a tie, take the room that nothing longer can use
        return min(borrowed, node, key=lambda each: s.room.cost(ask, each, s.now))
    if node or borrowed:
        return node or borrowed
    return _best_of(s, ask, [each for each in reservations if _may_overstay(s, ask, each)], within)


def _best_of(s: Scheduler, ask: Ask, lenders: list[Reservation], within: int) -> Node | None:
    if not lenders:
        return None
    nodes = _lendable(s, ask, lenders, s.room.allowed(ask) & within)
    return min(nodes, key=lambda node: s.room.cost(ask, node, s.now), default=None)


def _lendable(
    s: Scheduler, ask: Ask, lenders: Iterable[Reservation], allowed: int
) -> Iterator[Node]:
    """A node that a preemptor has a claim on as well is lent to nobody."""
    requests, claims = ask.shape.requests, s.room.claims
    for each in lenders:
        if not each.lifted:
            for node in each.claim.amounts:
                if (
                    covers(node.free, requests)
                    and allowed >> node.index & 1
                    and len(claims[node]) == 1
                ):
                    yield node


def _ends_in_time(s: Scheduler, ask: Ask, reservation: Reservation) -> bool:
    return backfill.ends_in_time(ask, s.now, reservation.claim)


def _may_overstay(s: Scheduler, ask: Ask, reservation: Reservation) -> bool:
    return backfill.is_evictable(ask) or _overrides(s, ask, reservation)


def _overrides(s: Scheduler, ask: Ask, reservation: Reservation) -> bool:
    """A reservation binds only what is not ahead of its holder anyway."""
    app = ask.app
    assert app is not None
    if ask.shape.spec.required_node or (ask.hold and not app.locked):
        return True
    if reservation.behind is not None and reservation.behind.app is app:
        return True
    return outranks(app.queue, ask.priority, reservation.app.queue, reservation.holder.priority)
