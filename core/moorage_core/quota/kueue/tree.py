"""Quota in a tree of cohorts: what a ClusterQueue owns, keeps to itself, lends and may borrow.

Amounts are by `ledger_key`. Nothing here counts usage: it reads the queues' ledgers.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.cluster.transaction import Transaction
from moorage_core.model import Queue, Resource, ledger_key, split_key
from moorage_core.model.queue import Ledger
from moorage_core.model.resource import add
from moorage_core.quota.kueue.local_queue import LocalQueue


@dataclass(frozen=True, slots=True)
class Quota:
    nominal: int = 0
    borrowing_limit: int | None = None
    lending_limit: int | None = None


NO_QUOTA = Quota()


class ResourceGroup(NamedTuple):
    """Its names, which every turn reads. That is slower from the message."""

    resources: tuple[str, ...]
    flavors: tuple[str, ...]


def groups_of(spec: pb.ClusterQueue) -> tuple[ResourceGroup, ...]:
    return tuple(
        ResourceGroup(tuple(group.covered_resources), tuple(each.flavor for each in group.flavors))
        for group in spec.resource_groups
    )


def quotas_of(groups: Iterable[pb.ResourceGroup]) -> dict[str, Quota]:
    return {
        ledger_key(flavor.flavor, quota.resource): Quota(
            quota.nominal,
            quota.borrowing_limit if quota.HasField("borrowing_limit") else None,
            quota.lending_limit if quota.HasField("lending_limit") else None,
        )
        for group in groups
        for flavor in group.flavors
        for quota in flavor.resources
    }


@dataclass(eq=False, repr=False)
class WorkloadInfo:
    """What the rules need to know of a Workload, whether it waits or has been admitted."""

    id: str
    node: QuotaNode
    priority: int = 0
    queue_time: float = 0.0
    admitted_time: float = 0.0
    evicted: bool = False
    overdue: bool = False  # its owner ignores the eviction, so nobody counts on its quota
    released: bool = False  # only ever in a transaction
    usage: Resource = field(default_factory=dict)
    provisional: bool = False  # its admission is not stored yet, or awaits checks
    local_queue: LocalQueue | None = None
    has_evicted: set[str] = field(default_factory=set)  # the ids of its victims
    with_devices: Mapping[str, Resource] | None = None  # the charge for one pod of such a set

    def charges_of(self, pod_set: pb.WorkloadPodSet) -> Mapping[str, float]:
        return (self.with_devices or {}).get(pod_set.name, pod_set.requests)

    @property
    def past_usage(self) -> float:
        return self.local_queue.past_usage if self.local_queue and self.node.by_past_usage else 0

    def suppose_released(self, tx: Transaction, released: bool = True) -> None:
        self._set_released(released)
        tx.on_rollback(lambda: self._set_released(not released))

    def _set_released(self, released: bool) -> None:
        self.released = released
        self.node.queue.post(self.usage.items(), -1 if released else 1)


def suppose_preempted(
    tx: Transaction, taken: Iterable[tuple[Queue, Resource]], victims: Iterable[WorkloadInfo]
) -> None:
    """Charge that quota, and release the victims'. A large cohort has hundreds of each."""
    going, before = [each for each in victims if not each.released], []
    changes = [(queue, amounts, 1) for queue, amounts in taken]
    changes += ((each.node.queue, each.usage, -1) for each in going)
    totals: dict[Queue, Resource] = {}
    for queue, amounts, times in changes:
        if queue.kept or queue.parent is None:
            tx.charge(queue, amounts.items(), times)
            continue
        # It lends everything, so those above it see the same change. They are charged once.
        before.append((queue, queue.ledger))
        add(used := dict(queue.ledger.used), amounts.items(), times)
        queue.ledger = Ledger(used, queue.ledger.leaving, dict(used))
        add(totals.setdefault(queue.parent, {}), amounts.items(), times)
    for cohort, total in totals.items():
        tx.charge(cohort, total.items())
    for each in going:
        each.released = True

    def undo() -> None:
        for queue, ledger in reversed(before):
            queue.ledger = ledger
        for each in going:
            each.released = False

    if changes:
        tx.on_rollback(undo)


