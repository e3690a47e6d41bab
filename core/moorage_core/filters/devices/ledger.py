"""Which devices are taken, and how much of each, by claims that are stored or only assumed."""

from dataclasses import dataclass, field

from moorage_core.filters.bits import bump
from moorage_core.filters.devices.inventory import Inventory, Pool
from moorage_core.filters.devices.log import Log
from moorage_core.filters.devices.objects import ATTACHED, Consumed, CounterId, Device
from moorage_core.filters.groups import Groups
from moorage_core.filters.requeue import Change, Waiters
from moorage_core.model.devices import Allocation, DeviceId, Result


@dataclass(slots=True)
class Use:
    results: int = 0
    whole: int = 0  # how many of them are no share
    consumed: dict[str, int] = field(default_factory=dict)

    def leaves(self, device: Device, wanted: Consumed) -> bool:
        """Whether there is room for another share."""
        if self.whole or not device.profile.shareable:
            return False
        pairs = zip(device.profile.capacities, wanted, strict=True)
        return all(self.consumed.get(name, 0) + more <= c.value for c, (name, more) in pairs)

    def count(self, result: Result, step: int) -> None:
        self.results += step
        self.whole += step * (result.consumed is None)
        for name, amount in result.consumed or ():
            self.consumed[name] = self.consumed.get(name, 0) + step * amount


@dataclass(slots=True)
class _Claim:
    stored: Allocation | None = None
    assumed: Allocation | None = None  # it lasts while a pod that uses it is placed
    users: int = 0
    counted: tuple[Result, ...] = ()


class Ledger:
    def __init__(self, inventory: Inventory, waiters: Waiters) -> None:
        self.use: dict[DeviceId, Use] = {}
        self.log = Log()  # of the places where that has changed
        self._inventory, self._waiters = inventory, waiters
        self._claims: dict[str, _Claim] = {}
        self._reserved: Groups[str, str] = Groups()  # the stored claims of each pod
        self._lifted: dict[str, int] = {}

    def allocation(self, key: str) -> Allocation | None:
        claim = self._claims.get(key)
        return (claim.stored or claim.assumed) if claim else None

    def free_part(self, device: Device) -> float:
        """From 0 to 1, by the capacity that is most used."""
        if (use := self.use.get(device.id)) is None:
            return 1
        if use.whole or not device.profile.shareable:
            return 0
        sized = (each for each in device.profile.capacities if each.value)
        return max(min((1 - use.consumed.get(c.name, 0) / c.value for c in sized), default=1), 0)

    def spent(self, pool: Pool) -> dict[CounterId, int]:
        """A device consumes its counters once, however many share it."""
        if pool.spent is None:
            pool.spent = {}
            for device in pool.devices.values():
                for counter, amount in device.counters if device.id in self.use else ():
                    pool.spent[counter] = pool.spent.get(counter, 0) + amount
        return pool.spent

    def left(self, device: Device, counter: CounterId) -> int:
        """Negative if the device's pool has no such counter."""
        pool = self._inventory.pools[device.id[:2]]
        return pool.counters.get(counter, -1) - self.spent(pool).get(counter, 0)

    def has_counters_for(self, device: Device) -> bool:
        """Whether its pool has enough left for it to come into use."""
        return all(self.left(device, counter) >= amount for counter, amount in device.counters)

    def store(self, key: str, new: Allocation | None) -> Allocation | None:
        """Returns what was there. Pods that are still placed keep what is removed."""
        claim = self._claims.setdefault(key, _Claim())
        old, claim.stored = claim.stored, new
        for pod in set(old.reserved_for if old else ()):
            self._reserved.remove(pod, key)
        for pod in new.reserved_for if new else ():
            self._reserved.add(pod, key)
        claim.assumed = new or old or claim.assumed
        self._settle(key)
        self._waiters.requeue((Change.DEVICES, key))
        return old

    def add_user(self, key: str, allocation: Allocation | None) -> None:
        claim = self._claims.setdefault(key, _Claim())
        claim.users += 1
        claim.assumed = claim.assumed or allocation
        self._settle(key)

    def remove_user(self, key: str) -> None:
        self._claims[key].users -= 1
        self._settle(key)
        if key not in self._claims:
            self._waiters.requeue((Change.DEVICES, key))

    def lift(self, pod: str, lifted: bool) -> None:
        """A transaction supposes that the pod has gone, and so have claims that only it had."""
        if (pod in self._lifted) != lifted:
            bump(self._lifted, pod, 1 if lifted else -1)
            for key in self._reserved[pod]:
                self._settle(key)

    def end_transaction(self) -> None:
        for pod in list(self._lifted):
            self.lift(pod, False)

    def _settle(self, key: str) -> None:
        claim = self._claims[key]
        stored = claim.stored
        if claim.users:
            allocation = stored or claim.assumed
        else:
            pods = stored.reserved_for if stored else ()
            allocation = None if pods and all(pod in self._lifted for pod in pods) else stored
            claim.assumed = None
            if stored is None:
                del self._claims[key]
        results = allocation.results if allocation else ()
        if results != claim.counted:
            for result in results:
                self._count(result, 1)
            for result in claim.counted:
                self._count(result, -1)
            claim.counted = results

    def _count(self, result: Result, step: int) -> None:
        if result.admin_access:
            return
        use = self.use.setdefault(result.device, Use())
        use.count(result, step)
        if not use.results:
            del self.use[result.device]
        if (device := self._inventory.device(result.device)) is None:
            return
        pool, places = self._inventory.pools[device.id[:2]], [device.place]
        if device.counters:
            pool.spent, places = None, list(pool.at)
        for place in places:
            self.log.add(place)
        if step < 0 and (device.place == ATTACHED or len(places) > 1):  # not just its own node
            self._waiters.requeue(Change.DEVICES)
