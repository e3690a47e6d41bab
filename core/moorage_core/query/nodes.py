"""Nodes, one by one and as a map."""

from operator import attrgetter

from msgspec import Struct

from moorage_api.quantity import fractional, rounded_up
from moorage_api.v1 import query_pb2 as pb
from moorage_core.engine import Engine
from moorage_core.model import Node, Partition, Resource
from moorage_core.model.resource import add
from moorage_core.query.lookup import node_used, schedulers
from moorage_core.query.paging import page_of
from moorage_core.query.slices import Sliced, batches, each


class NodeMap(Struct):
    """Columns instead of rows, which keeps 5,000 nodes to about 100 kB."""

    partition: str
    names: list[str] = []
    # How full each node is; -1 if it has none of the resource.
    percent: list[int] = []
    # Positions in the two lists above.
    reserved: list[int] = []
    cordoned: list[int] = []


def list_nodes(engine: Engine, request: pb.ListNodesRequest) -> Sliced[pb.ListNodesResponse]:
    partitions = [s.partition for s in schedulers(engine, request.partition)]
    nodes = [(each.name, node) for each in partitions for node in each.nodes.values()]
    page = yield from page_of(nodes, lambda item: (item[0], 0.0, item[1].name), request.page)
    infos = yield from each(page.items, lambda item: node_info(*item))
    return pb.ListNodesResponse(nodes=infos, next_token=page.next_token)


def node_info(partition: str, node: Node) -> pb.NodeInfo:
    return pb.NodeInfo(
        partition=partition,
        id=node.uid,
        name=node.name,
        instance_type=node.instance_type,
        schedulable=not node.unschedulable,
        reserved=is_reserved(node),
        capacity=rounded_up(node.capacity),
        used=rounded_up(used := node_used(node)),
        exact_used=fractional(used),
        pods=sum(not ask.hold for ask in node.asks.values()),
    )


def is_reserved(node: Node) -> bool:
    return node.room is not node.free


def node_map(partition: Partition, resource: str) -> Sliced[NodeMap]:
    """With no resource named, each node shows the one that is fullest on it."""
    result = NodeMap(partition.name)
    for batch in batches(sorted(partition.nodes.values(), key=attrgetter("name"))):
        for node in batch:
            if node.unschedulable:
                result.cordoned.append(len(result.names))
            elif is_reserved(node):
                result.reserved.append(len(result.names))
            result.names.append(node.name)
            names = [resource] if resource else node.capacity
            result.percent.append(max((_percent(node, name) for name in names), default=-1))
        yield
    return result


def cluster_used(partition: Partition) -> Sliced[Resource]:
    """What takes room on the nodes, whoever placed it."""
    total: Resource = {}
    for batch in batches(partition.nodes.values(), 100):
        for node in batch:
            add(total, node_used(node).items())
        yield
    return total


def _percent(node: Node, resource: str) -> int:
    """Rounded up, so that only a node that holds none of it shows as idle."""
    capacity = node.capacity.get(resource, 0)
    return 100 - int(100 * node.free.get(resource, 0) // capacity) if capacity else -1
