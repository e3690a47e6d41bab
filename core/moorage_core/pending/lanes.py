"""The pieces of the scheduling order: lanes of waiting work, and the branches above them.

    queue -> ... -> leaf queue -> (application, in a fair queue) -> bucket -> lane -> asks

A bucket gathers the lanes that the same things block, so one refusal parks them all at once.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from heapq import heappop, heappush
from typing import Any

from moorage_core.model import Application, Ask, Blocker, Queue

Rank = tuple[Any, ...]  # lower goes first

# Most asks are placed at their first try, so they are sorted by shape only once they are refused.
UNTRIED = "untried"


class Entry:
    """Anything that has a place in the order. It is skipped while it has a `blocker`."""

    __slots__ = ("blocker", "key", "parent", "priority", "slot", "sources", "told")

    def __init__(self, key: Hashable, priority: int = 0) -> None:
        self.key = key  # among its parent's members
        self.priority = priority
        self.parent: Branch | None = None
        self.slot: tuple[Rank, Entry] | None = None  # its live item in the parent's heap
        self.blocker: Blocker | None = None
        self.sources: tuple[Hashable, ...] = ()
        self.told: Hashable = None  # the reason that its asks' clients last heard

    def rank(self) -> Rank | None:
        """None if there is nothing in it to try."""
        raise NotImplementedError

    def lanes(self) -> Iterator[Lane]:
        """Every lane at or below it, parked or not, in no particular order."""
        raise NotImplementedError

    def __lt__(self, other: Entry) -> bool:
        return False  # a stale heap item may tie with a live one


class Lane(Entry):
    """Work of one application that is tried in turn."""

    __slots__ = ("app", "by_priority", "group", "home", "name", "urgent")

    def __init__(self, app: Application, priority: int, group: Hashable, urgent: bool) -> None:
        super().__init__(self, priority)
        self.app = app
        self.name: Hashable = self  # among its application's lanes
        self.home = self.group = group  # names its bucket; `group` differs behind a limit
        self.urgent = urgent  # it goes before every queue
        self.by_priority = True

    def lanes(self) -> Iterator[Lane]:
        yield self

    def waiting(self) -> Iterable[Ask]:
        """The pods whose clients should hear why it is blocked."""
        raise NotImplementedError

    def head(self) -> Ask:
        """The ask that it is tried with."""
        raise NotImplementedError

    def _rank(self, head: Rank) -> Rank:
        app = self.app
        if self.by_priority:
            return (-self.priority, app.created, app.tiebreak, app.serial, head)
        return (app.created, app.tiebreak, app.serial, -self.priority, head)


class PodLane(Lane):
    """Asks that differ only in age; or, in the group UNTRIED, in shape as well."""

    __slots__ = ("_heap", "size")

    def __init__(
        self, name: Hashable, app: Application, priority: int, group: Hashable, urgent: bool
    ) -> None:
        super().__init__(app, priority, group, urgent)
        self.name = name
        self.size = 0
        # Oldest first. An ask that has left stays until it reaches the top.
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

    def waiting(self) -> Iterable[Ask]:
        return {item[3]: None for item in self._heap if item[3].lane is self}

    def rank(self) -> Rank:
        return self._rank(self._heap[0])


class Job(Lane):
    """Members that are placed together, over several steps."""

    __slots__ = ("attempt", "kept", "members")

    def __init__(
        self,
        app: Application,
        priority: int,
        group: Hashable,
        *,
        attempt: Callable[[], Iterator[None]],
        members: Callable[[], list[Ask]],
        kept: Mapping[str, Ask],
        urgent: bool = False,
    ) -> None:
        super().__init__(app, priority, group, urgent)
        self.attempt = attempt  # must end by parking or removing the job
        self.members = members
        self.kept = kept

    def waiting(self) -> Iterable[Ask]:
        return self.kept.values()

    def rank(self) -> Rank:
        return self._rank((self.app.created, "", 0))

    def head(self) -> Ask:
        return self.members()[0]


class Branch(Entry):
    """A heap of entries, whose top is always live. As it stands, this is a bucket."""

    __slots__ = ("heap", "members", "ready")

    def __init__(self, key: Hashable) -> None:
        super().__init__(key)
        self.members: dict[Hashable, Entry] = {}
        self.heap: list[tuple[Rank, Entry]] = []
        self.ready = 0

    def rank(self) -> Rank | None:
        if not self.heap:
            return None
        rank, best = self.heap[0]
        self.priority = best.priority
        return rank

    def lanes(self) -> Iterator[Lane]:
        for member in self.members.values():
            yield from member.lanes()


class QueueBranch(Branch):
    """Siblings go by priority and by dominant share, in the order that their parent says."""

    __slots__ = ("by_priority", "capacity", "entitled", "priorities", "queue")

    def __init__(self, queue: Queue, capacity: Mapping[str, int]) -> None:
        super().__init__(queue)
        self.queue = queue
        self.capacity = capacity
        self.by_priority = queue.parent is None or queue.parent.settings.sort_by_priority
        self.priorities: dict[int, int] = {}  # of a leaf's lanes
        # What a share is measured against: the guarantee, else the nearest max, else the cluster.
        self.entitled: dict[str, int] = {}
        for each in reversed(queue.lineage):
            self.entitled |= each.max
        self.entitled |= queue.guaranteed

    def share(self, usage: Mapping[str, int]) -> float:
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

    def rank(self) -> Rank | None:
        if not self.heap:
            return None
        queue = self.queue
        settings = queue.settings
        if settings.priority_fence:
            best = 0
        elif settings.sort_by_priority:
            best = self.heap[0][1].priority
        else:
            best = max(self.priorities or [m.priority for m in self.members.values() if m.slot])
        self.priority = priority = best + settings.priority_offset
        share = self.share(queue.ledger.used)
        if self.by_priority:
            return (-priority, share, -queue.waiting_asks, queue.name)
        return (share, -priority, -queue.waiting_asks, queue.name)


class ApplicationBranch(Branch):
    """An application in a queue that shares fairly."""

    __slots__ = ("app", "leaf")

    def __init__(self, app: Application, leaf: QueueBranch) -> None:
        super().__init__(app)
        self.app = app
        self.leaf = leaf

    def rank(self) -> Rank | None:
        if super().rank() is None:
            return None
        app = self.app
        share = self.leaf.share(app.allocated)
        if app.queue.settings.sort_by_priority:
            return (-self.priority, share, app.created, app.tiebreak, app.serial)
        return (share, -self.priority, app.created, app.tiebreak, app.serial)


def age(ask: Ask) -> tuple[float, str, int]:
    return ask.created, ask.name, ask.serial


def outranks(queue: Queue, priority: int, other_queue: Queue, other_priority: int) -> bool:
    """Whether the first priority is the higher where the two queues' paths meet."""

    def seen_from(top: Queue, leaf: Queue, value: int) -> int:
        for each in leaf.lineage[: leaf.lineage.index(top)]:
            value = each.settings.priority_offset + (0 if each.settings.priority_fence else value)
        return value

    top = next(each for each in queue.lineage if each in other_queue.lineage)
    if not top.settings.sort_by_priority:
        return False
    return seen_from(top, queue, priority) > seen_from(top, other_queue, other_priority)
