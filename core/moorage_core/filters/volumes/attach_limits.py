"""Rule: the node's CSI drivers can attach the pod's volumes on top of those they have."""

from typing import NamedTuple

from moorage_core.filters.bits import NodeCounter, NodeSets, bump
from moorage_core.filters.nodes import NodeIndex
from moorage_core.filters.requeue import Waiters

REASON = "node(s) exceed max volume count"


class Slot(NamedTuple):
    """One volume, as its driver counts it."""

    driver: str
    handle: str


class AttachLimits:
    """Keyed by node name, since limits and attachments can arrive before their node."""

    def __init__(self, nodes: NodeIndex, waiters: Waiters) -> None:
        self._nodes = nodes
        self._waiters = waiters
        self._limits: dict[str, dict[str, int]] = {}
        self._reasons: dict[tuple[str, Slot], int] = {}
        """How many pods and attachments keep a volume on a node."""
        self._attached: dict[tuple[str, str], int] = {}
        """How many volumes of a driver are on a node."""
        self._pods: dict[tuple[Slot, int], int] = {}
        self._mounted: NodeSets[Slot] = NodeSets()
        self._spare: NodeSets[tuple[str, int]] = NodeSets()
        """The nodes by driver and number of spare slots."""
        self._filed: dict[str, tuple[int, list[tuple[str, int]]]] = {}

    def refused(self, slots: set[Slot]) -> int:
        refused = 0
        for driver in {slot.driver for slot in slots}:
            needed = NodeCounter()
            for slot in slots:
                if slot.driver == driver:
                    needed.increment(self._nodes.everyone & ~self._mounted[slot])
            spare = 0
            while short := needed.positive():  # The nodes that need more than `spare` slots.
                refused |= short & self._spare[driver, spare]
                needed.decrement(short)
                spare += 1
        return refused

    def set_limits(self, node: str, limits: dict[str, int]) -> None:
        old = self._limits.pop(node, {})
        if limits:
            self._limits[node] = limits
        self.refile(node)
        for driver, limit in old.items():
            if limits.get(driver, limit + 1) > limit:
                self._waiters.requeue(("driver", driver))

    def count_pod(self, slot: Slot, index: int, step: int) -> None:
        """Pods that use a volume came to a node, or (below zero) left it."""
        pods = bump(self._pods, (slot, index), step)
        if not pods:
            self._mounted.remove(slot, index)
        elif pods == step:
            self._mounted.add(slot, index)
            self._waiters.requeue(slot)
        self.count_attachment(slot, self._nodes.facts[index].name, step)

    def count_attachment(self, slot: Slot, node: str, step: int) -> None:
        reasons = bump(self._reasons, (node, slot), step)
        if reasons in (0, step):
            bump(self._attached, (node, slot.driver), 1 if reasons else -1)
            self.refile(node)
            if not reasons and slot.driver in self._limits.get(node, ()):
                self._waiters.requeue(("driver", slot.driver))

    def refile(self, node: str) -> None:
        """File the node under its present numbers of spare slots."""
        index, keys = self._filed.pop(node, (0, []))
        for key in keys:
            self._spare.remove(key, index)
        if node in self._limits and (named := self._nodes.named[node]):
            index, keys = self._filed[node] = named.bit_length() - 1, self._spare_slots(node)
            for key in keys:
                self._spare.add(key, index)

    def _spare_slots(self, node: str) -> list[tuple[str, int]]:
        return [
            (driver, max(0, limit - self._attached.get((node, driver), 0)))
            for driver, limit in self._limits[node].items()
        ]
