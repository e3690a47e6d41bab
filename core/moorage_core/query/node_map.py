"""Every node at once, by block and rack."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from operator import itemgetter

from msgspec import Struct

from moorage_core.engine.scheduler import Scheduler
from moorage_core.model import Node
from moorage_core.model.topology import above_hosts
from moorage_core.query.accelerators import models_on
from moorage_core.query.nodes import node_state
from moorage_core.query.slices import Sliced, batches

ZONE = "topology.kubernetes.io/zone"
_SAMPLED = 200


class Block(Struct):
    name: str
    racks: list[tuple[str, int]]  # each with its number of nodes


class NodeMap(Struct):
    """Columns instead of rows, which keeps 5,000 nodes to about 100 kB."""

    blocks: list[Block] = []
    names: list[str] = []  # in the order of the blocks and their racks
    percent: list[int] = []  # how full each is; -1 if it has none of the resource
    # Positions in the two lists above.
    by_model: dict[str, list[int]] = {}
    without_accelerators: list[int] = []
    by_state: dict[str, list[int]] = {}  # of those that are not open


def node_map(s: Scheduler, resource: str, by_type: bool, now: float) -> Sliced[NodeMap]:
    """With no resource named, a node shows its accelerators, or else what is fullest on it."""
    result, levels = NodeMap(), [] if by_type else map_levels(s)
    placed = []
    for batch in batches(s.partition.nodes.values()):
        for node in batch:
            block, rack = (*domains_of(node, levels), "", "")[:2]
            block = block if levels else node.instance_type
            order = (not block, natural(block), not rack, natural(rack), natural(node.name))
            placed.append((order, block, rack, node))
        yield
    placed.sort(key=itemgetter(0))
    for block, members in groupby(placed, itemgetter(1)):
        racks = Counter(rack for _, _, rack, _ in members)
        result.blocks.append(Block(block, list(racks.items())))
    for nodes in batches(node for *_, node in placed):
        for node in nodes:
            if (state := node_state(node, now)) != "open":
                result.by_state.setdefault(state, []).append(len(result.names))
            for model in models_on(s, node):
                result.by_model.setdefault(model, []).append(len(result.names))
            if not node.accelerators:
                result.without_accelerators.append(len(result.names))
            result.names.append(node.name)
            names = [resource] if resource else node.accelerators or node.capacity
            result.percent.append(max((_percent(node, name) for name in names), default=-1))
        yield
    return result


def map_levels(s: Scheduler) -> list[str]:
    """The two narrowest levels of the Topology that most nodes have, or labels that say as much."""
    nodes = list(s.partition.nodes.values())
    sample = nodes[:: len(nodes) // _SAMPLED + 1]
    keys = Counter(key for node in sample for key in node.labels)
    known = (levels[: above_hosts(levels)] for levels in s.cluster.nodes.topologies.values())
    if used := [levels for levels in known if levels and keys[levels[-1]]]:
        return list(max(used, key=lambda levels: (keys[levels[-1]], len(levels)))[-2:])
    common = [key for key, _ in keys.most_common()]
    block, rack = (
        next((key for key in common if re.search(rf"\b(?:{words})$", key)), "")
        for words in ("block", "rack|subblock|leaf")
    )
    return [key for key in (block or ZONE, rack) if keys[key]]


def domains_of(node: Node, levels: Sequence[str]) -> tuple[str, ...]:
    return tuple(node.labels.get(level, "") for level in levels)


@lru_cache(maxsize=1 << 15)
def natural(name: str) -> str:
    """A sort key that puts rack-2 before rack-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(8), name) + f" {name}"


def _percent(node: Node, resource: str) -> int:
    """Only a node that holds none of it shows as idle, and only one with none left as full."""
    capacity, free = node.capacity.get(resource, 0), node.free.get(resource, 0)
    if not capacity:
        return -1
    return min(max(round(100 - 100 * free / capacity), free < capacity), 100 - (free > 0))
