"""What is tried next."""

from collections import OrderedDict, deque
from collections.abc import Hashable, Iterable, Iterator, Sized
from heapq import heapify, heappop, heappush, heapreplace

from moorage_core.cluster.clock import Clock
from moorage_core.model import Account, Application, Ask, Blocker, Partition, Queue
from moorage_core.pending import lanes as kinds
from moorage_core.pending.balanced import Balanced
from moorage_core.pending.blocked import Blocked, Watcher
from moorage_core.pending.lanes import Branch, Entry, JobLane, Lane, PodLane, QueueBranch
from moorage_core.pending.waitlist import Need
from moorage_core.quota.kueue.account import WorkloadAccount
from moorage_core.quota.kueue.local_queue import LocalQueue
from moorage_core.quota.policies import Policies
from moorage_core.quota.policy import Demand
from moorage_core.quota.queue_file.account import QueueAccount


class Order:
    """The waiting work of one partition, as a tree of heaps (see `lanes`)."""

    def __init__(
        self, partition: Partition, policies: Policies, watcher: Watcher, clock: Clock
    ) -> None:
        self._partition, self._policies = partition, policies
        self.aside: dict[Ask, Blocker] = {}
        """Waiting pods that are in no lane and that no job keeps."""
        self._urgent, self._spent = Branch(None), Branch(None)
        self._branches: dict[Queue, QueueBranch] = {}
        self._root = self._queue_branch(partition.root)
        self._lanes: dict[Application, dict[Hashable, Lane]] = {}
        self._unstarted: dict[Account, dict[Lane, None]] = {}
        self._by_local_queue: dict[Hashable, dict[Entry, None]] = {}
        self._stale: OrderedDict[Entry, None] = OrderedDict()  # ranked again when next needed
        self.backlog: Sized = self._stale  # for whoever must keep a step short
        self.blocked = Blocked(watcher, self._stale)
        self.requeue = self.blocked.requeue
        # In a rebuild, all lanes leave the old tree before the first joins the new one.
        self.is_rebuilding = False
        self._in_old_tree: deque[Lane] | None = None
        self._detached: OrderedDict[Lane, None] = OrderedDict()
        self._balanced = Balanced(clock, self._stale.setdefault)

    def first(self) -> Lane | None:
        """Not in a rebuild, nor in a transaction: waitlists look at the room and quota there is."""
        due = self.blocked.due
        hopeful: set[Branch] = set()
        while True:
            while due:
                hopeful.update(self.blocked.call_next())
            entry = self._top()
            if due:
                continue
            if not isinstance(entry, Branch):
                return entry  # type: ignore[return-value]
            self.blocked.answer(entry, entry in hopeful)

    def lanes_of(self, app: Application) -> list[Lane]:
        return list(self._lanes.get(app, {}).values())

    def job_lane(self, app: Application) -> JobLane | None:
        lane = self._lanes.get(app, {}).get(JobLane)
        return lane if isinstance(lane, JobLane) else None

    def lanes(self) -> Iterator[Lane]:
        for lanes in self._lanes.values():
            yield from lanes.values()

    def branch_of(self, queue: Queue) -> QueueBranch | None:
        return self._branches.get(queue)

    # Coming and going

    def add_pod(self, ask: Ask, apart: Hashable = None, urgent: bool = False) -> PodLane:
        """Pods with a different `apart` share neither a lane nor a bucket."""
        app = ask.app
        assert app is not None
        member = (app, ask.pod_set) if app.managed else None  # it may have holds or its own quota
        home = (ask.shape, ask.may_preempt, ask.priority, apart, member)
        lane = self._add_pod(ask, app, (home, ask.max_runtime, urgent), home, urgent)
        lane.apart = apart
        return lane

    def add_untried(self, ask: Ask, app: Application) -> None:
        """Its lane is never unschedulable: a pod that is refused moves on with `add_pod`."""
        self._add_pod(ask, app, ask.priority, kinds.UNTRIED, False)

    def remove_pod(self, ask: Ask) -> None:
        lane = ask.lane
        assert isinstance(lane, PodLane)
        lane.remove(ask)
        if not lane.size:
            self.remove(lane)
        elif lane.group is kinds.UNTRIED and not lane.balanced and len(self._lanes[lane.app]) == 1:
            # Its head only settles ties with its application's other lanes.
            self._stale[self._branches.get(lane.queue, lane)] = None
        else:
            self._stale[lane] = None

    def add(self, lane: Lane) -> None:
        if (lanes := self._lanes.get(lane.app)) is None:
            lanes = self._lanes[lane.app] = {}
        elif len(lanes) == 1:  # see `remove_pod`
            self.redated(lane.app)
        lanes[lane.name] = lane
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

    def defers(self, lane: Lane, demand: Demand) -> bool:
        """Rank a lane by what it turns out to take. True if another now goes first."""
        bucket = lane.bucket
        fairly = lane.queue.external and self._policies.kueue.queues.settings.fair_strategies
        quota = demand.quota if fairly else {}
        if bucket is None or (demand.borrowing <= bucket.borrowing and quota == bucket.quota):
            return False
        bucket.borrowing, bucket.quota = max(demand.borrowing, bucket.borrowing), quota
        self._stale[bucket] = None
        return self._top() is not lane

    # Unschedulable work

    def mark_unschedulable(
        self, branch: Branch, why: Blocker, sources: list[Hashable], needs: Iterable[Need] = ()
    ) -> None:
        """Skip the branch until one of the sources is passed to `requeue`, or a need is met."""
        self.blocked.add(branch, why, sources)
        for need in needs:
            self._rerank_stale()
            self.blocked.put_on_waitlist(branch, need)

    def until_started(self, lane: Lane) -> None:
        """It waits with other accounts' lanes behind `maxapplications`, unless its own starts."""
        self._unstarted.setdefault(lane.app.account, {})[lane] = None

    def retry(self, lane: Lane) -> None:
        """Have it tried again, whatever has changed."""
        self.regroup(lane, lane.home)
        self._stale[lane] = None
        while branch := lane.blocked_by():
            self.blocked.reopen(branch)

    # Changes that move things in the order

    def usage_changed(self, account: Account) -> None:
        for queue in account.queue.lineage:
            if (branch := self._branches.get(queue)) is not None:
                self._stale[branch.members.get(account, branch)] = None
                break
        for lane in self._unstarted.pop(account, ()) if self._unstarted else ():
            self.retry(lane)

    def past_usage_changed(self, local: LocalQueue) -> None:
        for branch in self._by_local_queue.get(local, ()):
            self._stale[branch] = None
            if branch.parent and branch.parent.key is kinds.STRICT_FIFO:  # it may have a new head
                branch.parent.quota = {}
                self.blocked.reopen(branch.parent)

    def past_share_changed(self, queue: Queue) -> None:
        if (branch := self._branches.get(queue)) is not None:
            self._stale[branch] = None

    def capacity_changed(self) -> None:
        self._stale.update(dict.fromkeys(self._branches.values()))

    def redated(self, app: Application) -> None:
        self._stale.update(dict.fromkeys(self.lanes_of(app)))

    def rebuild(self) -> None:
        """Queues' limits, settings or places have changed: rank and try everything afresh."""
        self.is_rebuilding, self._in_old_tree = True, deque(self.lanes())

    def catch_up(self, most: int) -> bool:
        """Go on with a rebuild, and with ranking, for so many lanes. True if there is more."""
        for _ in range(most):
            if self._in_old_tree:
                if (lane := self._in_old_tree.popleft()).parent is not None:
                    self._detach(lane)
                    self._detached[lane] = None
            elif self._in_old_tree is not None:
                self._in_old_tree, self._branches = None, {}
                self._root = self._queue_branch(self._partition.root)
            elif self._detached:
                lane = self._detached.popitem(last=False)[0]
                lane.group = lane.home
                self._attach(lane)
            elif self.is_rebuilding:
                self.is_rebuilding = False
            elif len(self._stale) > most:
                self._rerank(self._stale.popitem(last=False)[0])
            else:
                return False
        return True

    def _add_pod(
        self, ask: Ask, app: Application, name: Hashable, home: Hashable, urgent: bool
    ) -> PodLane:
        lanes = self._lanes.get(app)
        lane = lanes.get(name) if lanes else None
        if type(lane) is not PodLane:
            lane = PodLane(name, app, ask.priority, home, urgent)
            self.add(lane)
        lane.add(ask)
        self._stale[lane] = None
        return lane

    def _top(self) -> Entry | None:
        """A lane, or a bucket that a waitlist has called."""
        if self._stale:
            self._rerank_stale()
        heap = self._urgent.heap or self._root.heap or self._spent.heap
        while heap:
            entry = heap[0][1]
            if not isinstance(entry, Branch) or entry.calls:
                return entry
            heap = entry.heap
        return None

    def _rerank_stale(self) -> None:
        while self._stale:
            self._rerank(self._stale.popitem(last=False)[0])  # a lane, before the branches above

    def _queue_branch(self, queue: Queue) -> QueueBranch:
        branch = self._branches.get(queue)
        if branch is None:
            goes_last = queue.is_leaf and queue.spent is not None and queue.spent.idle_room
            kind = kinds.SpentBranch if goes_last else QueueBranch
            branch = kind(queue, self._policies.of(queue), self._partition.capacity)
            self._branches[queue] = branch
            if goes_last:
                _adopt(self._spent, branch)
            elif queue.parent is not None:
                _adopt(self._queue_branch(queue.parent), branch)
        return branch

    def _attach(self, lane: Lane) -> None:
        if self._in_old_tree is not None:
            self._detached[lane] = None
            return
        app = lane.app
        lane.queue = queue = app.queue
        above: Entry = self._urgent
        by_past_usage = False
        if not lane.urgent:
            above = leaf = self._branches.get(queue) or self._queue_branch(queue)
            if not leaf.members and isinstance(app.account, WorkloadAccount):
                leaf.by_past_usage = app.account.node.by_past_usage  # until the next `rebuild`
            by_past_usage = leaf.by_past_usage or queue.settings.half_life > 0
            leaf.priorities[lane.priority] = leaf.priorities.get(lane.priority, 0) + 1
            if leaf.blocker is not None:
                self._retry_head(leaf)
            if queue.settings.wait_policy == "balanced":
                lane.balanced = self._balanced
            is_fair = queue.settings.sort_policy == "fair" and not by_past_usage
            if is_fair and isinstance(app.account, QueueAccount):
                account = app.account
                above = leaf.members.get(account) or _adopt(
                    leaf, kinds.AccountBranch(account, leaf)
                )
        assert isinstance(above, Branch)
        key = (lane.group, app) if lane.urgent else lane.group
        bucket = above.members.get(key) or _adopt(above, Branch(key))
        assert isinstance(bucket, Branch)
        lane.key = lane
        parent = self._local_queue_branch(bucket, lane) if by_past_usage else bucket
        _adopt(parent, lane)
        if key is kinds.STRICT_FIFO:  # it may be the new head
            bucket.quota = {}
        self._stale[lane] = None
        # The newcomer may be allowed what the others were not, but StrictFIFO tries only its head.
        if bucket.blocker is not None:
            first = bucket.heap[0][0] if bucket.heap and key is kinds.STRICT_FIFO else None
            if first is None or not first < lane.rank_in_bucket():
                self.blocked.reopen(bucket)

    def _local_queue_branch(self, bucket: Branch, lane: Lane) -> Branch:
        first = isinstance(lane, JobLane) and lane.preempts
        account = lane.app.account
        assert isinstance(account, QueueAccount | WorkloadAccount)
        local = None if first else account.local_queue
        branch = bucket.members.get(local) or _adopt(bucket, kinds.LocalQueueBranch(local))
        self._by_local_queue.setdefault(local, {})[branch] = None
        assert isinstance(branch, Branch)
        return branch

    def _retry_head(self, leaf: QueueBranch) -> None:
        for source in leaf.sources:
            if isinstance(source, Branch):
                self.blocked.reopen(source)

    def _detach(self, lane: Lane) -> None:
        if lane.parent is None:
            del self._detached[lane]
            return
        if not lane.urgent:
            leaf = self._branches[lane.queue]
            if leaf.blocker is not None:  # in a strict queue, this may have been the head
                self._retry_head(leaf)
            leaf.priorities[lane.priority] -= 1
            if not leaf.priorities[lane.priority]:
                del leaf.priorities[lane.priority]
        if lane.balanced is not None:
            lane.balanced = None
            self._balanced.forget(lane)
        self.requeue(lane)
        if self._unstarted and (unstarted := self._unstarted.get(lane.app.account)):
            unstarted.pop(lane, None)
            if not unstarted:
                del self._unstarted[lane.app.account]
        entry: Entry = lane
        while (parent := entry.parent) is not None:
            self._stale.pop(entry, None)
            del parent.members[entry.key]
            if type(entry) is kinds.LocalQueueBranch:
                del self._by_local_queue[entry.key][entry]
                if not self._by_local_queue[entry.key]:
                    del self._by_local_queue[entry.key]
            entry.parent = entry.key = None  # a lane is its own key: free it without the collector
            if isinstance(entry, QueueBranch):
                del self._branches[entry.queue]
            if entry.slot is not None:
                entry.slot = None
                parent.ready -= 1
                _prune(parent)
            if parent.members:
                self._stale[parent] = None
                bucket = parent.parent if type(parent) is kinds.LocalQueueBranch else parent
                assert bucket is not None
                bucket.borrowing, bucket.quota = 0, {}
                return
            if parent.blocker is not None:
                self.blocked.reopen(parent)
            entry = parent

    def _rerank(self, entry: Entry) -> None:
        """Put the entry, then each branch above it, in its right place."""
        while (parent := entry.parent) is not None:
            rank = entry.rank() if entry.blocker is None else self.blocked.rank(entry)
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
                if self._stale and type(entry) is QueueBranch:  # once, after all that is below it
                    self._stale[entry] = None
                    return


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