@dataclass(eq=False, repr=False)
class QuotaNode:
    """A cohort or a ClusterQueue."""

    name: str
    queue: Queue
    quotas: Mapping[str, Quota] = field(default_factory=dict)
    spec: pb.ClusterQueue = field(default_factory=pb.ClusterQueue)
    groups: tuple[ResourceGroup, ...] = ()
    admitted: dict[WorkloadInfo, None] = field(default_factory=dict)
    parent: QuotaNode | None = None
    children: list[QuotaNode] = field(default_factory=list)
    weight: float = 1.0
    settings: pb.AdmissionSettings = field(default_factory=pb.AdmissionSettings)
    admitted_usage: Resource = field(default_factory=dict)
    """The part of a ClusterQueue's usage that is not provisional."""

    # The rest follows from the above, by `total_up`.
    pool: Resource = field(default_factory=dict)
    """Its own nominal quota, and what its children share."""
    height: int = 0
    lendable: Resource = field(default_factory=dict)
    """By resource, over all flavors: the most that a cohort could use. Shares are parts of it."""

    @property
    def shares_fairly(self) -> bool:
        return bool(self.settings.fair_strategies)

    @property
    def by_past_usage(self) -> bool:
        return self.spec.by_past_usage and self.settings.HasField("admission_fair_sharing")

    def total_up(self) -> None:
        """Derives the pools of this subtree. Called when quotas or the tree's shape change."""
        self.pool = {key: quota.nominal for key, quota in self.quotas.items()}
        self.height, queue = 0, self.queue
        queue.ledger.pooled = {} if self.children else dict(queue.ledger.used)
        for child in self.children:
            child.total_up()
            kept, used = child.queue.kept, child.queue.ledger.pooled
            for key, amount in child.pool.items():
                self.pool[key] = self.pool.get(key, 0) + amount - kept.get(key, 0)
            add(queue.ledger.pooled, ((k, max(n - kept.get(k, 0), 0)) for k, n in used.items()))
            self.height = max(self.height, child.height + 1)
        queue.kept = {
            key: self.pool[key] - quota.lending_limit
            for key, quota in self.quotas.items()
            if quota.lending_limit is not None and quota.lending_limit < self.pool[key]
        }
        for cohort in self.subtree() if self.parent is None else ():
            cohort.lendable = {}
            for key in self.pool if cohort.children else ():
                add(cohort.lendable, [(split_key(key)[1], cohort.most(key))])

    def ancestors(self) -> Iterator[QuotaNode]:
        node = self.parent
        while node is not None:
            yield node
            node = node.parent

    def subtree(self) -> Iterator[QuotaNode]:
        """Parents first."""
        yield self
        for child in self.children:
            yield from child.subtree()

    @property
    def root(self) -> QuotaNode:
        return self if self.parent is None else self.parent.root

    def most(self, key: str) -> float:
        """The most that it could use if nothing else ran."""
        pool = self.pool.get(key, 0)
        if self.parent is None:
            return pool
        most = self.queue.kept.get(key, 0) + self.parent.most(key)
        limit = self.quotas.get(key, NO_QUOTA).borrowing_limit
        return most if limit is None else min(most, pool + limit)

    def used(self, key: str) -> float:
        """What counts against its pool."""
        return self.queue.ledger.pooled.get(key, 0)

    def unused(self, key: str) -> float:
        """Of its pool. Negative if it borrows."""
        return self.pool.get(key, 0) - self.queue.ledger.pooled.get(key, 0)

    def kept_unused(self, key: str) -> float:
        kept = self.queue.kept
        return max(0, kept.get(key, 0) - self.used(key)) if kept else 0

    def available(self, key: str) -> float:
        """Negative when quota was cut below what runs."""
        return self.bottleneck(key)[0]

    def bottleneck(self, key: str) -> tuple[float, QuotaNode]:
        """What is available, and the queue or cohort whose limit allows no more."""
        if self.parent is None:
            return self.unused(key), self
        most, limiting = self.parent.bottleneck(key)
        most += self.kept_unused(key)
        limit = self.quotas.get(key, NO_QUOTA).borrowing_limit
        if limit is None or most < (own := self.unused(key) + limit):
            return most, limiting
        return own, self

    def within_pool(self, amounts: Resource) -> bool:
        """Whether it could take `amounts` more without borrowing."""
        return all(amount <= self.unused(key) for key, amount in amounts.items())

    def reach(self, key: str, amount: float) -> QuotaNode:
        """The lowest node whose pool covers `amount` more, or else the root."""
        node = self
        while node.parent is not None and amount > node.unused(key):
            node, amount = node.parent, amount - node.kept_unused(key)
        return node
