"""The sizes of the pods with accelerators that the cluster has seen, and how common each is."""

from collections.abc import Hashable
from dataclasses import dataclass
from heapq import nlargest
from math import ceil
from typing import NamedTuple

from moorage_core.filters.devices.classes import Classes
from moorage_core.filters.devices.objects import Profile
from moorage_core.model import Shape
from moorage_core.model.devices import CapacityRequest
from moorage_core.model.resource import is_accelerator

WHOLE = 1000  # shares of a device are in thousandths
NEVER = WHOLE + 1

COMMONEST = 64  # of each accelerator, so many sizes count
_KEPT = 1024
_HALF_LIFE = 10_000  # in pods


class Size(NamedTuple):
    """What a pod takes of one node."""

    cpu: float
    memory: float
    resource: str = ""
    devices: int = 0
    capacity: tuple[CapacityRequest, ...] = ()  # what it asks of each device, if not all

    def share_of(self, profile: Profile | None) -> int:
        """So many GiB are a larger part of one model than of another."""
        if profile is None:
            return WHOLE
        consumed = profile.consumed(self.capacity)
        return NEVER if consumed is None else profile.charge(consumed)


def size_of(shape: Shape, classes: Classes) -> Size:
    requests = dict(shape.requests)
    cpu, memory = requests.get("cpu", 0), requests.get("memory", 0)
    if not shape.wants_accelerator:
        return Size(cpu, memory)
    resource = next(filter(is_accelerator, requests))
    for claim in shape.rules.device_claims:
        for option in claim.spec.options():
            known = classes.named.get(option.device_class)
            if option.capacity and known and known.resource == resource:
                return Size(cpu, memory, resource, option.count or 1, option.capacity)
    return Size(cpu, memory, resource, ceil(requests[resource]))


@dataclass(slots=True)
class Seen:
    size: Size
    constraints: bytes  # of the first such pod. They say which nodes suit it.
    pods: float = 0


class Sizes:
    def __init__(self) -> None:
        self.total = 0
        self.has_news = False  # a size has come that is sure to be among the commonest
        self._seen: dict[Hashable, Seen] = {}

    def count(self, size: Size, shape: Shape) -> None:
        """Pods whose CPU and memory differ by a few percent are of one size."""
        key = _roughly(size.cpu), _roughly(size.memory), size[2:], shape.rules.node
        key_and_devices = key, tuple(claim.spec for claim in shape.rules.device_claims)
        if (seen := self._seen.get(key_and_devices)) is None:
            if len(self._seen) >= _KEPT:
                items = self._seen.items()
                self._seen = dict(nlargest(_KEPT // 2, items, key=lambda item: item[1].pods))
            self.has_news |= len(self._seen) < COMMONEST
            seen = self._seen[key_and_devices] = Seen(size, shape.rules.source)
        seen.pods += 1
        self.total += 1
        if not self.total % _HALF_LIFE:
            for each in self._seen.values():
                each.pods /= 2
            self._seen = {key: each for key, each in self._seen.items() if each.pods >= 0.25}

    def commonest(self) -> dict[str, list[Seen]]:
        """For each accelerator, those that have asked for the most devices."""
        found: dict[str, list[Seen]] = {}
        for each in sorted(self._seen.values(), key=lambda each: -each.pods * each.size.devices):
            if len(sizes := found.setdefault(each.size.resource, [])) < COMMONEST:
                sizes.append(each)
        return found


def _roughly(amount: float) -> int:
    dropped = max(int(amount).bit_length() - 5, 0)
    return int(amount) >> dropped << dropped
