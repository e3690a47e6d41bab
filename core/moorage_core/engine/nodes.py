"""Nodes come, change and go."""

from dataclasses import dataclass

from moorage_core.actions.allocate import Allocate
from moorage_core.actions.maintenance import Maintenance
from moorage_core.cluster.cluster import Cluster
from moorage_core.cluster.ranking import MAX_NODES
from moorage_core.engine import commands as cmd
from moorage_core.engine.pods import Pods
from moorage_core.model import Node, Resource
from moorage_core.model.decisions import NodeAccepted, ReleaseCause
from moorage_core.model.errors import Refusal
from moorage_core.model.resource import add, fault_in
from moorage_core.pending.order import Order
from moorage_core.placement.timeline import Timeline


@dataclass(slots=True, eq=False)
class Nodes:
    _cluster: Cluster
    _timeline: Timeline
    _allocate: Allocate
    _pods: Pods
    _order: Order
    _maintenance: Maintenance
    _instance_type_label: str

    def add(self, command: cmd.AddNode) -> None:
        partition = self._cluster.partition
        uid = command.uid or command.name
        if not command.name:
            raise Refusal("a node needs a name")
        if uid in partition.nodes or command.name in partition.nodes_by_name:
            raise Refusal(f"node {command.name!r} is known already")
        if len(partition.nodes) >= MAX_NODES:
            raise Refusal(f"a partition holds at most {MAX_NODES} nodes")
        node = Node(uid, command.name, _checked(command.capacity), command.labels, command.taints)
        node.advertised = node.capacity
        node.unschedulable, node.not_ready = command.unschedulable, command.not_ready
        node.instance_type = node.labels.get(self._instance_type_label, "")
        partition.nodes[uid] = node
        self._count(node, 1)
        self._cluster.nodes.add(node)
        self._add_devices(node)
        self._maintenance.put(node, command.windows)
        self._report(node)
        self._cluster.emit(NodeAccepted(self._cluster.name, uid))
        self._pods.node_arrived(node)

    def update(self, command: cmd.UpdateNode) -> None:
        node = self._cluster.partition.nodes.get(command.uid)
        if node is None:
            raise Refusal(f"there is no node {command.uid!r}")
        before, place = _terms(node), _place(node)
        if command.capacity is not None and command.capacity != node.advertised:
            node.advertised = _checked(command.capacity)
            self._resize(node, node.advertised)
        if command.labels is not None:
            node.labels = command.labels
            node.instance_type = node.labels.get(self._instance_type_label, "")
        if command.taints is not None:
            node.taints = command.taints
        if command.unschedulable is not None:
            node.unschedulable = command.unschedulable
        if command.not_ready is not None:
            node.not_ready = command.not_ready
        if command.windows is not None and command.windows != node.windows:
            self._maintenance.put(node, command.windows)
        moved = place != _place(node)
        if moved or before != _terms(node):
            self._cluster.nodes.described(node)
            self.follow(node, moved)

    def follow(self, node: Node, moved: bool = False) -> None:
        """The node or its devices have changed, and with them what may be there."""
        self._add_devices(node)
        self._report(node)
        self._allocate.node_changed(node)
        self._pods.review_holds(node, moved)
        self._timeline.node_changed(node, moved)

    def remove(self, command: cmd.RemoveNode) -> None:
        node = self._cluster.partition.nodes.pop(command.uid, None)
        if node is None:
            return
        node.removed = True
        self._timeline.node_changed(node)
        self._allocate.node_changed(node)
        while node.asks:  # dropping one ask may take others with it
            ask = next(reversed(node.asks.values()))
            if ask.hold:
                self._pods.review_holds(node)
            elif command.keep_asks:
                self._pods.strand(ask, node.name)
            else:
                message = f"node {node.name} was removed"
                self._pods.drop(ask, ReleaseCause.NODE_REMOVED, message, replace=True)
        self._count(node, -1)
        self._maintenance.put(node, ())
        self._cluster.nodes.remove(node)
        self._cluster.filters.devices.classes.forget(node.name)
        self._cluster.changes.devices = True
        self._cluster.changes.version += 1

    def _report(self, node: Node) -> None:
        changes = self._cluster.changes
        changes.grown[node] = changes.raised[node] = None
        changes.version += 1

    def _add_devices(self, node: Node) -> None:
        cluster, classes = self._cluster, self._cluster.filters.devices.classes
        if classes.named or node.capacity is not node.advertised:
            capacity = node.advertised | classes.capacity(node.name, node.index)
            cluster.changes.devices = True
            if capacity != node.capacity:
                self._resize(node, capacity)
                cluster.nodes.described(node)

    def _resize(self, node: Node, capacity: Resource) -> None:
        """A node that shrinks evicts nothing."""
        self._count(node, -1)
        for name in (*node.capacity, *(name for name in capacity if name not in node.capacity)):
            change = capacity.get(name, 0) - node.capacity.get(name, 0)
            node.free[name] = node.free.get(name, 0) + change
        node.capacity = capacity
        self._count(node, 1)

    def _count(self, node: Node, times: int) -> None:
        add(self._cluster.partition.capacity, node.capacity.items(), times)
        self._order.capacity_changed()


def _terms(node: Node) -> tuple[object, ...]:
    return node.capacity, node.taints, node.unschedulable, node.windows


def _place(node: Node) -> tuple[dict[str, str], bool]:
    """All that a topology reads."""
    return node.labels, node.not_ready


def _checked(capacity: Resource) -> Resource:
    if fault := fault_in(capacity.items()):
        raise Refusal(fault)
    return capacity
