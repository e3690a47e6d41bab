"""Rule: the node's domains hold the pods that this pod must be near, and none it must avoid."""

from collections.abc import Hashable, Iterator

from moorage_core.filters.bits import Refusal, union
from moorage_core.filters.filter import Filter
from moorage_core.filters.pod_counts import PodCounts, Question, Tally, Trend
from moorage_core.filters.requeue import Change
from moorage_core.model import Ask, Labels
from moorage_core.model.constraints import PodTerm, Rules
from moorage_core.model.selectors import Namespaces, PodQuery, matches


class PodAffinity(Filter):
    remedy = "Start the pods that it must be near."

    def __init__(self, pod_counts: PodCounts) -> None:
        self._counts = pod_counts

    def applies(self, rules: Rules) -> bool:
        return bool(rules.affinity)

    def refusals(self, rules: Rules, pod: Labels) -> Iterator[Refusal]:
        counts, accepted = self._counts, -1
        for terms in _groups(rules):
            tallies = [tally_of(counts, rules, terms, term.key) for term in terms]
            waived = not any(tally.counts for tally in tallies) and all(
                selects(term, pod, counts.namespaces) for term in terms
            )
            # The first pod of a group that is affine to itself needs only the topology labels.
            for tally in tallies:
                accepted &= counts.nodes.with_key[tally.key] if waived else tally.above(0)
        yield "node(s) didn't match pod affinity rules", ~accepted

    def topics(self, rules: Rules, pod: Labels) -> Iterator[Hashable]:
        for terms in _groups(rules):
            for term in terms:
                tally = tally_of(self._counts, rules, terms, term.key)
                yield from ((tally, Trend.DOMAIN_ENTERED), (tally, Trend.ALL_GONE))
        yield from _namespace_topics(rules.affinity)

    def conflicts(self, pod: Ask, reserved: Ask, nodes: int) -> int:
        """A pod that counts on being the first of its group must follow any that comes sooner."""
        counts, rules = self._counts, reserved.shape.rules
        return union(
            ~counts.nodes.sharing_a_domain(term.key, nodes)
            for terms in (_groups(rules) if rules.affinity else ())
            for term in terms
            if selects(term, pod.labels, counts.namespaces)
            and selects(term, reserved.labels, counts.namespaces)
        )


class PodAntiAffinity(Filter):
    remedy = "Add nodes in other topology domains, or loosen the anti-affinity."

    def __init__(self, pod_counts: PodCounts) -> None:
        self._counts = pod_counts

    def applies(self, rules: Rules) -> bool:
        return bool(rules.anti_affinity)

    def refusals(self, rules: Rules, pod: Labels) -> Iterator[Refusal]:
        refused = 0
        for term in rules.anti_affinity:
            refused |= tally_of(self._counts, rules, (term,), term.key).above(0)
        yield "node(s) didn't match pod anti-affinity rules", refused

    def topics(self, rules: Rules, pod: Labels) -> Iterator[Hashable]:
        for term in rules.anti_affinity:
            yield tally_of(self._counts, rules, (term,), term.key), Trend.DOMAIN_EMPTIED
        yield from _namespace_topics(rules.anti_affinity)

    def conflicts(self, pod: Ask, reserved: Ask, nodes: int) -> int:
        return union(
            self._counts.nodes.sharing_a_domain(term.key, nodes)
            for carrier, other in ((pod, reserved), (reserved, pod))
            for term in carrier.shape.rules.anti_affinity
            if selects(term, other.labels, self._counts.namespaces)
        )


def selects(term: PodTerm, pod: Labels, namespaces: Namespaces) -> bool:
    return _as_asked(term).matches(pod, namespaces)


def _namespace_topics(terms: tuple[PodTerm, ...]) -> Iterator[Hashable]:
    if any(_as_asked(term).namespace_selector for term in terms):
        yield Change.NAMESPACE


def tally_of(pod_counts: PodCounts, rules: Rules, terms: tuple[PodTerm, ...], key: str) -> Tally:
    """The pods that match all of the terms, by the domains of `key`."""
    tally = pod_counts.find(rules, (terms, key))
    return tally or pod_counts.open(
        rules, (terms, key), Question(tuple(map(_as_asked, terms)), key)
    )


def _as_asked(term: PodTerm) -> PodQuery:
    """For the pod being placed, kube-scheduler 1.34 also tries the namespace selector on no labels.

    So one made of NotIn and DoesNotExist selects every namespace. Placed pods' terms are exact.
    """
    query = term.query
    if query.namespace_selector and matches(query.namespace_selector, {}):
        return PodQuery(query.selector, (), ())
    return query


def _groups(rules: Rules) -> list[tuple[PodTerm, ...]]:
    """The affinity terms, grouped so that one and the same pod must match a whole group."""
    return [(term,) for term in rules.affinity] if rules.per_term else [rules.affinity]
