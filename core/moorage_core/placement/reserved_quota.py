"""The quota that the timeline leaves for one request."""

from collections.abc import Iterable
from math import inf

from moorage_core.cluster.reservation import Move, Reservation
from moorage_core.cluster.transaction import Transaction
from moorage_core.model import Blocker, Queue, Resource, WaitReason
from moorage_core.model.resource import add
from moorage_core.placement.nominations import victims_of
from moorage_core.placement.precedence import heads_ahead
from moorage_core.placement.request import Request
from moorage_core.placement.timeline import Timeline
from moorage_core.quota.kueue.account import WorkloadAccount, account_of
from moorage_core.quota.kueue.tree import suppose_preempted


def quota_refuses(tx: Transaction, timeline: Timeline, request: Request) -> Blocker | None:
    """Whether its quota is there now, and stays there as each reservation falls due."""
    account, amounts = request.app.account, request.quota.items()
    blocker = account.refuses(amounts)
    if blocker and blocker.resource and request.assignment:  # its flavors have counted on them
        detail = "too little unused quota until preempted Workloads have gone"
        return Blocker(WaitReason.QUOTA, blocker.source, detail=detail, wanted=tuple(amounts))
    if blocker or not (timeline.of and amounts and account.limited):
        return blocker
    start, own = tx.checkpoint(), timeline.of.get(request.owner)
    # The queue file's preemptors were planned to fit together, so none waits for another.
    if not (own and own.nominated) or request.app.queue.external:
        charge_nominations(tx, timeline, request)
    blocker = _at_each_start(tx, timeline, request, holding_quota(timeline, request))
    tx.rollback(start)
    if blocker is None:
        return None
    detail = "the quota that it needs is reserved for another job"
    return Blocker(WaitReason.QUOTA, blocker.source, detail=detail, reserved=True)


def holding_quota(timeline: Timeline, request: Request) -> list[Reservation]:
    """A queue's own quota goes before a reservation that borrows it."""
    queue, binding = request.app.queue, timeline.binding(request)
    sharing = [r for r in binding if r.quota and _shares_quota(queue, r.app.queue)]
    return [r for r in sharing if r.borrowing <= request.borrowing or r.app.queue is queue]


def charge_nominations(tx: Transaction, timeline: Timeline, request: Request) -> None:
    """Suppose that the preemptors ahead of it have started, and their Workloads have gone."""
    queue, waived = request.app.queue, timeline.waived(request)
    if not queue.external:
        for account, (_, total) in timeline.nominations.by_account.items():
            amounts = dict(total)
            own = next((each for each in waived if each.app.account is account), None)
            add(amounts, own.quota.items() if own else (), -1)
            if amounts:
                tx.charge(account, amounts.items())
        _charge_moves(tx, timeline, queue, waived)
        return
    if not (timeline.heads or timeline.moves):
        return
    rivals = timeline.nominations.heads_in(queue.lineage[-2])
    preempts = bool((mine := timeline.of.get(request.owner)) and mine.is_preemptors)
    ahead = [each for each in rivals if each not in waived]
    if request.assignment:
        ahead = heads_ahead(ahead, request, preempts)
    taken = ((each.app.queue, each.quota) for each in ahead)
    suppose_preempted(tx, taken, map(account_of, victims_of(ahead)))
    _charge_moves(tx, timeline, queue, waived)


def suppose_quota_at(
    tx: Transaction, queue: Queue, date: float, active: Iterable[Reservation]
) -> None:
    """Free what declared limits free by then, and charge these reservations."""
    for leaf, amounts in tx.cluster.queues.ended_by(date) if date > -inf else ():
        if _shares_quota(queue, leaf):
            tx.charge(leaf, amounts.items(), -1)
    for each in active:
        if each.quota and _shares_quota(queue, each.app.queue):
            tx.charge(each.app.account, each.quota.items())


def _charge_moves(
    tx: Transaction, timeline: Timeline, queue: Queue, waived: list[Reservation]
) -> None:
    for kept, move in timeline.moves.items():
        if kept not in waived and _shares_quota(queue, move.account.queue):
            tx.charge(move.account.queue, _given_up(move).items())


def _at_each_start(
    tx: Transaction, timeline: Timeline, request: Request, others: list[Reservation]
) -> Blocker | None:
    account, amounts = request.app.account, request.quota.items()

    def refuses_at(date: float, active: Iterable[Reservation]) -> Blocker | None:
        with tx.trying():
            suppose_quota_at(tx, request.app.queue, date, active)
            return account.refuses(amounts)

    if refuses_at(-inf, others) is None:  # there is enough for all at once
        return None
    for date in (-inf, *sorted({each.start for each in others if each.is_dated})):
        active = (r for r in others if not r.is_dated or r.start <= date < r.end)
        if blocker := refuses_at(date, active):
            return blocker
    return None


def _given_up(move: Move) -> Resource:
    account, amounts = move.account, dict(move.quota)
    if not isinstance(account, WorkloadAccount):
        add(amounts, account.cost((ask, 1) for ask in move.pods if ask.binding).items(), -1)
    elif account.evicted and not account.released:
        return {}
    return amounts


def _shares_quota(one: Queue, other: Queue) -> bool:
    if one.external and other.external:
        return one.lineage[-2] is other.lineage[-2]
    return one.external == other.external
