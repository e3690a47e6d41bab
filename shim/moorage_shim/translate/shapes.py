"""A pod's requests and constraints as one hashable value, compiled once for equal pods."""

from collections.abc import Hashable
from typing import NamedTuple

import msgspec

from moorage_api.v1 import scheduler_pb2 as pb
from moorage_shim.devices.shares import with_shares
from moorage_shim.kube.objects import Pod, PodSpec
from moorage_shim.translate.constraints import AFFINITY_MATCH, PlacementSpec, pod_constraints
from moorage_shim.translate.cost import Amounts, pod_cost

CACHE_SIZE = 4096
MAX_CONSTRAINT_BYTES = 512 << 10


class Shape(NamedTuple):
    requests: tuple[tuple[str, int], ...]
    constraints: bytes = b""
    required_node: str = ""

    @classmethod
    def of(cls, cost: Amounts, constraints: bytes = b"", node: str = "") -> "Shape":
        """Every pod also takes one of its node's `pods`."""
        return cls(tuple(sorted({**cost, "pods": 1}.items())), constraints, node)

    def message(self, number: int) -> pb.Shape:
        shape = pb.Shape(id=number, requests=dict(self.requests), required_node=self.required_node)
        shape.constraints.MergeFromString(self.constraints)
        return shape


class _Rules(NamedTuple):
    """One placement spec, and its compiled form for each set of labels that it has read."""

    spec: PlacementSpec
    label_keys: tuple[str, ...]
    personal: bool


class ShapeCompiler:
    def __init__(self, *, per_term_default: bool = False) -> None:
        self._per_term_default = per_term_default
        self._rules: dict[Hashable, _Rules] = {}
        self._compiled: dict[Hashable, bytes] = {}
        self._last_cost: tuple[object, Amounts] = (None, {})

    def shape(
        self, pod: Pod, *, foreign: bool = False, required_node: str = "", claims: bytes = b""
    ) -> Shape:
        """A `foreign` pod is never placed here, so only its effect on others matters."""
        cost, shares = with_shares(self._cost(pod), pod.metadata.annotations, pod.spec)
        return Shape.of(cost, self._constraints(pod, foreign) + claims + shares, required_node)

    def _cost(self, pod: Pod) -> Amounts:
        """A job's pods come in a row, and share these parts, so comparing them is quick."""
        spec, status = pod.spec, pod.status
        parts = (
            *(spec.containers, spec.init_containers, spec.resources, spec.overhead),
            *(status.container_statuses, status.init_container_statuses, status.conditions),
        )
        if parts != self._last_cost[0]:
            self._last_cost = parts, pod_cost(spec, status)
        return self._last_cost[1]

    def _constraints(self, pod: Pod, foreign: bool) -> bytes:
        meta, raw = pod.metadata, _raw_rules(pod.spec)
        if (rules := self._rules.get(raw)) is None:
            spec = placement_spec(pod.spec)
            rules = _Rules(spec, spec.label_keys, spec.is_personal)
            _make_room(self._rules)
            self._rules[raw] = rules
        labels = tuple(map(meta.labels.get, rules.label_keys))
        key = (raw, meta.namespace, meta.annotations.get(AFFINITY_MATCH), labels, foreign)
        if (compiled := self._compiled.get(key)) is None:
            compiled = pod_constraints(
                rules.spec,
                namespace=meta.namespace,
                labels=meta.labels,
                annotations=meta.annotations,
                name=meta.name,
                uid=meta.uid,
                per_term_default=self._per_term_default,
                bound=foreign,
            )
            if not rules.personal:
                _make_room(self._compiled)
                self._compiled[key] = compiled
        return compiled


def placement_spec(spec: PodSpec) -> PlacementSpec:
    return msgspec.json.decode(msgspec.json.encode(spec), type=PlacementSpec)


def _raw_rules(spec: PodSpec) -> Hashable:
    containers = (*spec.containers, *spec.init_containers)
    return (
        bytes(spec.node_selector),
        bytes(spec.affinity),
        bytes(spec.tolerations),
        bytes(spec.topology_spread_constraints),
        bytes(spec.volumes),
        spec.host_network,
        len(spec.containers),
        *[(bytes(each.ports), each.restart_policy) for each in containers],
    )


def _make_room(cache: dict[Hashable, _Rules] | dict[Hashable, bytes]) -> None:
    if len(cache) >= CACHE_SIZE:
        cache.clear()
