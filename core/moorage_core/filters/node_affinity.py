"""Rule: the node has the labels, or the name, that the pod's selector and affinity ask for."""

from moorage_core.filters.bits import NodeSets, union
from moorage_core.filters.nodes import NodeIndex
from moorage_core.model.constraints import NodeRules
from moorage_core.model.selectors import NodeSelector, NodeTerm, Requirement, Selector

REASON = "node(s) didn't match Pod's node affinity/selector"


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
    bound = _whole_number(requirement.values[0]) if len(requirement.values) == 1 else None
    if bound is None:
        return 0
    sign = 1 if requirement.operator == "Gt" else -1
    return union(
        members
        for value, members in nodes.domains(requirement.key).items()
        if (number := _whole_number(value)) is not None and (number - bound) * sign > 0
    )


def _whole_number(text: str) -> int | None:
    """A label value has at most 63 characters and no sign, and is compared in 64 bits."""
    if len(text) <= 63 and text.isascii() and text.isdigit() and int(text) < 2**63:
        return int(text)
    return None
