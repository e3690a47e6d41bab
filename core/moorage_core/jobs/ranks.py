"""Which member has each rank of a pod set that asks for a topology, and where each rank was."""

from collections.abc import Collection, Iterable, Iterator
from itertools import groupby, islice
from typing import NamedTuple

from moorage_api.v1.topology_pb2 import TopologyAssignment
from moorage_core.cluster.nodes import Nodes
from moorage_core.model import Ask, Node
from moorage_core.model.topology import HOSTNAME, Layout, Levels
from moorage_core.placement.request import PodSetRequest, PodSetTopology


class Place(NamedTuple):
    values: tuple[str, ...]  # as in a topology assignment
    node: str = ""  # not known from a stored assignment


class Ranks:
    """A pod's index is its rank if that is free, and otherwise it takes any that is."""

    def __init__(self, nodes: Nodes, layout: Layout, levels: Levels, count: int) -> None:
        """`levels` are those of its flavor, if an assignment is to be stored."""
        self._nodes, self.layout, self.levels, self.count = nodes, layout, levels, count
        self.stored = levels[-1:] if HOSTNAME in levels else levels
        self.members: dict[int, Ask] = {}  # those that run or hold room
        self.places: dict[int, Place] = {}
        self.finished: set[int] = set()
        self.moved = False  # a place has changed since the assignment was last made

    def enter(self, ask: Ask) -> None:
        """It has room. It may have come with it, as after a restart."""
        assert ask.binding is not None
        node = ask.binding.node
        if ask.rank < 0 or self.members.get(ask.rank, ask) is not ask:
            ask.rank = self._rank_for(ask, node)
        if ask.rank < 0:
            return
        self.members[ask.rank] = ask
        self.finished.discard(ask.rank)
        place = Place(self._values(node), node.name)
        self.moved |= self.places.get(ask.rank, Place(())).values != place.values
        self.places[ask.rank] = place

    def leave(self, ask: Ask) -> None:
        if self.members.get(ask.rank) is ask:
            del self.members[ask.rank]

    def hold_for(self, ask: Ask) -> Ask | None:
        hold = self.members.get(ask.index)
        return hold if hold and hold.hold else None

    def is_free(self, rank: int) -> bool:
        return 0 <= rank < self.count and rank not in self.members

    def describe(self, pod_sets: list[PodSetRequest], anchor: Node | None, spare: int) -> None:
        """Give these members, which lack room, their ranks and all that is known of the others."""
        is_whole = sum(each.count for each in pod_sets) == self.count
        places = (anchor, self._taken(), self._earlier())
        topology = PodSetTopology(self.layout, is_whole, *places, spare)
        free = iter(self._hand_out([ask for each in pod_sets for ask in each.pods]))
        for each in pod_sets:
            each.topology = topology
            each.ranks = [] if each.pods else list(islice(free, each.count))

    def anchor(self, others: Iterable["Ranks"]) -> Node | None:
        """The node of any member of its group. `others` are of the job's pod sets."""
        name = self.layout.group
        group = (self, *(each for each in others if name and each.layout.group == name))
        asks = (ask for each in group for ask in each.members.values())
        return next((ask.binding.node for ask in asks if ask.binding), None)

    def domain_of(self, node: Node | None) -> dict[str, str]:
        """The labels of the required domain that has this node."""
        levels, labels = self.layout.levels[: self.layout.required], node.labels if node else {}
        return {level: labels[level] for level in levels if level in labels}

    def _hand_out(self, pods: Collection[Ask]) -> list[int]:
        """Gives these waiting pods ranks, and returns those that are left, the lost ones first."""
        free = dict.fromkeys(sorted(self._free(), key=self.finished.__contains__))
        for ask in pods:
            ask.rank = ask.index if free.pop(ask.index, True) is None else -1
        left = iter(free)
        for ask in pods:
            ask.rank = next(left) if ask.rank < 0 else ask.rank
        return list(left)

    def is_being_emptied(self) -> bool:
        """Whether members still run on a failed or cordoned node that another has left."""
        left = {self.places[rank].node for rank in self._free() if rank in self.places}
        nodes = (node for node in self._taken().values() if node.name in left)
        return any(node.not_ready or node.unschedulable for node in nodes)

    def _taken(self) -> dict[int, Node]:
        return {rank: ask.binding.node for rank, ask in self.members.items() if ask.binding}

    def _earlier(self) -> dict[int, int]:
        """The nodes of each free rank's last place."""
        places = {rank: self.places[rank] for rank in self._free() if rank in self.places}
        nodes = {place: self._nodes_at(place) for place in set(places.values())}
        return {rank: nodes[place] for rank, place in places.items()}

    def assignment(self) -> TopologyAssignment:
        made, self.moved = TopologyAssignment(levels=self.stored), False
        for values, run in groupby(self.places[rank].values for rank in sorted(self.places)):
            made.domains.add(values=values, count=sum(1 for _ in run))
        return made

    def adopt(self, stored: TopologyAssignment | None, members: Iterable[Ask]) -> None:
        """Start from a stored assignment, and from those that have room already."""
        for each in stored.domains if stored and tuple(stored.levels) == self.stored else ():
            ranks = range(len(self.places), min(len(self.places) + each.count, self.count))
            self.places.update(dict.fromkeys(ranks, Place(tuple(each.values))))
        for ask in sorted(members, key=lambda ask: ask.index < 0):
            ask.rank = -1
            self.enter(ask)

    def _rank_for(self, ask: Ask, node: Node) -> int:
        if self.is_free(ask.index):
            return ask.index
        if len(self.members) >= self.count:
            return -1
        here, nowhere = Place(self._values(node)), Place(())
        same = (r for r in self._free() if self.places.get(r, nowhere).values == here.values)
        return next(same, next(self._free(), -1))

    def _free(self) -> Iterator[int]:
        return (rank for rank in range(self.count) if rank not in self.members)

    def _values(self, node: Node) -> tuple[str, ...]:
        return tuple(node.labels.get(level, "") for level in self.stored)

    def _nodes_at(self, place: Place) -> int:
        index = self._nodes.filters.nodes
        nodes = index.named[place.node] if place.node else index.everyone
        for level, value in zip(self.stored, place.values, strict=False):
            nodes &= index.domains(level)[value]
        return nodes & ~index.not_ready


def has_lost_nodes(nodes: Nodes, pod_set: PodSetRequest) -> bool:
    """Whether a member's last node has gone, is not ready or no longer suits it."""
    if pod_set.topology is None:
        return False
    suited, earlier = nodes.static(pod_set.sample.shape), pod_set.topology.earlier
    ranks = (*pod_set.ranks, *(ask.rank for ask in pod_set.pods))
    return any(not earlier[rank] & suited for rank in ranks if rank in earlier)
