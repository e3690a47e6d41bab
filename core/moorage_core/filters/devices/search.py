"""Devices for all of a pod's claims on one node, by backtracking."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from moorage_core.filters.devices.ledger import Ledger, Use
from moorage_core.filters.devices.objects import Consumed, Device, DeviceClass, Profile, qualified
from moorage_core.filters.devices.selections import Selection
from moorage_core.filters.taints import tolerates
from moorage_core.model.devices import MAX_DEVICES, Constraint, Option, Result


@dataclass(slots=True, eq=False)
class Want:
    """One option of one request, ready to be asked about nodes."""

    claim: int
    rank: int  # among its request's options
    option: Option
    device_class: DeviceClass
    selection: Selection
    constraints: tuple[Constraint, ...]
    _consumed: dict[Profile, Consumed | None] = field(default_factory=dict)

    def consumed(self, profile: Profile) -> Consumed | None:
        if profile not in self._consumed:
            self._consumed[profile] = profile.consumed(self.option.capacity)
        return self._consumed[profile]

    def result(self, device: Device) -> Result:
        share = self.consumed(device.profile) if device.profile.shareable else None
        return Result(
            self.option.name, device.id, self.option.admin_access, share, self.option.device_class
        )

    def could_have(self, device: Device, ledger: Ledger) -> bool:
        """Going by other pods alone."""
        option = self.option
        if device.taints and not all(tolerates(option.tolerations, t) for t in device.taints):
            return False
        if option.admin_access:
            return True
        if (use := ledger.use.get(device.id)) is not None:
            return use.leaves(device, self.consumed(device.profile) or ())
        return not device.counters or ledger.has_counters_for(device)


class Offer(NamedTuple):
    """What one node has for an option."""

    want: Want
    needed: int
    devices: Sequence[Device]


class Pick(NamedTuple):
    want: Want
    device: Device


class TooHard(Exception):
    """The search has taken all of its steps."""


class Search:
    """Requests go in their order, and so do options: the first answer has the earliest ones."""

    def __init__(self, ledger: Ledger, requests: Sequence[Sequence[Offer]]) -> None:
        self._ledger, self._requests = ledger, requests
        self._kinds: dict[Device, int] = {}
        self._kind_numbers: dict[Hashable, int] = {}
        self._picks: list[Pick] = []
        self._steps = 0

    def run(self, steps: int) -> list[Pick] | None:
        self._picks, self._steps = [], steps
        return self._picks if self._serve(0) else None

    def problem(self) -> Hashable:
        """It is equal for nodes whose devices differ only in their names."""
        numbers: dict[Hashable, int] = {}

        def number(name: Hashable) -> int:
            return numbers.setdefault(name, len(numbers))

        return tuple(
            (
                offer.want,
                offer.needed,
                *((number(d), self._traits(d, number)) for d in offer.devices),
            )
            for offers in self._requests
            for offer in offers
        )

    def _serve(self, request: int) -> bool:
        if request == len(self._requests):
            return True
        for want, count, devices in self._requests[request]:
            taken = sum(pick.want.claim == want.claim for pick in self._picks)
            if taken + count <= MAX_DEVICES and self._take(request, want, count, devices):
                return True
        return False

    def _take(self, request: int, want: Want, count: int, devices: Sequence[Device]) -> bool:
        if not count:
            return self._serve(request + 1)
        failed: set[Hashable] = set()
        for position in range(len(devices) - count + 1):
            device = devices[position]
            self._steps -= 1
            if self._steps < 0:
                raise TooHard
            # Where one device has failed, so would its like.
            if not self._allows(want, device) or (failed and self._likeness(device) in failed):
                continue
            self._picks.append(Pick(want, device))
            if self._take(request, want, count - 1, devices[position + 1 :]):
                return True
            self._picks.pop()
            failed.add(self._likeness(device))
        return False

    def _allows(self, want: Want, device: Device) -> bool:
        """Together with the earlier picks."""
        if not all(self._meets(want, each, device) for each in want.constraints):
            return False
        same = [pick.want for pick in self._picks if pick.device is device]
        admin = want.option.admin_access
        if any(w.claim == want.claim and (admin or w.option.admin_access) for w in same):
            return False
        if admin:
            return True
        use = self._ledger.use.get(device.id)
        if sharers := [each for each in same if not each.option.admin_access]:
            use = Use(0, 0, dict(use.consumed) if use else {})
            for each in sharers:
                use.count(each.result(device), 1)
            return use.leaves(device, want.consumed(device.profile) or ())
        return use is not None or not device.counters or self._has_counters(device)

    def _meets(self, want: Want, constraint: Constraint, device: Device) -> bool:
        if (value := _value(device, constraint)) is None:
            return False
        earlier = (
            _value(pick.device, constraint)
            for pick in self._picks
            if pick.want.claim == want.claim and constraint in pick.want.constraints
        )
        return all((each == value) != constraint.distinct for each in earlier)

    def _has_counters(self, device: Device) -> bool:
        use, wanted = self._ledger.use, dict(device.counters)
        picked = {d for want, d in self._picks if not want.option.admin_access and d.id not in use}
        for other in picked:
            for counter, amount in other.counters if other.id[:2] == device.id[:2] else ():
                if counter in wanted:
                    wanted[counter] += amount
        return all(self._ledger.left(device, counter) >= n for counter, n in wanted.items())

    def _likeness(self, device: Device) -> Hashable:
        if any(pick.device is device for pick in self._picks):
            return device
        if device not in self._kinds:
            traits = self._traits(device, lambda name: name)
            self._kinds[device] = self._kind_numbers.setdefault(traits, len(self._kind_numbers))
        return self._kinds[device]

    def _traits(self, device: Device, name: Callable[[Hashable], Hashable]) -> Hashable:
        """All that the search reads of a device."""
        offers = [offer for offers in self._requests for offer in offers]
        values = (_value(device, each) for offer in offers for each in offer.want.constraints)
        use, left = self._ledger.use.get(device.id), self._ledger.left
        return (
            device.profile,
            use and (use.whole, *use.consumed.items()),
            *(device in offer.devices for offer in offers),
            *(None if value is None else name(value) for value in values),
            *((name((device.id[:2], each)), left(device, each)) for each, _ in device.counters),
        )


def _value(device: Device, constraint: Constraint) -> Hashable:
    return device.attributes.get(qualified(constraint.attribute, device.id[0]))
