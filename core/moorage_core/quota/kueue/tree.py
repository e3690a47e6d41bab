"""Quota in a tree of cohorts: what a ClusterQueue owns, keeps to itself, lends and may borrow."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from moorage_api.v1 import workloads_pb2 as pb

Key = tuple[str, str]
"""A flavor and a resource."""
Amounts = dict[Key, int]


@dataclass(frozen=True, slots=True)
class Quota:
    nominal: int = 0
    borrowing_limit: int | None = None
    lending_limit: int | None = None


NO_QUOTA = Quota()


def quotas_of(groups: Iterable[pb.ResourceGroup]) -> dict[Key, Quota]:
    return {
        (flavor.flavor, quota.resource): Quota(
            quota.nominal,
            quota.borrowing_limit if quota.HasField("borrowing_limit") else None,
            quota.lending_limit if quota.HasField("lending_limit") else None,
        )
        for group in groups
        for flavor in group.flavors
        for quota in flavor.resources
    }


@dataclass(eq=False, slots=True)
class Tenant:
    """What the rules need to know of a Workload, whether it waits or has been admitted."""

    id: str
    priority: int = 0
    queue_time: float = 0.0
    admitted_time: float = 0.0
    evicted: bool = False
    usage: Amounts = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class QuotaNode:
    """A cohort or a ClusterQueue. It counts nothing itself: `charged` reads its queue's ledger."""

    name: str
    charged: Callable[[Key], int]
    quotas: Mapping[Key, Quota] = field(default_factory=dict)
    spec: pb.ClusterQueue = field(default_factory=pb.ClusterQueue)
    tenants: dict[str, Tenant] = field(default_factory=dict)
    parent: QuotaNode | None = None
    children: list[QuotaNode] = field(default_factory=list)

    # The rest follows from the above, by `total_up`.
    pool: Amounts = field(default_factory=dict)
    """Its own nominal quota, and what its children share."""
    kept: Amounts = field(default_factory=dict)
    """The part of the pool that a lending limit hides from the parent."""
    keepers: list[QuotaNode] = field(default_factory=list)
    """The nodes below it that keep something."""
    height: int = 0

    def total_up(self) -> None:
        """Derives the pools of this subtree. Called when quotas or the tree's shape change."""
        self.pool = {key: quota.nominal for key, quota in self.quotas.items()}
        self.keepers, self.height = [], 0
        for child in self.children:
            child.total_up()
            for key, amount in child.pool.items():
                self.pool[key] = self.pool.get(key, 0) + amount - child.kept.get(key, 0)
            self.keepers += [*child.keepers, child] if child.kept else child.keepers
            self.height = max(self.height, child.height + 1)
        self.kept = {
            key: self.pool[key] - quota.lending_limit
            for key, quota in self.quotas.items()
            if quota.lending_limit is not None and quota.lending_limit < self.pool[key]
        }

    def ancestors(self) -> Iterator[QuotaNode]:
        node = self.parent
        while node is not None:
            yield node
            node = node.parent

    @property
    def root(self) -> QuotaNode:
        return self if self.parent is None else self.parent.root

    def ceiling(self, key: Key) -> int:
        """The most that it could use if nothing else ran."""
        pool = self.pool.get(key, 0)
        if self.parent is None:
            return pool
        most = self.kept.get(key, 0) + self.parent.ceiling(key)
        limit = self.quotas.get(key, NO_QUOTA).borrowing_limit
        return most if limit is None else min(most, pool + limit)


class Usage:
    """A view of the ledgers on which admissions and evictions can be tried out.

    It reads each figure once, so it is good for one decision only.
    """

    def __init__(self) -> None:
        self._real: dict[tuple[QuotaNode, Key], int] = {}
        self._tried: dict[tuple[QuotaNode, Key], int] = {}

    def used(self, node: QuotaNode, key: Key) -> int:
        """What counts against the node's pool."""
        tried = self._tried.get((node, key))
        return self._really_used(node, key) if tried is None else tried

    def _really_used(self, node: QuotaNode, key: Key) -> int:
        used = self._real.get((node, key))
        if used is None:
            # A ledger holds all that runs below it, but what runs on kept quota is not the pool's.
            used = self._real[node, key] = node.charged(key) - sum(
                min(self._really_used(keeper, key), keeper.kept[key])
                for keeper in node.keepers
                if key in keeper.kept
            )
        return used

    def add(self, queue: QuotaNode, amounts: Amounts, sign: int = 1) -> None:
        for key, amount in amounts.items():
            node: QuotaNode | None = queue
            change = sign * amount
            while node is not None and change:
                before, kept = self.used(node, key), node.kept.get(key, 0)
                after = self._tried[node, key] = before + change
                node, change = node.parent, max(0, after - kept) - max(0, before - kept)

    def remove(self, queue: QuotaNode, amounts: Amounts) -> None:
        self.add(queue, amounts, -1)

    def kept_unused(self, node: QuotaNode, key: Key) -> int:
        return max(0, node.kept.get(key, 0) - self.used(node, key))

    def available(self, node: QuotaNode, key: Key) -> int:
        """Negative when quota was cut below what runs."""
        unused = node.pool.get(key, 0) - self.used(node, key)
        if node.parent is None:
            return unused
        most = self.kept_unused(node, key) + self.available(node.parent, key)
        limit = node.quotas.get(key, NO_QUOTA).borrowing_limit
        return most if limit is None else min(most, unused + limit)

    def fits(self, queue: QuotaNode, amounts: Amounts) -> bool:
        return all(amount <= self.available(queue, key) for key, amount in amounts.items())

    def within_pool(self, node: QuotaNode, amounts: Amounts) -> bool:
        """Whether the node could take `amounts` more without borrowing."""
        return all(
            self.used(node, key) + amount <= node.pool.get(key, 0)
            for key, amount in amounts.items()
        )

    def reach(self, queue: QuotaNode, key: Key, amount: int) -> QuotaNode:
        """The lowest node whose pool covers `amount` more, or else the root."""
        node = queue
        while node.parent is not None and not self.within_pool(node, {key: amount}):
            node, amount = node.parent, amount - self.kept_unused(node, key)
        return node
