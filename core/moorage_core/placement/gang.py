"""Do these pod sets fit? Every question about room is this one, asked inside a transaction."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from moorage_core.cluster.node_columns import Column
from moorage_core.cluster.reservation import Placement
from moorage_core.cluster.transaction import Transaction
from moorage_core.model import Ask, Node, Shape
from moorage_core.placement.one_pod import choose
from moorage_core.placement.request import PodSetRequest, Request
from moorage_core.placement.room import Room, slots_for, too_few_slots
from moorage_core.placement.topology import Group, candidate_domains, groups_of


class Clearing(Protocol):
    """Removes pods for a member that finds no node: victims, or what will have ended."""

    def column(self, name: str) -> Column:
        """The most room that it could make on each node."""

    def clear(self, ask: Ask, within: int) -> Node | None:
        """Remove pods from one of these nodes until the ask fits there, or change nothing."""


def place_gang(
    tx: Transaction,
    request: Request,
    room: Room,
    planned: Sequence[Placement] = (),
    clearing: Clearing | None = None,
) -> list[Placement] | None:
    """Place every member in the transaction, or none. An earlier plan is tried first."""
    if planned and (placements := place_as_planned(tx, request, room, planned)):
        return placements
    return next(ways_to_place(tx, request, room, clearing), None)


def ways_to_place(
    tx: Transaction, request: Request, room: Room, clearing: Clearing | None = None
) -> Iterator[list[Placement]]:
    """One for each domain that holds the gang. Asking for the next rolls the last one back."""
    nodes, most = tx.cluster.nodes, clearing.column if clearing else room.column
    if request.count > 1 and too_few_slots(nodes, most, request.pod_sets):
        return
    first, *rest = groups_of(nodes, request.pod_sets) or [Group([])]
    start = tx.checkpoint()
    # Small members that spread out can leave a large one no node, so packing is tried too.
    for tightest in (False, True) if len(request.pod_sets) > 1 else (False,):
        search, found = _Search(tx, request, room, clearing, tightest), False
        for _ in search.in_each_domain(first):
            if all(any(search.in_each_domain(group)) for group in rest):
                found = True
                yield list(search.placements)
        tx.rollback(start)
        if found:
            return


def place_as_planned(
    tx: Transaction, request: Request, room: Room, planned: Sequence[Placement]
) -> list[Placement] | None:
    """The plan may have been made for other pods of the same shapes."""
    if len(planned) != request.count or too_few_slots(room.nodes, room.column, request.pod_sets):
        return None
    unplaced: dict[Shape, list[Ask]] = {}
    for each in reversed(request.pod_sets):
        unplaced.setdefault(each.sample.shape, []).extend(reversed(each.members(tx.cluster)))
    start, placements = tx.checkpoint(), []
    for earlier, node in planned:
        ask = unplaced[earlier.shape].pop() if unplaced.get(earlier.shape) else None
        if ask is None or node.removed or not room.admits(ask, node):
            tx.rollback(start)
            return None
        tx.place(ask, node)
        placements.append((ask, node))
    return placements


@dataclass(slots=True, eq=False)
class _Search:
    """Greedy: each member takes its best node, and only a whole group is ever taken back."""

    _tx: Transaction
    _request: Request
    _room: Room
    _clearing: Clearing | None
    _tightest: bool
    placements: list[Placement] = field(default_factory=list)

    def in_each_domain(self, group: Group) -> Iterator[bool]:
        """Yields while the group is placed."""
        tx, room, clearing = self._tx, self._room, self._clearing
        start, before = tx.checkpoint(), len(self.placements)
        orders = self._orders(group.pod_sets)
        most = clearing.column if clearing else None
        for domain in candidate_domains(room.nodes, group, room.column, most):
            for order in orders:
                if placed := self._fill(order, domain):
                    yield True
                tx.rollback(start)
                del self.placements[before:]
                if placed:
                    break

    def _orders(self, pod_sets: list[PodSetRequest]) -> list[list[PodSetRequest]]:
        """The choosiest first. As listed is tried too, since one may be affine to an earlier."""
        if len(pod_sets) <= 1:
            return [pod_sets]
        nodes, clearing = self._room.nodes, self._clearing
        most = clearing.column if clearing else self._room.column
        options = {each: int(slots_for(nodes, most, each.sample).sum()) for each in pod_sets}
        affine = {each for each in pod_sets if each.sample.shape.rules.affinity}
        choosiest = sorted(pod_sets, key=lambda each: (each in affine, options[each]))
        return [choosiest] if choosiest == pod_sets else [choosiest, pod_sets]

    def _fill(self, pod_sets: list[PodSetRequest], within: int) -> bool:
        tx, room, cluster = self._tx, self._room, self._tx.cluster
        for each in pod_sets:
            for ask in each.members(cluster):
                node = choose(room.nodes, ask, room, cluster.clock.now, within, self._tightest)
                if node is None and self._clearing is not None:
                    node = self._clearing.clear(ask, within)
                if node is None:
                    self._request.fitted = max(self._request.fitted, len(self.placements))
                    return False
                tx.place(ask, node)
                self.placements.append((ask, node))
        return True
