"""Kueue's rule for who may be a victim, and in which order they are taken."""

from collections.abc import Collection, Iterable, Iterator
from enum import IntEnum
from itertools import islice, takewhile

from msgspec import Struct

from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.cluster.transaction import Transaction
from moorage_core.model import Resource
from moorage_core.quota.kueue.fair_victims import FairOrder
from moorage_core.quota.kueue.shares import once_left
from moorage_core.quota.kueue.tree import NO_QUOTA, QuotaNode, WorkloadInfo
from moorage_core.quota.minimal_set import minimal_set

SAMPLE = 32
"""So many candidates nearly always free enough, and a large cohort has thousands."""


class Right(IntEnum):
    """Why the preemptor may have a victim's quota."""

    NEARER = 0  # it fits in a part of the tree that the victim borrows from
    WHILE_BORROWING = 1
    """`borrowWithinCohort` lets it take from a borrower of lower priority, and borrow too."""
    UNLESS_BORROWING = 2
    """It may take from this borrower only if it ends up within its own nominal quota."""
    SAME_QUEUE = 3
    FAIR_SHARE = 4
    """It may take from this borrower if `FairOrder` allows."""


class Candidate(Struct, frozen=True):
    workload: WorkloadInfo
    right: Right
    shared_cohort: QuotaNode | None = None
    turn: int = 0
    """How many past usages among its ClusterQueue's candidates are higher than its own."""

    def tier(self) -> tuple[bool, bool, bool, int]:
        right, stays = self.right, not self.workload.evicted
        return stays, right is Right.SAME_QUEUE, right is not Right.NEARER, self.turn

    def order(self) -> tuple[object, ...]:
        workload = self.workload
        return self.tier(), workload.priority, -workload.admitted_time, workload.id

    def is_eligible(self, short: Collection[str], borrowing: bool) -> bool:
        """Taking one borrower can bring its queue back within its own quota."""
        if self.right is Right.SAME_QUEUE:
            return True
        if borrowing and self.right is Right.UNLESS_BORROWING:
            return False
        queue = self.workload.node
        below = [queue, *takewhile(lambda node: node is not self.shared_cohort, queue.ancestors())]
        with once_left(self.workload, below[-1]):
            return all(_borrows(node, short) for node in below)


def permitted(
    policy: int, preemptor: WorkloadInfo, among: Iterable[WorkloadInfo]
) -> list[WorkloadInfo]:
    priority, since = preemptor.priority, preemptor.queue_time
    if policy == pb.VICTIM_POLICY_LOWER_OR_NEWER_EQUAL_PRIORITY:
        return [each for each in among if (each.priority, since) < (priority, each.queue_time)]
    if policy == pb.VICTIM_POLICY_LOWER_PRIORITY:
        return [each for each in among if each.priority < priority]
    return list(among) if policy == pb.VICTIM_POLICY_ANY else []


def candidates(
    preemptor: WorkloadInfo, wanted: Resource, keys: Collection[str]
) -> Iterator[Candidate]:
    """Of its own queue, and of the queues that borrow one of `keys`."""
    queue, spec = preemptor.node, preemptor.node.spec
    own = _in_turns(preemptor, queue, spec.within_cluster_queue)
    for each, turn in own:
        yield Candidate(each, Right.SAME_QUEUE, turn=turn)
    if spec.reclaim_within_cohort == pb.VICTIM_POLICY_NEVER:
        return
    below, nearer, fairly = queue, False, queue.shares_fairly
    beyond_own = {
        key: n - sum(each.usage.get(key, 0) for each, _ in own) for key, n in wanted.items()
    }
    has_right = fairly or spec.borrow_within_cohort != pb.VICTIM_POLICY_NEVER
    has_right = has_right or queue.within_pool(beyond_own)
    for cohort in queue.ancestors():
        nearer = nearer or below.within_pool(wanted)
        wanted = {key: max(0, amount - below.kept_unused(key)) for key, amount in wanted.items()}
        siblings = cohort.children if has_right or nearer else ()
        for other in _borrowers([child for child in siblings if child is not below], keys):
            for each, turn in _in_turns(preemptor, other, spec.reclaim_within_cohort):
                right = Right.FAIR_SHARE if fairly else _right(preemptor, each, nearer)
                yield Candidate(each, right, cohort, turn)
        below = cohort


def attempts(
    queue: QuotaNode, found: Iterable[Candidate], short: Collection[str]
) -> tuple[bool, ...]:
    """Whether the preemptor may end up borrowing, in each attempt. Not doing so frees more."""
    rights = {each.right for each in found}
    if rights <= {Right.SAME_QUEUE, Right.FAIR_SHARE}:
        return (True,)
    if queue.spec.borrow_within_cohort == pb.VICTIM_POLICY_NEVER:
        if not queue.within_pool(dict.fromkeys(short, 1)):
            return (True,)
        if Right.NEARER not in rights:
            return (False, True)
    return (True, False)


