"""Rule: with the pod added, the node's domain is at most maxSkew ahead of the emptiest one."""

from collections.abc import Hashable, Iterator

from moorage_core.filters.bits import Refusal
from moorage_core.filters.pod_counts import Census, Question, Scope, Tally, Trend, in_scope
from moorage_core.filters.requeue import Change
from moorage_core.model import Labels
from moorage_core.model.constraints import NodeRules, Rules, Spread
from moorage_core.model.selectors import PodQuery, matches

SKEWED = "node(s) didn't match pod topology spread constraints"
UNLABELLED = f"{SKEWED} (missing required label)"


def refusals(census: Census, rules: Rules, pod: Labels) -> Iterator[Refusal]:
    for spread in rules.spread:
        yield UNLABELLED, ~census.nodes.with_key[spread.key]
        tally = tally_of(census, rules, spread, pod)
        counts_itself = spread.selector is not None and matches(spread.selector, pod.values)
        yield SKEWED, tally.above(_minimum(census, spread, tally) + spread.max_skew - counts_itself)


def topics(census: Census, rules: Rules, pod: Labels) -> Iterator[Hashable]:
    for spread in rules.spread:
        yield tally_of(census, rules, spread, pod), Trend.SKEW_EASED
        yield Change.NODE_REMOVED  # The emptiest domain may go with it.


def _minimum(census: Census, spread: Spread, tally: Tally) -> int:
    """The count of the emptiest domain. Only domains that hold pods are ever listed."""
    assert tally.question.scope is not None
    if len(tally.counts) < spread.min_domains:
        return 0
    if census.nodes.remember(tally.question.scope, in_scope) & ~tally.above(0):
        return 0
    return min(tally.levels(), default=0)


def tally_of(census: Census, rules: Rules, spread: Spread, pod: Labels) -> Tally:
    name = (spread, pod.namespace)
    tally: Tally | None = rules.tallies.get(name)
    return tally or census.open(rules, name, _question(rules, spread, pod.namespace))


def _question(rules: Rules, spread: Spread, namespace: str) -> Question:
    peers = rules.preferred_spread if spread.preferred else rules.spread
    node = rules.node
    scope = Scope(
        keys=tuple(each.key for each in peers),
        selected_by=NodeRules(node.selector, node.affinity)
        if spread.honor_affinity
        else NodeRules(),
        tolerations=node.tolerations if spread.honor_taints else None,
    )
    # In kube-scheduler 1.34 an empty selector counts no placed pod.
    return Question((PodQuery(spread.selector or None, (namespace,)),), spread.key, scope)
