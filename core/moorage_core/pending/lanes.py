"""The pieces of the scheduling order: lanes of waiting work, and the branches above them.

    queue -> ... -> leaf queue -> (account, in a fair queue) -> bucket -> lane -> pods

In a ClusterQueue that goes by past usage, a LocalQueue lies between each bucket and its lanes.
A bucket gathers the lanes that the same things block, so one refusal serves for them all.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from heapq import heappop, heappush
from math import inf
from typing import NamedTuple

from moorage_core.cluster.reservation import Owner
from moorage_core.jobs.job import Job
from moorage_core.jobs.workload import Workload
from moorage_core.model import Application, Ask, Blocker, Queue, Resource
from moorage_core.pending.balanced import Balanced, ByUrgency
from moorage_core.quota.kueue.local_queue import LocalQueue
from moorage_core.quota.policy import Head, QuotaPolicy, SortKey
from moorage_core.quota.queue_file.account import QueueAccount

UNTRIED = "untried"
"""Most pods are placed at their first try, so they are sorted by shape only once refused."""
STRICT_FIFO = "StrictFIFO"
"""Such a ClusterQueue's waiting Workloads are one bucket, so its head stops them all."""


@dataclass(slots=True)
class Searches:
    """What a lane's last search for victims found, so that the next is not made too soon."""

    obstacle: str = ""
    pause: float = 0.0
    not_before: float = -inf
    retry_at: float = inf  # when the obstacle goes by itself
    version: int = 0  # of the cluster, when the search began
    barren: dict[Hashable, int] = field(default_factory=dict)
    """Of a search that goes on: the nodes where no set of victims is enough, by rule."""
    apart: list[Hashable] = field(default_factory=list)
    """What the outcome depended on, that the other lanes of its bucket do not share."""
    consolidates_from: float = -inf
    consolidation_version: int = 0  # of the cluster, when moving pods was last found to be no use


class Entry:
    """Anything that has a place in the order."""

    __slots__ = ("key", "parent", "priority", "slot")

    blocker: Blocker | None = None  # it is skipped while it has one

    def __init__(self, key: Hashable, priority: int = 0) -> None:
        self.key = key  # among its parent's members
        self.priority = priority
        self.parent: Branch | None = None
        self.slot: tuple[SortKey, Entry] | None = None  # its live item in the parent's heap

    def rank(self) -> SortKey | None:
        """None if there is nothing in it to try."""
        raise NotImplementedError

    def lanes(self) -> Iterator[Lane]:
        """Every lane at or below it, in no particular order."""
        raise NotImplementedError

    def __lt__(self, other: Entry) -> bool:
        return False  # a stale heap item may tie with a live one


class Lane(Entry):
    """Work of one application that is tried in turn."""

    __slots__ = ("app", "balanced", "group", "home", "name", "queue", "searches", "urgent")

    def __init__(
        self, name: Hashable, app: Application, priority: int, home: Hashable, urgent: bool
    ) -> None:
        self.key, self.priority = None, priority
        self.parent = self.slot = None
        self.name = name  # among its application's lanes
        self.app, self.queue = app, app.queue
        self.home = self.group = home  # names its bucket; `group` differs if it waits apart
        self.urgent = urgent  # it goes before every queue
        self.searches: Searches | None = None
        self.balanced: Balanced | None = None  # while it is in such an order

    def lanes(self) -> Iterator[Lane]:
        yield self

    def waiting(self) -> Iterable[Ask]:
        """The pods whose clients should hear why it is blocked."""
        raise NotImplementedError

    @property
    def owner(self) -> Owner:
        """Of any reservation that its next turn makes."""
        raise NotImplementedError

    @property
    def bucket(self) -> Branch | None:
        return self.parent.parent if isinstance(self.parent, LocalQueueBranch) else self.parent

    def rank_in_bucket(self) -> SortKey:
        rank, parent = self.rank() or (), self.parent
        return ByPastUsage(parent.usage, rank) if isinstance(parent, LocalQueueBranch) else rank

    def blocked_by(self) -> Branch | None:
        """The unschedulable branch that keeps it from being tried."""
        branch = self.parent
        while branch is not None and branch.blocker is None:
            branch = branch.parent
        return branch

    def _rank(self, created: float, tiebreak: str, head: SortKey) -> SortKey:
        if self.queue.settings.sort_by_priority:
            return (-self.priority, created, tiebreak, self.app.serial, head)
        return (created, tiebreak, self.app.serial, -self.priority, head)


