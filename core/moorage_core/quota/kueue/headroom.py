"""The most quota that a waiting Workload could get, with every victim that it has a right to.

These are upper bounds, from the ledgers alone. Like counting room, they can only say "no".
"""

from collections.abc import Sequence
from math import inf, nextafter
from typing import NamedTuple

from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.model import Resource, ledger_key, split_key
from moorage_core.model.resource import add
from moorage_core.quota.kueue.flavors import mismatch
from moorage_core.quota.kueue.queues import ClusterQueues
from moorage_core.quota.kueue.shares import Share, share
from moorage_core.quota.kueue.tree import NO_QUOTA, QuotaNode, WorkloadInfo
from moorage_core.quota.kueue.victims import permitted

_NEVER, _ANY = pb.VICTIM_POLICY_NEVER, pb.VICTIM_POLICY_ANY
_NEWER_TOO = pb.VICTIM_POLICY_LOWER_OR_NEWER_EQUAL_PRIORITY


class Least(NamedTuple):
    """However it is admitted, it takes so much of a resource under one of these ledger keys."""

    amount: float
    keys: tuple[str, ...]


def least_of(
    queues: ClusterQueues, workload: WorkloadInfo, pod_sets: Sequence[pb.WorkloadPodSet]
) -> dict[str, Least]:
    def suits(pod_set: pb.WorkloadPodSet, flavor: str) -> bool:
        cause = mismatch(queues.flavors[flavor], pod_set.constraints)
        return not (cause or queues.topology_mismatch(workload.node, pod_set, flavor))

    least = {}
    counts = [min(max(p.count - p.reclaimable, 0), p.min_count or p.count) for p in pod_sets]
    asked = [
        (p, n, {**workload.charges_of(p), "pods": 1}) for p, n in zip(pod_sets, counts, strict=True)
    ]
    for group in workload.node.groups:
        suiting = [name for name in group.flavors if any(suits(p, name) for p in pod_sets)]
        for name in group.resources if suiting else ():
            amounts = [count * requests.get(name, 0) for _, count, requests in asked]
            if amount := max(amounts) if len(suiting) > 1 else sum(amounts):
                least[name] = Least(amount, tuple(ledger_key(each, name) for each in suiting))
    return least


