"""Device classes, and the resource that each one's devices count as on a node."""

from moorage_api.quantity import DEVICE_CLASS
from moorage_core.filters.devices.inventory import Inventory
from moorage_core.filters.devices.objects import DeviceClass
from moorage_core.filters.devices.selections import Selection, Selections
from moorage_core.filters.nodes import NodeIndex
from moorage_core.model import Resource


class Classes:
    def __init__(self, nodes: NodeIndex, inventory: Inventory, selections: Selections) -> None:
        self.named: dict[str, DeviceClass] = {}
        self.serving: dict[str, list[DeviceClass]] = {}
        """For each resource, the newest class of each protocol."""
        self._nodes, self._inventory, self._selections = nodes, inventory, selections
        self._devices: dict[str, Selection] = {}
        self._outranked: dict[str, set[str]] = {}  # on these nodes another serves its resource

    def put(self, name: str, new: DeviceClass | None) -> None:
        for table in (self.named, self._devices, self._outranked):
            table.pop(name, None)
        if new is not None:
            self.named[name], self._devices[name] = new, self._selections.of(new)
            self._outranked[name] = set()
        newest: dict[tuple[str, str], DeviceClass] = {}
        for each in sorted(self.named.values(), key=lambda each: (-each.created, each.name)):
            newest.setdefault((each.resource, each.protocol), each)
        self.serving = {}
        for (resource, _), each in sorted(newest.items()):
            self.serving.setdefault(resource, []).append(each)

    def devices(self, device_class: DeviceClass) -> Selection:
        return self._devices[device_class.name].refresh()

    def counted_as(self, device_class: DeviceClass) -> str:
        serves = device_class in self.serving[device_class.resource]
        return device_class.resource if serves else DEVICE_CLASS + device_class.name

    def is_counted(self, device_class: DeviceClass) -> bool:
        """Whether the nodes' capacity has all of its devices, so that a claim can take room."""
        return not (self._outranked[device_class.name] or self.devices(device_class).attached)

    def provider(self, resource: str, node: str, index: int) -> DeviceClass | None:
        """A node that has the resource from a device plugin needs no class for it."""
        if resource in self._nodes.facts[index].extended:
            return None
        return next((c for c in self.serving.get(resource, ()) if self.count(c, node, index)), None)

    def count(self, device_class: DeviceClass, node: str, index: int) -> int:
        devices, selected = self.devices(device_class), self._inventory.selected
        attached = sum(selected(each.node_selector) >> index & 1 for each in devices.attached)
        return len(devices.at.get(node, ())) + attached

    def forget(self, node: str) -> None:
        for nodes in self._outranked.values():
            nodes.discard(node)

    def capacity(self, node: str, index: int) -> Resource:
        """What devices add to a node's own. It must be asked after each change."""
        total: Resource = {}
        self.forget(node)
        for each in self.named.values():
            name = self.counted_as(each)
            if name.startswith(DEVICE_CLASS):  # attached devices would count once for each node
                count = len(self.devices(each).at.get(node, ()))
            else:
                count = self.count(each, node, index)
            if count and name == each.resource and self.provider(name, node, index) != each:
                self._outranked[each.name].add(node)
            elif count:
                total[name] = count
        return total
