"""The best node for one pod: by its preferences, then by when the node empties, then by rank."""

from moorage_core.cluster.nodes import Nodes
from moorage_core.model import Ask, Node
from moorage_core.placement.room import Room


def choose(
    nodes: Nodes, ask: Ask, room: Room, now: float, within: int = -1, tightest: bool = False
) -> Node | None:
    shape, filters = ask.shape, nodes.filters
    allowed = nodes.static(shape) if shape.spec.required_node else filters.static(shape.rules)
    narrower = filters.dynamic(shape.rules, ask.labels) & within
    if room.protected:
        narrower &= ~room.conflicts(ask)
    if narrower != -1:
        allowed &= narrower
    if not allowed:
        return None
    packs = tightest or nodes.packs(shape)
    ranking = nodes.packed if packs else nodes.spread
    prefers, by_end = filters.prefers(shape.rules, ask.labels), packs and ask.max_runtime
    if not (prefers or by_end or room.withheld is not None):
        return ranking.best(shape.requests, allowed, shape if narrower == -1 else None)
    candidates = room.fitting(shape.requests, allowed)
    if prefers and len(candidates) > 1:
        scores = filters.preference(shape.rules, ask.labels, candidates)
        candidates = candidates[scores == scores.max()]
    if by_end and len(candidates) > 1:
        # Keep a node busy for the least extra time, so that whole nodes come free sooner.
        until = nodes.busy_until.column("")[candidates]
        candidates = candidates[until >= min(now + ask.max_runtime, until.max())]
    return ranking.first_of(candidates)
