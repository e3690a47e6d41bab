"""Nodes, and how many are how full."""

from collections import defaultdict

from moorage_core.model import Node, Partition, Resource
from moorage_core.model.resource import add
from moorage_core.query.lookup import node_used
from moorage_core.query.nodes import is_reserved
from moorage_core.query.slices import Sliced
from moorage_core.server.http.yunikorn.applications import allocation, foreign_allocation
from moorage_core.server.http.yunikorn.fields import Fields, if_set, percent, resource
from moorage_core.server.http.yunikorn.lists import Pieces, with_lists

BUCKETS = 10


def node(subject: Node) -> Pieces:
    asks = list(subject.asks.values())
    allocated, occupied = _shares(subject)
    fields = {
        "nodeID": subject.name,
        "schedulable": not subject.unschedulable,
        "isReserved": is_reserved(subject),
    } | if_set(
        hostName=subject.labels.get("si.io/hostname", subject.name),
        rackName=subject.labels.get("si.io/rackname"),
        attributes=subject.labels,
        capacity=resource(subject.capacity),
        allocated=resource(allocated),
        occupied=resource(occupied),
        available=resource(dict.fromkeys(subject.capacity, 0) | subject.free),
        utilized=percent(allocated, subject.capacity),
    )
    return with_lists(
        fields, allocations=map(allocation, asks), foreignAllocations=map(foreign_allocation, asks)
    )


def utilizations(partition: Partition) -> Sliced[Fields]:
    names: dict[str, list[list[str]]] = defaultdict(lambda: [[] for _ in range(BUCKETS)])
    for subject in list(partition.nodes.values()):
        allocated = dict.fromkeys(subject.capacity, 0) | _shares(subject)[0]
        for kind, share in percent(allocated, subject.capacity).items():
            # 10% belongs to the first bucket and 11% to the second.
            names[kind][min(max(share - 1, 0) // 10, BUCKETS - 1)].append(subject.name)
        yield
    rows = {kind: [_bucket(*pair) for pair in enumerate(each)] for kind, each in names.items()}
    return if_set(utilizations=[{"type": kind, "utilization": row} for kind, row in rows.items()])


def _bucket(index: int, names: list[str]) -> Fields:
    label = f"{index * 10}-{index * 10 + 10}%"
    return if_set(bucketName=label, numOfNodes=len(names), nodeNames=names)


def _shares(subject: Node) -> tuple[Resource, Resource]:
    """What Moorage placed on the node, and what other schedulers did."""
    occupied: Resource = {}
    for ask in subject.asks.values():
        if ask.app is None:
            add(occupied, ask.shape.requests)
    allocated = node_used(subject)
    add(allocated, occupied.items(), -1)
    return allocated, occupied
