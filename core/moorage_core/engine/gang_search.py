"""Finding room for all of a gang's members, or for none."""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator, Iterator, Mapping
from typing import TYPE_CHECKING

from moorage_core.cluster.node_columns import slots
from moorage_core.engine import lending
from moorage_core.model import (
    NO_LABELS,
    Application,
    Ask,
    AskState,
    Blocker,
    Node,
    Resource,
    WaitReason,
)
from moorage_core.model.resource import add, covers
from moorage_core.pending.requeue import Topic

if TYPE_CHECKING:
    from moorage_core.engine.scheduler import Scheduler

MEMBERS_PER_STEP = 32
# A gang that is affine to itself is tried in up to this many topology domains.
_DOMAINS_TRIED = 32

Search = Generator[None, None, Blocker | None]
Seats = Mapping[Ask, Node]


def place_together(
    s: Scheduler,
    app: Application,
    members: list[Ask],
    within: int = -1,
    planned: Seats | None = None,
) -> Search:
    """Place and publish every member on the nodes `within`, or leave all as it was and say why.

    Members are waiting asks that are in no lane, and drafted holds. Run this inside the cycle's
    task. If the search fails, the `planned` seats of a reservation are tried. A blocker with
    the reason NO_NODE has the source `Topic.ANY_ROOM`.
    """
    with s.lock.holding(app):
        while True:
            blocker = yield from _search(s, members, within)
            if blocker and planned and is_free(members, planned):
                if (yield from _one_by_one(s, members, within, within, planned)) is None:
                    blocker = None
                else:
                    yield from _undo(s, members)
            if blocker is not None:
                return blocker
            if all(map(s.binder.may_publish, members)):
                _publish(s, members)
                s.reservations.quota_taken(app.queue)
                return None
            yield from _undo(s, members)  # a node went or changed between two steps


def room_for(s: Scheduler, ask: Ask, within: int = -1, lenient: bool = False) -> int:
    """At most how many asks of this shape fit. `lenient` counts all room that could be lent."""
    order, allowed = s.room.order, s.room.static(ask.shape) & within
    count = int(slots(order.room.column, ask.shape.requests, order.flags(allowed)).sum())
    return count + lending.lendable_slots(s, ask, allowed, lenient)


def too_few_slots(
    s: Scheduler, members: list[Ask], within: int = -1, lenient: bool = False
) -> Blocker | None:
    """A quick refusal by counting. None promises nothing."""
    needed = Counter(ask.shape for ask in members)
    for ask in members[:1] if len(needed) == 1 else {a.shape: a for a in members}.values():
        if cause := ask.shape.rules.unsupported:
            return Blocker(WaitReason.UNSUPPORTED, Topic.ANY_ROOM, detail=cause)
        if (found := room_for(s, ask, within, lenient)) < needed[ask.shape]:
            return _no_room(ask, found, sum(each.pod_set == ask.pod_set for each in members))
    return None


def _choosiest_first(s: Scheduler, members: list[Ask], within: int) -> list[Ask]:
    kinds = {ask.shape: ask for ask in members}
    if len(kinds) <= 1:
        return members
    spare = {shape: room_for(s, ask, within) for shape, ask in kinds.items()}
    return sorted(members, key=lambda ask: spare[ask.shape])


def _search(s: Scheduler, members: list[Ask], within: int) -> Search:
    if blocker := too_few_slots(s, members, within):
        return blocker
    # The listed order is tried too: one pod set may be affine to an earlier one.
    choosiest = _choosiest_first(s, members, within)
    for ordered in (choosiest, members) if choosiest != members else (members,):
        first_on = within
        for _ in range(_DOMAINS_TRIED):
            blocker = yield from _one_by_one(s, ordered, first_on, within)
            if blocker is None:
                return None
            tried = _domain_tried(s, ordered)
            yield from _undo(s, members)
            if blocker.reason is not WaitReason.NO_NODE:
                return blocker
            first_on &= ~tried
            if not tried or s.room.choose(ordered[0], first_on) is None:
                break
    return blocker


def _one_by_one(
    s: Scheduler, members: list[Ask], first_on: int, within: int, planned: Seats | None = None
) -> Search:
    for start in range(0, len(members), MEMBERS_PER_STEP):
        if start:
            yield
        with s.trial():
            for done, ask in enumerate(members[start : start + MEMBERS_PER_STEP], start):
                among = within if done else first_on
                if planned:
                    node = _seat(s, ask, planned[ask])
                else:
                    node = s.preemption.seat_of(ask) or lending.choose(s, ask, among)
                if node is None:
                    return _no_room(ask, done, len(members))
                if ask.hold and ask.key not in s.partition.asks:
                    s.holds.enter(ask)
                if blocker := s.binder.try_node(ask, node):
                    return blocker
                lending.note_placement(s, ask)
    return None


def is_free(members: list[Ask], planned: Seats) -> bool:
    needed: dict[Node, Resource] = {}
    for ask in members:
        if ask not in planned or not covers(planned[ask].free, ask.shape.requests):
            return False
        add(needed.setdefault(planned[ask], {}), ask.shape.requests)
    return all(covers(node.free, tuple(amounts.items())) for node, amounts in needed.items())


def _seat(s: Scheduler, ask: Ask, node: Node) -> Node | None:
    has_room = not node.removed and covers(node.room, ask.shape.requests)
    return node if has_room and s.room.admits(ask, node) else None


def _domain_tried(s: Scheduler, members: list[Ask]) -> int:
    """Where the first member tied the others down, if it did."""
    first = members[0].binding
    tied = next((ask for ask in members[1:] if ask.shape.rules.affinity), None)
    if first is None or tied is None:
        return 0
    return s.fit.dynamic(tied.shape.rules, tied.labels) | 1 << first.node.index


def _undo(s: Scheduler, members: list[Ask]) -> Iterator[None]:
    """Nothing slept on account of these placements, so undoing them wakes nothing."""
    for start in range(0, len(members), 4 * MEMBERS_PER_STEP):
        if start:
            yield
        with s.trial():
            for ask in members[start : start + 4 * MEMBERS_PER_STEP]:
                if ask.hold and ask.key in s.partition.asks:
                    s.asks.drop(ask)
                elif ask.state is AskState.PLACED:
                    s.binder.retract(ask)


def _publish(s: Scheduler, members: list[Ask]) -> None:
    for ask in members:
        if ask.labels is not NO_LABELS and ask.binding is not None:
            # Pods that wait for a neighbour were not told while this might still be undone.
            s.fit.commit(ask, ask.binding.node)
        s.binder.allocate(ask)


def _no_room(ask: Ask, found: int, needed: int) -> Blocker:
    which = f" of pod set {ask.pod_set}" if ask.pod_set else ""
    detail = f"the gang must start whole, and there is no room for all {needed} pods{which}"
    return Blocker(WaitReason.NO_NODE, Topic.ANY_ROOM, requested=needed, used=found, detail=detail)
