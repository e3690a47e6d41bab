"""Free volumes, pooled by what they offer, so that a claim is not tried on each one."""

from collections.abc import Container, Iterable

from moorage_core.filters import node_affinity
from moorage_core.filters.bits import NodeCounter
from moorage_core.filters.groups import Groups
from moorage_core.filters.nodes import NodeIndex
from moorage_core.filters.volumes.objects import Traits, Volume
from moorage_core.model.selectors import NodeSelector


def reach(nodes: NodeIndex, terms: NodeSelector) -> int:
    return nodes.remember(terms, node_affinity.in_any_term)


class Pool:
    """Volumes that differ only in their names, their labels and the nodes that reach them."""

    def __init__(self, nodes: NodeIndex, offers: Traits, volumes: Iterable[Volume] = ()) -> None:
        self.offers = offers
        self.volumes = {volume.name: volume for volume in volumes}
        self._nodes = nodes
        self._version = -1  # Nothing is located until a claim asks.
        self._stock = NodeCounter()
        self._local: Groups[int, str] = Groups()
        self._wide: dict[NodeSelector, dict[str, None]] = {}

    def add(self, volume: Volume) -> None:
        self.volumes[volume.name] = volume
        if self._version == self._nodes.version:
            self._locate(volume)

    def remove(self, volume: Volume) -> None:
        del self.volumes[volume.name]
        if self._version != self._nodes.version:
            return
        nodes = reach(self._nodes, volume.reach)
        self._stock.decrement(nodes)
        if nodes.bit_count() == 1:
            self._local.remove(nodes.bit_length() - 1, volume.name)
        elif nodes:
            del self._wide[volume.reach][volume.name]
            if not self._wide[volume.reach]:
                del self._wide[volume.reach]

    def stock(self) -> NodeCounter:
        """How many of the volumes each node reaches. The caller may change the result."""
        self._refresh()
        return self._stock.copy()

    def pick(self, index: int, taken: Container[str]) -> str:
        """A volume in the node's reach, or an empty string."""
        self._refresh()
        groups: list[Iterable[str]] = [self._local[index]]
        groups += (g for terms, g in self._wide.items() if reach(self._nodes, terms) >> index & 1)
        return next((name for group in groups for name in group if name not in taken), "")

    def _refresh(self) -> None:
        if self._version != self._nodes.version:
            self._version = self._nodes.version
            self._stock, self._local, self._wide = NodeCounter(), Groups(), {}
            for volume in self.volumes.values():
                self._locate(volume)

    def _locate(self, volume: Volume) -> None:
        nodes = reach(self._nodes, volume.reach)
        self._stock.increment(nodes)
        if nodes.bit_count() == 1:
            self._local.add(nodes.bit_length() - 1, volume.name)
        elif nodes:
            self._wide.setdefault(volume.reach, {})[volume.name] = None


class FreeVolumes:
    def __init__(self, nodes: NodeIndex) -> None:
        self.volumes: dict[str, Volume] = {}
        self._nodes = nodes
        self._pools: dict[str, dict[Traits, Pool]] = {}

    def pools(self, storage_class: str) -> Iterable[Pool]:
        return self._pools.get(storage_class, {}).values()

    def add(self, volume: Volume) -> None:
        self.volumes[volume.name] = volume
        pools = self._pools.setdefault(volume.offers.storage_class, {})
        if volume.offers not in pools:
            pools[volume.offers] = Pool(self._nodes, volume.offers)
        pools[volume.offers].add(volume)

    def discard(self, name: str) -> None:
        if (volume := self.volumes.pop(name, None)) is None:
            return
        pools = self._pools[volume.offers.storage_class]
        pools[volume.offers].remove(volume)
        if not pools[volume.offers].volumes:
            del pools[volume.offers]
        if not pools:
            del self._pools[volume.offers.storage_class]
