"""Things on a node that one pod's use can deny to another."""

from collections import Counter
from collections.abc import Hashable, Iterable

from moorage_core.filters.bits import NodeSets, bump, union
from moorage_core.filters.requeue import Sleepers
from moorage_core.model.constraints import Rules


class Exclusive:
    """A rule that refuses the nodes on which something in the pod's way is held."""

    def __init__(self, sleepers: Sleepers) -> None:
        self._sleepers = sleepers
        self._holders: dict[tuple[Hashable, int], int] = {}
        self._held: NodeSets[Hashable] = NodeSets()

    def holds(self, rules: Rules) -> Iterable[Hashable]:
        """What the pod holds on its node."""
        raise NotImplementedError

    def obstacles(self, rules: Rules) -> Iterable[Hashable]:
        """What must not be held on the pod's node."""
        raise NotImplementedError

    def refused(self, rules: Rules) -> int:
        return union(self._held[thing] for thing in self.obstacles(rules))

    def count(self, rules: Rules, index: int, step: int) -> None:
        """A pod came to (+1) or left (-1) a node."""
        for thing in self.holds(rules):
            holders = bump(self._holders, (thing, index), step)
            if not holders:
                self._held.remove(thing, index)
                self._sleepers.wake(thing)
            elif holders == step:
                self._held.add(thing, index)

    def check(self, placed: Iterable[tuple[Rules, int]]) -> None:
        holders = Counter((thing, index) for rules, index in placed for thing in self.holds(rules))
        held: NodeSets[Hashable] = NodeSets()
        for thing, index in holders:
            held.add(thing, index)
        assert (self._holders, self._held) == (holders, held), f"{type(self).__name__} is stale"
