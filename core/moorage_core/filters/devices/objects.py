"""Classes, slices and devices, read from their messages. Quantities are in billionths."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from sys import intern

from moorage_api.quantity import DEVICE_CLASS, parse_nanos
from moorage_api.v1 import devices_pb2 as pb
from moorage_core.filters.devices.cel_values import version_value
from moorage_core.model import Taint
from moorage_core.model.devices import Allocation, CapacityRequest, DeviceId, Result
from moorage_core.model.selectors import NodeSelector, Value, read_node_selector

ATTACHED = ""  # in place of a node's name, for devices that nodes reach over a network

# A version is bytes. A flag is in a tuple, or True would equal the number 1.
Attribute = str | int | bytes | tuple[bool]
Consumed = tuple[tuple[str, int], ...]
CounterId = tuple[str, str]  # the set, and the counter


class DeviceClass(Value, frozen=True):
    name: str
    selectors: tuple[str, ...]
    driver: str
    resource: str
    created: float
    protocol: str

    @classmethod
    def read(cls, m: pb.DeviceClass) -> "DeviceClass":
        resource = m.extended_resource or DEVICE_CLASS + m.name
        return cls(m.name, tuple(m.selectors), m.driver, resource, m.created, m.protocol)


class Capacity(Value, frozen=True):
    name: str  # as the driver spells it
    value: int
    default: int
    valid_values: tuple[int, ...] = ()
    least: int = 0
    most: int | None = None
    step: int = 0

    def rounded(self, asked: int) -> int | None:
        """What a share that asks for so much takes. None if the policy does not allow it."""
        if self.valid_values:
            return next((each for each in self.valid_values if each >= asked), None)
        amount = max(asked, self.least)
        amount += (self.least - amount) % self.step if self.step else 0
        return amount if self.most is None or amount <= self.most else None


class Profile(Value, frozen=True):
    """The sizes of a device, which many have in common."""

    driver: str
    shareable: bool
    capacities: tuple[Capacity, ...]
    counters: tuple[tuple[str, int], ...]  # by the counter's name, whatever its set
    part: int = 1000  # in thousandths of a GPU: less for a MIG slice

    def capacity(self, name: str) -> Capacity | None:
        name = qualified(name, self.driver)
        return next((c for c in self.capacities if qualified(c.name, self.driver) == name), None)

    def consumed(self, requests: Iterable[CapacityRequest]) -> Consumed | None:
        """Of each capacity. None if the device could never serve these."""
        amounts = {each.name: each.default for each in self.capacities}
        for request in requests:
            if (capacity := self.capacity(request.name)) is None:
                return None
            asked = capacity.value * request.amount // 100 if request.in_percent else request.amount
            amount = capacity.rounded(asked) if self.shareable else asked
            if amount is None or amount > capacity.value:
                return None
            amounts[capacity.name] = amount
        return tuple(amounts.items())

    def parts(self, consumed: Consumed) -> dict[str, int]:
        """In thousandths of each capacity, rounded down."""
        amounts = dict(consumed)
        sized = (each for each in self.capacities if each.value)
        return {c.name: min(1000 * amounts.get(c.name, 0) // c.value, 1000) for c in sized}

    def room(self, consumed: Consumed) -> int:
        """Thousandths of its memory, or else of its first capacity: they add up to one at most."""
        parts, memory = self.parts(consumed), self.capacity("memory")
        return parts.get(memory.name, 0) if memory else next(iter(parts.values()), 0)

    def charge(self, consumed: Consumed) -> int:
        """Thousandths of the capacity that it takes most of."""
        return max(max(self.parts(consumed).values(), default=1000), 1)


@dataclass(slots=True, eq=False, repr=False)
class Device:
    id: DeviceId
    place: str  # the name of its node, or `ATTACHED`
    node_selector: NodeSelector | None
    profile: Profile
    attributes: dict[str, Attribute]  # by qualified name
    counters: tuple[tuple[CounterId, int], ...]
    own_taints: tuple[Taint, ...]
    binds_to_node: bool
    has_binding_conditions: bool
    taints: tuple[Taint, ...] = ()  # with those that rules add

    def __repr__(self) -> str:
        return f"Device({'/'.join(self.id)})"


@dataclass(frozen=True, slots=True)
class Slice:
    pool: tuple[str, str]
    generation: int
    count: int
    devices: tuple[Device, ...]
    counters: dict[CounterId, int]

    @classmethod
    def read(cls, m: pb.DeviceSlice) -> "Slice":
        pool = intern(m.driver), m.pool
        devices = tuple(_device(pool, each) for each in m.devices)
        return cls(pool, m.generation, m.slice_count, devices, dict(_counters(m.counters)))


class TaintRule(Value, frozen=True):
    selector: DeviceId
    taint: Taint

    @classmethod
    def read(cls, m: pb.DeviceTaintRule) -> "TaintRule":
        return cls((m.driver, m.pool, m.device), Taint(m.taint.key, m.taint.value, m.taint.effect))

    def selects(self, device: Device) -> bool:
        return all(want in ("", has) for want, has in zip(self.selector, device.id, strict=True))


def read_allocation(m: pb.DeviceAllocation) -> Allocation:
    results = (
        Result(
            each.request,
            (intern(each.driver), each.pool, intern(each.device)),
            each.admin_access,
            _consumed(each.consumed) if each.share else None,
            each.device_class,
        )
        for each in m.results
    )
    reach = (read_node_selector(m.node_selector),) if m.HasField("node_selector") else ()
    return Allocation(tuple(results), reach, tuple(m.reserved_for))


def _consumed(amounts: Mapping[str, str]) -> Consumed:
    return tuple((name, _amount(amounts[name])) for name in sorted(amounts))


def qualified(name: str, driver: str) -> str:
    return name if "/" in name else f"{driver}/{name}"


def _device(pool: tuple[str, str], m: pb.Device) -> Device:
    driver, counters = pool[0], tuple(_counters(m.consumes))
    capacities = tuple(_capacity(name, m.capacity[name]) for name in sorted(m.capacity))
    by_name = tuple((name, amount) for (_, name), amount in counters)
    profile = m.attributes.get("profile", pb.DeviceAttribute()).text  # NVIDIA's, as in 3g.40gb
    part = 1000 * int(sevenths[1]) // 7 if (sevenths := re.match(r"([1-7])g\.", profile)) else 1000
    return Device(
        (*pool, intern(m.name)),
        m.node,
        read_node_selector(m.node_selector) if m.HasField("node_selector") else None,
        _one_copy(Profile(driver, m.shareable, capacities, by_name, part)),
        {intern(qualified(k, driver)): _attribute(v) for k, v in m.attributes.items()},
        counters,
        tuple(Taint(each.key, each.value, each.effect) for each in m.taints),
        m.binds_to_node,
        m.has_binding_conditions,
    )


@lru_cache(maxsize=4096)
def _one_copy(profile: Profile) -> Profile:
    return profile


def _attribute(m: pb.DeviceAttribute) -> Attribute:
    match m.WhichOneof("value"):
        case "number":
            return m.number
        case "flag":
            return (m.flag,)
        case "version":
            return version_value(m.version)
    return intern(m.text)


def _capacity(name: str, m: pb.DeviceCapacity) -> Capacity:
    return Capacity(
        name,
        _amount(m.value),
        _amount(m.default or m.value),
        tuple(sorted(map(_amount, m.valid_values))),
        _amount(m.min or "0"),
        _amount(m.max) if m.max else None,
        _amount(m.step or "0"),
    )


def _counters(sets: Iterable[pb.CounterSet]) -> Iterator[tuple[CounterId, int]]:
    for each in sets:
        for name in sorted(each.counters):
            yield (intern(each.name), intern(name)), _amount(each.counters[name])


@lru_cache(maxsize=4096)
def _amount(text: str) -> int:
    """The API server lets a quantity be negative, which would give a device out twice."""
    return max(parse_nanos(text), 0)