class PodLane(Lane):
    """Pods that differ only in age; or, in the group UNTRIED, in shape as well."""

    __slots__ = ("_heap", "apart", "size")

    def __init__(
        self, name: Hashable, app: Application, priority: int, home: Hashable, urgent: bool
    ) -> None:
        super().__init__(name, app, priority, home, urgent)
        self.size = 0
        self.apart: Hashable = None
        # Oldest first. A pod that has left stays until it reaches the top.
        self._heap: list[tuple[float, str, int, Ask]] = []

    def add(self, ask: Ask) -> None:
        ask.lane = self
        self.size += 1
        heappush(self._heap, (ask.created, ask.name, ask.serial, ask))

    def remove(self, ask: Ask) -> None:
        ask.lane = None
        self.size -= 1
        heap = self._heap
        while heap and heap[0][3].lane is not self:
            heappop(heap)
        if len(heap) > 2 * self.size + 16:
            heap[:] = sorted((*age(each), each) for each in self.waiting())

    def head(self) -> Ask:
        return self._heap[0][3]

    @property
    def owner(self) -> Owner:
        return self.head()

    def waiting(self) -> Iterable[Ask]:
        return {item[3]: None for item in self._heap if item[3].lane is self}

    def rank(self) -> SortKey:
        head = self._heap[0]
        rank = self._rank(self.app.created, self.app.tiebreak, head)
        return self.balanced.rank(self, head[3], head[0], rank) if self.balanced else rank


class JobLane(Lane):
    """A job that asks as a whole: for room, or a Workload for admission."""

    __slots__ = ("job", "preempts")

    def __init__(self, job: Job, home: Hashable, urgent: bool, preempts: bool) -> None:
        super().__init__(JobLane, job.app, job.priority, home, urgent)
        self.job = job
        self.preempts = preempts  # it goes before any past usage, or its victims would return

    @property
    def owner(self) -> Owner:
        return self.app

    def waiting(self) -> Iterable[Ask]:
        return self.job.kept

    def rank(self) -> SortKey:
        job, app = self.job, self.app
        since = job.account.queue_time if isinstance(job, Workload) else app.created
        rank = self._rank(since, app.tiebreak, (since, "", 0))
        return self.balanced.rank(self, job, since, rank) if self.balanced else rank


class Branch(Entry):
    """A heap of entries, whose top is always live. As it stands, this is a bucket."""

    __slots__ = (
        "blocker",
        "borrowing",
        "calls",
        "heap",
        "least",
        "members",
        "note",
        "quota",
        "ready",
        "sources",
        "told",
    )

    def __init__(self, key: Hashable) -> None:
        self.key, self.priority = key, 0
        self.parent = self.slot = self.blocker = None
        self.members: dict[Hashable, Entry] = {}
        self.heap: list[tuple[SortKey, Entry]] = []
        self.ready = 0
        self.sources: tuple[Hashable, ...] = ()  # any of these requeues it
        self.calls = 0  # how many waitlists have put it back in the order, on trial
        self.least: Callable[[], tuple[int, Resource]] | None = None
        """Lower bounds for `borrowing` and `quota`, with which it is ranked meanwhile."""
        self.note = ""  # what preemption does for it, or cannot do
        self.told: Hashable = None  # the reason that its clients last heard
        self.borrowing = 0  # of its head, as far as is known
        self.quota: Resource = {}  # likewise, with fair sharing

    def rank(self) -> SortKey | None:
        if not self.heap:
            return None
        rank, best = self.heap[0]
        self.priority = best.priority
        return rank

    def lanes(self) -> Iterator[Lane]:
        for member in self.members.values():
            yield from member.lanes()


