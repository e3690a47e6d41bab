"""Rule: the node's domains hold the pods that this pod must be near, and none it must avoid."""

from collections.abc import Hashable, Iterator

from moorage_core.filters.pod_counts import Census, Question, Tally, Trend
from moorage_core.filters.requeue import Change
from moorage_core.model import Labels
from moorage_core.model.constraints import PodTerm, Rules
from moorage_core.model.selectors import PodQuery, matches

TOO_FAR = "node(s) didn't match pod affinity rules"
TOO_NEAR = "node(s) didn't match pod anti-affinity rules"


def too_far(census: Census, rules: Rules, pod: Labels) -> int:
    """The nodes that the pod's required affinity refuses."""
    accepted = -1
    for terms in _groups(rules):
        tallies = [tally_of(census, rules, terms, term.key) for term in terms]
        waived = not any(tally.counts for tally in tallies) and all(
            _as_asked(term).matches(pod, census.namespaces) for term in terms
        )
        # The first pod of a group that is affine to itself needs only the topology labels.
        for tally in tallies:
            accepted &= census.nodes.with_key[tally.key] if waived else tally.above(0)
    return ~accepted


def too_near(census: Census, rules: Rules) -> int:
    """The nodes that the pod's required anti-affinity refuses."""
    refused = 0
    for term in rules.anti_affinity:
        refused |= tally_of(census, rules, (term,), term.key).above(0)
    return refused


def topics(census: Census, rules: Rules) -> Iterator[Hashable]:
    for terms in _groups(rules):
        for term in terms:
            tally = tally_of(census, rules, terms, term.key)
            yield from ((tally, Trend.DOMAIN_ENTERED), (tally, Trend.ALL_GONE))
    for term in rules.anti_affinity:
        yield tally_of(census, rules, (term,), term.key), Trend.DOMAIN_EMPTIED
    if any(_as_asked(term).namespace_selector for term in rules.affinity + rules.anti_affinity):
        yield Change.NAMESPACE


def tally_of(census: Census, rules: Rules, terms: tuple[PodTerm, ...], key: str) -> Tally:
    """The pods that match all of the terms, by the domains of `key`."""
    tally: Tally | None = rules.tallies.get((terms, key))
    return tally or census.open(rules, (terms, key), Question(tuple(map(_as_asked, terms)), key))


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
