"""Nodes come, change and go."""

from __future__ import annotations

from typing import TYPE_CHECKING

from moorage_core.cluster.node_order import MAX_NODES
from moorage_core.engine import commands as cmd
from moorage_core.model import AskState, Node, Resource
from moorage_core.model.decisions import NodeAccepted, ReleaseCause
from moorage_core.model.errors import Refusal
from moorage_core.model.resource import add, fault_in

if TYPE_CHECKING:
    from moorage_core.engine.scheduler import Scheduler


class Nodes:
    def __init__(self, s: Scheduler) -> None:
        self._s = s
        self._partition = s.partition
        s.partition.nodes_by_name = s.room.by_name

    def add(self, command: cmd.AddNode) -> None:
        s, partition = self._s, self._partition
        uid = command.uid or command.name
        if not command.name:
            raise Refusal("a node needs a name")
        if uid in partition.nodes or command.name in partition.nodes_by_name:
            raise Refusal(f"node {command.name!r} is known already")
        if len(partition.nodes) >= MAX_NODES:
            raise Refusal(f"a partition holds at most {MAX_NODES} nodes")
        node = Node(uid, command.name, _checked(command.capacity), command.labels, command.taints)
        node.unschedulable = command.unschedulable
        node.instance_type = node.labels.get(s.instance_type_label, "")
        partition.nodes[uid] = node
        self._count(node, 1)
        s.room.add_node(node)
        s.emit(NodeAccepted(s.name, uid))
        s.asks.node_arrived(node)

    def update(self, command: cmd.UpdateNode) -> None:
        s = self._s
        node = self._partition.nodes.get(command.uid)
        if node is None:
            raise Refusal(f"there is no node {command.uid!r}")
        before = (node.capacity, node.labels, node.taints, node.unschedulable)
        if command.capacity is not None and command.capacity != node.capacity:
            self._resize(node, _checked(command.capacity))
        if command.labels is not None:
            node.labels = command.labels
            node.instance_type = node.labels.get(s.instance_type_label, "")
        if command.taints is not None:
            node.taints = command.taints
        if command.unschedulable is not None:
            node.unschedulable = command.unschedulable
        if before != (node.capacity, node.labels, node.taints, node.unschedulable):
            s.room.node_changed(node)
            s.binder.node_changed(node)
            s.holds.node_changed(node)
            s.reservations.node_changed(node)

    def remove(self, command: cmd.RemoveNode) -> None:
        s = self._s
        node = self._partition.nodes.pop(command.uid, None)
        if node is None:
            return
        node.removed = True
        s.reservations.node_changed(node)
        while node.asks:  # dropping one ask may take others with it
            ask = next(reversed(node.asks.values()))
            if ask.state is AskState.PLACED:  # nobody has heard of the placement
                s.binder.retract(ask)
            elif ask.hold:
                s.holds.move(ask)
            elif command.keep_asks:
                s.asks.strand(ask, node.name)
            else:
                message = f"node {node.name} was removed"
                s.asks.drop(ask, ReleaseCause.NODE_REMOVED, message, replace=True)
        self._count(node, -1)
        s.room.remove_node(node)

    def _resize(self, node: Node, capacity: Resource) -> None:
        """A node that shrinks evicts nothing."""
        self._count(node, -1)
        for name in (*node.capacity, *(name for name in capacity if name not in node.capacity)):
            change = capacity.get(name, 0) - node.capacity.get(name, 0)
            node.free[name] = node.free.get(name, 0) + change
        node.capacity = capacity
        self._count(node, 1)

    def _count(self, node: Node, times: int) -> None:
        add(self._partition.capacity, node.capacity.items(), times)
        self._s.order.capacity_changed()


def _checked(capacity: Resource) -> Resource:
    if fault := fault_in(capacity.items()):
        raise Refusal(fault)
    return capacity
