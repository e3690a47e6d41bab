"""The node stream's requests as commands."""

from moorage_api.si import si_pb2 as si
from moorage_core.engine.commands import AddNode, Command, RemoveNode, UpdateNode
from moorage_core.model import Partition
from moorage_core.server.duplex import BadItem, shared_keys
from moorage_core.server.si.manager import Manager
from moorage_core.server.si.resources import resource_of

PARTITION_ATTRIBUTE = "si/node-partition"
INSTANCE_TYPE_ATTRIBUTE = "si/instance-type"

_CREATIONS = (si.NodeInfo.CREATE, si.NodeInfo.CREATE_DRAIN)


def apply_node(manager: Manager, node: si.NodeInfo, now: float) -> None:
    attributes = shared_keys(node.attributes)
    partition = manager.partition(attributes.get(PARTITION_ATTRIBUTE, ""))
    if instance_type := attributes.get(INSTANCE_TYPE_ATTRIBUTE):
        attributes[manager.engine.instance_type_label] = instance_type
    # The interface answers only creations, so a change to an unknown node passes in silence.
    if node.action in _CREATIONS or node.nodeID in partition.nodes:
        manager.engine.apply(_command(node, attributes, partition), now)


def _command(node: si.NodeInfo, attributes: dict[str, str], partition: Partition) -> Command:
    id, action, name = node.nodeID, node.action, partition.name
    if action in _CREATIONS:
        drained = action == si.NodeInfo.CREATE_DRAIN
        capacity = resource_of(node.schedulableResource)
        return AddNode(id, capacity, labels=attributes, unschedulable=drained, partition=name)
    if action == si.NodeInfo.UPDATE:
        resized = node.HasField("schedulableResource")
        return UpdateNode(
            id, resource_of(node.schedulableResource) if resized else None, partition=name
        )
    if action in (si.NodeInfo.DRAIN_NODE, si.NodeInfo.DRAIN_TO_SCHEDULABLE):
        return UpdateNode(id, unschedulable=action == si.NodeInfo.DRAIN_NODE, partition=name)
    if action == si.NodeInfo.DECOMISSION:
        return RemoveNode(id, partition=name)
    raise BadItem(f"unknown node action {action}")
