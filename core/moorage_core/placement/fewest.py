"""The fewest blocks that hold a number of pods and, among all such choices, the fewest racks.

Taking the roomiest blocks gives the fewest blocks, but their racks may be small. So it is solved
as a knapsack on the tree, where one domain costs more than all the domains below it together.
"""

from functools import cache
from math import inf

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from moorage_core.placement.capacity import Capacity

_AT_ONCE = 32

Option = tuple[int, float]  # so many pods, at this cost
Table = NDArray[np.float64]  # the least cost of holding at least each number of pods


class Fewest:
    def __init__(self, capacity: Capacity, deepest: int, count: int) -> None:
        """Domains count down to the depth `deepest`."""
        self._capacity, self._domains = capacity, capacity.domains
        self._deepest, self._count = deepest, count
        self._weights = {deepest: 1.0}
        for depth in range(deepest, 0, -1):
            most = min(self._domains.count(depth), count)
            self._weights[depth - 1] = self._weights[depth] * (most + 1)
        self._options, self._tables = cache(self._find_options), cache(self._find_tables)

    def cost(self, depth: int, domain: int) -> float:
        """Of holding all the pods inside one domain."""
        return next((cost for n, cost in self._options(depth, domain) if n >= self._count), inf)

    def nodes(self) -> list[int]:
        """Kueue's choice wherever that is as good as any."""
        nodes = self._capacity.nodes_for(self._count)
        used = {d: len(set(self._domains.of_node[d][nodes].tolist())) for d in self._weights}
        cost = sum(self._weights[depth] * number for depth, number in used.items())
        if used[self._deepest] == 1 or self._deepest == 1 or cost <= self.cost(0, 0):
            return nodes
        best = self._capacity.only(self._deepest, self._chosen(0, 0, self._count))
        return best.nodes_for(self._count)

    def _find_options(self, depth: int, domain: int) -> list[Option]:
        """By rising cost."""
        if depth >= self._deepest:
            return [(min(int(self._capacity.at[depth][domain]), self._count), 1.0)]
        if depth + 1 == self._deepest:
            holds = self._capacity.at[depth + 1][self._children(depth, domain)]
            sizes, costs = np.sort(holds)[::-1].cumsum(), np.arange(1.0, len(holds) + 1)
        else:
            table = self._tables(depth, domain)[-1]
            sizes = (table < np.append(table[1:], inf)).nonzero()[0]
            costs = table[sizes]
        sizes = np.minimum(self._capacity.usable(depth, sizes), self._count)
        gains = np.diff(sizes, prepend=0) > 0
        costs = costs[gains] + self._weights[depth]
        return list(zip(sizes[gains].tolist(), costs.tolist(), strict=True))

    def _find_tables(self, depth: int, domain: int) -> list[Table]:
        """One with no child, and one more as each child is allowed too."""
        children = self._children(depth, domain)
        most = int(self._capacity.at[depth + 1][children].sum())
        tables = [np.append(0.0, np.full(min(most, self._count), inf))]
        for child in children:
            table, options = tables[-1].copy(), self._options(depth + 1, child)
            # Row -1 - n is the table before this child, for n pods fewer.
            fewer = sliding_window_view(np.append(np.zeros(len(table)), table), len(table))
            for first in range(0, len(options), _AT_ONCE):
                sizes, costs = np.array(options[first : first + _AT_ONCE]).T
                ways = fewer[-1 - sizes.astype(int)] + costs[:, None]
                np.minimum(table, ways.min(axis=0), out=table)
            tables.append(table)
        return tables

    def _chosen(self, depth: int, domain: int, count: int) -> list[int]:
        """The deepest domains of the cheapest way to hold so many pods."""
        children = self._children(depth, domain)
        if depth + 1 == self._deepest:
            holds = self._capacity.at[depth + 1]
            children.sort(key=lambda child: -holds[child])
            return children[: int(np.searchsorted(holds[children].cumsum(), count)) + 1]
        chosen = []
        for child, before in zip(children[::-1], self._tables(depth, domain)[-2::-1], strict=True):
            ways = [(0, 0.0), *self._options(depth + 1, child)]
            totals = [before[max(count - size, 0)] + cost for size, cost in ways]
            if size := min(ways[int(np.argmin(totals))][0], count):
                chosen += self._chosen(depth + 1, child, size)
                count -= size
        return chosen

    def _children(self, depth: int, domain: int) -> list[int]:
        holds = self._capacity.at[depth + 1]
        return [child for child in self._domains.children(depth, domain) if holds[child]]
