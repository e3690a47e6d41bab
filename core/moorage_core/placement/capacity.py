"""How many pods of one kind each domain holds, and which nodes a number of them should take."""

from collections.abc import Iterable, Sequence

import numpy as np

from moorage_core.cluster.domains import Domains, sum_runs
from moorage_core.cluster.node_columns import Column
from moorage_core.filters import Filters
from moorage_core.filters.pod_affinity import selects
from moorage_core.model import Ask
from moorage_core.model.topology import Slice

Limits = dict[int, int]  # the most pods in one domain, by depth


def own_limits(filters: Filters, domains: Domains, ask: Ask) -> Limits:
    """Where pods like this one keep one another out."""
    rules, levels = ask.shape.rules, domains.levels
    keys = [t.key for t in rules.anti_affinity if selects(t, ask.labels, filters.namespaces)]
    depths = [levels.index(key) + 1 if key in levels else domains.leaves for key in keys]
    return dict.fromkeys((*depths, *[domains.leaves] * bool(rules.ports)), 1)


class Capacity:
    """Only whole slices count."""

    def __init__(
        self, domains: Domains, slots: Column, limits: Limits, slices: Sequence[Slice] = ()
    ) -> None:
        self.domains, self._slots, self._limits, self._slices = domains, slots, limits, slices
        self._sizes = {d: size for depth, size in reversed(slices) for d in range(depth + 1)}
        self.at = [self.usable(domains.leaves, slots[domains.order])]
        for depth in reversed(range(domains.leaves)):
            self.at.insert(0, self.usable(depth, sum_runs(self.at[0], domains.first_child[depth])))

    def usable(self, depth: int, counts: Column) -> Column:
        """What domains at that depth hold, if their children hold so many."""
        if depth in self._limits:
            counts = np.minimum(counts, self._limits[depth])
        return counts - counts % self._sizes[depth] if depth in self._sizes else counts

    def only(self, depth: int, kept: Iterable[int]) -> "Capacity":
        slots = self._slots * np.isin(self.domains.of_node[depth], list(kept))
        return Capacity(self.domains, slots, self._limits, self._slices)

    def nodes_for(self, count: int, gaps_first: bool = False) -> list[int]:
        """The index of each pod's node, in the order of the tree. They must all fit.

        Level by level the roomiest are filled until one can take the rest, and of those that can,
        the tightest does. That is Kueue's rule, as is filling the smallest gaps of any rack first.
        """
        domains, counts = self.domains, [each.tolist() for each in self.at]
        bounded = {*self._limits, *(each.depth for each in self._slices)}

        def fill(depth: int, among: list[int], count: int) -> list[int]:
            if gaps_first and not self._slices and depth < min({len(domains.levels), *bounded}):
                return fill(depth + 1, self._children(depth, among), count)
            shares = _shares(counts[depth], among, count, gaps_first)
            if depth == domains.leaves:
                return [each for each in sorted(shares) for _ in range(shares[each])]
            # Below a slice or a limit, pods cannot move from one parent to another.
            parts = [([each], shares[each]) for each in sorted(shares) if depth in bounded]
            return [
                leaf
                for parents, number in parts or [(sorted(shares), count)]
                for leaf in fill(depth + 1, self._children(depth, parents), number)
            ]

        indexes: list[int] = domains.order[fill(0, [0], count)].tolist()
        return indexes

    def _children(self, depth: int, parents: list[int]) -> list[int]:
        return [child for each in parents for child in self.domains.children(depth, each)]


def _shares(holds: list[int], among: list[int], count: int, gaps_first: bool) -> dict[int, int]:
    order = sorted(filter(holds.__getitem__, among), key=holds.__getitem__, reverse=not gaps_first)
    shares = {}
    for position, domain in enumerate(order):
        if holds[domain] >= count:
            enough = (each for each in order[position:] if holds[each] >= count)
            shares[min(enough, key=holds.__getitem__)] = count
            break
        shares[domain] = holds[domain]
        count -= holds[domain]
    return shares
