"""Shapes that fit nowhere sleep until a change could help them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from enum import Enum
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from moorage_core.model import NO_LABELS, Ask, Labels, Node, Resource, Shape
from moorage_core.model.resource import covers
from moorage_core.policy.node_columns import Column

if TYPE_CHECKING:
    from moorage_core.engine.scheduler import Scheduler

_FEW = 24  # up to here a loop is quicker than numpy


class Topic(Enum):
    ANY_ROOM = "room has been freed, or a node has come or changed"


class Crowded(NamedTuple):
    """Pods that have room, but that a rule about other pods or storage keeps out of it."""

    shape: Shape
    labels: Labels


Sleeper = Shape | Crowded


class Sleep:
    """Each sleeper is a source in the order, and a row of requests here."""

    def __init__(self, s: Scheduler) -> None:
        self._s = s
        self.rows: dict[Sleeper, int] = {}
        self.on_room: list[Callable[[], None]] = []  # called along with Topic.ANY_ROOM
        self._sleepers: list[Sleeper | None] = []
        self._vacant: list[int] = []
        self._requests: dict[str, Column] = {}
        self._size = 0

    def refused(self, ask: Ask) -> Sleeper:
        """No node takes the ask. Return what it should be parked on."""
        s, shape = self._s, ask.shape
        if s.fit.dynamic(shape.rules, ask.labels) == -1:
            return self._add(shape)
        if s.room.claims:  # promised room may be lent to it, and then the other rules matter too
            return self.crowded(ask)
        if shape in self.rows or not s.room.order.best(shape.requests, s.room.static(shape), shape):
            return self._add(shape)
        return self.crowded(ask)

    def crowded(self, ask: Ask) -> Crowded:
        """Park on the result at once: it is forgotten when nothing is parked on it."""
        sleeper = Crowded(ask.shape, ask.labels)
        self._s.fit.sleep(sleeper, ask.shape.rules, ask.labels)
        self._add(sleeper)
        return sleeper

    def until_room_for(self, shape: Shape) -> Crowded:
        """For a gang, which may lack room though some node takes the shape."""
        sleeper = Crowded(shape, NO_LABELS)
        self._add(sleeper)
        return sleeper

    def abandoned(self, source: Hashable) -> None:
        if type(source) is Crowded:
            self.forget(source)

    def forget(self, sleeper: Sleeper) -> None:
        row = self.rows.pop(sleeper, None)
        if row is None:
            return
        if isinstance(sleeper, Crowded):
            self._s.fit.forget(sleeper)
        self._sleepers[row] = None
        self._vacant.append(row)
        if not self.rows:
            self._sleepers, self._vacant, self._requests, self._size = [], [], {}, 0

    def rouse(self) -> None:
        """Wake what the changes since the last step could help."""
        s = self._s
        woken: list[Sleeper] = s.fit.woken() if s.fit.has_woken else []
        grown, s.room.grown = s.room.grown, {}
        if grown and self.rows:
            woken += self._helped_by(grown)
        for sleeper in woken:
            self.forget(sleeper)
            s.order.wake(sleeper)
        if grown:
            s.order.wake(Topic.ANY_ROOM)
        for listener in self.on_room:
            listener()

    def _helped_by(self, grown: Iterable[Node]) -> Iterable[Sleeper]:
        """A sleeper woken in vain only sleeps again, so the nodes' best amounts stand for all."""
        s = self._s
        most: Resource = {}
        nodes = 0
        for node in grown:
            nodes |= 1 << node.index
            for name, amount in node.free.items():
                if amount > most.get(name, 0):
                    most[name] = amount
        for sleeper in self._small_enough(most):
            if isinstance(sleeper, Shape):
                allowed = s.room.static(sleeper)
            else:
                allowed = s.room.static(sleeper.shape)
                allowed &= s.fit.dynamic(sleeper.shape.rules, sleeper.labels)
            if allowed & nodes:
                yield sleeper

    def _small_enough(self, most: Resource) -> list[Sleeper]:
        if len(self.rows) <= _FEW:
            return [each for each in self.rows if covers(most, _shape(each).requests)]
        small = np.ones(len(self._sleepers), dtype=np.bool_)
        for name, column in self._requests.items():
            small &= column[: len(small)] <= most.get(name, 0)
        rows = small.nonzero()[0].tolist()
        return [each for row in rows if (each := self._sleepers[row]) is not None]

    def _add(self, sleeper: Sleeper) -> Sleeper:
        if sleeper in self.rows:
            return sleeper
        if self._vacant:
            row = self._vacant.pop()
            self._sleepers[row] = sleeper
            for column in self._requests.values():
                column[row] = 0
        else:
            row = len(self._sleepers)
            self._sleepers.append(sleeper)
            if row == self._size:
                self._size = 2 * row + 32
                for name, column in self._requests.items():
                    self._requests[name] = np.pad(column, (0, self._size - row))
        self.rows[sleeper] = row
        for name, amount in _shape(sleeper).requests:
            if name not in self._requests:
                self._requests[name] = np.zeros(self._size, dtype=np.int64)
            self._requests[name][row] = amount
        return sleeper


def _shape(sleeper: Sleeper) -> Shape:
    return sleeper if isinstance(sleeper, Shape) else sleeper.shape
