"""Sources of blockers that are no one object, and finding those that a change could lift."""

from collections.abc import Collection, Hashable, Iterable, Iterator
from functools import partial

from msgspec import Struct

from moorage_core.cluster.cluster import Cluster
from moorage_core.cluster.nodes import allocatable
from moorage_core.cluster.tables import Table
from moorage_core.model import Labels, Node, Resource, Shape
from moorage_core.model.resource import add


class RoomFor(Struct, frozen=True):
    """A node that takes such a pod. With `labels`, filters about other pods are followed too."""

    shape: Shape
    labels: Labels | None = None
    any_size: bool = False  # a node that suits it is enough, whatever room it has


class NodeFor(Struct, frozen=True):
    """A node that could take such a pod once it had drained."""

    shape: Shape


class At(Struct, frozen=True):
    time: float


class AnyChange(Struct, frozen=True):
    """Any pod or node that comes, goes or changes after that version of the cluster."""

    version: int
    not_before: float


class Topics:
    """It hears from the order what is awaited, and puts what has happened in `changes.sources`."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._nodes, self._changes = cluster, cluster.nodes, cluster.changes
        self._for_room: Table[RoomFor] = Table()
        self._for_nodes: Table[NodeFor] = Table()
        self.for_any_change: dict[AnyChange, None] = {}
        """Those whose pause is over. Nothing polls: a quiet cluster sets no timer."""

    def awaited(self, source: Hashable) -> None:
        cluster = self._cluster
        if type(source) is RoomFor:
            cluster.shapes.acquire(source.shape)
            self._for_room.put(source, () if source.any_size else source.shape.requests)
            if source.labels is not None:
                cluster.filters.wait(source, source.shape.rules, source.labels)
        elif type(source) is NodeFor:
            cluster.shapes.acquire(source.shape)
            self._for_nodes.put(source, source.shape.requests)
        elif type(source) is At:
            happen = partial(self._changes.sources.setdefault, source)
            cluster.clock.set(source, source.time, happen)
        elif type(source) is AnyChange:
            watch = partial(self.for_any_change.setdefault, source)
            cluster.clock.set(source, source.not_before, watch)

    def abandoned(self, source: Hashable) -> None:
        cluster = self._cluster
        if type(source) is RoomFor:
            cluster.shapes.release(source.shape)
            cluster.filters.waiters.forget(source)
            self._for_room.discard(source)
        elif type(source) is NodeFor:
            cluster.shapes.release(source.shape)
            self._for_nodes.discard(source)
        elif type(source) is At:
            cluster.clock.cancel(source)
        elif type(source) is AnyChange:
            cluster.clock.cancel(source)
            self.for_any_change.pop(source, None)

    def outdated(self) -> list[AnyChange]:
        return [each for each in self.for_any_change if each.version != self._changes.version]

    def helped_by(self, grown: Collection[Node], raised: Collection[Node]) -> Iterator[Hashable]:
        nodes, filters = self._nodes, self._cluster.filters
        if self._for_room.rows:
            among = _set(grown)
            for each in self._for_room.covered_by(most_of(map(self._unnominated, grown))):
                allowed = nodes.static(each.shape) & among
                if allowed and each.labels is not None:
                    allowed &= filters.dynamic(each.shape.rules, each.labels)
                if allowed:
                    yield each
        if raised and self._for_nodes.rows:
            among = _set(raised)
            fitting = self._for_nodes.covered_by(most_of(map(allocatable, raised)))
            yield from (each for each in fitting if nodes.static(each.shape) & among)

    def _unnominated(self, node: Node) -> Resource:
        """Otherwise each victim that left would requeue every preemptor of the same shape."""
        if node not in self._nodes.reserved:
            return node.free
        room = dict(node.free)
        add(room, self._nodes.nominated_on(node).items(), -1)
        return room


def most_of(rooms: Iterable[Resource]) -> Resource:
    """What is requeued in vain is only refused again, so the best amounts stand for them all."""
    most: Resource = {}
    for room in rooms:
        for name, amount in room.items():
            if amount > most.get(name, 0):
                most[name] = amount
    return most


def _set(nodes: Iterable[Node]) -> int:
    bits = 0
    for node in nodes:
        bits |= 1 << node.index
    return bits
