"""What is tried next. Blocked work is parked on its cause, and costs nothing until that changes."""

from collections.abc import Hashable, Iterable, Iterator
from heapq import heapify, heappop, heappush, heapreplace
from typing import Protocol

from moorage_core.model import Application, Ask, Blocker, Partition, Queue
from moorage_core.pending.lanes import (
    UNTRIED,
    ApplicationBranch,
    Branch,
    Entry,
    Lane,
    PodLane,
    QueueBranch,
)


class Watcher(Protocol):
    def awaited(self, source: Hashable) -> None:
        """Something has been parked on the source."""

    def abandoned(self, source: Hashable) -> None:
        """Nothing is parked on it any more."""


class Order:
    """The waiting work of one partition, as a tree of heaps (see `lanes`)."""

    def __init__(self, partition: Partition, watcher: Watcher) -> None:
        self._partition = partition
        self._watcher = watcher
        self._urgent = Branch(None)
        self._root = QueueBranch(partition.root, partition.capacity)
        self._branches = {partition.root: self._root}
        self._lanes: dict[Application, dict[Hashable, Lane]] = {}
        self._parked: dict[Hashable, dict[Entry, None]] = {}
        self._stale: dict[Entry, None] = {}  # ranks are recomputed when next needed
        self._capacity_changed = False
        self.muted = 0  # while positive, `wake` does nothing

    def first(self) -> Lane | None:
        if self._capacity_changed:
            self._capacity_changed = False
            self._stale.update(dict.fromkeys(self._branches.values()))
        while self._stale:
            self._rerank(self._stale.popitem()[0])
        heap = self._urgent.heap or self._root.heap
        while heap:
            entry = heap[0][1]
            if isinstance(entry, Lane):
                return entry
            heap = entry.heap  # type: ignore[attr-defined]
        return None

    def add_ask(self, ask: Ask, apart: Hashable = None, urgent: bool = False) -> None:
        """Asks with a different `apart` share neither a lane nor a bucket."""
        app = ask.app
        assert app is not None
        if app.steward is not None:  # its pod set may have holds or quota of its own
            apart = (apart, app, ask.pod_set, ask.hold)
        name = (ask.shape, ask.may_preempt, apart, ask.priority, ask.max_runtime, urgent)
        lanes = self._lanes.get(app)
        lane = lanes.get(name) if lanes else None
        if not isinstance(lane, PodLane):
            lane = PodLane(name, app, ask.priority, name[:3], urgent)
            self.add(lane)
        lane.add(ask)
        self._stale[lane] = None

    def add_untried(self, ask: Ask, app: Application) -> None:
        """Its lane is never parked: the cycle moves an ask that is refused with `add_ask`."""
        lanes = self._lanes.get(app)
        lane = lanes.get(ask.priority) if lanes else None
        if not isinstance(lane, PodLane):
            lane = PodLane(ask.priority, app, ask.priority, UNTRIED, False)
            self.add(lane)
        lane.add(ask)
        self._stale[lane] = None

    def remove_ask(self, ask: Ask) -> None:
        lane = ask.lane
        lane.remove(ask)
        if lane.size:
            self._stale[lane] = None
        else:
            self.remove(lane)

    def add(self, lane: Lane) -> None:
        self._lanes.setdefault(lane.app, {})[lane.name] = lane
        self._attach(lane)

    def remove(self, lane: Lane) -> None:
        lanes = self._lanes[lane.app]
        del lanes[lane.name]
        if not lanes:
            del self._lanes[lane.app]
        self._detach(lane)

    def regroup(self, lane: Lane, group: Hashable) -> None:
        """Move a lane to another bucket of its queue."""
        if lane.group != group:
            self._detach(lane)
            lane.group = group
            self._attach(lane)

    def lanes_of(self, app: Application) -> list[Lane]:
        return list(self._lanes.get(app, {}).values())

    def lanes(self) -> Iterator[Lane]:
        for lanes in self._lanes.values():
            yield from lanes.values()

    def branch_of(self, queue: Queue) -> QueueBranch | None:
        return self._branches.get(queue)

    def park(self, entry: Entry, blocker: Blocker, *also: Hashable) -> None:
        """Skip the entry until the blocker's source, or one of `also`, is woken."""
        before = entry.sources
        entry.blocker, entry.sources = blocker, tuple(dict.fromkeys((blocker.source, *also)))
        for source in entry.sources:
            self._parked.setdefault(source, {})[entry] = None
            self._watcher.awaited(source)
        self._leave(entry, [source for source in before if source not in entry.sources])
        self._stale[entry] = None

    def unpark(self, entry: Entry) -> None:
        if entry.blocker is not None:
            sources, entry.blocker, entry.sources = entry.sources, None, ()
            self._leave(entry, sources)
            self._stale[entry] = None
            for behind in list(self._parked.get(entry, ())):  # a strict queue waits on its head
                self.unpark(behind)

    def retry(self, lane: Lane) -> None:
        """Unpark a lane and whatever above it is parked."""
        entry: Entry | None = lane
        while entry is not None:
            self.unpark(entry)
            entry = entry.parent

    def wake(self, source: Hashable) -> None:
        if source in self._parked and not self.muted:
            for entry in list(self._parked[source]):
                self.unpark(entry)

    def usage_changed(self, app: Application) -> None:
        for queue in app.queue.lineage:
            if (branch := self._branches.get(queue)) is not None:
                self._stale[branch.members.get(app, branch)] = None
                return

    def capacity_changed(self) -> None:
        self._capacity_changed = True

    def redated(self, app: Application) -> None:
        self._stale.update(dict.fromkeys(self.lanes_of(app)))

    def rebuild(self) -> None:
        """Queues' limits or settings have changed: rank and try everything afresh."""
        lanes = list(self.lanes())
        for lane in lanes:
            self._detach(lane)
        self._root = QueueBranch(self._partition.root, self._partition.capacity)
        self._branches = {self._partition.root: self._root}
        for lane in lanes:
            lane.group = lane.home
            self._attach(lane)

    def _leave(self, entry: Entry, sources: Iterable[Hashable]) -> None:
        for source in sources:
            parked = self._parked[source]
            del parked[entry]
            if not parked:
                del self._parked[source]
                self._watcher.abandoned(source)

    def _queue_branch(self, queue: Queue) -> QueueBranch:
        branch = self._branches.get(queue)
        if branch is None:
            assert queue.parent is not None
            branch = self._branches[queue] = QueueBranch(queue, self._partition.capacity)
            _adopt(self._queue_branch(queue.parent), branch)
        return branch

    def _attach(self, lane: Lane) -> None:
        app = lane.app
        above: Entry = self._urgent
        if not lane.urgent:
            settings = app.queue.settings
            above = leaf = self._branches.get(app.queue) or self._queue_branch(app.queue)
            leaf.priorities[lane.priority] = leaf.priorities.get(lane.priority, 0) + 1
            if leaf.blocker is not None:
                self._retry_head(leaf)
            lane.by_priority = settings.sort_by_priority
            if settings.sort_policy == "fair":
                above = leaf.members.get(app) or _adopt(leaf, ApplicationBranch(app, leaf))
        assert isinstance(above, Branch)
        key = (lane.group, app.queue) if lane.urgent else lane.group
        bucket = above.members.get(key) or _adopt(above, Branch(key))
        assert isinstance(bucket, Branch)
        lane.key = lane
        _adopt(bucket, lane)
        self._stale[lane] = None
        if bucket.blocker is not None:  # the newcomer may be allowed what the others were not
            self.unpark(bucket)

    def _retry_head(self, leaf: QueueBranch) -> None:
        for source in leaf.sources:
            if isinstance(source, Entry):
                self.unpark(source)

    def _detach(self, lane: Lane) -> None:
        if not lane.urgent:
            leaf = self._branches[lane.app.queue]
            if leaf.blocker is not None:  # in a strict queue, this may have been the head
                self._retry_head(leaf)
            leaf.priorities[lane.priority] -= 1
            if not leaf.priorities[lane.priority]:
                del leaf.priorities[lane.priority]
        entry: Entry = lane
        while (parent := entry.parent) is not None:
            if entry.blocker is not None:
                self.unpark(entry)
            self._stale.pop(entry, None)
            del parent.members[entry.key]
            entry.parent = entry.key = None  # a lane is its own key: free it without the collector
            if isinstance(entry, QueueBranch):
                del self._branches[entry.queue]
            if entry.slot is not None:
                entry.slot = None
                parent.ready -= 1
                _prune(parent)
            if parent.members:
                self._stale[parent] = None
                return
            entry = parent

    def _rerank(self, entry: Entry) -> None:
        """Put the entry, then each branch above it, in its right place."""
        while (parent := entry.parent) is not None:
            rank = entry.rank() if entry.blocker is None else None
            slot, heap = entry.slot, parent.heap
            if rank is None:
                if slot is not None:
                    entry.slot = None
                    parent.ready -= 1
                    _prune(parent)
            elif slot is None:
                entry.slot = slot = (rank, entry)
                parent.ready += 1
                heappush(heap, slot)
            elif slot[0] != rank:
                entry.slot = item = (rank, entry)
                (heapreplace if heap[0] is slot else heappush)(heap, item)
                if len(heap) > parent.ready:
                    _prune(parent)
            entry = parent
            if self._stale:
                self._stale.pop(entry, None)


def blocked_entry(lane: Lane) -> Entry | None:
    """The parked entry that keeps a lane from being tried."""
    entry: Entry | None = lane
    while entry is not None and entry.blocker is None:
        entry = entry.parent
    return entry


def _adopt(parent: Branch, child: Entry) -> Entry:
    parent.members[child.key] = child
    child.parent = parent
    return child


def _prune(branch: Branch) -> None:
    """Drop replaced items from the top of the heap, and from all of it once they pile up."""
    heap = branch.heap
    if len(heap) > 2 * branch.ready + 16:
        heap[:] = [item for item in heap if item[1].slot is item]
        heapify(heap)
    while heap and heap[0][1].slot is not heap[0]:
        heappop(heap)
