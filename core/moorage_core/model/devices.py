"""What a pod asks of devices, and what it is given. Quantities are in billionths."""

from collections.abc import Iterable

from moorage_api.quantity import format_nanos, parse_nanos
from moorage_api.v1 import constraints_pb2 as pb
from moorage_api.v1 import devices_pb2
from moorage_core.model.selectors import NodeSelector, Value
from moorage_core.model.tolerations import Toleration, read_toleration

MAX_DEVICES = 32  # in one allocation, as in Kubernetes
MAX_OPTIONS = 8

DeviceId = tuple[str, str, str]  # driver, pool and name


class CapacityRequest(Value, frozen=True):
    name: str
    amount: int
    in_percent: bool = False


class Option(Value, frozen=True):
    name: str  # as a result has it: `request`, or `request/option`
    device_class: str
    count: int  # zero is all that match
    selectors: tuple[str, ...] = ()
    admin_access: bool = False
    tolerations: tuple[Toleration, ...] = ()
    capacity: tuple[CapacityRequest, ...] = ()


class DeviceRequest(Value, frozen=True):
    options: tuple[Option, ...]
    resource: str = ""


class Constraint(Value, frozen=True):
    requests: tuple[str, ...]
    attribute: str
    distinct: bool

    def covers(self, option: Option) -> bool:
        names = option.name, option.name.partition("/")[0]
        return not self.requests or any(name in self.requests for name in names)


class ClaimSpec(Value, frozen=True):
    requests: tuple[DeviceRequest, ...]
    constraints: tuple[Constraint, ...] = ()

    @property
    def takes_any(self) -> bool:
        """Whether any whole devices of its classes will do."""
        plain = all(each.count and not (each.selectors or each.capacity) for each in self.options())
        return plain and not (self.constraints or any(each.options[1:] for each in self.requests))

    def options(self) -> Iterable[Option]:
        return (option for request in self.requests for option in request.options)


class DeviceClaim(Value, frozen=True):
    name: str
    spec: ClaimSpec
    key: str = ""
    takes_room: bool = True
    is_charged: bool = True

    def key_in(self, ask: str) -> str:
        return self.key or f"{ask}/{self.name}"


class Result(Value, frozen=True):
    request: str
    device: DeviceId
    admin_access: bool = False
    consumed: tuple[tuple[str, int], ...] | None = None  # None takes the whole device
    device_class: str = ""


class Allocation(Value, frozen=True):
    results: tuple[Result, ...]
    reach: tuple[NodeSelector, ...] = ()  # a node must match all of them to use it
    reserved_for: tuple[str, ...] = ()


class DeviceChoice(Value, frozen=True):
    claim: str
    key: str
    allocation: Allocation

    def message(self) -> devices_pb2.DeviceChoice:
        message = devices_pb2.DeviceChoice(claim=self.claim, key=self.key)
        for each in self.allocation.results:
            result = message.results.add(request=each.request, admin_access=each.admin_access)
            result.driver, result.pool, result.device = each.device
            result.device_class = each.device_class
            result.share = each.consumed is not None
            result.consumed.update({name: format_nanos(n) for name, n in each.consumed or ()})
        return message


def read_claims(messages: Iterable[pb.DeviceClaim]) -> tuple[DeviceClaim, ...]:
    """A claim that a pod names twice is one claim. Raises ValueError."""
    claims: dict[str, DeviceClaim] = {}
    for each in messages:
        if len(each.requests) > MAX_DEVICES:
            raise ValueError(f"device claim {each.name!r} has more than {MAX_DEVICES} requests")
        constraints = (
            Constraint(tuple(c.requests), c.attribute, c.distinct) for c in each.constraints
        )
        spec = ClaimSpec(tuple(map(_request, each.requests)), tuple(constraints))
        counted = not each.sharing, each.sharing != pb.DeviceClaim.SHARING_GUEST
        claim = DeviceClaim(each.name, spec, each.key, *counted)
        claims.setdefault(claim.key_in(""), claim)
    return tuple(claims.values())


def _request(message: pb.DeviceRequest) -> DeviceRequest:
    if not 0 < len(message.options) <= MAX_OPTIONS:
        raise ValueError(f"device request {message.name!r} needs 1 to {MAX_OPTIONS} options")
    options = (
        Option(
            f"{message.name}/{each.name}" if each.name else message.name,
            each.device_class,
            each.count,
            tuple(each.selectors),
            each.admin_access,
            tuple(map(read_toleration, each.tolerations)),
            tuple(map(_capacity, each.capacity)),
        )
        for each in message.options
    )
    return DeviceRequest(tuple(options), message.resource)


def _capacity(message: pb.CapacityRequest) -> CapacityRequest:
    if message.HasField("percent"):
        return CapacityRequest(message.name, message.percent, in_percent=True)
    if (amount := parse_nanos(message.quantity)) < 0:
        raise ValueError(f"the request for the capacity {message.name!r} is negative")
    return CapacityRequest(message.name, amount)
