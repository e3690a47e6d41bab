"""Ranks feasible nodes by the soft rules, with kube-scheduler's scales and default weights."""

import math

import numpy as np
from numpy.typing import NDArray

from moorage_core.filters import node_affinity, pod_affinity, spread, taints
from moorage_core.filters.bits import flags, from_indexes
from moorage_core.filters.domains import DomainCounts
from moorage_core.filters.pod_counts import PodCounts
from moorage_core.filters.resident_terms import ResidentTerms
from moorage_core.model import Labels
from moorage_core.model.constraints import Rules

Scores = NDArray[np.int64]

BEST = 100
TAINT_WEIGHT, NODE_WEIGHT, SPREAD_WEIGHT, POD_WEIGHT = 3, 2, 2, 2


class Ranking:
    """One pod's scores for its candidate nodes. Each rule gives 0 to BEST."""

    def __init__(
        self, pod_counts: PodCounts, rules: Rules, pod: Labels, candidates: NDArray[np.intp]
    ) -> None:
        self._pod_counts = pod_counts
        self._nodes = pod_counts.nodes
        self._rules = rules
        self._pod = pod
        self._candidates = candidates
        self._size = pod_counts.nodes.everyone.bit_length()

    def total(self, attractions: ResidentTerms) -> Scores:
        """Rules that do not apply would add the same to every node, and are left out."""
        total = self._zeros()
        if not len(total):
            return total
        if self._nodes.soft_taints:
            total += TAINT_WEIGHT * self._by_taints()
        if self._rules.preferred_nodes:
            total += NODE_WEIGHT * self._by_node_affinity()
        if self._rules.preferred_spread:
            total += SPREAD_WEIGHT * self._by_spread()
        if self._rules.preferred_pods or attractions.terms:
            total += POD_WEIGHT * self._by_pod_affinity(attractions)
        return total

    def _by_taints(self) -> Scores:
        count = self._zeros()
        for _, nodes in taints.untolerated(self._nodes.soft_taints, self._rules.node.tolerations):
            count += self._among(nodes)
        return BEST - _share_of_best(count)

    def _by_node_affinity(self) -> Scores:
        weights = self._zeros()
        for weight, term in self._rules.preferred_nodes:
            weights += weight * self._among(self._nodes.remember(term, node_affinity.in_term))
        return _share_of_best(weights)

    def _by_spread(self) -> Scores:
        """Crowded domains cost more the more domains there are. Unlabelled nodes come last."""
        labelled = from_indexes(self._candidates, self._size)
        for each in self._rules.preferred_spread:
            labelled &= self._nodes.with_key[each.key]
        if not labelled:
            return self._zeros()
        crowding = np.zeros(len(self._candidates))
        for each in self._rules.preferred_spread:
            peers = self._counts(spread.tally_of(self._pod_counts, self._rules, each, self._pod))
            domains = self._nodes.domains_among(each.key, labelled)
            crowding += peers * math.log(domains + 2) + (each.max_skew - 1)
        cost = np.floor(crowding + 0.5).astype(np.int64)
        ranked = self._among(labelled)
        costs = cost[ranked > 0]
        least, most = int(costs.min()), int(costs.max())
        return ranked * (BEST * (most + least - cost) // most if most else BEST)

    def _by_pod_affinity(self, attractions: ResidentTerms) -> Scores:
        pull = self._zeros()
        for term in self._rules.preferred_pods:
            tally = pod_affinity.tally_of(self._pod_counts, self._rules, (term,), term.key)
            pull += term.weight * self._counts(tally)
        for term in attractions.about(self._pod):
            pull += term.weight * self._counts(attractions.terms[term])
        return _share_of_best(pull - pull.min())

    def _counts(self, domains: DomainCounts) -> Scores:
        counts = self._zeros()
        for level, nodes in domains.levels().items():
            counts += level * self._among(nodes)
        return counts

    def _among(self, nodes: int) -> Scores:
        return flags(nodes, self._size)[self._candidates].astype(np.int64)

    def _zeros(self) -> Scores:
        return np.zeros(len(self._candidates), dtype=np.int64)


def _share_of_best(values: Scores) -> Scores:
    return BEST * values // max(int(values.max()), 1)
