"""The room on nodes as one request sees it, and counting that can say "no" early."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from copy import copy

from moorage_core.cluster.node_columns import Column, slots
from moorage_core.cluster.nodes import Nodes
from moorage_core.cluster.ranking import Indexes
from moorage_core.cluster.reservation import Reservation, kind_of
from moorage_core.model import Amounts, Ask, Node
from moorage_core.model.resource import covers
from moorage_core.placement.kinds import Columns, kinds_of
from moorage_core.placement.request import PodSetRequest


class Room:
    """What is free, less what the reservations that bind the request keep from it."""

    closed = 0  # the nodes whose maintenance the request would run into

    def __init__(
        self,
        nodes: Nodes,
        withheld: dict[str, Column] | None = None,
        protected: Sequence[Reservation] = (),
        label_keys: frozenset[str] = frozenset(),
        later: bool = False,
    ) -> None:
        """With no `withheld`, every reservation binds.

        No filter may come to refuse the pods of `protected`. If the request starts `later`, they
        may be there first, so they must not come to be in its way either.
        """
        self.nodes, self.withheld, self.protected, self._later = nodes, withheld, protected, later
        self._label_keys = label_keys.union(*(each.label_keys for each in protected))
        self._conflicts: dict[Hashable, int] = {}

    def without(self, closed: int) -> "Room":
        if not closed:
            return self
        room = copy(self)
        room.closed = closed
        return room

    def column(self, name: str) -> Column:
        nodes, kept = self.nodes, self.withheld
        column = nodes.room(name) if kept is None else nodes.free.column(name) - kept[name]
        return nodes.without(self.closed, column) if self.closed else column

    def on(self, node: Node) -> dict[str, float]:
        if self.withheld is None:
            return node.room
        index, free = node.index, node.free
        return {name: free.get(name, 0) - kept.item(index) for name, kept in self.withheld.items()}

    def fitting(self, requests: Amounts, allowed: int) -> Indexes:
        among = self.nodes.flags(allowed)
        for name, amount in requests:
            among &= self.column(name) >= amount
        return among.nonzero()[0]

    def conflicts(self, ask: Ask) -> int:
        """The nodes where it would be in the way of maintenance, or of a reserved pod's rules."""
        if not self.protected:
            return self.closed
        kind = kind_of(ask, self._label_keys)
        if kind not in self._conflicts:
            refused, conflicts = 0, self.nodes.filters.conflicts
            for other, nodes in self._reserved_pods(merged=not ask.shape.rules.is_about_pods):
                refused |= conflicts(ask, other, nodes)
                refused |= conflicts(other, ask, nodes) if self._later else 0
            self._conflicts[kind] = refused
        return self._conflicts[kind] | self.closed

    def _reserved_pods(self, merged: bool) -> Iterator[tuple[Ask, int]]:
        """Samples, with their nodes. Devices, unlike affinity, care not whose reservation it is."""
        alike: dict[Hashable, tuple[Ask, int]] = {}
        for reservation in self.protected:
            for other, nodes in reservation.kinds(self._label_keys):
                if not merged or other.shape.rules.is_about_pods:
                    yield other, nodes
                    continue
                kind = other.shape.rules, reservation.app.managed
                alike[kind] = other, nodes | (alike[kind][1] if kind in alike else 0)
        yield from alike.values()

    def allowed(self, ask: Ask) -> int:
        return self.nodes.allowed(ask) & ~self.conflicts(ask)

    def admits(self, ask: Ask, node: Node) -> bool:
        if not covers(self.on(node), ask.shape.requests):
            return False
        return bool(self.allowed(ask) >> node.index & 1)


def slots_for(nodes: Nodes, columns: Columns, ask: Ask) -> Column:
    """At most how many such pods each node takes."""
    return slots(columns, ask.shape.requests, nodes.flags(nodes.static(ask.shape)))


def _alike(nodes: Nodes, pod_sets: Iterable[PodSetRequest]) -> list[tuple[Ask, int]]:
    """A sample and a count for each kind of pod that counting can tell apart."""
    kinds: dict[Hashable, tuple[Ask, int]] = {}
    for each in pod_sets:
        kind = (each.sample.shape.requests, nodes.static(each.sample.shape))
        sample, count = kinds.get(kind, (each.sample, 0))
        kinds[kind] = (sample, count + each.count)
    return list(kinds.values())


def too_few_slots(
    nodes: Nodes, columns: Columns, pod_sets: Collection[PodSetRequest]
) -> tuple[Ask, int, int] | None:
    """A kind of pod that would not fit even alone, how many fit, and how many must.

    None promises nothing: only `place_gang` says "yes".
    """
    for kind in kinds_of(nodes, (each for each in pod_sets if each.topology)):
        if (found := kind.best_domain(columns)[0]) < kind.count:
            return kind.sample, found, kind.count
    for sample, count in _alike(nodes, pod_sets):
        if (found := int(slots_for(nodes, columns, sample).sum())) < count:
            return sample, found, count
    return None


def lacks_only(
    closed: int, nodes: Nodes, columns: Columns, pod_sets: Collection[PodSetRequest]
) -> bool:
    """Whether counting finds room with those nodes, and none without them."""
    if not closed or too_few_slots(nodes, columns, pod_sets):
        return False
    return bool(too_few_slots(nodes, lambda name: nodes.without(closed, columns(name)), pod_sets))


def could_ever_fit(nodes: Nodes, pod_sets: Collection[PodSetRequest]) -> bool:
    """False if there would be too little room even with every pod of ours gone."""
    return too_few_slots(nodes, nodes.allocatable.column, pod_sets) is None
