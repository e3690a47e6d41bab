"""The terms on which reserved room is lent, and taking it back when it is due."""

from __future__ import annotations

from math import inf
from typing import TYPE_CHECKING

from moorage_core.engine.room import Claim, end_of
from moorage_core.model import Ask, Node
from moorage_core.model.decisions import EvictionCause
from moorage_core.model.resource import add, covers

if TYPE_CHECKING:
    from moorage_core.engine.reservations import Reservation
    from moorage_core.engine.scheduler import Scheduler


def ends_in_time(ask: Ask, now: float, claim: Claim) -> bool:
    return bool(ask.max_runtime) and now + ask.max_runtime <= claim.due < inf


def is_evictable(ask: Ask) -> bool:
    return ask.app is not None and bool(ask.app.queue.settings.evict_backfilled)


def took_promised_room(ask: Ask) -> bool:
    """Whether the claim falls short, now that the ask is placed, unless the ask leaves."""
    assert ask.binding is not None
    room = ask.binding.node.room
    return any(room.get(name, 0) < 0 for name, _ in ask.shape.requests)


def note_borrower(s: Scheduler, ask: Ask, claim: Claim) -> None:
    assert ask.binding is not None
    if end_of(ask) <= claim.due < inf or took_promised_room(ask):
        claim.borrowers[ask] = None
        s.room.recompute(ask.binding.node)


def enforce(s: Scheduler, reservation: Reservation) -> None:
    """Evict the borrowers that are in the way once the room is due, or set a timer for then."""
    claim = reservation.claim
    if reservation.behind is not None:  # nothing was promised
        return
    in_the_way = [ask for node in claim.amounts for ask in _in_the_way(s, claim, node)]
    if claim.due == inf:  # with no date, it is due when nothing else is in the way
        due = all(_clear_but_for(claim, node, in_the_way) for node in claim.amounts)
    else:
        due = claim.due <= s.now
    when = claim.due
    if due:
        message = f"it was backfilled into room that is now due to {reservation.app.id}"
        victims = _with_their_gangs(in_the_way)
        if s.evictions.evict(victims, EvictionCause.ROOM_DUE, message):
            when = inf
        else:
            when = s.evictions.brakes.ready_at(len(victims), s.now)
    if when == inf:
        s.timers.cancel(reservation)
    elif s.timers.due(reservation) != when:
        s.timers.set(reservation, when, lambda: enforce(s, reservation))


def _in_the_way(s: Scheduler, claim: Claim, node: Node) -> list[Ask]:
    """The fewest borrowers that must go for the claim on this node, the newest first."""
    if not claim.borrowers or (s.now < claim.due < inf):
        return []
    needed, room, going = tuple(claim.amounts[node].items()), dict(node.free), []
    borrowers = [ask for ask in reversed(node.asks.values()) if ask in claim.borrowers]
    for ask in sorted(borrowers, key=lambda ask: not (ask.evicted or ask.terminating)):
        if not covers(room, needed) and (is_evictable(ask) or end_of(ask) <= s.now):
            add(room, ask.shape.requests)
            going.append(ask)
    return going


def _clear_but_for(claim: Claim, node: Node, going: list[Ask]) -> bool:
    room = dict(node.free)
    for ask in going:
        if ask.key in node.asks:
            add(room, ask.shape.requests)
    return covers(room, tuple(claim.amounts[node].items()))


def _with_their_gangs(asks: list[Ask]) -> dict[Ask, None]:
    victims = dict.fromkeys(asks)
    for app in {ask.app: None for ask in asks}:
        if app is not None and app.steward is not None:
            victims.update((ask, None) for ask in app.asks.values() if ask.binding is not None)
    return victims
