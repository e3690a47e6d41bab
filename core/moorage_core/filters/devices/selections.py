"""The devices that a class and some more selectors pick, kept for as long as anything asks."""

from collections import Counter
from functools import lru_cache
from weakref import WeakValueDictionary

from moorage_core.filters.bits import bump
from moorage_core.filters.devices.inventory import Inventory
from moorage_core.filters.devices.objects import ATTACHED, Device, DeviceClass, Profile
from moorage_core.filters.devices.selectors import Selector

_SELECTORS_KEPT = 1024


class Selection:
    def __init__(self, inventory: Inventory, driver: str, selectors: list[Selector]) -> None:
        self.selectors = selectors
        self.at: dict[str, tuple[Device, ...]] = {}
        self.profiles: dict[Profile, int] = {}  # how many devices have each
        self._sizes: dict[int, int] = {}  # how many nodes have so many
        self._inventory, self._driver, self._seen = inventory, driver, 0

    @property
    def attached(self) -> tuple[Device, ...]:
        return self.at.get(ATTACHED, ())

    @property
    def most_on_a_node(self) -> int:
        return max(self._sizes, default=0) + len(self.attached)

    def refresh(self) -> "Selection":
        inventory = self._inventory
        if self._seen != inventory.log.version:
            changed = inventory.log.since(self._seen)
            for place in self.at | inventory.at if changed is None else changed:
                self._count(place, self.at.pop(place, ()), -1)
                every = inventory.at.get(place, ())
                if picked := tuple(filter(self._picks, every)):
                    self.at[place] = every if len(picked) == len(every) else picked
                    self._count(place, picked, 1)
            self._seen = inventory.log.version
        return self

    def _picks(self, device: Device) -> bool:
        if self._driver and device.id[0] != self._driver:
            return False
        return all(selector.matches(device) for selector in self.selectors)

    def _count(self, place: str, devices: tuple[Device, ...], step: int) -> None:
        for profile, number in Counter(device.profile for device in devices).items():
            bump(self.profiles, profile, step * number)
        if devices and place != ATTACHED:
            bump(self._sizes, len(devices), step)


class Selections:
    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._known = WeakValueDictionary[tuple[str, ...], Selection]()
        self.selector = lru_cache(_SELECTORS_KEPT)(Selector)

    def summary(self) -> list[object]:
        """All that counting reads of them."""
        current = ((key, each.refresh()) for key, each in list(self._known.items()))
        return [(key, {*s.profiles}, s.most_on_a_node, bool(s.attached)) for key, s in current]

    def of(self, device_class: DeviceClass, more: tuple[str, ...] = ()) -> Selection:
        key = (device_class.driver, *device_class.selectors, *more)
        if (selection := self._known.get(key)) is None:
            selectors = [self.selector(text) for text in key[1:]]
            selection = self._known[key] = Selection(self._inventory, key[0], selectors)
        return selection.refresh()
