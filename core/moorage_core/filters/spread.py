"""Rule: with the pod added, the node's domain is at most maxSkew ahead of the emptiest one."""

from collections.abc import Hashable, Iterator

from moorage_core.filters.bits import Refusal, union
from moorage_core.filters.filter import Filter
from moorage_core.filters.pod_counts import PodCounts, Question, Scope, Tally, Trend, in_scope
from moorage_core.filters.requeue import Change
from moorage_core.model import Ask, Labels
from moorage_core.model.constraints import NodeRules, Rules, Spread
from moorage_core.model.selectors import PodQuery, matches

SKEWED = "node(s) didn't match pod topology spread constraints"
UNLABELLED = f"{SKEWED} (missing required label)"


class TopologySpread(Filter):
    remedy = "Add room in the emptier topology domains, or raise maxSkew."

    def __init__(self, pod_counts: PodCounts) -> None:
        self._counts = pod_counts

    def applies(self, rules: Rules) -> bool:
        return bool(rules.spread)

    def refusals(self, rules: Rules, pod: Labels) -> Iterator[Refusal]:
        for spread in rules.spread:
            yield UNLABELLED, ~self._counts.nodes.with_key[spread.key]
            tally = tally_of(self._counts, rules, spread, pod)
            most = _minimum(self._counts, spread, tally) + spread.max_skew
            yield SKEWED, tally.above(most - _selects(spread, pod))

    def topics(self, rules: Rules, pod: Labels) -> Iterator[Hashable]:
        for spread in rules.spread:
            yield tally_of(self._counts, rules, spread, pod), Trend.SKEW_EASED
            yield Change.NODE_REMOVED  # The emptiest domain may go with it.

    def conflicts(self, pod: Ask, reserved: Ask, nodes: int) -> int:
        return union(
            self._counts.nodes.sharing_a_domain(spread.key, nodes)
            for spread in reserved.shape.rules.spread
            if pod.labels.namespace == reserved.labels.namespace and _selects(spread, pod.labels)
        )


def _selects(spread: Spread, pod: Labels) -> bool:
    return spread.selector is not None and matches(spread.selector, pod.values)


def _minimum(pod_counts: PodCounts, spread: Spread, tally: Tally) -> int:
    """The count of the emptiest domain. Only domains that hold pods are ever listed."""
    assert tally.question.scope is not None
    if len(tally.counts) < spread.min_domains:
        return 0
    if pod_counts.nodes.remember(tally.question.scope, in_scope) & ~tally.above(0):
        return 0
    return min(tally.levels(), default=0)


def tally_of(pod_counts: PodCounts, rules: Rules, spread: Spread, pod: Labels) -> Tally:
    name = (spread, pod.namespace)
    tally = pod_counts.find(rules, name)
    return tally or pod_counts.open(rules, name, _question(rules, spread, pod.namespace))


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