class ByPastUsage(NamedTuple):
    usage: float
    rank: SortKey


class LocalQueueBranch(Branch):
    """A change of past usage moves one of these in each bucket, however many lanes it has."""

    __slots__ = ()

    @property
    def usage(self) -> float:
        return self.key.past_usage if isinstance(self.key, LocalQueue) else -inf

    def rank(self) -> SortKey | None:
        rank = super().rank()
        return None if rank is None else ByPastUsage(self.usage, rank)


class QueueBranch(Branch):
    """Siblings go in the order that their `QuotaPolicy` says."""

    __slots__ = ("by_past_usage", "capacity", "entitled", "head", "policy", "priorities", "queue")

    def __init__(self, queue: Queue, policy: QuotaPolicy, capacity: Mapping[str, float]) -> None:
        super().__init__(queue)
        self.queue, self.policy, self.capacity = queue, policy, capacity
        self.head: Head | None = None
        self.by_past_usage = False
        self.priorities: dict[int, int] = {}  # of a leaf's lanes
        self.entitled = queue.entitled()  # what it does not name is measured against the cluster

    def share(self, usage: Mapping[str, float]) -> float:
        dominant = 0.0
        for name, amount in usage.items():
            whole = self.entitled.get(name)
            if whole is None:
                whole = self.capacity.get(name)
                if not whole:
                    continue
            share = amount / whole if whole else 1.0
            if share > dominant:
                dominant = share
        return dominant

    def rank(self) -> SortKey | None:
        if not self.heap:
            return None
        queue, (rank, best) = self.queue, self.heap[0]
        settings, head = queue.settings, None
        if settings.priority_fence:
            priority = 0
        elif settings.sort_by_priority:
            priority = best.priority
        else:
            priority = max(self.priorities or [m.priority for m in self.members.values() if m.slot])
        self.priority = priority = priority + settings.priority_offset
        if queue.external:
            assert isinstance(best, Branch)
            if isinstance(best, QueueBranch):
                self.head = best.head
            else:  # past usage and urgency count only inside one ClusterQueue
                rank = rank.rank if isinstance(rank, ByPastUsage) else rank
                rank = rank.rank if isinstance(rank, ByUrgency) else rank
                self.head = Head(best.borrowing, rank, queue, best.quota)
            head = self.head if queue.lineage[1].external else None
        share = self.share(queue.ledger.used) if queue.past is None else queue.past.past_usage
        return self.policy.sort_key(queue, priority, share, head)


class SpentBranch(QueueBranch):
    """A leaf that takes only idle room. It hangs outside the tree, and is served after it."""

    __slots__ = ()

    def rank(self) -> SortKey | None:
        return (self.share(self.queue.ledger.used), self.queue.path) if self.heap else None


class AccountBranch(Branch):
    """What YuniKorn calls an application, in a queue that shares fairly."""

    __slots__ = ("account", "leaf")

    def __init__(self, account: QueueAccount, leaf: QueueBranch) -> None:
        super().__init__(account)
        self.account, self.leaf = account, leaf

    def rank(self) -> SortKey | None:
        return None if super().rank() is None else self.rank_at(self.priority)

    def rank_at(self, priority: int) -> SortKey:
        share = self.leaf.share(self.account.user.used)
        if self.leaf.queue.settings.sort_by_priority:
            return (-priority, share, self.account.created)
        return (share, -priority, self.account.created)


def age(ask: Ask) -> tuple[float, str, int]:
    return ask.created, ask.name, ask.serial


def lane_of(ask: Ask) -> PodLane | None:
    return ask.lane if isinstance(ask.lane, PodLane) else None
