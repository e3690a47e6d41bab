"""Which nodes run pods of each queue and priority, so that a search for victims skips the rest.

Placing a pod only marks its node, so a cluster that never preempts pays nothing more.
"""

from typing import NamedTuple

from moorage_core.filters.bits import NodeSets
from moorage_core.model import Ask, AskState, Node, Queue


class Kind(NamedTuple):
    """Running pods that a rule about victims treats alike."""

    queue: Queue
    priority: int
    spare: bool


def could_be_evicted(ask: Ask) -> bool:
    return ask.state is AskState.BOUND and not (ask.evicted or ask.terminating or ask.stays)


class Running:
    def __init__(self, nodes: list[Node | None]) -> None:
        self.changed: set[int] = set()  # nodes' indexes
        self._nodes = nodes
        self._sets: NodeSets[Kind] = NodeSets()
        self._kinds: dict[int, list[Kind]] = {}

    def by_kind(self) -> NodeSets[Kind]:
        """Call it before a transaction removes anything."""
        for index in sorted(self.changed):
            for kind in self._kinds.pop(index, ()):
                self._sets.remove(kind, index)
            if node := self._nodes[index]:
                asks = (ask for ask in node.asks.values() if not (ask.leaving or ask.stays))
                kinds = {Kind(a.app.queue, a.priority, a.spare): None for a in asks if a.app}
                self._kinds[index] = list(kinds)
                for kind in kinds:
                    self._sets.add(kind, index)
        self.changed.clear()
        return self._sets
