"""Placing pods that ask for a topology inside one domain: by rank, in slices, in few racks.

Counting chooses the nodes. Each pod is then put to every filter, and if its node refuses it, it
takes another that keeps the required domain and its slice whole.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from moorage_core.cluster.node_columns import Column
from moorage_core.model import Ask, Node
from moorage_core.model.topology import Slice
from moorage_core.placement.fewest import Fewest
from moorage_core.placement.kinds import Columns, Kind
from moorage_core.placement.members import Members
from moorage_core.placement.topology import domains_for


class ByRank:
    def __init__(self, members: Members, kind: Kind, near: Sequence[Node]) -> None:
        """`near` has the nodes of the others in its group."""
        assert kind.topology is not None
        self._members, self._room, self._kind = members, members.room, kind
        self._topology, self._layout = kind.topology, kind.topology.layout
        self._domains = kind.nodes.domains(self._layout.levels)
        self._near, self._first = near, len(members.placements)

    def fill(self, within: int, returning: bool) -> bool:
        """`returning` pods go back to where their ranks were, if they can."""
        tx, slices = self._members.tx, self._layout.slices
        asks = [ask for each in self._kind.pod_sets for ask in each.members(tx.cluster)]
        asks.sort(key=lambda ask: ask.rank)
        within &= self._domains.ready
        for _, run in _runs(asks, slices[0].size if slices else 1) if returning else ():
            self._return(run, within)
        return self._in_slices([ask for ask in asks if not tx.is_placed(ask)], within, slices)

    def _return(self, run: list[Ask], within: int) -> None:
        members, earlier = self._members, self._topology.earlier
        start = members.checkpoint()
        if not all(members.place(ask, within & earlier.get(ask.rank, 0), False) for ask in run):
            members.rollback(start)

    def _in_slices(self, asks: list[Ask], within: int, slices: Sequence[Slice]) -> bool:
        """A slice that has members already stays where they are."""
        if not (slices and asks):
            return self._spread(asks, within, ())
        (depth, size), taken = slices[0], self._taken()
        anchors, whole, others = {rank // size: node for rank, node in taken.items()}, [], []
        for number, run in _runs(asks, size):
            if number in anchors:
                home = self._domains.around(depth, [anchors[number]])
                if not self._in_slices(run, within & home, slices[1:]):
                    return False
            elif len(run) == size and self._members.clearing is None:
                whole += run
            else:
                others.append(run)
        if not self._spread(whole, self._open(within, slices), slices):
            return False
        return all(self._one_slice(run, self._open(within, slices), slices) for run in others)

    def _one_slice(self, run: list[Ask], within: int, slices: Sequence[Slice]) -> bool:
        members, inner = self._members, slices[1:]
        start, kind = members.checkpoint(), self._part(len(run), inner, whole=False)
        cleared = [self._less_own(each) for each in members.cleared()]
        for nodes in self._nearest_first(within):
            for domain in domains_for(
                self._room, self._domains, slices[0].depth, [kind], cleared, nodes
            ):
                if self._in_slices(run, domain, inner):
                    return True
                members.rollback(start)
        return False

    def _spread(self, asks: list[Ask], within: int, slices: Sequence[Slice]) -> bool:
        """These are whole slices, or in none."""
        members, room, domains = self._members, self._room, self._domains
        if members.clearing is not None or not asks:
            return all(members.place(ask, within) for ask in self._beyond_free_room(asks, within))
        planned = self._plan(self._part(len(asks), slices, whole=True), within)
        for ask, node in zip(asks, planned, strict=False):
            if room.admits(ask, node):
                members.put(ask, node)
                continue
            home = domains.around(slices[-1].depth if slices else 0, [node])
            if not any(members.place(ask, each) for each in self._nearest_first(within & home)):
                return False
        return bool(planned)

    def _beyond_free_room(self, asks: list[Ask], within: int) -> list[Ask]:
        """Where pods must go anyway, all the room that is free is used, so no node is chosen."""
        if len(asks) < 2:
            return asks
        kind, room, left = self._part(len(asks), (), whole=False), self._room, []
        capacity = kind.capacity(self._domains, room.column, within & kind.allowed(room))
        if not 0 < (free := int(capacity.at[0][0])) < len(asks):
            return asks
        for ask, node in zip(asks, room.nodes.at(np.array(capacity.nodes_for(free))), strict=False):
            if room.admits(ask, node):
                self._members.put(ask, node)
            else:
                left.append(ask)
        return left + asks[free:]

    def _plan(self, kind: Kind, within: int) -> list[Node]:
        room, layout = self._room, self._layout
        for nodes in self._nearest_first(within & kind.allowed(room)):
            capacity = kind.capacity(self._domains, room.column, nodes)
            if capacity.at[0][0] < kind.count:
                continue
            if layout.counted:
                indexes = Fewest(capacity, layout.counted, kind.count).nodes()
            else:
                indexes = capacity.nodes_for(kind.count, layout.is_unconstrained)
            return room.nodes.at(np.array(indexes))
        return []

    def _nearest_first(self, within: int) -> Iterator[int]:
        """The racks that the job has already, then their blocks, and at last all of these."""
        depths, last = range(self._layout.counted, self._layout.required, -1), 0
        used = [*self._near, *self._taken().values()] if depths else []
        for nodes in (*(self._domains.around(depth, used) for depth in depths if used), -1):
            if within & nodes != last:
                yield (last := within & nodes)

    def _open(self, within: int, slices: Sequence[Slice]) -> int:
        if self._layout.exclusive and len(slices) == len(self._layout.slices):
            return within & ~self._domains.around(slices[0].depth, self._taken().values())
        return within

    def _taken(self) -> dict[int, Node]:
        placed = self._members.placements[self._first :]
        return self._topology.taken | {ask.rank: node for ask, node in placed}

    def _part(self, count: int, slices: Sequence[Slice], whole: bool) -> Kind:
        return replace(self._kind, count=count, slices=slices, in_whole_slices=count * whole)

    def _less_own(self, columns: Columns) -> Columns:
        """A clearing's figures take no account of the members that it has made room for."""
        placed = [node.index for _, node in self._members.placements[self._first :]]
        pods = np.bincount(np.array(placed, dtype=np.int64), minlength=self._room.nodes.free.size)
        requests = dict(self._kind.sample.shape.requests)

        def column(name: str) -> Column:
            left: Column = columns(name) - pods * requests.get(name, 0)
            return np.maximum(left, self._room.column(name), out=left)

        return column


def _runs(asks: list[Ask], size: int) -> Iterator[tuple[int, list[Ask]]]:
    return ((number, list(run)) for number, run in groupby(asks, lambda ask: ask.rank // size))
