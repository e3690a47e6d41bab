"""Where and when a blocked job can start soonest, going by the run-time limits of what runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import groupby
from math import inf
from typing import TYPE_CHECKING

import numpy as np

from moorage_core.cluster.node_columns import Column, Flags, slots, slots_in
from moorage_core.engine.room import Claim, end_of
from moorage_core.model import NO_LABELS, Ask, Node, Resource, Shape
from moorage_core.model.resource import add, covers

if TYPE_CHECKING:
    from moorage_core.engine.scheduler import Scheduler

_ASSIGNMENTS_TRIED = 16


def could_ever_fit(s: Scheduler, members: list[Ask]) -> bool:
    """False if there would be too little room even with every pod of ours gone."""
    room = s.room
    for shape, count in Counter(ask.shape for ask in members).items():
        allowed = room.order.flags(room.static(shape))
        if slots(room.ceiling.column, shape.requests, allowed).sum() < count:
            return False
    return True


def has_slot_before(node: Node, shapes: Iterable[Shape], due: float) -> bool:
    room = dict(node.free)
    for ask in node.asks.values():
        if end_of(ask) < due:
            add(room, ask.shape.requests)
    return any(covers(room, shape.requests) for shape in shapes)


def plan(
    s: Scheduler, members: list[Ask], evictable: Collection[Ask] = (), shared: bool = False
) -> Claim | None:
    """The room to set aside. Its due time is infinite if it rests on pods that declare no limit.

    `evictable` pods count as leaving whenever they must. Nodes that another claim is on are left
    out, unless `shared`.
    """
    return _Planner(s, members, shared).plan(evictable)


def _claim(seats: dict[Ask, Node], due: float) -> Claim:
    amounts: dict[Node, Resource] = {}
    for ask, node in seats.items():
        add(amounts.setdefault(node, {}), ask.shape.requests)
    return Claim(amounts, due, seats=seats)


class _Planner:
    def __init__(self, s: Scheduler, members: list[Ask], shared: bool) -> None:
        self._s = s
        self._groups: dict[Shape, list[Ask]] = {}
        for ask in members:
            self._groups.setdefault(ask.shape, []).append(ask)
        self._within = -1
        if not shared:
            for node in s.room.claims:
                self._within &= ~(1 << node.index)
        self._names = {name: None for shape in self._groups for name, _ in shape.requests}
        self._now = {name: s.room.order.room.column(name) for name in self._names}
        self._allowed = {shape: self._flags(asks[0]) for shape, asks in self._groups.items()}

    def plan(self, evictable: Collection[Ask]) -> Claim | None:
        s = self._s
        if s.room.ending or evictable:
            for _, (due, later) in zip(range(_ASSIGNMENTS_TRIED), self._dates(evictable)):  # noqa: B905
                if seats := self._assign(later, soonest_free=False):
                    return _claim(seats, due)
        ceiling = {name: s.room.ceiling.column(name) for name in self._names}
        seats = self._assign(ceiling, soonest_free=True)
        return _claim(seats, inf) if seats else None

    def _flags(self, ask: Ask) -> Flags:
        return self._s.room.order.flags(self._s.room.allowed(ask) & self._within)

    def _dates(self, evictable: Collection[Ask]) -> Iterator[tuple[float, dict[str, Column]]]:
        """Each time from which every shape has enough slots, with the room as it is then."""
        now = self._s.now
        lacking = {
            shape: len(asks) - int(self._slots(self._now, shape).sum())
            for shape, asks in self._groups.items()
        }
        later: dict[Node, Resource] = {}
        for due, leaving in groupby(self._departures(evictable), key=lambda pair: pair[0]):
            for _, ask in leaving:
                assert ask.binding is not None
                node = ask.binding.node
                room = later.get(node)
                if room is None:
                    room = later[node] = dict(node.room)
                shapes = [shape for shape in lacking if self._allowed[shape][node.index]]
                for shape in shapes:
                    lacking[shape] += slots_in(room, shape.requests)
                for name, amount in ask.shape.requests:
                    room[name] = room.get(name, 0) + amount
                for shape in shapes:
                    lacking[shape] -= slots_in(room, shape.requests)
            if max(lacking.values()) <= 0:
                columns = {name: column.copy() for name, column in self._now.items()}
                for node, room in later.items():
                    for name, column in columns.items():
                        column[node.index] = max(room.get(name, 0), 0)
                yield max(due, now), columns

    def _departures(self, evictable: Collection[Ask]) -> Iterator[tuple[float, Ask]]:
        for ask in evictable:
            yield -inf, ask
        for end, _, ask in self._s.room.ending:
            if ask not in evictable:
                yield end, ask

    def _slots(self, columns: dict[str, Column], shape: Shape) -> Column:
        return slots(columns.__getitem__, shape.requests, self._allowed[shape])

    def _assign(self, then: dict[str, Column], soonest_free: bool) -> dict[Ask, Node] | None:
        """Share out the room of that time, choosiest shape first."""
        s = self._s
        then = {name: column.copy() for name, column in then.items()}
        now = {name: column.astype(np.float64) for name, column in self._now.items()}
        seats: dict[Ask, Node] = {}
        placed: list[tuple[Ask, Node]] = []
        shapes = list(self._groups)
        if len(shapes) > 1:
            shapes.sort(key=lambda shape: int(self._slots(then, shape).sum()))
        with s.muted_filters():
            try:
                for shape in shapes:
                    todo = list(self._groups[shape])
                    while todo:
                        nodes = self._pick(todo, then, now, soonest_free)
                        if not nodes:
                            return None
                        for node in nodes:
                            ask = todo.pop()
                            seats[ask] = node
                            if shape.rules.is_dynamic and ask.labels is not NO_LABELS:
                                s.fit.add_pod(ask, node)
                                placed.append((ask, node))
            finally:
                for ask, node in reversed(placed):
                    s.fit.remove_pod(ask, node)
        return seats

    def _pick(
        self, todo: list[Ask], then: dict[str, Column], now: dict[str, np.ndarray], soonest: bool
    ) -> list[Node]:
        """One more slot on each of the best nodes; on one alone if members affect each other."""
        shape = todo[-1].shape
        dynamic = shape.rules.is_dynamic
        fitting = self._flags(todo[-1]) if dynamic else self._allowed[shape].copy()
        for name, amount in shape.requests:
            fitting &= then[name] >= amount
        indexes = fitting.nonzero()[0]
        shortfall = np.zeros(len(indexes))
        for name, amount in shape.requests:
            np.maximum(shortfall, 1 - now[name][indexes] / amount, out=shortfall)
        # With no date, take the nodes that are nearest to having room. With one, take those that
        # are busy until then anyway, and leave to others what is free now.
        order = np.argsort(shortfall if soonest else -shortfall, kind="stable")
        if soonest and len(order) and shortfall[order[0]] <= 0:
            order = order[shortfall[order] <= 0]
        chosen = indexes[order[: 1 if dynamic else len(todo)]]
        for name, amount in shape.requests:
            then[name][chosen] -= amount
            now[name][chosen] -= amount
        nodes = self._s.room.order.nodes
        return [node for index in chosen.tolist() if (node := nodes[index]) is not None]
