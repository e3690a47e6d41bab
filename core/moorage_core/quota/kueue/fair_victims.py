"""Fair sharing's order of victims. It moves as they are taken, since each lowers a share."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Generic, TypeVar

from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.model import Queue, Resource
from moorage_core.quota.kueue.shares import Share, branches, once_left, path, share, supposing
from moorage_core.quota.kueue.tree import QuotaNode, WorkloadInfo

T = TypeVar("T")


class FairOrder:
    """Shares are read as if the preemptor had been admitted."""

    def __init__(
        self, queue: QuotaNode, wanted: Resource, short: Iterable[str], strategies: Sequence[int]
    ) -> None:
        self._queue, self._wanted, self._strategies = queue, wanted, strategies
        self.owed = queue.within_pool({key: wanted.get(key, 0) for key in short})
        """It stays within its nominal quota, so it may take from any borrower."""
        self.reserved: list[tuple[Queue, Resource]] = []
        """Charged for the search's sake, but nobody's usage yet."""
        self._last_resort: dict[QuotaNode, WorkloadInfo] = {}

    def height(self, victims: QuotaNode) -> list[tuple[Share, bool]]:
        """The highest goes first: at each level the highest share, a cohort on a tie."""
        with self._as_if_admitted():
            return _height(victims)

    def is_below(self, other: QuotaNode) -> bool:
        ours, theirs = branches(self._queue, other)
        with self._as_if_admitted():
            return self.owed or share(ours) < share(theirs)

    def in_turn(self, items: Iterable[T], workload_of: Callable[[T], WorkloadInfo]) -> Iterator[T]:
        """Those that a strategy allows, lazily. In one ClusterQueue they keep their order."""
        lines = _Lines(workload_of, items)
        for position, strategy in enumerate(self._strategies):
            refused = _Lines(workload_of, ())
            while lines.of:
                with self._as_if_admitted():
                    queue = lines.highest()
                for item in lines.drain(queue):
                    victim = workload_of(item)
                    if victim.released:
                        continue
                    if not self._allows(strategy, victim, last_resort=position > 0):
                        refused.add(item)
                        continue
                    if position:
                        self._last_resort[queue] = victim
                    yield item
                    if victim.released:
                        break
            lines = refused

    def stays_out(self, victim: WorkloadInfo) -> bool:
        """Whether, with all the victims gone, it would not have the better claim to come back.

        Victims that were spared again may be what made the preemptor's share low enough.
        """
        if self.owed or victim.evicted or victim.node is self._queue:
            return True
        ours, theirs = branches(self._queue, victim.node)
        with self._as_if_admitted(), once_left(victim, theirs):
            own, final = share(ours), share(theirs)
            with supposing([(victim.node.queue, victim.usage, 1)]):
                return own <= final or own < share(theirs)

    def _allows(self, strategy: int, victim: WorkloadInfo, last_resort: bool) -> bool:
        if self.owed or victim.node is self._queue:
            return True
        earlier = self._last_resort.get(victim.node)
        if last_resort and earlier and earlier.released:  # one from each queue, as in Kueue
            return False
        ours, theirs = branches(self._queue, victim.node)
        with self._as_if_admitted(), once_left(victim, theirs):
            own = share(ours)
            if strategy == pb.PREEMPTION_STRATEGY_LESS_THAN_INITIAL_SHARE:
                return own < share(theirs)
            with supposing([(victim.node.queue, victim.usage, -1)]):
                return own <= share(theirs)

    def _as_if_admitted(self) -> AbstractContextManager[None]:
        unreserved = ((queue, quota, -1) for queue, quota in self.reserved)
        return supposing([*unreserved, (self._queue.queue, self._wanted, 1)])


class _Lines(Generic[T]):
    """Candidates by ClusterQueue. No line is empty."""

    def __init__(self, workload_of: Callable[[T], WorkloadInfo], items: Iterable[T]) -> None:
        self._workload_of = workload_of
        self.of: dict[QuotaNode, deque[T]] = {}
        for item in items:
            self.add(item)

    def add(self, item: T) -> None:
        self.of.setdefault(self._workload_of(item).node, deque()).append(item)

    def highest(self) -> QuotaNode:
        def key(queue: QuotaNode) -> tuple[object, ...]:
            first = self._workload_of(self.of[queue][0])
            return _height(queue), first.evicted, -first.priority, first.admitted_time

        return max(self.of, key=key)

    def drain(self, queue: QuotaNode) -> Iterator[T]:
        line = self.of[queue]
        while line:
            if len(line) == 1:
                del self.of[queue]
            yield line.popleft()


def _height(queue: QuotaNode) -> list[tuple[Share, bool]]:
    return [(share(node), node is not queue) for node in path(queue)[1:]]
