"""One `Shape` for all the asks that have the same requests and constraints."""

from moorage_core.filters import Filters
from moorage_core.filters.devices.counting import Counted
from moorage_core.model import Amounts, Ask, Shape, ShapeSpec
from moorage_core.model.constraints import Rules
from moorage_core.model.errors import Refusal
from moorage_core.model.resource import fault_in, is_accelerator


class Shapes:
    def __init__(self, filters: Filters) -> None:
        self._filters, self._counting = filters, filters.devices.counting
        self.known: dict[ShapeSpec, Shape] = {}
        self.unused: dict[Shape, None] = {}
        self.live: dict[Shape, None] = {}  # with those that only some asks still have

    def get(self, spec: ShapeSpec) -> Shape:
        """It lasts until the next `sweep`, or for as long as it is acquired."""
        shape = self.known.get(spec)
        if shape is None:
            if fault := fault_in(spec.requests):
                raise Refusal(fault)
            shape = self.known[spec] = self._new(spec)
        return shape

    def for_placed(self, ask: Ask) -> Shape:
        """It differs from its likes if it has other devices than they are counted for."""
        shape, ledger = self.get(ask.shape.spec), self._filters.devices.ledger
        counted = self._counting.count(
            _nonzero(shape.spec),
            shape.rules.device_claims,
            lambda claim: ledger.allocation(claim.key_in(ask.key)),
        )
        for each in (shape, ask.shape):
            if each.rules is shape.rules and _counted(each) == counted:
                return each
        return self._new(shape.spec, counted)

    def retire_outdated(self) -> set[Shape]:
        """Devices or classes have changed. Returns the shapes whose asks must be counted again."""
        outdated = set()
        for shape in list(self.live):
            requests = (name for name, _ in shape.spec.requests)
            if shape.rules.device_claims or any("/" in name for name in requests):
                fresh = self._new(shape.spec)
                if (fresh.rules, _counted(fresh)) != (shape.rules, _counted(shape)):
                    outdated.add(shape)
                    self._forget(shape)
        return outdated

    def give(self, ask: Ask, shape: Shape) -> None:
        self.acquire(shape)
        self.release(ask.shape)
        ask.shape = shape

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
                self._forget(shape)
                del self.live[shape]
                self._filters.release(shape.rules)

    def _new(self, spec: ShapeSpec, counted: Counted | None = None) -> Shape:
        requests, rules = _nonzero(spec), self._compile(spec.constraints)
        if more := self._counting.extended_claims(requests, rules.device_claims):
            own, rules = rules, self._compile(spec.constraints + more)
            self._filters.release(own)
        if counted is None and rules.device_claims:
            counted = self._counting.count(requests, rules.device_claims)
        room, charges, mapped = counted or (requests, requests, requests)
        accelerated = any(is_accelerator(name) for name, _ in room)
        shape = Shape(spec, room, rules, charges, mapped, accelerated)
        self.unused[shape] = self.live[shape] = None
        return shape

    def _compile(self, constraints: bytes) -> Rules:
        try:
            return self._filters.compile(constraints)
        except ValueError as error:
            raise Refusal(f"bad constraints: {error}") from None

    def _forget(self, shape: Shape) -> None:
        if self.known.get(shape.spec) is shape:
            del self.known[shape.spec]


def _nonzero(spec: ShapeSpec) -> Amounts:
    return tuple(pair for pair in spec.requests if pair[1])


def _counted(shape: Shape) -> Counted:
    return Counted(shape.requests, shape.charges, shape.mapped)
