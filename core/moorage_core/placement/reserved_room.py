"""The room that the timeline leaves for one request."""

from collections.abc import Iterator
from itertools import chain
from math import inf
from operator import attrgetter

import numpy as np

from moorage_core.cluster.node_columns import Column
from moorage_core.cluster.reservation import Reservation, withheld
from moorage_core.filters.bits import union
from moorage_core.placement.request import Request
from moorage_core.placement.room import Room
from moorage_core.placement.timeline import Timeline

_NODES = attrgetter("nodes")


def rooms(timeline: Timeline, request: Request) -> Iterator[Room]:
    """The room that it may use, and then any that it may use as a last resort."""
    closed = timeline.closed_to(request)
    if not timeline.of:
        yield timeline.open_room.without(closed)
        return
    binding = timeline.binding(request, overriding=False)
    yield _room(timeline, request, binding).without(closed)
    fewer = _unyielding(timeline, request, timeline.not_overridden(request, binding))
    if len(fewer) < len(binding):
        yield _room(timeline, request, fewer).without(closed)


def most_room(timeline: Timeline, request: Request) -> Room:
    """The last of its `rooms`, windows apart."""
    return _room(timeline, request, _unyielding(timeline, request, timeline.binding(request)))


def unnominated(timeline: Timeline, request: Request) -> Room:
    """All that it could have if it were short or important enough."""
    if not timeline.of:
        return timeline.open_room
    return Room(timeline.nodes, _nominated_for_others(timeline, request))


def room_for_preemptor(timeline: Timeline, request: Request, binding: list[Reservation]) -> Room:
    """Victims may be pods that a reservation counts on, so each keeps all that it needs."""
    kept = _nominated_for_others(timeline, request)
    for each in binding:
        _add_columns(kept, each, 1)
    room = Room(timeline.nodes, kept, *_protected(timeline, request, binding))
    return room.without(timeline.closed_to(request))


def label_keys(request: Request) -> frozenset[str]:
    return frozenset().union(*(each.sample.shape.rules.label_keys for each in request.pod_sets))


def _unyielding(
    timeline: Timeline, request: Request, binding: list[Reservation]
) -> list[Reservation]:
    if not request.app.queue.settings.evict_backfilled:
        return binding
    return [each for each in binding if each.start <= timeline.now]


def _room(timeline: Timeline, request: Request, binding: list[Reservation]) -> Room:
    nodes, waived = timeline.nodes, timeline.waived(request)
    if len(binding) == len(timeline.backfilled) and not any(map(_NODES, waived)):
        return Room(nodes, None, *_protected(timeline, request, binding))
    bound = set(binding)
    lent = union(map(_NODES, (*set(timeline.backfilled) - bound, *waived)))
    kept, flags = _nominated_for_others(timeline, request), nodes.flags(lent)
    for name, column in kept.items():
        np.copyto(column, nodes.withheld.column(name), where=~flags)
    if mixed := lent & union(map(_NODES, binding)):
        free, kinds = unnominated(timeline, request), {s.sample.shape for s in request.pod_sets}
        usable = (nodes.at(free.fitting(shape.requests, mixed)) for shape in kinds)
        for node in set(chain.from_iterable(usable)):
            exact = withheld(node, [each for each in nodes.reserved[node] if each in bound])
            for name in kept.keys() & exact.keys():
                kept[name][node.index] += exact[name]
    return Room(nodes, kept, *_protected(timeline, request, binding))


def _nominated_for_others(timeline: Timeline, request: Request) -> dict[str, Column]:
    kept = {name: timeline.nodes.nominated.column(name).copy() for name in request.requests}
    for each in timeline.waived(request):
        _add_columns(kept, each, -1)
    return kept


def _protected(
    timeline: Timeline, request: Request, binding: list[Reservation]
) -> tuple[list[Reservation], frozenset[str]]:
    others = timeline.of.values() if request.is_dynamic else timeline.filtered
    own, waived = timeline.of.get(request.owner), timeline.waived(request)
    # Those that were planned to follow it have allowed for it.
    due = own.start if own and own.start <= timeline.now else inf
    bound = {each for each in binding if not due < each.start < inf} if others else ()
    protected = [r for r in others if r in bound or (r.nominated and r not in waived)]
    if own and own.move:  # those that were moved together were placed together
        protected = [each for each in protected if not each.move]
    return protected, label_keys(request) if protected else frozenset()


def _add_columns(columns: dict[str, Column], reservation: Reservation, times: int) -> None:
    for name in columns.keys() & reservation.columns.keys():
        columns[name][reservation.indexes] += times * reservation.columns[name]
