"""Keeping devices for reserved pods, where counting cannot: they need particular ones."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from moorage_core.filters.bits import bump
from moorage_core.filters.devices.demand import Context, Demand
from moorage_core.filters.devices.objects import Device
from moorage_core.model import Ask
from moorage_core.model.constraints import Rules
from moorage_core.model.devices import DeviceClaim

Demands = Callable[[Iterable[DeviceClaim]], Sequence[Demand]]


class Reserved:
    def __init__(
        self,
        context: Context,
        unallocated: Callable[[Rules], Iterable[DeviceClaim]],
        demands: Demands,
    ) -> None:
        self._context, self._unallocated, self._demands = context, unallocated, demands
        self._on: dict[int, dict[Rules, int]] = {}

    def count(self, rules: Rules, index: int, step: int) -> None:
        bump(self._on.setdefault(index, {}), rules, step)
        if not self._on[index]:
            del self._on[index]

    def wanted_on(self, index: int) -> set[Device]:
        """What a newcomer should leave alone if it can."""
        waiting = (self._demands(self._unallocated(rules)) for rules in self._on.get(index, ()))
        return {device for each in waiting for d in each for device in self._wanted(d, index)}

    def conflicts(self, pod: Ask, reserved: Ask, nodes: int) -> int:
        one, other = (list(self._unallocated(each.shape.rules)) for each in (pod, reserved))
        if {each.key for each in one if each.key} & {each.key for each in other}:
            return -1
        counted = all(c.takes_room for c in (*one, *other)) and all(c.spec.takes_any for c in other)
        refused = 0
        for ours in self._demands(one):
            for theirs in self._demands(other):
                if ours.drivers().isdisjoint(theirs.drivers()):
                    continue
                if ours.is_attached and theirs.is_attached:
                    return -1
                both = nodes & ours.touches & theirs.touches
                if counted and self._are_alike(ours, theirs):
                    both &= ~(ours.plain & theirs.plain)
                refused |= both if nodes == -1 else self._in_the_way(pod, ours, theirs, both)
        return refused

    def _are_alike(self, one: Demand, other: Demand) -> bool:
        fewer, more = sorted(({w.device_class for w in d.wants} for d in (one, other)), key=len)
        return fewer <= more and all(map(self._context.classes.is_counted, more))

    def _in_the_way(self, pod: Ask, ours: Demand, theirs: Demand, nodes: int) -> int:
        """A lone pod may come if it can do without them. A gang might, but only with some pods."""
        is_lone, refused = not (pod.app and pod.app.managed), 0
        for index in _indexes(nodes & self._context.nodes.everyone):
            wanted, node = self._wanted(theirs, index), self._context.nodes.facts[index].name
            overlaps = not wanted.isdisjoint(ours.candidates(node, index))
            if overlaps and not (is_lone and ours.pick(node, index, avoiding=wanted) is not None):
                refused |= 1 << index
        return refused

    def _wanted(self, demand: Demand, index: int) -> set[Device]:
        """Those that it could get, and those that overlap them."""
        node = self._context.nodes.facts[index].name
        wanted = set(demand.candidates(node, index))
        counters = {(each.id[:2], counter) for each in wanted for counter, _ in each.counters}
        for device in self._context.inventory.at.get(node, ()) if counters else ():
            if any((device.id[:2], counter) in counters for counter, _ in device.counters):
                wanted.add(device)
        return wanted


def _indexes(nodes: int) -> Iterator[int]:
    while nodes:
        yield (index := nodes.bit_length() - 1)
        nodes ^= 1 << index