def lacking(queue: QuotaNode, wanted: Resource, borrowing: bool) -> Resource:
    gaps = {}
    for key, amount in wanted.items():
        available = queue.available(key)
        if not borrowing:
            available = min(available, queue.unused(key))
        if amount > available:
            gaps[key] = amount - available
    return gaps


def take_for_quota(
    tx: Transaction, preemptor: WorkloadInfo, wanted: Resource
) -> list[Candidate] | None:
    """Whose going would free the quota, room apart. It is how flavors are compared."""
    using = (c for c in candidates(preemptor, wanted, wanted) if c.workload.usage.keys() & wanted)
    sample, start = list(islice(using, SAMPLE)), tx.checkpoint()
    rest = list(islice(using, 1))
    taken = _take_among(tx, preemptor, wanted, sample)
    if not rest or (taken and all(each.right is not Right.SAME_QUEUE for each in taken)):
        return taken
    tx.rollback(start)
    return _take_among(tx, preemptor, wanted, [*sample, *rest, *using])


def _take_among(
    tx: Transaction, preemptor: WorkloadInfo, wanted: Resource, among: list[Candidate]
) -> list[Candidate] | None:
    found, queue, start = sorted(among, key=Candidate.order), preemptor.node, tx.checkpoint()

    def attempt(borrowing: bool) -> list[Candidate] | None:
        tx.rollback(start)
        order: Iterable[Candidate] = found
        if strategies := queue.settings.fair_strategies:
            order = FairOrder(preemptor, wanted, wanted, strategies).in_turn(
                found, lambda c: c.workload
            )
        return minimal_set(
            (each for each in order if each.is_eligible(wanted, borrowing)),
            lambda each: each.workload.suppose_released(tx),
            lambda each: each.workload.suppose_released(tx, False),
            lambda: not lacking(queue, wanted, borrowing),
        )

    return next(filter(None, map(attempt, attempts(queue, found, wanted) if found else ())), None)


def kept_from_borrowers(queue: QuotaNode, wanted: Resource, borrowing: int) -> Resource:
    """The quota that the head of a StrictFIFO queue waits for, if it cannot simply reclaim it."""
    spec, kept = queue.spec, {}
    reclaims = spec.reclaim_within_cohort == pb.VICTIM_POLICY_ANY
    if reclaims or not (spec.strict_fifo and queue.parent):
        return {}
    for key, amount in wanted.items():
        quota = queue.quotas.get(key, NO_QUOTA)
        above = quota.borrowing_limit if borrowing else 0
        most = amount if above is None else quota.nominal + above - queue.used(key)
        kept[key] = min(amount, most)
    return {key: amount for key, amount in kept.items() if amount > 0}


def _borrows(node: QuotaNode, keys: Collection[str]) -> bool:
    used, pool = node.queue.ledger.pooled, node.pool
    for key in keys:  # noqa: SIM110 - a generator costs three times as much
        if used.get(key, 0) > pool.get(key, 0):
            return True
    return False


def _borrowers(nodes: list[QuotaNode], keys: Collection[str]) -> Iterator[QuotaNode]:
    for node in nodes:
        if _borrows(node, keys) and not node.spec.held:
            yield node
            yield from _borrowers(node.children, keys)


def _in_turns(
    preemptor: WorkloadInfo, queue: QuotaNode, policy: int
) -> list[tuple[WorkloadInfo, int]]:
    """Those that the policy permits, each with its `turn`."""
    found = permitted(policy, preemptor, queue.admitted)
    found = [each for each in found if not (each.overdue or each.released)]
    if not queue.spec.by_past_usage:
        return [(each, 0) for each in found]
    usages = sorted({each.past_usage for each in found}, reverse=True)
    turns = {usage: turn for turn, usage in enumerate(usages)}
    return [(each, turns[each.past_usage]) for each in found]


def _right(preemptor: WorkloadInfo, victim: WorkloadInfo, nearer: bool) -> Right:
    if nearer:
        return Right.NEARER
    spec = preemptor.node.spec
    protected = (
        spec.borrow_within_cohort == pb.VICTIM_POLICY_NEVER
        or victim.priority >= preemptor.priority
        or (
            spec.HasField("borrow_max_priority_threshold")
            and victim.priority > spec.borrow_max_priority_threshold
        )
    )
    return Right.UNLESS_BORROWING if protected else Right.WHILE_BORROWING
