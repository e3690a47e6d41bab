"""The devices that drivers publish, by pool and by node."""

from dataclasses import dataclass, field

from moorage_core.filters.devices.log import Log
from moorage_core.filters.devices.objects import ATTACHED, CounterId, Device, Slice, TaintRule
from moorage_core.filters.node_affinity import in_any_term
from moorage_core.filters.nodes import NodeIndex
from moorage_core.model.devices import DeviceId
from moorage_core.model.selectors import NodeSelector


@dataclass(slots=True, eq=False)
class Pool:
    slices: dict[str, Slice] = field(default_factory=dict)
    # These follow from its newest generation.
    devices: dict[str, Device] = field(default_factory=dict)
    counters: dict[CounterId, int] = field(default_factory=dict)
    at: dict[str, list[Device]] = field(default_factory=dict)
    is_complete: bool = True
    spent: dict[CounterId, int] | None = None  # the ledger's sums, until they change


class Inventory:
    def __init__(self, nodes: NodeIndex) -> None:
        self.pools: dict[tuple[str, str], Pool] = {}
        self.at: dict[str, tuple[Device, ...]] = {}
        """By the name of their node, which need not be known yet, or under `ATTACHED`."""
        self.log = Log()  # of the places whose devices, or whose node, changed
        self._nodes = nodes
        self._pool_of: dict[str, tuple[str, str]] = {}
        self._pools_at: dict[str, dict[tuple[str, str], Pool]] = {}
        self._rules: dict[str, TaintRule] = {}

    def device(self, id: DeviceId) -> Device | None:
        pool = self.pools.get(id[:2])
        return pool.devices.get(id[2]) if pool else None

    def selected(self, selector: NodeSelector | None) -> int:
        nodes = self._nodes
        return nodes.everyone if selector is None else nodes.remember(selector, in_any_term)

    def is_complete_on(self, node: str, index: int) -> bool:
        """Whether every pool that the node reaches has all of its slices."""
        attached = (p for p in self._pools_at.get(ATTACHED, {}).values() if not p.is_complete)
        selectors = {device.node_selector for pool in attached for device in pool.at[ATTACHED]}
        if any(self.selected(each) >> index & 1 for each in selectors):
            return False
        return all(pool.is_complete for pool in self._pools_at.get(node, {}).values())

    def put_slice(self, name: str, new: Slice | None) -> list[str]:
        """Returns the places that have changed."""
        keys = []
        if (old := self._pool_of.pop(name, None)) is not None:
            del self.pools[old].slices[name]
            keys.append(old)
        if new is not None:
            self._pool_of[name] = new.pool
            self.pools.setdefault(new.pool, Pool()).slices[name] = new
            keys.append(new.pool)
        return [place for key in dict.fromkeys(keys) for place in self._rebuild(key)]

    def put_rule(self, name: str, new: TaintRule | None) -> list[str]:
        rules = [each for each in (self._rules.pop(name, None), new) if each]
        if new is not None:
            self._rules[name] = new
        keys = [
            key
            for key, pool in self.pools.items()
            if any(rule.selects(device) for rule in rules for device in pool.devices.values())
        ]
        return [place for key in keys for place in self._rebuild(key)]

    def _rebuild(self, key: tuple[str, str]) -> list[str]:
        pool = self.pools[key]
        before = pool.at
        newest = max((each.generation for each in pool.slices.values()), default=0)
        slices = [s for _, s in sorted(pool.slices.items()) if s.generation == newest]
        devices = [device for each in slices for device in each.devices]
        pool.devices, pool.at, pool.spent = {device.id[2]: device for device in devices}, {}, None
        pool.counters = {name: n for each in slices for name, n in each.counters.items()}
        pool.is_complete = all(len(slices) >= each.count for each in slices)
        # With a name given twice, it is unclear which device an allocation means.
        for device in devices if len(devices) == len(pool.devices) else ():
            ruled = (rule.taint for rule in self._rules.values() if rule.selects(device))
            barring = (t for t in (*device.own_taints, *ruled) if t.effect in _BARRING)
            device.taints = tuple(barring)
            pool.at.setdefault(device.place, []).append(device)
        if not pool.slices:
            del self.pools[key]
        places = list(before | pool.at)
        for place in places:
            self._refile(place, key, pool)
        return places

    def _refile(self, place: str, key: tuple[str, str], pool: Pool) -> None:
        pools = self._pools_at.pop(place, {})
        pools.pop(key, None)
        self.at.pop(place, None)
        if place in pool.at:
            pools[key] = pool
        if pools:
            self._pools_at[place] = pools
            self.at[place] = tuple(each for key in sorted(pools) for each in pools[key].at[place])
        self.log.add(place)


_BARRING = ("NoSchedule", "NoExecute")
