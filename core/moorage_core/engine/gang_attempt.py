"""One turn of a gang in the order: it is placed, or parked on whatever blocks it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from typing import TYPE_CHECKING

from msgspec import structs

from moorage_core.engine.gang_search import Search, is_free, place_together, too_few_slots
from moorage_core.model import Ask, Blocker, Resource, Shape, WaitReason, amounts_of
from moorage_core.model.resource import add
from moorage_core.pending.lanes import Job

if TYPE_CHECKING:
    from moorage_core.engine.scheduler import Scheduler


def place_or_park(s: Scheduler, job: Job, members: list[Ask]) -> Search:
    """Quota is checked first, because a gang that it blocks must reserve nothing."""
    reservation = s.reservations.held.get(job)
    blocker = job.app.account.refuses(_as_one(members)) if members else None
    if blocker is None and reservation and not reservation.firm:
        # Lifting a reservation touches all of its nodes, so count first.
        blocker = too_few_slots(s, members, lenient=True)
    if blocker is None:
        planned = reservation.claim.seats if reservation else None
        with s.reservations.lifted(job):
            blocker = yield from place_together(s, job.app, members, planned=planned)
    if blocker and blocker.reason is WaitReason.NO_NODE:
        _wait_for_room(s, job, members, blocker)
    elif blocker:
        s.cycle.block(job, blocker)
    return blocker


def _wait_for_room(s: Scheduler, job: Job, members: list[Ask], blocker: Blocker) -> None:
    was_free = _plan_is_free(s, job, members)
    also = s.reservations.blocked(job, members)
    reserved = job in s.reservations.held
    kinds = {(ask.shape, ask.labels): ask for ask in members}.values()
    sleepers: list[Hashable] = [
        s.sleep.crowded(ask) for ask in kinds if s.fit.dynamic(ask.shape.rules, ask.labels) != -1
    ]
    if not (sleepers or reserved):  # only a node that takes one of its shapes can help
        sleepers = [s.sleep.until_room_for(ask.shape) for ask in kinds]
        blocker = structs.replace(blocker, source=sleepers[0])
    # Gangs of the same shapes wait as one, if no run time or label could make a difference.
    shared = not reserved and bool(too_few_slots(s, members, lenient=True))
    s.cycle.block(job, blocker, *also, *sleepers, shared=shared)
    if not was_free and _plan_is_free(s, job, members):
        s.order.retry(job)  # the new plan has found a fit that the search missed


def _plan_is_free(s: Scheduler, job: Job, members: list[Ask]) -> bool:
    reservation = s.reservations.held.get(job)
    return reservation is not None and is_free(members, reservation.claim.seats)


def _as_one(members: list[Ask]) -> Ask:
    total: Resource = {}
    for shape, count in Counter(ask.shape for ask in members).items():
        add(total, shape.requests, count)
    return Ask(
        "", members[0].app, Shape(members[0].shape.spec, amounts_of(total), members[0].shape.rules)
    )
