"""Room on nodes: what is free, what is reserved, and indexes to ask about all nodes at once."""

from functools import lru_cache
from heapq import heappop, heappush

import numpy as np

from moorage_core.cluster.clock import Clock
from moorage_core.cluster.domains import Domains
from moorage_core.cluster.node_columns import Column, Flags, NodeColumns
from moorage_core.cluster.packing import Packing
from moorage_core.cluster.ranking import Indexes, Ranking
from moorage_core.cluster.reservation import Reservation, withheld
from moorage_core.cluster.scores import Scores
from moorage_core.cluster.windows import Windows
from moorage_core.config import PartitionConfig
from moorage_core.filters import Filters
from moorage_core.filters.bits import flags
from moorage_core.model import Amounts, Ask, Node, Resource, Shape
from moorage_core.model.resource import add, is_accelerator
from moorage_core.model.topology import Levels

_TREES_KEPT = 32


class Nodes:
    def __init__(self, by_name: dict[str, Node], filters: Filters, clock: Clock) -> None:
        self.by_name = by_name
        self.filters = filters
        self.by_index: list[Node | None] = []
        self.reserved: dict[Node, list[Reservation]] = {}
        self.windows = Windows(clock)
        self.searches = 0  # passes over all nodes
        self._vacant: list[int] = []
        self.topologies: dict[str, Levels] = {}  # in the order of their names
        self._domains: dict[Levels, Domains] = {}
        self._domains_version = -1

        self.free = NodeColumns(lambda node: node.free)
        self.leaving = NodeColumns(_leaving)
        self.busy_until = NodeColumns(_busy_until)
        self.allocatable = NodeColumns(allocatable)  # the most that each node could ever offer
        self.withheld = NodeColumns(_withheld)
        """What all reservations keep of the room that is free now."""
        self.nominated = NodeColumns(self.nominated_on)
        self._columns = [each for each in vars(self).values() if isinstance(each, NodeColumns)]

        scores = Scores({})
        self.spread = Ranking(self.by_index, self.fitting, scores.emptiest)
        self.packed = Ranking(self.by_index, self.fitting, scores.fullest)
        self.packing = Packing(self.by_index, filters)
        self._sort: str | None = None
        followers = (self.free, self.leaving, self.busy_until, self.spread, self.packed)
        self._followers = tuple(each.changed for each in followers)

    def configure(self, config: PartitionConfig) -> None:
        scores, self._sort = Scores(config.node_weights), config.node_sort
        self.spread.score = scores.emptiest if self._sort else scores.emptiest_without_accelerators
        self.packed.score = scores.fullest if self._sort else scores.fewest_free_accelerators
        for node in self.by_name.values():
            self.changed(node)

    def packs(self, shape: Shape) -> bool:
        return self._sort == "binpacking" if self._sort else shape.wants_accelerator

    def heeds_fragmentation(self, shape: Shape) -> bool:
        return not self._sort and self.packing.has_a_say(shape)

    # Changes

    def see(self, shape: Shape) -> None:
        """A pod with accelerators has come. Until one has, packing costs nothing."""
        if not self.packing.sizes.total:
            self._followers += (self.packing.changed,)
        self.packing.see(shape)

    def add(self, node: Node) -> None:
        if self._vacant:
            node.index = heappop(self._vacant)
        else:
            node.index = len(self.by_index)
            self.by_index.append(None)
            if node.index >= self.free.size:
                for columns in self._columns:
                    columns.grow(node.index + node.index // 8 + 8)
        self.by_index[node.index] = self.by_name[node.name] = node
        node.room = node.free = dict(node.capacity)
        self.described(node)

    def described(self, node: Node) -> None:
        """Its capacity, labels, taints or cordon may have changed."""
        node.accelerators = tuple(k for k, n in node.capacity.items() if n and is_accelerator(k))
        self.packing.offered.update(dict.fromkeys(node.accelerators))
        self.filters.put_node(node)
        self.allocatable.changed[node] = None
        self.changed(node)

    def remove(self, node: Node) -> None:
        self.filters.remove_node(node)
        self.changed(node)
        for columns in self._columns:
            columns.clear(node)
        self.by_index[node.index] = None
        self.spread.update()
        self.packed.update()
        del self.by_name[node.name]
        heappush(self._vacant, node.index)

    def changed(self, node: Node) -> None:
        """Its pods have changed."""
        for changed in self._followers:
            changed[node] = None
        if self.reserved and node in self.reserved:
            node.room = dict(node.free)
            add(node.room, self.withheld_on(node, self.reserved[node]).items(), -1)
            self.withheld.changed[node] = None

    def reserve(self, reservation: Reservation, present: bool) -> None:
        for rules, node in reservation.with_devices:
            self.filters.devices.reserved.count(rules, node.index, 1 if present else -1)
        for node in reservation.amounts:
            if present:
                self.reserved.setdefault(node, []).append(reservation)
            else:
                self.reserved[node].remove(reservation)
                if not self.reserved[node]:
                    del self.reserved[node]
                    node.room = node.free
            self.withheld.changed[node] = self.nominated.changed[node] = None
            self.changed(node)

    # Questions

    def nominated_on(self, node: Node) -> Resource:
        return self.withheld_on(node, [r for r in self.reserved.get(node, ()) if r.nominated])

    @staticmethod
    def withheld_on(node: Node, reservations: list[Reservation]) -> Resource:
        """A nomination counts on no pod's leaving: it keeps its whole amount until it is used."""
        total = withheld(node, [each for each in reservations if not each.nominated])
        for each in reservations:
            if each.nominated:
                add(total, each.amounts[node].items())
        return total

    def static(self, shape: Shape) -> int:
        """The nodes that pass the shape's filters about nodes alone."""
        allowed = self.filters.static(shape.rules)
        if name := shape.spec.required_node:
            node = self.by_name.get(name)
            return allowed & 1 << node.index if node else 0
        return allowed

    def allowed(self, ask: Ask, drained: bool = False) -> int:
        """The nodes that pass every filter."""
        return self.static(ask.shape) & self.filters.dynamic(ask.shape.rules, ask.labels, drained)

    def flags(self, nodes: int) -> Flags:
        return _flags(nodes, self.free.size).copy()

    def without(self, closed: int, column: Column) -> Column:
        """With nothing on those nodes."""
        return column * ~self.flags(closed) if closed else column

    def room(self, name: str) -> Column:
        """What is free and reserved for nobody. It may be negative."""
        free = self.free.column(name)
        return free - self.withheld.column(name) if self.reserved else free

    def fitting(self, requests: Amounts, allowed: int) -> Indexes:
        self.searches += 1
        among = self.flags(allowed)
        for name, amount in requests:
            among &= self.room(name) >= amount
        return among.nonzero()[0]

    def domains(self, levels: Levels) -> Domains:
        index = self.filters.nodes
        if self._domains_version != index.version or len(self._domains) > _TREES_KEPT:
            self._domains_version, self._domains = index.version, {}
        if levels not in self._domains:
            self._domains[levels] = Domains(index, levels, self.free.size)
        return self._domains[levels]

    def at(self, indexes: Indexes) -> list[Node]:
        return [node for index in indexes.tolist() if (node := self.by_index[index])]


@lru_cache(maxsize=8)
def _flags(nodes: int, size: int) -> Flags:
    return flags(nodes, size).view(np.bool_)


def allocatable(node: Node) -> Resource:
    most = dict(node.capacity)
    for ask in node.asks.values():
        if ask.stays:
            add(most, ask.shape.requests, -1)
    return most


def _leaving(node: Node) -> Resource:
    """The number of such pods is under the empty name."""
    total: Resource = {}
    for ask in node.asks.values():
        if ask.leaving:
            add(total, (("", 1), *ask.shape.requests))
    return total


def _withheld(node: Node) -> Resource:
    return {name: amount - node.room.get(name, 0) for name, amount in node.free.items()}


def _busy_until(node: Node) -> Resource:
    last = max((ask.end for ask in node.asks.values() if not ask.stays), default=0)
    return {"": int(min(last, 2.0**62))}
