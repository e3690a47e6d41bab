"""A share: what a queue or cohort borrows of its scarcest resource, over its weight."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from math import ceil
from typing import NamedTuple

from moorage_api.quantity import MAX_AMOUNT
from moorage_core.model import Queue, Resource, split_key
from moorage_core.quota.kueue.tree import QuotaNode, WorkloadInfo


class Share(NamedTuple):
    """The lower is served first, and the higher is preempted first."""

    infinite: bool
    """It borrows with a weight of 0. Two such are compared unweighted."""
    value: float

    def rounded(self) -> int:
        return MAX_AMOUNT if self.infinite else min(ceil(self.value), MAX_AMOUNT)


_NONE = Share(False, 0.0)


def share(node: QuotaNode, more: Resource | None = None) -> Share:
    borrowed: Resource = {}
    for key in node.pool if node.parent else ():
        if (above := (more.get(key, 0) if more else 0) - node.unused(key)) > 0:
            resource = split_key(key)[1]
            borrowed[resource] = borrowed.get(resource, 0) + above
    if not borrowed:
        return _NONE
    lendable = node.parent.lendable if node.parent else {}
    ratio = max(
        (amount * 1000 / lendable[name] for name, amount in borrowed.items() if lendable.get(name)),
        default=0.0,
    )
    return Share(False, ratio / node.weight) if node.weight else Share(ratio > 0, ratio)


def standing(node: QuotaNode, leaf: Queue, quota: Resource) -> tuple[bool, Share]:
    """A branch's place among its siblings, as if a Workload of `leaf` had been given `quota`."""
    if node.queue is leaf:
        return not node.within_pool({key: n for key, n in quota.items() if n}), share(node, quota)
    with supposing([(leaf, quota, 1)]):
        return not node.within_pool({key: 0 for key in quota if quota[key]}), share(node)


def passes(asker: WorkloadInfo, quota: Resource, reserver: WorkloadInfo) -> bool | None:
    """Whether it may break the other's reservation. None leaves that to their priorities.

    The reserved job does not count in its own share, or small jobs would starve a large one.
    """
    if asker.node is reserver.node:
        return (
            None
            if asker.past_usage == reserver.past_usage
            else (asker.past_usage < reserver.past_usage)
        )
    if not asker.node.shares_fairly or asker.node.root is not reserver.node.root:
        return None
    ours, theirs = branches(asker.node, reserver.node)
    own, other = standing(ours, asker.node.queue, quota)[1], share(theirs)
    return own <= other if own.value or other.value else None


def branches(one: QuotaNode, other: QuotaNode) -> tuple[QuotaNode, QuotaNode]:
    """Where two ClusterQueues are compared: just below the cohort at which their paths meet."""
    if one.parent is other.parent:
        return one, other
    pairs = zip(path(one), path(other), strict=False)
    return next((pair for pair in pairs if pair[0] is not pair[1]), (one, other))


def path(node: QuotaNode) -> list[QuotaNode]:
    """From the root down to it."""
    return [node, *node.ancestors()][::-1]


def once_left(victim: WorkloadInfo, branch: QuotaNode) -> AbstractContextManager[None]:
    """Before another is evicted from a branch, suppose that those evicted already have gone."""
    queues = branch.subtree() if branch.queue.ledger.leaving and not victim.evicted else ()
    evicted = (
        w for each in queues if each.queue.ledger.leaving for w in each.admitted if w.evicted
    )
    return supposing((w.node.queue, w.usage, -1) for w in evicted if not (w.released or w.overdue))


@contextmanager
def supposing(charges: Iterable[tuple[Queue, Resource, int]]) -> Iterator[None]:
    """Only for reading shares: unlike a transaction, it is over before anything else looks."""
    charges = list(charges)
    for queue, amounts, times in charges:
        queue.post(amounts.items(), times)
    try:
        yield
    finally:
        for queue, amounts, times in reversed(charges):
            queue.post(amounts.items(), -times)