class Headroom:
    """It reads each cohort once for all of its queues, so it must be told when usage changes."""

    def __init__(self, without_evicted: bool = False) -> None:
        """Shares may leave out those that are evicted, for what can wait until they have gone."""
        self._without_evicted = without_evicted
        self._highest: dict[QuotaNode, Share] = {}
        self._by_priority: dict[QuotaNode, dict[int, Resource]] = {}

    def usage_changed(self) -> None:
        self._highest.clear()
        self._by_priority.clear()

    def most(self, workload: WorkloadInfo, key: str, nominated: float) -> float:
        """Of its cohort's unused quota, `nominated` is for those that go before borrowers."""
        queue = workload.node
        unused = available = queue.available(key)
        if nominated > 0:
            _, in_cohort = _within_pools(queue, key)[-1]
            unused = min(available, max(queue.unused(key), in_cohort - nominated))
        return max(unused, self._reclaimable(workload, key, available)) + own_victims(workload, key)

    def lacks_victims(self, workload: WorkloadInfo, quota: Resource) -> Resource | None:
        """For room. The least that one must ask for to have no right to any victim."""
        queue = workload.node
        if _own_candidates(workload):
            return None
        if not any(self._highest_in(cohort) > Share(False, 0) for cohort in queue.ancestors()):
            return {}
        for key, amount in quota.items():
            most = max(self._reclaimable(workload, key, inf), 0)
            if amount > most:
                return {key: nextafter(most, inf)}
        return None

    def _reclaimable(self, workload: WorkloadInfo, key: str, available: float) -> float:
        """What it could have once the Workloads of other queues had made way."""
        queue, priority, policy = workload.node, workload.priority, workload.node.spec
        if policy.reclaim_within_cohort == _NEVER or queue.parent is None:
            return -inf
        *levels, _ = _within_pools(queue, key)
        most, fairly = -inf, queue.shares_fairly
        for node, amount in levels:
            most = max(most, amount + self._fair_excess(node, key) if fairly else amount)
        may_borrow = policy.borrow_within_cohort != _NEVER and not fairly
        if may_borrow and (lower := self._used_below(queue.root, key, priority)):
            most = max(most, available + lower)
        if policy.reclaim_within_cohort != _ANY:
            priority += policy.reclaim_within_cohort == _NEWER_TOO
            lower = self._used_below(queue.root, key, priority)
            most = min(most, available + lower) if lower else -inf
        limit = queue.quotas.get(key, NO_QUOTA).borrowing_limit
        return most if limit is None else min(most, queue.unused(key) + limit)

    def _fair_excess(self, node: QuotaNode, key: str) -> float:
        """How much it could borrow, and still have a lower share than one of its siblings."""
        if node.parent is None:
            return 0
        highest = self._highest_in(node.parent)
        if highest.infinite:
            return inf
        lendable = node.parent.lendable.get(split_key(key)[1], 0)
        return highest.value * node.weight * lendable / 1000 * (1 - 1e-12)  # just below equal

    def _highest_in(self, cohort: QuotaNode) -> Share:
        if cohort not in self._highest:
            self._highest[cohort] = max(map(self._share, cohort.children))
        return self._highest[cohort]

    def _share(self, node: QuotaNode) -> Share:
        leaving = node.queue.ledger.leaving if self._without_evicted else {}
        return share(node, {key: -amount for key, amount in leaving.items()})

    def _used_below(self, root: QuotaNode, key: str, priority: int) -> float:
        if root not in self._by_priority:
            totals = self._by_priority[root] = {}
            for each in (each for queue in root.subtree() for each in queue.admitted):
                add(totals.setdefault(each.priority, {}), each.usage.items())
        return sum(used.get(key, 0) for p, used in self._by_priority[root].items() if p < priority)


def can_only_borrow(workload: WorkloadInfo, key: str, amount: float) -> bool:
    """Whether all that it could have of that amount is what one flat cohort does not use."""
    queue = workload.node
    is_flat = queue.parent is not None and queue.parent.parent is None
    may_preempt = queue.shares_fairly or queue.spec.borrow_within_cohort != _NEVER
    has_own = amount <= queue.unused(key) or queue.kept_unused(key)
    return is_flat and not (may_preempt or has_own or _own_candidates(workload))


def own_victims(workload: WorkloadInfo, key: str) -> float:
    """What those that it may preempt in its own queue hold."""
    return sum(each.usage.get(key, 0) for each in _own_candidates(workload))


def least_borrowing(workload: WorkloadInfo, least: Least) -> int:
    def borrowing(key: str) -> int:
        freed = own_victims(workload, key) if least.amount > workload.node.available(key) else 0
        return workload.node.reach(key, least.amount - freed).height

    return min(map(borrowing, least.keys))


def _own_candidates(workload: WorkloadInfo) -> list[WorkloadInfo]:
    """In some orders an older Workload may wait behind this one, and it has more rights."""
    queue, policy = workload.node, workload.node.spec.within_cluster_queue
    any_equal = policy == _NEWER_TOO and (queue.by_past_usage or queue.queue.settings.is_balanced)
    if any_equal:
        return [each for each in queue.admitted if each.priority <= workload.priority]
    return permitted(policy, workload, queue.admitted)


def _within_pools(queue: QuotaNode, key: str) -> list[tuple[QuotaNode, float]]:
    """What it could take without borrowing from beyond itself, and from beyond each cohort."""
    kept: float = 0
    levels = [(node := queue, queue.unused(key))]
    while node.parent is not None:
        kept += node.kept_unused(key)
        node = node.parent
        levels.append((node, kept + node.unused(key)))
    return levels
