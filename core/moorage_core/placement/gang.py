"""Do these pod sets fit? Every question about room is this one, asked inside a transaction."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial

from moorage_core.cluster.reservation import Placement
from moorage_core.cluster.transaction import Transaction
from moorage_core.model import Ask, Node
from moorage_core.placement.kinds import Kind, kinds_of
from moorage_core.placement.members import Clearing, Members
from moorage_core.placement.ranks import ByRank
from moorage_core.placement.request import PodSetRequest, Request
from moorage_core.placement.room import Room, slots_for, too_few_slots
from moorage_core.placement.topology import Group, candidate_domains, groups_of

_RETRIES = 128  # how often one search takes a group back for the sake of a later one


def place_gang(
    tx: Transaction,
    request: Request,
    room: Room,
    planned: Sequence[Placement] = (),
    clearing: Clearing | None = None,
) -> list[Placement] | None:
    """Place every member in the transaction, or none.

    An earlier plan is tried first; or last under a topology, as it took no heed of preferences.
    """
    ranked = request.has_topology
    if planned and not ranked and (placements := place_as_planned(tx, request, room, planned)):
        return placements
    found = next(ways_to_place(tx, request, room, clearing), None)
    if found is None and planned and ranked:
        return place_as_planned(tx, request, room, planned)
    return found


def ways_to_place(
    tx: Transaction, request: Request, room: Room, clearing: Clearing | None = None
) -> Iterator[list[Placement]]:
    """One for each domain that holds the gang. Asking for the next rolls the last one back."""
    nodes, most = tx.cluster.nodes, clearing.stages()[-1] if clearing else room.column
    if request.count > 1 and too_few_slots(nodes, most, request.pod_sets):
        return
    groups, start = groups_of(nodes, request.pod_sets) or [Group([])], tx.checkpoint()
    # Small members that spread out can leave a large one no node, so packing is tried too.
    mixed = len(request.pod_sets) > 1 and not all(each.topology for each in request.pod_sets)
    for tightest in (False, True) if mixed else (False,):
        members, found = Members(tx, request, room, clearing, tightest), False
        for _ in _Search(members).solve(groups):
            found = True
            yield list(members.placements)
        tx.rollback(start)
        if found:
            return


def place_as_planned(
    tx: Transaction, request: Request, room: Room, planned: Sequence[Placement]
) -> list[Placement] | None:
    """The plan may have been made for other pods of the same shapes and ranks."""
    if len(planned) != request.count or too_few_slots(room.nodes, room.column, request.pod_sets):
        return None

    def likeness(ask: Ask) -> Hashable:
        return (ask.shape, ask.pod_set, ask.rank) if ask.rank >= 0 else ask.shape

    unplaced: dict[Hashable, list[Ask]] = {}
    for each in reversed(request.pod_sets):
        for member in reversed(each.members(tx.cluster)):
            unplaced.setdefault(likeness(member), []).append(member)
    start, placements = tx.checkpoint(), []
    for earlier, node in planned:
        alike = unplaced.get(likeness(earlier))
        ask = alike.pop() if alike else None
        if ask is None or node.removed or not room.admits(ask, node):
            tx.rollback(start)
            return None
        tx.place(ask, node)
        placements.append((ask, node))
    return placements


class _Search:
    """Depth first over the groups' domains. Inside a domain nothing is taken back."""

    def __init__(self, members: Members) -> None:
        self._members, self._room, self._retries = members, members.room, _RETRIES

    def solve(self, groups: Sequence[Group]) -> Iterator[bool]:
        """Yields while all are placed, once for each domain of the first."""
        for _ in self._in_each_domain(groups[0]):
            if len(groups) == 1 or any(self.solve(groups[1:])):
                yield True
            elif self._retries:
                self._retries -= 1
            else:
                return

    def _in_each_domain(self, group: Group) -> Iterator[None]:
        members, fills = self._members, self._fills(group)
        start = members.checkpoint()
        for domain, returning in self._domains(group):
            for fill in fills:
                if placed := fill(domain, returning):
                    yield
                members.rollback(start)
                if placed:
                    break

    def _domains(self, group: Group) -> Iterator[tuple[int, bool]]:
        """A job that has had room goes back to it. One that has some left stays in its domain."""
        nodes, asked = self._room.nodes, [each.topology for each in group.pod_sets if each.topology]
        if asked and asked[0].layout.fault:
            return
        anchor = asked[0].anchor if asked else None
        earlier = next((place for each in asked for place in each.earlier.values() if place), 0)
        home = anchor or (nodes.by_index[earlier.bit_length() - 1] if earlier else None)
        if home is not None:
            layout = asked[0].layout
            if domain := nodes.domains(layout.levels).around(layout.required, [home]):
                yield domain, True
                if anchor is not None:
                    yield from [(domain, False)] * bool(earlier)
                    return
        for domain in candidate_domains(self._room, group, self._members.cleared()):
            yield domain, False

    def _fills(self, group: Group) -> list[Callable[[int, bool], bool]]:
        """The orders in which to try its pod sets."""
        pod_sets, nodes = group.pod_sets, self._room.nodes
        if pod_sets and pod_sets[0].topology:
            # The workers choose the racks and the leader follows, unless that leaves it no node.
            kinds = sorted(kinds_of(nodes, pod_sets), key=lambda kind: -kind.count)
            return [partial(self._by_rank, each) for each in (kinds, kinds[::-1])[: len(kinds)]]
        if len(pod_sets) <= 1:
            return [partial(self._greedily, pod_sets)]
        # The choosiest first. As listed is tried too, since one may be affine to an earlier.
        most = (self._room.column, *self._members.cleared())[-1]
        options = {each: int(slots_for(nodes, most, each.sample).sum()) for each in pod_sets}
        affine = {each for each in pod_sets if each.sample.shape.rules.affinity}
        choosiest = sorted(pod_sets, key=lambda each: (each in affine, options[each]))
        orders = [choosiest] if choosiest == pod_sets else [choosiest, pod_sets]
        return [partial(self._greedily, each) for each in orders]

    def _greedily(self, pod_sets: list[PodSetRequest], within: int, _: bool) -> bool:
        members, cluster = self._members, self._members.tx.cluster
        return all(members.place(ask, within) for each in pod_sets for ask in each.members(cluster))

    def _by_rank(self, kinds: list[Kind], within: int, returning: bool) -> bool:
        members, first = self._members, len(self._members.placements)
        for kind in kinds:
            near: list[Node] = [node for _, node in members.placements[first:]]
            near += [kind.topology.anchor] if kind.topology and kind.topology.anchor else []
            if not ByRank(members, kind, near).fill(within, returning):
                return False
        return True
