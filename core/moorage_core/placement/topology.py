"""The sets of nodes in which a gang is tried, one after another."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from moorage_core.cluster.nodes import Nodes
from moorage_core.filters.pod_affinity import selects
from moorage_core.placement.request import PodSetRequest
from moorage_core.placement.room import Columns, alike, slots_for

ANYWHERE = -1
_DOMAINS_TRIED = 32


class Group(NamedTuple):
    """Pod sets that their affinity to one another ties to one domain of a label, if any."""

    pod_sets: list[PodSetRequest]
    key: str = ""


def groups_of(nodes: Nodes, pod_sets: Sequence[PodSetRequest]) -> list[Group]:
    """Those that are tied come first, since they have the fewest places to go."""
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
            groups.append(Group([each for each in pod_sets if each in tied], term.key))
    grouped = {each for group in groups for each in group.pod_sets}
    rest = [each for each in pod_sets if each not in grouped]
    return [*groups, Group(rest)] if rest else groups


def candidate_domains(
    nodes: Nodes, group: Group, now: Columns, most: Columns | None = None
) -> Iterator[int]:
    """The domains that could hold the group, and last of all the whole cluster.

    The tightest goes first. If room can be made, up to `most`, the one that lacks least does.
    """
    if group.key and sum(each.count for each in group.pod_sets) > 1:
        values, codes = nodes.domain_codes(group.key)
        enough, spare = np.ones(len(values), dtype=np.bool_), np.zeros(len(values))
        for sample, count in alike(nodes, group.pod_sets):
            free, possible = (
                np.bincount(codes, slots_for(nodes, columns, sample), len(values) + 1)[:-1]
                for columns in (now, most or now)
            )
            enough &= possible >= count
            spare += free / count
        indexes = enough.nonzero()[0]
        order = np.argsort(-spare[indexes] if most else spare[indexes], kind="stable")
        for index in indexes[order[:_DOMAINS_TRIED]].tolist():
            yield nodes.filters.nodes.domains(group.key)[values[index]]
    yield ANYWHERE
