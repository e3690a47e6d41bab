"""A pod's devices as amounts, so that quota, topology and reservations can count them.

Room is the least that it could take on a node, since counting may only ever say "no". The charge
is the most. Once its devices are known, both are what it has.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from moorage_api.quantity import DEVICE_CLASS, share
from moorage_api.v1 import constraints_pb2
from moorage_api.v1 import devices_pb2 as pb
from moorage_core.filters.devices.classes import Classes
from moorage_core.filters.devices.inventory import Inventory
from moorage_core.filters.devices.objects import ATTACHED, Consumed, DeviceClass, Profile
from moorage_core.filters.devices.selections import Selection, Selections
from moorage_core.model import Amounts, Resource, amounts_of
from moorage_core.model.devices import Allocation, ClaimSpec, DeviceClaim, Option
from moorage_core.model.resource import add

_CLAIMS_KEPT = 4096


class Counted(NamedTuple):
    room: Amounts
    charges: Amounts  # in the queue file
    mapped: Amounts  # in a ClusterQueue


class Counting:
    def __init__(self, inventory: Inventory, selections: Selections, classes: Classes) -> None:
        self._inventory, self._selections, self._classes = inventory, selections, classes
        self._mappings: dict[str, pb.DeviceClassMapping] = {}
        self.served: dict[str, tuple[DeviceClass, ...]] = {}
        """The resources that a pod's plain request may need devices for, and the classes."""
        self._known: dict[ClaimSpec, tuple[Counted, list[Selection]]] = {}
        self._forgot = False
        self._summary: object = None

    def map(self, mappings: Iterable[pb.DeviceClassMapping]) -> None:
        before, self._mappings = self._mappings, {n: m for m in mappings for n in m.classes}
        self._forgot |= before != self._mappings

    def update(self) -> bool:
        """Follow the classes and devices. False if every count stays as it was."""
        classes = self._classes
        counted = {each: classes.is_counted(each) for each in classes.named.values()}
        summary, self._summary = self._summary, (counted, self._selections.summary())
        if summary == self._summary and not self._forgot:
            return False
        before = (self.served, {k: v[0] for k, v in self._known.items()})
        self.served = {
            name: stocked
            for name, serving in classes.serving.items()
            if (stocked := tuple(each for each in serving if classes.devices(each).at))
        }
        for each in classes.named.values():
            if classes.devices(each).at:
                self.served[DEVICE_CLASS + each.name] = (each,)
        self._known = {spec: self._unallocated(spec) for spec in self._known}
        forgot, self._forgot = self._forgot, False
        return forgot or before != (self.served, {k: v[0] for k, v in self._known.items()})

    def extended_claims(self, requests: Amounts, own: Iterable[DeviceClaim]) -> bytes:
        """Constraints that ask for the devices behind these requests: a claim for each protocol."""
        claims: dict[str, constraints_pb2.DeviceClaim] = {}
        given = {claim.name for claim in own}
        for name, amount in requests:
            for each in self.served.get(name, ()):
                if (claim := f"({each.protocol})") not in given:
                    asked = claims.setdefault(claim, constraints_pb2.DeviceClaim(name=claim))
                    resource = "" if name.startswith(DEVICE_CLASS) else name
                    request = asked.requests.add(name=name, resource=resource)
                    request.options.add(device_class=each.name, count=min(int(amount), 1 << 31))
        return constraints_pb2.Constraints(device_claims=claims.values()).SerializeToString()

    def count(
        self,
        requests: Amounts,
        claims: Iterable[DeviceClaim],
        allocation: Callable[[DeviceClaim], Allocation | None] = lambda _: None,
    ) -> Counted:
        # A request by a class's own name has become a claim like any other.
        given = {k: n for k, n in requests if not (k.startswith(DEVICE_CLASS) and k in self.served)}
        room, charges, mapped = dict(given), dict(given), Resource()
        add(mapped, ((self._mapped_name(name), amount) for name, amount in given.items()))
        for claim in claims:
            if (known := self._known.get(claim.spec)) is None:
                if len(self._known) >= _CLAIMS_KEPT:
                    self._known, self._forgot = {}, True
                known = self._known[claim.spec] = self._unallocated(claim.spec)
            counted = known[0]
            if held := allocation(claim):
                counted = self._allocated(claim.spec, held, counted)
            add(room, counted.room, claim.takes_room)
            add(charges, counted.charges, claim.is_charged)
            add(mapped, counted.mapped, claim.is_charged)
        return Counted(amounts_of(room), amounts_of(charges), amounts_of(mapped))

    def _mapped_name(self, resource: str) -> str:
        serving = (self._mappings.get(c.name) for c in self._classes.serving.get(resource, ()))
        return next((each.name for each in serving if each and not each.sources), resource)

    def _unallocated(self, spec: ClaimSpec) -> tuple[Counted, list[Selection]]:
        """The selections go with it, so that they are kept."""
        totals: tuple[Resource, Resource, Resource] = {}, {}, {}
        used: list[Selection] = []
        for request in (each for each in spec.requests if not each.resource):
            rooms, *costs = zip(*(self._option(o, used) for o in request.options), strict=True)
            add(totals[0], ((name, min(r.get(name, 0) for r in rooms)) for name in rooms[0]))
            for total, cost in zip(totals[1:], costs, strict=True):
                names = {name for each in cost for name in each}
                add(total, ((name, max(each.get(name, 0) for each in cost)) for name in names))
        return Counted(*map(amounts_of, totals)), used

    def _option(self, option: Option, used: list[Selection]) -> tuple[Resource, Resource, Resource]:
        if option.admin_access:
            return {}, {}, {}
        known, mapping = self._classes.named.get(option.device_class), None
        name, count = DEVICE_CLASS + option.device_class, option.count or 1
        sizes, room = [], Resource()
        parts: list[int] = []
        if known is not None:
            used.append(selection := self._selections.of(known, option.selectors))
            for profile, consumed in _consumptions(selection, option):
                sizes.append(size := _size(profile, consumed))
                parts.append(_part_of_gpu(known, profile, size[1]))
            if self._classes.is_counted(known):
                least = min((size[0] for size in sizes), default=1000)
                room[self._classes.counted_as(known)] = share(least) * count
            name, count = known.resource, option.count or selection.most_on_a_node or 1
        mapped = share(max((size[1] for size in sizes), default=1000)) * count
        charge = share(max(parts, default=1000)) * count
        if (mapping := self._mappings.get(option.device_class)) and mapping.sources:
            costs = self._costs(known, option, mapping, used) if known else ()
            return room, {name: charge}, {mapping.name: max(costs, default=0) * count}
        return room, {name: charge}, {mapping.name if mapping else name: mapped}

    def _costs(
        self, known: DeviceClass, option: Option, m: pb.DeviceClassMapping, used: list[Selection]
    ) -> Iterator[int]:
        """What each device that it could get takes of the mapping's counters or capacities."""
        for source in m.sources:
            more = (*option.selectors, *filter(None, [source.selector]))
            used.append(selection := self._selections.of(known, more))
            for profile, consumed in _consumptions(selection, option):
                amounts = [n for name, n in profile.counters if name == source.counter]
                if source.capacity and (capacity := profile.capacity(source.capacity)):
                    amounts = [
                        dict(consumed)[capacity.name] if profile.shareable else capacity.value
                    ]
                if source.driver in ("", profile.driver):
                    yield -(-sum(amounts) // 10**9)

    def _allocated(self, spec: ClaimSpec, allocation: Allocation, asked: Counted) -> Counted:
        """A ClusterQueue is charged what it admitted."""
        options = {o.name: o for r in spec.requests if not r.resource for o in r.options}
        room, charges = Resource(), Resource()
        for result in allocation.results:
            if result.admin_access or (option := options.get(result.request)) is None:
                continue
            known = self._classes.named.get(option.device_class)
            device, taken, charge = self._inventory.device(result.device), 1000, 1000
            if device and result.consumed is not None:
                taken, charge = _size(device.profile, result.consumed)
            if device and known:
                charge = _part_of_gpu(known, device.profile, charge)
            add(
                charges,
                [(known.resource if known else DEVICE_CLASS + option.device_class, share(charge))],
            )
            if known and device and device.place != ATTACHED and self._classes.is_counted(known):
                is_counted = device in self._classes.devices(known).at.get(device.place, ())
                add(room, [(self._classes.counted_as(known), share(taken))], is_counted)
        return Counted(amounts_of(room), amounts_of(charges), asked.mapped)


def _consumptions(selection: Selection, option: Option) -> Iterator[tuple[Profile, Consumed]]:
    for profile in selection.profiles:
        if (consumed := profile.consumed(option.capacity)) is not None:
            yield profile, consumed


def _part_of_gpu(known: DeviceClass, profile: Profile, thousandths: int) -> int:
    """A resource such as nvidia.com/mig-1g.10gb counts slices, and any other counts GPUs."""
    part = 1000 if "/mig-" in known.resource else profile.part
    return thousandths * part // 1000 or 1


def _size(profile: Profile, consumed: Consumed) -> tuple[int, int]:
    """Its room and its charge, in thousandths of the device."""
    return (profile.room(consumed), profile.charge(consumed)) if profile.shareable else (1000, 1000)
