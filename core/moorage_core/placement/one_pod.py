"""The best node for one pod: by its preferences, then by fragmentation, by when the node empties,
and by rank.
"""

from moorage_core.cluster.nodes import Nodes
from moorage_core.cluster.ranking import Indexes
from moorage_core.model import Ask, Node
from moorage_core.model.topology import above_hosts
from moorage_core.placement.room import Room


def choose(
    nodes: Nodes, ask: Ask, room: Room, now: float, within: int = -1, tightest: bool = False
) -> Node | None:
    shape, filters = ask.shape, nodes.filters
    allowed = nodes.static(shape) if shape.spec.required_node else filters.static(shape.rules)
    narrower = filters.dynamic(shape.rules, ask.labels) & within
    if room.protected or room.closed:
        narrower &= ~room.conflicts(ask)
    if narrower != -1:
        allowed &= narrower
    if not allowed:
        return None
    packs = tightest or nodes.packs(shape)
    ranking = nodes.packed if packs else nodes.spread
    prefers, by_end = filters.prefers(shape.rules, ask.labels), packs and ask.max_runtime
    # A gang that reserves in one domain needs nearly all the room there.
    spares_racks = packs and nodes.topologies and (within == -1 or room.withheld is None)
    fragments = packs and not tightest and nodes.heeds_fragmentation(shape)
    if not (fragments or prefers or by_end or room.withheld is not None):
        node = ranking.best(shape.requests, allowed, shape if narrower == -1 else None)
        if node is None or not node.accelerators:
            return node
        if not (spares_racks and _is_idle(node) if packs else nodes.heeds_fragmentation(shape)):
            return node
    candidates = room.fitting(shape.requests, allowed)
    if prefers and len(candidates) > 1:
        scores = filters.preference(shape.rules, ask.labels, candidates)
        candidates = candidates[scores == scores.max()]
    if not packs and nodes.heeds_fragmentation(shape):  # it spreads, unless it must be beside GPUs
        fragments = bool((node := ranking.first_of(candidates)) and node.accelerators)
        ranking = nodes.packed if fragments else ranking
    if fragments and len(candidates) > 1:
        candidates = nodes.packing.least_fragmenting(shape, candidates, bool(by_end))
    if by_end and len(candidates) > 1:
        # Keep a node busy for the least extra time, so that whole nodes come free sooner.
        until = nodes.busy_until.column("")[candidates]
        candidates = candidates[until >= min(now + ask.max_runtime, until.max())]
    node = ranking.first_of(candidates)
    if spares_racks and node and _is_idle(node):
        return ranking.first_of(_in_fullest_rack(nodes, node, candidates))
    return node


def _is_idle(node: Node) -> bool:
    names = node.accelerators
    return bool(names) and all(node.free[name] == node.capacity[name] for name in names)


def _in_fullest_rack(nodes: Nodes, idle: Node, candidates: Indexes) -> Indexes:
    """Of the idle nodes like this one. So small jobs leave empty racks to those that need one."""
    name = idle.accelerators[0]
    free = nodes.free.column(name)
    for levels in nodes.topologies.values():
        domains, depth = nodes.domains(levels), above_hosts(levels)
        racks = domains.of_node[depth]
        if depth and racks[idle.index] >= 0:
            alike = candidates[(free[candidates] == free[idle.index]) & (racks[candidates] >= 0)]
            room = domains.totals(depth, free)[racks[alike]]
            fullest: Indexes = alike[room == room.min()]
            return fullest
    return candidates
