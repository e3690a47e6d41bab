"""The nodes on which a pod adds the least fragmentation."""

import numpy as np

from moorage_core.cluster.packing.losses import Losses
from moorage_core.cluster.packing.sizes import Size, Sizes, size_of
from moorage_core.cluster.packing.usable import Floats
from moorage_core.cluster.ranking import Indexes
from moorage_core.filters import Filters
from moorage_core.model import Node, Shape

_MOST_CHANGES = 1000  # of pods seen, or placed and ended, before it learns again
_NODE_CHANGES_PAUSE = 5.0


class Packing:
    def __init__(self, nodes: list[Node | None], filters: Filters) -> None:
        self.sizes = Sizes()
        self.changed: dict[Node, None] = {}
        """Nodes that came, went or changed. They are read again when next needed."""
        self.offered: dict[str, None] = {}  # the accelerators that some node has had
        self._nodes, self._filters = nodes, filters
        self._losses: dict[str, Losses] = {}
        self._due_at_total, self._due_at_version = 0.0, 0
        self._nodes_version, self._learned_at = 0, 0.0

    def see(self, shape: Shape) -> None:
        """A pod with accelerators has come."""
        self.sizes.count(size_of(shape, self._filters.devices.classes), shape)

    def learn_if_due(self, version: int, now: float) -> None:
        """Only a step calls it, so that no query changes what is decided later."""
        sizes, nodes_version = self.sizes, self._filters.nodes.version
        if not (
            sizes.has_news
            or sizes.total >= self._due_at_total
            or version >= self._due_at_version
            or (
                nodes_version != self._nodes_version
                and now >= self._learned_at + _NODE_CHANGES_PAUSE
            )
        ):
            return
        self._due_at_total = sizes.total + min(sizes.total / 4, _MOST_CHANGES)
        self._due_at_version = version + min(len(self._nodes) + 128, _MOST_CHANGES)
        sizes.has_news, self._nodes_version, self._learned_at = False, nodes_version, now
        self._follow_nodes()
        commonest = {name: each for name, each in sizes.commonest().items() if name in self.offered}
        self._losses = {name: self._losses.get(name) or self._first(name) for name in commonest}
        for name, losses in self._losses.items():
            losses.learn(commonest[name])

    def has_a_say(self, shape: Shape) -> bool:
        """With pods of one size, every order of the nodes fills them equally well."""
        least = 2 if shape.wants_accelerator else 1
        return any(len(each.sizes) >= least for each in self._losses.values())

    def least_fragmenting(self, shape: Shape, candidates: Indexes, by_end: bool) -> Indexes:
        """Packing `by_end` frees whole nodes better than sizes can, so then only waste counts."""
        self._follow_nodes()
        size, total = size_of(shape, self._filters.devices.classes), np.zeros(len(candidates))
        by_size = not by_end or bool(size.capacity)
        for name, losses in self._losses.items():
            asked = size if name == size.resource else Size(size.cpu, size.memory)
            total += losses.on(candidates, asked, by_size)
        least: Indexes = candidates[total == total.min()]
        return least

    def stranded(self, resource: str, indexes: Indexes) -> Floats:
        """On each of these nodes. Nothing is, until a pod has asked for the accelerator."""
        self._follow_nodes()
        losses = self._losses.get(resource)
        return losses.stranded(indexes) if losses else np.zeros(len(indexes))

    def _follow_nodes(self) -> None:
        for losses in self._losses.values():
            for node in self.changed:
                losses.put(node.index, self._nodes[node.index])
        self.changed.clear()

    def _first(self, resource: str) -> Losses:
        losses = Losses(resource, self._filters)
        for index, node in enumerate(self._nodes):
            losses.put(index, node)
        return losses
