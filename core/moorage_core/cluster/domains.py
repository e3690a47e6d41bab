"""The nodes as a tree of domains: blocks, their racks, and so on down to the nodes themselves."""

from collections.abc import Iterable

import numpy as np

from moorage_core.cluster.node_columns import Column
from moorage_core.filters.bits import from_indexes, union
from moorage_core.filters.nodes import NodeIndex
from moorage_core.model import Node
from moorage_core.model.topology import Levels


class Domains:
    """A domain is a number within its depth. They are in the order of their paths.

    So a domain's children, and its nodes, are each one run. Nodes that lack a level are left out.
    """

    def __init__(self, index: NodeIndex, levels: Levels, size: int) -> None:
        rows = sorted(
            (*(facts.labels[level] for level in levels), facts.name, number)
            for number, facts in index.facts.items()
            if all(level in facts.labels for level in levels)
        )
        self.levels, self.leaves = levels, len(levels) + 1  # the depth of the nodes
        self.order = np.array([row[-1] for row in rows], dtype=np.int64)
        self.ready = from_indexes(self.order, size) & ~index.not_ready
        self._rows, self._size = rows, size
        self._starts = [np.array([0, len(rows)])]  # at each depth, where each domain's nodes begin
        begins = np.arange(len(rows)) == 0
        self.of_node = [np.full(size, -1) for _ in range(self.leaves + 1)]
        """At each depth, the domain of the node with each index, or -1."""
        self.of_node[0][self.order] = 0
        for depth in range(1, self.leaves + 1):
            values = np.array([row[depth - 1] for row in rows], dtype=object)
            begins[1:] |= values[1:] != values[:-1]
            self._starts.append(np.append(begins.nonzero()[0], len(rows)))
            self.of_node[depth][self.order] = begins.cumsum() - 1
        self.first_child = [
            np.searchsorted(below, above)
            for above, below in zip(self._starts, self._starts[1:], strict=False)
        ]
        self.first_child[0][-1] = len(self._starts[1]) - 1
        self._nodes: dict[tuple[int, int], int] = {}

    def count(self, depth: int) -> int:
        return len(self._starts[depth]) - 1

    def children(self, depth: int, domain: int) -> range:
        return range(self.first_child[depth][domain], self.first_child[depth][domain + 1])

    def parents(self, depth: int) -> Column:
        """Of each domain at that depth."""
        return np.repeat(np.arange(self.count(depth - 1)), np.diff(self.first_child[depth - 1]))

    def totals(self, depth: int, by_node: Column) -> Column:
        return sum_runs(by_node[self.order], self._starts[depth])

    def nodes_in(self, depth: int, domain: int) -> int:
        if (depth, domain) not in self._nodes:
            first, last = self._starts[depth][domain : domain + 2]
            self._nodes[depth, domain] = from_indexes(self.order[first:last], self._size)
        return self._nodes[depth, domain]

    def around(self, depth: int, nodes: Iterable[Node]) -> int:
        """The nodes that share a domain with one of these."""
        domains = set(self.of_node[depth][[node.index for node in nodes]].tolist())
        return union(self.nodes_in(depth, domain) for domain in domains - {-1})

    def name(self, depth: int, domain: int) -> str:
        return "/".join(map(str, self._rows[self._starts[depth][domain]][:depth]))


def sum_runs(values: Column, starts: Column) -> Column:
    before = np.concatenate(([0], values.cumsum()))[starts]
    sums: Column = before[1:] - before[:-1]
    return sums
