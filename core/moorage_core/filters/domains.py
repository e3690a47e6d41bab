"""Counts of pods per topology domain, kept up by +1 and -1."""

from moorage_core.filters.bits import bump, union
from moorage_core.filters.nodes import NodeIndex


class DomainCounts:
    """How many pods of some kind are in each domain of one topology key.

    Rules ask for the nodes whose domain has more than so many. So the nodes are kept grouped by
    their domain's count, and a change moves one domain between two groups. The groups are built
    when first asked for: most placed pods' terms never are.
    """

    __slots__ = ("_levels", "_nodes", "_version", "counts", "key")

    def __init__(self, nodes: NodeIndex, key: str) -> None:
        self.key = key
        self.counts: dict[str, int] = {}
        self._nodes = nodes
        self._levels: dict[int, int] | None = None
        self._version = 0

    def count(self, index: int, step: int) -> int | None:
        """Count a pod in or out. Returns its domain's new count; None if the node is in none."""
        domain = self._nodes.facts[index].labels.get(self.key)
        if domain is None:
            return None
        self._catch_up()
        count = bump(self.counts, domain, step)
        if self._levels is not None:
            members = self._nodes.domains(self.key)[domain]
            self._toggle(self._levels, count - step, members)
            self._toggle(self._levels, count, members)
        return count

    def levels(self) -> dict[int, int]:
        """For each count above zero, the nodes whose domain has exactly that count."""
        self._catch_up()
        if self._levels is None:
            self._levels, self._version = self._group(), self._nodes.version
        return self._levels

    def above(self, count: int) -> int:
        """The nodes whose domain holds more than `count` pods."""
        found = 0
        for level, members in self.levels().items():
            if level > count:
                found |= members
        return found

    def _group(self) -> dict[int, int]:
        levels: dict[int, int] = {}
        domains = self._nodes.domains(self.key)
        for domain, count in self.counts.items():
            self._toggle(levels, count, domains[domain])
        return levels

    def _catch_up(self) -> None:
        """Regroup the nodes that have come, gone or changed, so that they need not tell us."""
        if self._levels is None or self._version == self._nodes.version:
            return
        changed = self._nodes.changed_since(self._version)
        self._version = self._nodes.version
        if changed is None:
            self._levels = None
            return
        indexes = set(changed)
        stale = union(1 << index for index in indexes)
        for level, members in list(self._levels.items()):
            self._toggle(self._levels, level, members & stale)
        for index in indexes:
            facts = self._nodes.facts.get(index)
            if facts is not None and self.key in facts.labels:
                self._toggle(self._levels, self.counts.get(facts.labels[self.key], 0), 1 << index)

    @staticmethod
    def _toggle(levels: dict[int, int], level: int, members: int) -> None:
        if not level:
            return
        if toggled := levels.get(level, 0) ^ members:
            levels[level] = toggled
        else:
            levels.pop(level, None)
