"""Rule: the node has the labels, or the name, that the pod's selector and affinity ask for."""

from collections.abc import Iterator

from moorage_core.filters.bits import NodeSets, Refusal, union
from moorage_core.filters.filter import Filter
from moorage_core.filters.nodes import NodeIndex
from moorage_core.model import Labels
from moorage_core.model.constraints import NodeRules, Rules
from moorage_core.model.selectors import NodeSelector, NodeTerm, Requirement, Selector, whole_number


class NodeAffinity(Filter):
    static = True
    remedy = "Label more nodes to match its selector or affinity, or loosen them."

    def __init__(self, nodes: NodeIndex) -> None:
        self._nodes = nodes

    def applies(self, rules: Rules) -> bool:
        return bool(rules.node.selector) or rules.node.affinity is not None

    def refusals(self, rules: Rules, pod: Labels) -> Iterator[Refusal]:
        reason = "node(s) didn't match Pod's node affinity/selector"
        yield reason, ~accepted(self._nodes, rules.node)


def accepted(nodes: NodeIndex, rules: NodeRules) -> int:
    """The nodes that meet both the node selector and the required node affinity."""
    selected = with_labels(nodes, rules.selector)
    return selected if rules.affinity is None else selected & in_any_term(nodes, rules.affinity)


def in_any_term(nodes: NodeIndex, terms: NodeSelector) -> int:
    return union(in_term(nodes, term) for term in terms)


def in_term(nodes: NodeIndex, term: NodeTerm) -> int:
    if not term.labels and not term.names:
        return 0
    selected = with_labels(nodes, term.labels)
    for requirement in term.names:
        selected &= _by_value(nodes.named, requirement)
    return selected


def with_labels(nodes: NodeIndex, selector: Selector) -> int:
    selected = nodes.everyone
    for requirement in selector:
        match requirement.operator:
            case "In" | "NotIn":
                selected &= _by_value(nodes.domains(requirement.key), requirement)
            case "Exists":
                selected &= nodes.with_key[requirement.key]
            case "DoesNotExist":
                selected &= ~nodes.with_key[requirement.key]
            case _:
                selected &= nodes.remember(requirement, _by_comparison)
    return selected


def _by_value(sets: NodeSets[str], requirement: Requirement) -> int:
    listed = union(sets[value] for value in requirement.values)
    return listed if requirement.operator == "In" else ~listed


def _by_comparison(nodes: NodeIndex, requirement: Requirement) -> int:
    """Gt and Lt. As in Kubernetes, anything but one whole number on each side matches nothing."""
    bound = whole_number(requirement.values[0]) if len(requirement.values) == 1 else None
    if bound is None:
        return 0
    sign = 1 if requirement.operator == "Gt" else -1
    return union(
        members
        for value, members in nodes.domains(requirement.key).items()
        if (number := whole_number(value)) is not None and (number - bound) * sign > 0
    )
