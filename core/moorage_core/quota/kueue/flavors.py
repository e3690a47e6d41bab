"""Whether a flavor suits a pod, and what it adds to the pod's constraints."""

from collections.abc import Iterable
from functools import lru_cache

from moorage_api.v1 import constraints_pb2
from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.filters.node_affinity import accepted
from moorage_core.filters.nodes import NodeFacts, NodeIndex
from moorage_core.filters.taints import tolerates
from moorage_core.model import Node, Taint
from moorage_core.model.constraints import NodeRules, parse
from moorage_core.model.selectors import NodeTerm, Selector


def constrained_by(flavors: Iterable[pb.Flavor], constraints: constraints_pb2.Constraints) -> bytes:
    """The constraints that the pod will have once its owner has applied these flavors."""
    result = constraints_pb2.Constraints()
    result.CopyFrom(constraints)
    for flavor in flavors:
        for key, value in sorted(flavor.node_labels.items()):
            result.node_selector.add(key=key, value=value)
        result.tolerations.extend(flavor.tolerations)
    return result.SerializeToString()


def mismatch(flavor: pb.Flavor, constraints: constraints_pb2.Constraints) -> str:
    """Why the pod cannot have the flavor, as the end of a sentence. Empty if it can."""
    if not flavor.node_labels and not flavor.node_taints:
        return ""
    return _mismatch(flavor.SerializeToString(), constrained_by([flavor], constraints))


@lru_cache(maxsize=1024)
def _mismatch(serialised: bytes, constraints: bytes) -> str:
    flavor, rules = pb.Flavor.FromString(serialised), parse(constraints).node
    for each in flavor.node_taints:
        taint = Taint(each.key, each.value, each.effect)
        if taint.effect != "PreferNoSchedule" and not tolerates(rules.tolerations, taint):
            return f"does not tolerate the taint {taint.key} of flavor {flavor.name}"
    if not _could_select(rules, dict(flavor.node_labels)):
        return f"selects nodes that flavor {flavor.name} does not have"
    return ""


def _could_select(rules: NodeRules, labels: dict[str, str]) -> bool:
    """Asks the placement rule about a node with just these labels, and about no other keys."""

    def known(selector: Selector) -> Selector:
        return tuple(requirement for requirement in selector if requirement.key in labels)

    terms = tuple(NodeTerm(known(term.labels)) for term in rules.affinity or ())
    # A term that is about other keys only might hold on any of the flavor's nodes.
    decisive = bool(terms) and all(term.labels for term in terms)
    nodes = NodeIndex()
    nodes.put(0, NodeFacts.of(Node("", "", labels=labels)))
    return bool(accepted(nodes, NodeRules(known(rules.selector), terms if decisive else None)))
