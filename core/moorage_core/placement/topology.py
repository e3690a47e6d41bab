"""Which pod sets must share a domain, and the domains in which they are tried, the best first."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from moorage_core.cluster.domains import Domains
from moorage_core.cluster.node_columns import Column
from moorage_core.cluster.nodes import Nodes
from moorage_core.filters.pod_affinity import selects
from moorage_core.model import Resource
from moorage_core.model.resource import add
from moorage_core.model.topology import Layout
from moorage_core.placement.fewest import Fewest
from moorage_core.placement.kinds import ANYWHERE, Columns, Kind, kinds_of
from moorage_core.placement.request import PodSetRequest
from moorage_core.placement.room import Room

_TIGHTEST_TRIED, _ROOMIEST_TRIED = 32, 4


class Group(NamedTuple):
    """Pod sets that a topology request, or their affinity to one another, ties together."""

    pod_sets: list[PodSetRequest]
    layout: Layout | None = None


def groups_of(nodes: Nodes, pod_sets: Sequence[PodSetRequest]) -> list[Group]:
    """Those with the fewest places to go come first."""
    named: dict[Hashable, Group] = {}
    for each in pod_sets:
        if each.topology is not None:
            layout = each.topology.layout
            name = (layout.group, layout.levels) if layout.group else each.topology
            named.setdefault(name, Group([], layout)).pod_sets.append(each)
    free = [each for each in pod_sets if each.topology is None]
    return [*sorted(named.values(), key=_freedom), *(_by_affinity(nodes, free) if free else ())]


def _freedom(group: Group) -> tuple[int, ...]:
    assert group.layout is not None
    count = sum(each.count for each in group.pod_sets)
    return -group.layout.required, -len(group.layout.slices), group.layout.is_unconstrained, -count


def _by_affinity(nodes: Nodes, pod_sets: list[PodSetRequest]) -> list[Group]:
    filters, groups = nodes.filters, list[Group]()
    terms = {term: None for each in pod_sets for term in each.sample.shape.rules.affinity}
    # The narrowest first, so that it is kept where several terms tie the same pod sets.
    for term in sorted(terms, key=lambda term: -len(filters.nodes.domains(term.key))):
        tied = {each for each in pod_sets if selects(term, each.sample.labels, filters.namespaces)}
        if not tied:
            continue
        tied.update(each for each in pod_sets if term in each.sample.shape.rules.affinity)
        joined = [group for group in groups if not tied.isdisjoint(group.pod_sets)]
        tied.update(each for group in joined for each in group.pod_sets)
        if not any(len(group.pod_sets) == len(tied) for group in joined):
            groups = [group for group in groups if group not in joined]
            layout = Layout((term.key,), preferred=1)
            groups.append(Group([each for each in pod_sets if each in tied], layout))
    grouped = {each for group in groups for each in group.pod_sets}
    rest = [each for each in pod_sets if each not in grouped]
    return [*groups, Group(rest)] if rest else groups


def candidate_domains(room: Room, group: Group, cleared: Sequence[Columns] = ()) -> Iterator[int]:
    """Sets of nodes. `cleared` is the room that could be made, at a rising cost."""
    layout, asked = group.layout, any(each.topology for each in group.pod_sets)
    if layout is None or (not asked and sum(each.count for each in group.pod_sets) == 1):
        yield ANYWHERE
        return
    domains, kinds = room.nodes.domains(layout.levels), kinds_of(room.nodes, group.pod_sets)
    if not asked:  # the filter has the last word, and may let pods go elsewhere
        yield from domains_for(room, domains, 1, kinds, cleared)
        yield ANYWHERE
        return
    if cleared:  # a preference is worth no victim, and no later date
        depths = [layout.required]
    elif layout.is_unconstrained:
        depths = [1 if layout.slices else len(layout.levels), 0]
    else:
        depths = [*range(max(layout.preferred, layout.required), layout.required - 1, -1)]
    for depth in depths:
        yield from domains_for(room, domains, depth, kinds, cleared, counted=layout.counted)


def domains_for(
    room: Room,
    domains: Domains,
    depth: int,
    kinds: list[Kind],
    cleared: Sequence[Columns] = (),
    within: int = ANYWHERE,
    counted: int = 0,
) -> Iterator[int]:
    """Those at one depth that could hold the pods.

    In free room: the one that needs the fewest domains below it, then the tightest. Otherwise: the
    one that is cheapest to clear, then the one that lacks least.
    """

    def holding(columns: Columns) -> list[Column]:
        allowed = (ANYWHERE if cleared else each.allowed(room) for each in kinds)
        pairs = zip(kinds, allowed, strict=True)
        return [each.holding(domains, depth, columns, within & nodes) for each, nodes in pairs]

    def enough(columns: Columns, holds: list[Column]) -> Column:
        checks = [each >= kind.count for each, kind in zip(holds, kinds, strict=True)]
        for name, amount in _total(kinds).items() if len(kinds) > 1 else ():
            checks.append(domains.totals(depth, np.clip(columns(name), 0, amount)) >= amount)
        met: Column = np.logical_and.reduce(checks)
        return met

    now, main = holding(room.column), max(kinds, key=lambda each: each.count)
    spare = sum(each / kind.count for each, kind in zip(now, kinds, strict=True))
    assert isinstance(spare, np.ndarray)
    if cleared:
        stages = [enough(columns, holding(columns)) for columns in cleared]
        found = stages[-1].nonzero()[0]
        order = found[np.lexsort((-spare[found], -np.sum(stages, axis=0)[found]))]
    else:
        found, holds = enough(room.column, now).nonzero()[0], now[kinds.index(main)]
        keys: list[NDArray[Any]] = [spare[found]]
        if depth > 1:  # of two empty hosts, the one in the fuller rack
            parents = domains.parents(depth)
            keys.insert(0, np.bincount(parents, spare)[parents[found]])
        if depth < counted and len(found) > 1:
            capacity = main.capacity(domains, room.column, within & main.allowed(room))
            fewest = Fewest(capacity, counted, main.in_whole_slices or main.count)
            keys.append(np.array([fewest.cost(depth, each) for each in found.tolist()]))
        order = found[np.lexsort((*keys, holds[found] < main.count + main.spare))]
    rest = order[_TIGHTEST_TRIED:][::-1][: 0 if cleared else _ROOMIEST_TRIED]
    for domain in (*order[:_TIGHTEST_TRIED].tolist(), *rest.tolist()):
        yield domains.nodes_in(depth, domain) & within


def _total(kinds: list[Kind]) -> Resource:
    total: Resource = {}
    for each in (pod_set for kind in kinds for pod_set in kind.pod_sets):
        add(total, each.sample.shape.requests, each.count)
    return total
