"""The orders in which nodes are offered to a pod. A lower score goes first."""

from collections.abc import Mapping
from math import ceil

from moorage_core.model import Node

_SCALE = 1 << 30
_MOST_ACCELERATORS = 1023


class Scores:
    def __init__(self, weights: Mapping[str, float]) -> None:
        self._weights = tuple(pair for pair in weights.items() if pair[1])

    def fullest(self, node: Node) -> int:
        free = weight_sum = 0.0
        for name, weight in self._weights:
            if whole := node.capacity.get(name):
                free += weight * node.free.get(name, 0) / whole
                weight_sum += weight
        free = 1.0 if not weight_sum else free / weight_sum if free > 0 else 0.0
        return int(free * _SCALE + 0.5)

    def emptiest(self, node: Node) -> int:
        return _SCALE - self.fullest(node)

    def emptiest_without_accelerators(self, node: Node) -> int:
        """A pod that needs none would strand them, by taking their CPU and memory."""
        return (3 * _SCALE if node.accelerators else _SCALE) - self.fullest(node)

    def fewest_free_accelerators(self, node: Node) -> int:
        free: float = 0
        for name in node.accelerators:
            free += node.free[name]
        # A node with none free takes no such pod, so it must not be the first that is tried.
        count = ceil(free) if 0 < free < _MOST_ACCELERATORS else _MOST_ACCELERATORS
        return count * 2 * _SCALE + self.fullest(node)
