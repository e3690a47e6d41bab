"""Fair sharing's order of victims. It moves as they are taken, since each lowers a share."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import TypeVar

from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.model import Queue, Resource
from moorage_core.quota.kueue.shares import Share, branches, once_left, path, share, supposing
from moorage_core.quota.kueue.tree import QuotaNode, WorkloadInfo

T = TypeVar("T")


class FairOrder:
    """Shares are read as if the preemptor had been admitted."""

    def __init__(
        self,
        preemptor: WorkloadInfo,
        wanted: Resource,
        short: Iterable[str],
        strategies: Sequence[int],
    ) -> None:
        queue, self._has_evicted = preemptor.node, preemptor.has_evicted
        self._queue, self._wanted, self._strategies = queue, wanted, strategies
        self.owed = queue.within_pool({key: wanted.get(key, 0) for key in short})
        """It stays within its nominal quota, so it may take from any borrower."""
        self.reserved: list[tuple[Queue, Resource]] = []
        """Charged for the search's sake, but nobody's usage yet."""
        self._last_resort: dict[QuotaNode, WorkloadInfo] = {}

    def height(self, victims: QuotaNode) -> list[tuple[Share, bool]]:
        """The highest goes first: at each level the highest share, a cohort on a tie."""
        with self._as_if_admitted():
            return _height(victims, share)

    def is_below(self, other: QuotaNode) -> bool:
        ours, theirs = branches(self._queue, other)
        with self._as_if_admitted():
            return self.owed or share(ours) < share(theirs)

    def in_turn(self, items: Iterable[T], workload_of: Callable[[T], WorkloadInfo]) -> Iterator[T]:
        """Those that a strategy allows, lazily. In one ClusterQueue they keep their order."""
        refused: dict[QuotaNode, deque[T]] = {}
        for item in items:
            refused.setdefault(workload_of(item).node, deque()).append(item)
        for position, strategy in enumerate(self._strategies):
            lines, refused = refused, defaultdict(deque)
            turns: list[tuple[QuotaNode, bool]] = []
            while lines:
                turns = turns or self._turns({q: workload_of(line[0]) for q, line in lines.items()})
                queue, hopeless = turns.pop()
                line = lines.pop(queue)
                while line and not hopeless:
                    victim = workload_of(item := line.popleft())
                    if victim.released:
                        continue
                    if not self._allows(strategy, victim, last_resort=position > 0):
                        refused[queue].append(item)
                        continue
                    if position:
                        self._last_resort[queue] = victim
                    yield item
                    if victim.released:  # the shares have moved
                        turns = []
                        break
                if line and hopeless:
                    refused[queue] += line
                elif line:
                    lines[queue] = line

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

    def _turns(self, firsts: dict[QuotaNode, WorkloadInfo]) -> list[tuple[QuotaNode, bool]]:
        """The last goes first. Each says whether its share is too low for either strategy."""
        with self._as_if_admitted():
            share_of = cache(share)

            def key(queue: QuotaNode) -> tuple[object, ...]:
                first = firsts[queue]
                return _height(queue, share_of), first.evicted, -first.priority, first.admitted_time

            def is_hopeless(queue: QuotaNode) -> bool:
                ours, theirs = branches(self._queue, queue)
                return not self.owed and share_of(ours) > share_of(theirs)

            return [(queue, is_hopeless(queue)) for queue in sorted(firsts, key=key)]

    def _allows(self, strategy: int, victim: WorkloadInfo, last_resort: bool) -> bool:
        if self.owed or victim.node is self._queue:
            return True
        if victim.id in self._has_evicted and not victim.evicted:
            return False  # they are back where they were, and would go round for ever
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


def _height(queue: QuotaNode, share_of: Callable[[QuotaNode], Share]) -> list[tuple[Share, bool]]:
    return [(share_of(node), node is not queue) for node in path(queue)[1:]]
