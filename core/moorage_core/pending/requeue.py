"""Shapes that fit nowhere sleep until a change could help them.

A sleeper is a source that work is parked on. A `Shape` has room on no node, and stays asleep until
it is woken. The other kinds exist only while something is parked on them.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable
from enum import Enum
from typing import TYPE_CHECKING, NamedTuple

from moorage_core.engine.room import ceiling_of
from moorage_core.model import NO_LABELS, Ask, Labels, Node, Resource, Shape
from moorage_core.pending.request_table import RequestTable

if TYPE_CHECKING:
    from moorage_core.engine.scheduler import Scheduler


class Topic(Enum):
    ANY_ROOM = "room has been freed, or a node has come or changed"


class Crowded(NamedTuple):
    """Pods that may have room, but that a rule about other pods or storage keeps out of it."""

    shape: Shape
    labels: Labels


class Oversized(NamedTuple):
    """Pods that too few nodes could ever take, so that they have nothing to reserve."""

    shape: Shape


class Sleep:
    def __init__(self, s: Scheduler) -> None:
        self._s = s
        self._for_room: RequestTable[Shape | Crowded] = RequestTable()
        self._for_nodes: RequestTable[Oversized] = RequestTable()
        self.rows = self._for_room.rows
        self.on_room: list[Callable[[], None]] = []  # called along with Topic.ANY_ROOM

    def refused(self, ask: Ask) -> Shape | Crowded:
        """No node takes the ask. Return what it should be parked on."""
        s, shape = self._s, ask.shape
        if s.fit.dynamic(shape.rules, ask.labels) != -1:
            # Promised room may be lent to it, and then the other rules matter too.
            if s.room.claims:
                return self.crowded(ask)
            static = s.room.static(shape)
            if shape not in self.rows and s.room.order.best(shape.requests, static, shape):
                return self.crowded(ask)
        self._for_room.add(shape, shape.requests)
        return shape

    def crowded(self, ask: Ask) -> Crowded:
        return Crowded(ask.shape, ask.labels)

    def until_room_for(self, shape: Shape) -> Crowded:
        """For a gang, which may lack room though some node takes the shape."""
        return Crowded(shape, NO_LABELS)

    def awaited(self, source: Hashable) -> None:
        if type(source) is Crowded:
            self._s.fit.wait(source, source.shape.rules, source.labels)
            self._for_room.add(source, source.shape.requests)
        elif type(source) is Oversized:
            self._for_nodes.add(source, source.shape.requests)

    def abandoned(self, source: Hashable) -> None:
        if type(source) is Crowded:
            self._s.fit.waiters.forget(source)
            self._for_room.discard(source)
        elif type(source) is Oversized:
            self._for_nodes.discard(source)

    def forget(self, shape: Shape) -> None:
        self._for_room.discard(shape)

    def rouse(self) -> None:
        """Wake what the changes since the last step could help."""
        s = self._s
        woken: list[Hashable] = s.fit.waiters.drain()
        grown, s.room.grown = s.room.grown, {}
        raised, s.room.raised = s.room.raised, {}
        if grown and self.rows:
            woken += self._helped_by(grown)
        if raised and self._for_nodes.rows:
            fitting, nodes = (
                self._for_nodes.covered_by(_most(map(ceiling_of, raised))),
                _set(raised),
            )
            woken += (each for each in fitting if s.room.static(each.shape) & nodes)
        for sleeper in woken:
            if isinstance(sleeper, Shape):
                self.forget(sleeper)
            s.order.wake(sleeper)
        if grown:
            s.order.wake(Topic.ANY_ROOM)
        for listener in self.on_room:
            listener()

    def _helped_by(self, grown: Collection[Node]) -> Iterable[Hashable]:
        s, nodes = self._s, _set(grown)
        for sleeper in self._for_room.covered_by(_most(node.free for node in grown)):
            if isinstance(sleeper, Shape):
                allowed = s.room.static(sleeper)
            else:
                allowed = s.room.static(sleeper.shape)
                allowed &= s.fit.dynamic(sleeper.shape.rules, sleeper.labels)
            if allowed & nodes:
                yield sleeper


def _most(rooms: Iterable[Resource]) -> Resource:
    """A sleeper woken in vain only sleeps again, so the nodes' best amounts stand for them all."""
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
