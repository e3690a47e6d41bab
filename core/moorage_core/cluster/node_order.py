"""The best node that has room: the emptiest (fair) or the fullest (bin-packing).

Three ways, cheapest first: the best node of all usually fits; a shape that it does not fit keeps
a shortlist of its own best nodes; and numpy searches every node when that list runs out.
"""

from collections import deque
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from heapq import heapify, heappop, heappush, heapreplace
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from moorage_core.cluster.node_columns import Flags, NodeColumns
from moorage_core.filters.bits import flags
from moorage_core.model import Amounts, Node
from moorage_core.model.resource import covers

# A rank is a score above the node's index, so that plain integers compare in the right order.
_INDEX_BITS = 20
MAX_NODES = 1 << _INDEX_BITS
_INDEX = MAX_NODES - 1
_SCALE = float(1 << 40)
_LAST = 1 << 62
_REMEMBERED_CHANGES = 64
_SHORTLISTS = 64


@dataclass(slots=True)
class _Shortlist:
    """Every node that fits and ranks at most `cutoff` is in `ranks`, or changed after `seen`."""

    ranks: list[int]
    cutoff: int
    seen: int


class NodeOrder:
    def __init__(self) -> None:
        self.nodes: list[Node | None] = []  # by index
        self.room = NodeColumns(lambda node: node.room)
        self.searches = 0  # passes over all nodes
        self._vacant: list[int] = []
        self._weights: tuple[tuple[str, float], ...] = ()
        self.packs = False
        self._current: list[int] = []  # each index's rank; -1 if vacant
        self._column: NDArray[np.int64] = np.zeros(0, dtype=np.int64)
        self._heap: list[int] = []  # of ranks, outdated ones included
        self._recent: deque[Node] = deque(maxlen=_REMEMBERED_CHANGES)
        self.changes = 0
        self._shortlists: dict[Hashable, _Shortlist | None] = {}
        self._unranked: dict[Node, None] = {}

    def configure(self, pack: bool, weights: Mapping[str, float]) -> None:
        self.packs = pack
        self._weights = tuple(pair for pair in weights.items() if pair[1])
        for node in filter(None, self.nodes):
            self.update(node)

    def add(self, node: Node) -> None:
        """Give the node its index."""
        if self._vacant:
            node.index = heappop(self._vacant)
        else:
            node.index = len(self.nodes)
            self.nodes.append(None)
            self._current.append(-1)
            if node.index >= self.room.size:
                self.room.grow(node.index + node.index // 8 + 8)
                self._column = np.pad(self._column, (0, self.room.size - len(self._column)))
        self.nodes[node.index] = node
        self.update(node)

    def remove(self, node: Node) -> None:
        self.nodes[node.index] = None
        self._current[node.index] = -1
        self._unranked.pop(node, None)
        self.room.clear(node)
        heappush(self._vacant, node.index)

    def update(self, node: Node) -> None:
        """The node's room has changed, or the rules that it passes."""
        free = weight_sum = 0.0
        for name, weight in self._weights:
            if whole := node.capacity.get(name):
                free += weight * node.free.get(name, 0) / whole
                weight_sum += weight
        free = 1.0 if not weight_sum else free / weight_sum if free > 0 else 0.0
        index, heap = node.index, self._heap
        rank = int((free if self.packs else 1.0 - free) * _SCALE + 0.5) << _INDEX_BITS | index
        before = self._current[index]
        if rank != before:
            node.rank = self._current[index] = rank
            if heap and heap[0] == before:
                heapreplace(heap, rank)
            elif len(heap) < 2 * len(self.nodes) + 64:
                heappush(heap, rank)
            else:
                heap[:] = [each for each in self._current if each >= 0]
                heapify(heap)
        self._unranked[node] = self.room.changed[node] = None
        self._recent.append(node)
        self.changes += 1

    def best(self, requests: Amounts, allowed: int, name: Hashable = None) -> Node | None:
        """Give a `name` if `allowed` gains nodes only through `update`: it allows a shortlist."""
        heap, current = self._heap, self._current
        while heap and current[heap[0] & _INDEX] != heap[0]:
            heappop(heap)
        if not heap:
            return None
        index = heap[0] & _INDEX
        node = self.nodes[index]
        assert node is not None
        if allowed >> index & 1 and covers(node.room, requests):
            return node
        if name is not None:
            return self._from_shortlist(requests, allowed, name)
        return self.first_of(self.fitting(requests, allowed))

    @staticmethod
    def score(node: Node) -> int:
        """Its rank without the tie-break."""
        return node.rank >> _INDEX_BITS

    def flags(self, allowed: int) -> Flags:
        return flags(allowed, self.room.size).view(np.bool_)

    def fitting(self, requests: Amounts, allowed: int) -> NDArray[np.intp]:
        """The indexes of the allowed nodes that have room."""
        self.searches += 1
        return self.room.covering(requests, self.flags(allowed)).nonzero()[0]

    def first_of(self, indexes: NDArray[np.intp]) -> Node | None:
        return self.nodes[int(self._ranks()[indexes].min()) & _INDEX] if len(indexes) else None

    def _ranks(self) -> NDArray[np.int64]:
        for node in self._unranked:
            self._column[node.index] = node.rank
        self._unranked.clear()
        return self._column

    def _from_shortlist(self, requests: Amounts, allowed: int, name: Hashable) -> Node | None:
        if name not in self._shortlists:  # a list pays only for a shape that comes again
            if len(self._shortlists) >= _SHORTLISTS:
                del self._shortlists[next(iter(self._shortlists))]
            self._shortlists[name] = None
            return self.first_of(self.fitting(requests, allowed))
        known = self._shortlists[name]
        if known is not None and self.changes - known.seen <= _REMEMBERED_CHANGES:
            node = self._next_listed(known, requests, allowed)
            if node is not None or known.cutoff == _LAST:
                return node
        ranks = self._ranks()[self.fitting(requests, allowed)]
        # A length in step with the cluster keeps the cost for each pod level.
        length, cutoff = 16 + len(self.nodes) // 64, _LAST
        if len(ranks) > length:
            ranks = np.partition(ranks, length - 1)[:length]
            cutoff = int(ranks[-1])
        listed = sorted(ranks.tolist())
        self._shortlists[name] = _Shortlist(listed, cutoff, self.changes)
        return self.nodes[listed[0] & _INDEX] if listed else None

    def _next_listed(self, known: _Shortlist, requests: Amounts, allowed: int) -> Node | None:
        ranks = known.ranks
        for changed in islice(reversed(self._recent), self.changes - known.seen):
            if changed.rank <= known.cutoff and covers(changed.room, requests):
                heappush(ranks, changed.rank)
        known.seen = self.changes
        if len(ranks) > 2 * len(self.nodes) + 64:
            known.cutoff = 0  # mostly outdated entries: have it built again
            return None
        while ranks:
            index = ranks[0] & _INDEX
            node = self.nodes[index]
            if node and node.rank == ranks[0] and allowed >> index & 1:  # noqa: SIM102
                if covers(node.room, requests):
                    return node
            heappop(ranks)
        return None
