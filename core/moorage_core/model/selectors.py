"""Label selectors, as hashable values."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from moorage_api.v1 import constraints_pb2 as pb
from moorage_core.model.labels import Labels

LABEL_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")
NODE_OPERATORS = (*LABEL_OPERATORS, "Gt", "Lt")

Namespaces = Mapping[str, Mapping[str, str]]  # the labels of each namespace


class Value(Struct, frozen=True, cache_hash=True):
    """An immutable record that is cheap to use as a key again and again."""


class Requirement(Value, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()


Selector = tuple[Requirement, ...]


class NodeTerm(Value, frozen=True):
    labels: Selector
    names: Selector = ()


NodeSelector = tuple[NodeTerm, ...]


class PodQuery(Value, frozen=True):
    """Which pods a term is about."""

    selector: Selector | None
    namespaces: tuple[str, ...]
    namespace_selector: Selector | None = None

    def matches(self, pod: Labels, namespaces: Namespaces) -> bool:
        if self.selector is None or not matches(self.selector, pod.values):
            return False
        return pod.namespace in self.namespaces or (
            self.namespace_selector is not None
            and matches(self.namespace_selector, namespaces.get(pod.namespace, {}))
        )


def matches(selector: Selector, labels: Mapping[str, str]) -> bool:
    """Whether the labels of a pod, namespace or volume meet every requirement."""
    for requirement in selector:
        value, operator = labels.get(requirement.key), requirement.operator
        if operator == "In":
            met = value in requirement.values
        elif operator == "NotIn":
            met = value not in requirement.values
        else:
            met = (value is not None) == (operator == "Exists")
        if not met:
            return False
    return True


def read_selector(
    requirements: Iterable[pb.Requirement], operators: tuple[str, ...] = LABEL_OPERATORS
) -> Selector:
    """Raises ValueError for an operator that is not among `operators`."""
    selector = tuple(Requirement(r.key, r.operator, tuple(r.values)) for r in requirements)
    for each in selector:
        if each.operator not in operators:
            raise ValueError(
                f"the requirement on {each.key!r} has the operator {each.operator!r}; "
                f"use one of {', '.join(operators)}"
            )
    return selector


def read_node_term(term: pb.NodeTerm) -> NodeTerm:
    names = read_selector(term.fields, ("In", "NotIn"))
    for each in names:
        if each.key != "metadata.name":
            raise ValueError(f"nodes can be selected by the field metadata.name, not {each.key!r}")
    return NodeTerm(read_selector(term.labels, NODE_OPERATORS), names)


def read_node_selector(selector: pb.NodeSelector) -> NodeSelector:
    return tuple(read_node_term(term) for term in selector.terms)


def whole_number(text: str) -> int | None:
    """A label value has at most 63 characters and no sign, and is compared in 64 bits."""
    if len(text) <= 63 and text.isascii() and text.isdigit() and int(text) < 2**63:
        return int(text)
    return None
