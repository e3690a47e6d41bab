"""Rule: the pod tolerates each of the node's NoSchedule and NoExecute taints, and its cordon."""

from collections.abc import Iterator

from moorage_core.filters.bits import NodeSets, Refusal, union
from moorage_core.filters.nodes import NodeIndex
from moorage_core.model import Taint
from moorage_core.model.constraints import Toleration

CORDONED = "node(s) were unschedulable"
_CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")

Tolerations = tuple[Toleration, ...]


def tolerates(tolerations: Tolerations, taint: Taint) -> bool:
    return any(
        each.effect in ("", taint.effect)
        and each.key in ("", taint.key)
        and (each.any_value or each.value == taint.value)
        for each in tolerations
    )


def untolerated(taints: NodeSets[Taint], tolerations: Tolerations) -> Iterator[tuple[Taint, int]]:
    """Each taint that the pod does not tolerate, with the nodes that have it."""
    return ((taint, nodes) for taint, nodes in taints.items() if not tolerates(tolerations, taint))


def tainted(nodes: NodeIndex, tolerations: Tolerations) -> int:
    return nodes.remember(("tainted", tolerations), _tainted)


def _tainted(nodes: NodeIndex, key: tuple[str, Tolerations]) -> int:
    return union(members for _, members in untolerated(nodes.hard_taints, key[1]))


def cordoned(nodes: NodeIndex, tolerations: Tolerations) -> int:
    return nodes.cordoned if nodes.cordoned and not tolerates(tolerations, _CORDON) else 0


def refusals(nodes: NodeIndex, tolerations: Tolerations) -> Iterator[Refusal]:
    yield CORDONED, cordoned(nodes, tolerations)
    yield from sorted(
        (f"node(s) had untolerated taint {{{taint.key}: {taint.value}}}", members)
        for taint, members in untolerated(nodes.hard_taints, tolerations)
    )
