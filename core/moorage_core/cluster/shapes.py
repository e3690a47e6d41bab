"""One `Shape` for all the asks that have the same requests and constraints."""

from moorage_core.filters import Filters
from moorage_core.model import Shape, ShapeSpec
from moorage_core.model.errors import Refusal
from moorage_core.model.resource import fault_in, is_accelerator


class Shapes:
    def __init__(self, filters: Filters) -> None:
        self._filters = filters
        self.known: dict[ShapeSpec, Shape] = {}
        self.unused: dict[Shape, None] = {}

    def get(self, spec: ShapeSpec) -> Shape:
        """It lasts until the next `sweep`, or for as long as it is acquired."""
        shape = self.known.get(spec)
        if shape is None:
            if fault := fault_in(spec.requests):
                raise Refusal(fault)
            try:
                rules = self._filters.compile(spec.constraints)
            except ValueError as error:
                raise Refusal(f"bad constraints: {error}") from None
            requests = tuple(pair for pair in spec.requests if pair[1])
            accelerated = any(is_accelerator(name) for name, _ in requests)
            shape = self.known[spec] = Shape(spec, requests, rules, requests, accelerated)
            self.unused[shape] = None
        return shape

    def acquire(self, shape: Shape) -> None:
        shape.users += 1

    def release(self, shape: Shape) -> None:
        shape.users -= 1
        if not shape.users:
            self.unused[shape] = None

    def sweep(self) -> None:
        while self.unused:
            shape = self.unused.popitem()[0]
            if not shape.users:
                del self.known[shape.spec]
                self._filters.release(shape.rules)
