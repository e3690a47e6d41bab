"""Things on a node that one pod's use can deny to another."""

from collections.abc import Hashable, Iterable, Iterator

from moorage_core.filters.bits import NodeSets, Refusal, bump, union
from moorage_core.filters.filter import Filter
from moorage_core.filters.requeue import Waiters
from moorage_core.model import Ask, Labels
from moorage_core.model.constraints import Rules


class Exclusive(Filter):
    """A rule that refuses the nodes on which something in the pod's way is held."""

    reason = ""

    def __init__(self, waiters: Waiters) -> None:
        self._waiters = waiters
        self._holders: dict[tuple[Hashable, int], int] = {}
        self._held: NodeSets[Hashable] = NodeSets()

    def holds(self, rules: Rules) -> Iterable[Hashable]:
        """What the pod holds on its node."""
        raise NotImplementedError

    def obstacles(self, rules: Rules) -> Iterable[Hashable]:
        """What must not be held on the pod's node."""
        raise NotImplementedError

    def refusals(self, rules: Rules, pod: Labels) -> Iterator[Refusal]:
        yield self.reason, union(self._held[thing] for thing in self.obstacles(rules))

    def topics(self, rules: Rules, pod: Labels) -> Iterable[Hashable]:
        return self.obstacles(rules)

    def conflicts(self, pod: Ask, reserved: Ask, nodes: int) -> int:
        held = set(self.holds(pod.shape.rules))
        return 0 if held.isdisjoint(self.obstacles(reserved.shape.rules)) else nodes

    def add_pod(self, ask: Ask, index: int) -> tuple[()]:
        self._count(ask.shape.rules, index, 1)
        return ()

    def remove_pod(self, ask: Ask, index: int) -> None:
        self._count(ask.shape.rules, index, -1)

    def _count(self, rules: Rules, index: int, step: int) -> None:
        for thing in self.holds(rules):
            holders = bump(self._holders, (thing, index), step)
            if not holders:
                self._held.remove(thing, index)
                self._waiters.requeue(thing)
            elif holders == step:
                self._held.add(thing, index)
