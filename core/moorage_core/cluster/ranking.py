"""The best node that has room, by one score for each node.

Three ways, cheapest first: the best node of all usually fits; a shape that it does not fit keeps
a shortlist of its own best nodes; and numpy searches every node when that list runs out.
"""

from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from heapq import heapify, heappop, heappush, heapreplace
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from moorage_core.cluster.node_columns import Column
from moorage_core.model import Amounts, Node
from moorage_core.model.resource import covers

Indexes = NDArray[np.intp]
Score = Callable[[Node], int]  # Lower goes first. It is below 2**42.

# A rank is a score above the node's index, so that plain integers compare in the right order.
_INDEX_BITS = 20
MAX_NODES = 1 << _INDEX_BITS
_INDEX = MAX_NODES - 1
_LAST = 1 << 62

_REMEMBERED_CHANGES = 64
_SHORTLISTS = 64


@dataclass(slots=True)
class _Shortlist:
    """Every node that fits and ranks at most `cutoff` is in `ranks`, or changed after `seen`."""

    ranks: list[int]
    cutoff: int
    seen: int


class Ranking:
    def __init__(
        self, nodes: list[Node | None], fitting: Callable[[Amounts, int], Indexes], score: Score
    ) -> None:
        self.changed: dict[Node, None] = {}
        """Nodes that came, went or changed. They are ranked again when next needed."""
        self.score = score
        self._nodes = nodes
        self._fitting = fitting
        self._current: list[int] = []  # each index's rank; -1 if vacant
        self._column: Column = np.zeros(0, dtype=np.int64)
        self._unwritten: dict[int, None] = {}
        self._heap: list[int] = []  # of ranks, outdated ones included
        self._recent: deque[int] = deque(maxlen=_REMEMBERED_CHANGES)
        self._changes = 0
        self._shortlists: dict[Hashable, _Shortlist | None] = {}

    def best(self, requests: Amounts, allowed: int, name: Hashable = None) -> Node | None:
        """Give a `name` if `allowed` gains only nodes that changed: it allows a shortlist."""
        if self.changed:
            self.update()
        heap, current = self._heap, self._current
        while heap and current[heap[0] & _INDEX] != heap[0]:
            heappop(heap)
        if not heap:
            return None
        index = heap[0] & _INDEX
        node = self._nodes[index]
        assert node is not None
        if allowed >> index & 1 and covers(node.room, requests):
            return node
        if name is not None:
            return self._from_shortlist(requests, allowed, name)
        return self.first_of(self._fitting(requests, allowed))

    def first_of(self, indexes: Indexes) -> Node | None:
        return self._nodes[int(self._ranks()[indexes].min()) & _INDEX] if len(indexes) else None

    def update(self) -> None:
        heap, current = self._heap, self._current
        if len(current) < len(self._nodes):
            current += [-1] * (len(self._nodes) - len(current))
        for changed in self.changed:
            index = changed.index
            node, before = self._nodes[index], current[index]  # another may have its index now
            rank = current[index] = self.score(node) << _INDEX_BITS | index if node else -1
            if node is None or rank == before:
                pass
            elif heap and heap[0] == before:
                heapreplace(heap, rank)
            else:
                heappush(heap, rank)
            self._unwritten[index] = None
            self._recent.append(index)
        self._changes += len(self.changed)
        self.changed.clear()
        if len(heap) > 2 * len(current) + 64:
            heap[:] = [each for each in current if each >= 0]
            heapify(heap)

    def _ranks(self) -> Column:
        if self.changed:
            self.update()
        if len(self._column) < len(self._current):
            self._column = np.pad(self._column, (0, 2 * len(self._current) - len(self._column)))
        for index in self._unwritten:
            self._column[index] = self._current[index]
        self._unwritten.clear()
        return self._column

    def _from_shortlist(self, requests: Amounts, allowed: int, name: Hashable) -> Node | None:
        if name not in self._shortlists:  # a list pays only for a shape that comes again
            if len(self._shortlists) >= _SHORTLISTS:
                del self._shortlists[next(iter(self._shortlists))]
            self._shortlists[name] = None
            return self.first_of(self._fitting(requests, allowed))
        known = self._shortlists[name]
        if known is not None and self._changes - known.seen <= _REMEMBERED_CHANGES:
            node = self._next_listed(known, requests, allowed)
            if node is not None or known.cutoff == _LAST:
                return node
        ranks = self._ranks()[self._fitting(requests, allowed)]
        # A length in step with the cluster keeps the cost for each pod level.
        length, cutoff = 16 + len(self._nodes) // 64, _LAST
        if len(ranks) > length:
            ranks = np.partition(ranks, length - 1)[:length]
            cutoff = int(ranks[-1])
        listed = sorted(ranks.tolist())
        self._shortlists[name] = _Shortlist(listed, cutoff, self._changes)
        return self._nodes[listed[0] & _INDEX] if listed else None

    def _next_listed(self, known: _Shortlist, requests: Amounts, allowed: int) -> Node | None:
        ranks, current = known.ranks, self._current
        for index in islice(reversed(self._recent), self._changes - known.seen):
            node = self._nodes[index]
            if node and current[index] <= known.cutoff and covers(node.room, requests):
                heappush(ranks, current[index])
        known.seen = self._changes
        if len(ranks) > 2 * len(self._nodes) + 64:
            known.cutoff = 0  # mostly outdated entries: have it built again
            return None
        while ranks:
            index = ranks[0] & _INDEX
            node = self._nodes[index]
            if node and current[index] == ranks[0] and allowed >> index & 1:  # noqa: SIM102
                if covers(node.room, requests):
                    return node
            heappop(ranks)
        return None
