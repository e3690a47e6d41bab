"""A pod's constraints, parsed once for all the pods that share them."""

from dataclasses import dataclass, field

from google.protobuf.message import DecodeError

from moorage_api.v1 import constraints_pb2 as pb
from moorage_core.model.devices import DeviceClaim, read_claims
from moorage_core.model.selectors import (
    NodeSelector,
    NodeTerm,
    PodQuery,
    Requirement,
    Selector,
    Value,
    read_node_selector,
    read_node_term,
    read_selector,
)
from moorage_core.model.tolerations import Toleration, read_toleration

ANY_ADDRESS = "0.0.0.0"
REQUIRED_AFFINITY_WEIGHT = 1
"""How strongly a placed pod's required affinity draws the pods that it matches."""


class NodeRules(Value, frozen=True):
    """The rules whose outcome depends on the node alone."""

    selector: Selector = ()
    affinity: NodeSelector | None = None
    tolerations: tuple[Toleration, ...] = ()


class Port(Value, frozen=True):
    number: int
    protocol: str
    address: str


class PodTerm(Value, frozen=True):
    query: PodQuery
    key: str
    weight: int = 0


class Spread(Value, frozen=True):
    key: str
    selector: Selector | None
    max_skew: int
    min_domains: int
    honor_affinity: bool
    honor_taints: bool
    preferred: bool


class ClaimUse(Value, frozen=True):
    key: tuple[str, str]
    owner_uid: str


class Disk(Value, frozen=True):
    id: str
    shared: bool
    driver: str
    handle: str


@dataclass(slots=True, eq=False)
class Rules:
    """Read-only. Equal constraints are one object, made by `Filters.compile`."""

    source: bytes
    unsupported: str
    node: NodeRules
    preferred_nodes: tuple[tuple[int, NodeTerm], ...]
    ports: tuple[Port, ...]
    affinity: tuple[PodTerm, ...]
    anti_affinity: tuple[PodTerm, ...]
    per_term: bool
    preferred_pods: tuple[PodTerm, ...]
    spread: tuple[Spread, ...]
    preferred_spread: tuple[Spread, ...]
    claims: tuple[ClaimUse, ...]
    disks: tuple[Disk, ...]
    device_claims: tuple[DeviceClaim, ...]

    is_dynamic: bool = field(init=False, default=False)
    """Whether other pods or objects can decide where this pod fits. `Filters` sets it."""
    is_about_pods: bool = field(init=False, default=False)
    """Whether it is so for more than its devices."""
    label_keys: frozenset[str] = field(init=False)
    """The labels of other pods that its required terms read."""
    has_preferences: bool = field(init=False)
    attractions: tuple[PodTerm, ...] = field(init=False)
    """The weighted terms by which this pod, once placed, ranks nodes for others."""

    @property
    def about_pods(self) -> tuple[object, ...]:
        return self.ports, self.affinity, self.anti_affinity, self.spread, self.disks

    def __post_init__(self) -> None:
        terms = (*self.affinity, *self.anti_affinity)
        selectors = (*(t.query.selector for t in terms), *(s.selector for s in self.spread))
        self.label_keys = frozenset(each.key for selector in selectors for each in selector or ())
        choosy = any(each.options[1:] for c in self.device_claims for each in c.spec.requests)
        self.has_preferences = choosy or bool(
            self.preferred_nodes or self.preferred_pods or self.preferred_spread
        )
        required = (PodTerm(t.query, t.key, REQUIRED_AFFINITY_WEIGHT) for t in self.affinity)
        self.attractions = (*self.preferred_pods, *required)


def parse(source: bytes) -> Rules:
    """Read a serialised Constraints message. Raises ValueError, naming what is wrong."""
    try:
        message = pb.Constraints.FromString(source)
    except DecodeError:
        raise ValueError("the constraints are not a moorage.v1.Constraints message") from None
    spread = [_spread(each) for each in message.spread]
    return Rules(
        source=source,
        unsupported="; ".join(message.unsupported),
        node=_node_rules(message),
        preferred_nodes=tuple((p.weight, read_node_term(p.term)) for p in message.preferred_nodes),
        ports=tuple(_port(each) for each in message.host_ports),
        affinity=tuple(_term(each) for each in message.pod_affinity),
        anti_affinity=tuple(_term(each) for each in message.pod_anti_affinity),
        per_term=message.per_term,
        preferred_pods=tuple(_term(each.term, each.weight) for each in message.preferred_pods),
        spread=tuple(each for each in spread if not each.preferred),
        preferred_spread=tuple(each for each in spread if each.preferred),
        claims=tuple(
            dict.fromkeys(ClaimUse((c.namespace, c.name), c.owner_uid) for c in message.claims)
        ),
        disks=tuple(Disk(d.id, d.shared, d.driver, d.handle) for d in message.disks),
        device_claims=read_claims(message.device_claims),
    )


def _node_rules(message: pb.Constraints) -> NodeRules:
    has_affinity = message.HasField("node_affinity")
    return NodeRules(
        tuple(Requirement(label.key, "In", (label.value,)) for label in message.node_selector),
        read_node_selector(message.node_affinity) if has_affinity else None,
        tuple(read_toleration(each) for each in message.tolerations),
    )


def _port(message: pb.HostPort) -> Port:
    if not 0 < message.port < 65536:
        raise ValueError(f"the host port {message.port} is not between 1 and 65535")
    return Port(message.port, message.protocol or "TCP", message.address or ANY_ADDRESS)


def _selector(message: pb.PodTerm | pb.Spread) -> Selector | None:
    if not message.topology_key:
        raise ValueError("a pod affinity term or spread constraint has no topology key")
    return read_selector(message.selector.requirements) if message.HasField("selector") else None


def _term(message: pb.PodTerm, weight: int = 0) -> PodTerm:
    by_labels = None
    if message.HasField("namespace_selector"):
        by_labels = read_selector(message.namespace_selector.requirements)
    query = PodQuery(_selector(message), tuple(message.namespaces), by_labels)
    return PodTerm(query, message.topology_key, weight)


def _spread(message: pb.Spread) -> Spread:
    if message.max_skew < 1:
        raise ValueError(f"the spread over {message.topology_key!r} needs a max skew of 1 or more")
    return Spread(
        key=message.topology_key,
        selector=_selector(message),
        max_skew=message.max_skew,
        min_domains=message.min_domains,
        honor_affinity=not message.ignore_node_affinity,
        honor_taints=message.honor_taints,
        preferred=message.preferred,
    )
