"""Which nodes run pods of each queue and priority, so that a search for victims skips the rest.

Placing a pod only marks its node, so a cluster that never preempts pays nothing more.
"""

from typing import NamedTuple

import numpy as np

from moorage_core.filters.bits import NodeSets
from moorage_core.model import Ask, AskState, Node, Queue


class Kind(NamedTuple):
    """Running pods that a rule about victims treats alike."""

    queue: Queue
    priority: int
    spare: bool
    movable: bool | None

    @property
    def is_movable(self) -> bool:
        return self.queue.settings.movable if self.movable is None else self.movable


def could_be_evicted(ask: Ask) -> bool:
    return ask.state is AskState.BOUND and not (ask.evicted or ask.terminating or ask.stays)


class Running:
    def __init__(self, nodes: list[Node | None]) -> None:
        self.changed: set[int] = set()  # nodes' indexes
        self.may_move = False  # some queue or pod has been marked as movable
        self.pods = np.zeros(0, dtype=np.int32)  # how many of each node's pods could be victims
        self._nodes = nodes
        self._sets: NodeSets[Kind] = NodeSets()
        self._kinds: dict[int, list[Kind]] = {}

    def by_kind(self) -> NodeSets[Kind]:
        """Call it before a transaction removes anything."""
        if len(self.pods) < len(self._nodes):
            self.pods = np.pad(self.pods, (0, len(self._nodes) - len(self.pods)))
        for index in sorted(self.changed):
            for kind in self._kinds.pop(index, ()):
                self._sets.remove(kind, index)
            if node := self._nodes[index]:
                asks = [ask for ask in node.asks.values() if not (ask.leaving or ask.stays)]
                kinds = {
                    Kind(a.app.queue, a.priority, a.spare, a.movable): 0 for a in asks if a.app
                }
                self._kinds[index], self.pods[index] = list(kinds), len(asks)
                for kind in kinds:
                    self._sets.add(kind, index)
        self.changed.clear()
        return self._sets
