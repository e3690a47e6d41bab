"""What a DaemonSet would create, to compare with a pod that names it as its owner."""

from typing import NamedTuple

import msgspec

from moorage_shim.kube.meta import Fields, Kind, Object
from moorage_shim.kube.objects import Node, Pod, PodSpec, PodTemplate
from moorage_shim.translate.constraints import pod_constraints
from moorage_shim.translate.constraints_fields import Affinity, NodeSelector
from moorage_shim.translate.cost import Amounts, pod_cost
from moorage_shim.translate.shapes import placement_spec

DAEMON_SETS = Kind("apps/v1", "daemonsets")
_GENERATION = "deprecated.daemonset.template.generation"
_POD_GENERATION = "pod-template-generation"
# The controller adds tolerations for these to every pod.
_NODE_CONDITIONS = "node.kubernetes.io/"


class _RollingUpdate(Fields):
    max_surge: int | str = 0


class _Strategy(Fields):
    rolling_update: _RollingUpdate = msgspec.field(default_factory=_RollingUpdate)


class _Spec(Fields):
    template: PodTemplate = msgspec.field(default_factory=PodTemplate)
    update_strategy: _Strategy = msgspec.field(default_factory=_Strategy)


class DaemonSet(Object):
    spec: _Spec = msgspec.field(default_factory=_Spec)

    def runs_on(self, node: Node) -> bool:
        spec, meta = placement_spec(self.spec.template.spec), node.metadata
        required = _required(spec.affinity)
        tolerated = {each.key for each in spec.tolerations or ()}
        return (
            (spec.node_selector or {}).items() <= meta.labels.items()
            and (required is None or required.selects(meta.labels, meta.name))
            and all(
                taint.effect == "PreferNoSchedule"
                or taint.key.startswith(_NODE_CONDITIONS)
                or not tolerated.isdisjoint(("", taint.key))
                for taint in node.spec.taints
            )
        )

    def is_replacing(self, pod: Pod) -> bool:
        """Whether it may start another pod on the node of this one."""
        surges = self.spec.update_strategy.rolling_update.max_surge not in (0, "0%")
        current = self.metadata.annotations.get(_GENERATION)
        return surges and pod.metadata.labels.get(_POD_GENERATION, current) != current


class Demand(NamedTuple):
    """What decides who has to go so that a pod can run."""

    cost: Amounts
    conflicts: object

    @classmethod
    def of(cls, spec: PodSpec, pod: Pod) -> "Demand":
        meta, rules = pod.metadata, placement_spec(spec)
        shared = pod_constraints(
            rules,
            namespace=meta.namespace,
            labels=meta.labels,
            annotations={},
            template=True,
            bound=True,
        )
        return cls(pod_cost(spec), (shared, rules.topology_spread_constraints))

    def covers(self, other: "Demand") -> bool:
        within = all(amount <= self.cost.get(name, 0) for name, amount in other.cost.items())
        return within and self.conflicts == other.conflicts


def claimed_owner(pod: Pod) -> str:
    """The UID of the DaemonSet that the pod says is its controller."""
    for owner in pod.metadata.owner_references:
        if owner.controller and owner.kind == "DaemonSet":
            return owner.uid
    return ""


def target_node(pod: Pod) -> str:
    """Its node, or the only one that its affinity names, as the controller writes it."""
    if pod.spec.node_name or not pod.spec.affinity:
        return pod.spec.node_name
    required = _required(msgspec.json.decode(pod.spec.affinity, type=Affinity))
    names = {
        name
        for term in (required.node_selector_terms if required else ())
        for match in term.match_fields
        if (match.key, match.operator) == ("metadata.name", "In")
        for name in match.values
    }
    return names.pop() if len(names) == 1 else ""


def _required(affinity: Affinity | None) -> NodeSelector | None:
    return affinity.node_affinity.required if affinity and affinity.node_affinity else None
