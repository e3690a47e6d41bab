"""Rule: the pod tolerates each of the node's NoSchedule and NoExecute taints, and its cordon."""

from collections.abc import Iterator

from moorage_core.filters.bits import NodeSets, Refusal, union
from moorage_core.filters.filter import Filter
from moorage_core.filters.nodes import NodeIndex
from moorage_core.model import Labels, Taint
from moorage_core.model.constraints import Rules
from moorage_core.model.selectors import whole_number
from moorage_core.model.tolerations import Toleration

_CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")

Tolerations = tuple[Toleration, ...]


def tolerates(tolerations: Tolerations, taint: Taint) -> bool:
    return any(
        each.effect in ("", taint.effect)
        and each.key in ("", taint.key)
        and _accepts(each, taint.value)
        for each in tolerations
    )


def _accepts(toleration: Toleration, value: str) -> bool:
    if toleration.operator in ("Gt", "Lt"):  # the taint's value is the greater, or the lesser
        bound, number = whole_number(toleration.value), whole_number(value)
        if bound is None or number is None:
            return False
        return number > bound if toleration.operator == "Gt" else number < bound
    return toleration.operator == "Exists" or toleration.value == value


def untolerated(taints: NodeSets[Taint], tolerations: Tolerations) -> Iterator[tuple[Taint, int]]:
    """Each taint that the pod does not tolerate, with the nodes that have it."""
    return ((taint, nodes) for taint, nodes in taints.items() if not tolerates(tolerations, taint))


def tainted(nodes: NodeIndex, tolerations: Tolerations) -> int:
    return nodes.remember(("tainted", tolerations), _tainted)


def _tainted(nodes: NodeIndex, key: tuple[str, Tolerations]) -> int:
    return union(members for _, members in untolerated(nodes.hard_taints, key[1]))


class Cordon(Filter):
    static = True
    remedy = "Uncordon the nodes that are cordoned."

    def __init__(self, nodes: NodeIndex) -> None:
        self._nodes = nodes

    def applies(self, rules: Rules) -> bool:
        return not tolerates(rules.node.tolerations, _CORDON)

    def refusals(self, rules: Rules, pod: Labels) -> Iterator[Refusal]:
        yield "node(s) were unschedulable", self._nodes.cordoned


class Taints(Filter):
    static = True
    remedy = "Tolerate the taint that keeps it off some nodes."

    def __init__(self, nodes: NodeIndex) -> None:
        self._nodes = nodes

    def applies(self, rules: Rules) -> bool:
        return True

    def refusals(self, rules: Rules, pod: Labels) -> list[Refusal]:
        return sorted(
            (f"node(s) had untolerated taint {{{taint.key}: {taint.value}}}", members)
            for taint, members in untolerated(self._nodes.hard_taints, rules.node.tolerations)
        )
