"""Who goes first, of a request and a reservation, or of two reservations."""

from math import inf

from moorage_core.cluster.reservation import Reservation
from moorage_core.model import Application
from moorage_core.placement.request import Request
from moorage_core.quota.kueue.account import account_of
from moorage_core.quota.kueue.shares import branches, passes, standing

LATE = 1.0  # seconds after its date from which a reservation counts as late


def overrides(request: Request, reservation: Reservation) -> bool:
    """A reservation binds only what is not ahead of its owner anyway."""
    if request.urgent or request.required_node:
        return True
    return goes_before(request, reservation)


def goes_before(request: Request, reservation: Reservation) -> bool:
    if request.app.queue.spent:
        return False
    if request.app.queue.external and reservation.app.queue.external:
        fairly = passes(account_of(request.app), request.quota, account_of(reservation.app))
        if fairly is not None:
            return fairly
    return request.app.queue.outranks(request.priority, reservation.app.queue, reservation.priority)


def goes_by_priority(app: Application) -> bool:
    """And not by shares, past usage, offsets or fences."""
    node = account_of(app).node if app.queue.external else None
    return not (app.queue.is_reranked() or (node and (node.shares_fairly or node.by_past_usage)))


def heads_ahead(heads: list[Reservation], request: Request, preempts: bool) -> list[Reservation]:
    """Of a cohort's nominations. `preempts`: the request has victims of its own."""
    if account_of(request.app).node.shares_fairly:
        return [head for head in heads if _is_ahead_fairly(head, request, preempts)]
    own = request.borrowing, seniority(request.app)
    return [head for head in heads if (head.borrowing, seniority(head.app)) < own]


def _is_ahead_fairly(head: Reservation, request: Request, preempts: bool) -> bool:
    ours, theirs = account_of(head.app).node, account_of(request.app).node
    is_senior = seniority(head.app) < seniority(request.app)
    if ours is theirs:
        return is_senior
    # Shares move as victims leave, so only an owner passes a preemptor, or a victim could.
    if head.is_preemptors or preempts:
        if bool(head.borrowing) != bool(request.borrowing):
            return not head.borrowing
        return head.is_preemptors
    one, other = branches(ours, theirs)
    own, rival = standing(one, ours.queue, head.quota), standing(other, theirs.queue, request.quota)
    return own < rival or (own == rival and is_senior)


def seniority(app: Application) -> tuple[int, float, str, int]:
    account = account_of(app)
    return -account.priority, account.queue_time, app.tiebreak, app.serial


def follows(other: Reservation, own: Reservation, now: float) -> bool:
    """One that is late must not wait for those that were to come after it.

    With no dates the older goes first, or each could keep a part of the room that would start one.
    """
    if other.place != own.place:
        return other.place > own.place
    if own.start == other.start == inf:
        return own.serial < other.serial
    return own.start + LATE <= now and own.start < other.start < inf
