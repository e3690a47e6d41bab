"""One `Shape` for all the asks that have the same requests and constraints."""

from __future__ import annotations

from typing import TYPE_CHECKING

from moorage_core.model import Shape, ShapeSpec
from moorage_core.model.errors import Refusal
from moorage_core.model.resource import fault_in

if TYPE_CHECKING:
    from moorage_core.engine.scheduler import Scheduler


class Shapes:
    def __init__(self, s: Scheduler) -> None:
        self._s = s
        self.known: dict[ShapeSpec, Shape] = {}

    def acquire(self, spec: ShapeSpec) -> Shape:
        """Pair each call with one `release`."""
        shape = self.known.get(spec)
        if shape is None:
            if fault := fault_in(spec.requests):
                raise Refusal(fault)
            try:
                rules = self._s.fit.compile(spec.constraints)
            except ValueError as error:
                raise Refusal(f"bad constraints: {error}") from None
            requests = spec.requests
            if not all(amount for _, amount in requests):
                requests = tuple(pair for pair in requests if pair[1])
            shape = self.known[spec] = Shape(spec, requests, rules)
        shape.users += 1
        return shape

    def release(self, shape: Shape) -> None:
        shape.users -= 1
        if not shape.users:
            del self.known[shape.spec]
            self._s.sleep.forget(shape)
            self._s.fit.release(shape.rules)
