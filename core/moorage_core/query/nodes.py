"""Nodes, one by one."""

from moorage_api.quantity import fractional, rounded_up
from moorage_api.v1 import query_pb2 as pb
from moorage_api.v1.scheduler_pb2 import Window
from moorage_core.engine import Engine
from moorage_core.model import Node, Partition, Resource
from moorage_core.model.resource import add
from moorage_core.query.lookup import node_used, schedulers
from moorage_core.query.paging import page_of
from moorage_core.query.slices import Sliced, batches, each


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
        not_ready=node.not_ready,
        reserved=is_reserved(node),
        capacity=rounded_up(node.capacity),
        used=rounded_up(used := node_used(node)),
        exact_used=fractional(used),
        pods=sum(not ask.hold for ask in node.asks.values()),
        maintenance=[Window(start=start, end=end) for start, end in sorted(node.windows)],
    )


def is_reserved(node: Node) -> bool:
    return node.room is not node.free


def node_state(node: Node, now: float) -> str:
    if node.windows and any(start <= now < end for start, end in node.windows):
        return "maintenance"
    if node.not_ready:
        return "not ready"
    return "cordoned" if node.unschedulable else "reserved" if is_reserved(node) else "open"


def cluster_used(partition: Partition) -> Sliced[Resource]:
    """What takes room on the nodes, whoever placed it."""
    total: Resource = {}
    for batch in batches(partition.nodes.values(), 100):
        for node in batch:
            add(total, node_used(node).items())
        yield
    return total
