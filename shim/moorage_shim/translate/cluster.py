"""Nodes, namespaces and disruption budgets as messages."""

from msgspec import field

from moorage_api.errors import MoorageError
from moorage_api.quantity import parse_resources
from moorage_api.v1 import constraints_pb2
from moorage_api.v1 import scheduler_pb2 as pb
from moorage_shim.devices import hami
from moorage_shim.kube.meta import Fields, Kind, Object
from moorage_shim.kube.objects import Node
from moorage_shim.translate.constraints_fields import LabelSelector
from moorage_shim.translate.maintenance import MAINTENANCE, windows_of

BUDGETS = Kind("policy/v1", "poddisruptionbudgets")
PRIORITY_CLASSES = Kind("scheduling.k8s.io/v1", "priorityclasses")
_READ = (MAINTENANCE, hami.REGISTER)


class PriorityClass(Object):
    value: int = 0
    global_default: bool = False


class _BudgetSpec(Fields):
    selector: LabelSelector | None = None


class _BudgetStatus(Fields):
    disruptions_allowed: int = 0


class Budget(Object):
    spec: _BudgetSpec = field(default_factory=_BudgetSpec)
    status: _BudgetStatus = field(default_factory=_BudgetStatus)


def node_message(node: Node) -> pb.Node:
    return pb.Node(
        uid=node.metadata.uid,
        name=node.metadata.name,
        capacity=_capacity(node),
        labels=node.metadata.labels,
        taints=[
            constraints_pb2.Taint(key=taint.key, value=taint.value, effect=taint.effect)
            for taint in node.spec.taints
        ],
        unschedulable=node.spec.unschedulable,
        not_ready=node.status.not_ready,
        maintenance=windows_of(node.metadata)[0],
    )


def _capacity(node: Node) -> dict[str, int]:
    """HAMi's plugin counts places for shares, so its GPUs go to the core as devices."""
    capacity = parse_resources(node.status.allocatable)
    try:
        is_hamis = hami.gpus_of(node) is not None
    except MoorageError:
        is_hamis = True
    return {name: n for name, n in capacity.items() if name != hami.GPU} if is_hamis else capacity


def same_for_scheduling(old: Node, new: Node) -> bool:
    """Most updates of a node are heartbeats."""
    same_labels = old.metadata.labels == new.metadata.labels
    notes = {tuple(map(each.metadata.annotations.get, _READ)) for each in (old, new)}
    return same_labels and len(notes) == 1 and old.spec == new.spec and old.status == new.status


def namespace_message(namespace: Object) -> constraints_pb2.ClusterObject:
    meta = namespace.metadata
    labelled = constraints_pb2.Namespace(name=meta.name, labels=meta.labels)
    return constraints_pb2.ClusterObject(namespace=labelled)


def budget_message(budget: Budget, *, removed: bool = False) -> pb.DisruptionBudget:
    selector = budget.spec.selector
    return pb.DisruptionBudget(
        namespace=budget.metadata.namespace,
        name=budget.metadata.name,
        selector=selector.message() if selector else None,
        disruptions_allowed=budget.status.disruptions_allowed,
        removed=removed,
    )
