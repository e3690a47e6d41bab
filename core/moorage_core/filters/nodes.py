"""The nodes, indexed by label and by taint, so that a rule is a few operations on bitsets."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable
from itertools import islice
from typing import NamedTuple, TypeVar

from moorage_core.filters.bits import NodeSets, union
from moorage_core.model import Node, Taint

K = TypeVar("K", bound=Hashable)

REMEMBERED_SETS = 4096
REMEMBERED_CHANGES = 256
_NO_VALUES: NodeSets[str] = NodeSets()
_NO_TAINTS: frozenset[Taint] = frozenset()


class NodeFacts(NamedTuple):
    """What the rules read, as it was: the engine gives its nodes new values in place."""

    name: str
    labels: dict[str, str]
    taints: frozenset[Taint]
    cordoned: bool
    not_ready: bool
    extended: tuple[str, ...]  # the resources that it has from device plugins

    @classmethod
    def of(cls, node: Node) -> "NodeFacts":
        taints = frozenset(node.taints) or _NO_TAINTS
        extended = tuple(name for name, n in node.advertised.items() if n and "/" in name)
        return cls(node.name, node.labels, taints, node.unschedulable, node.not_ready, extended)


class NodeIndex:
    def __init__(self) -> None:
        self.facts: dict[int, NodeFacts] = {}
        self.everyone = 0
        self.cordoned = self.not_ready = 0
        self.named: NodeSets[str] = NodeSets()
        self.with_key: NodeSets[str] = NodeSets()
        self.hard_taints: NodeSets[Taint] = NodeSets()
        self.soft_taints: NodeSets[Taint] = NodeSets()
        self.version = 0
        """Counts the changes, so that whatever is derived from the nodes can tell it is stale."""
        self.remembered: dict[Hashable, int] = {}
        self._values: dict[str, NodeSets[str]] = {}
        self._changes: deque[int] = deque(maxlen=REMEMBERED_CHANGES)

    def domains(self, key: str) -> NodeSets[str]:
        """The nodes by their value of one label."""
        return self._values.get(key, _NO_VALUES)

    def domains_among(self, key: str, nodes: int) -> int:
        """How many values of a label these nodes have. All of them have the label."""
        domains = self.domains(key)
        if len(domains) == self.with_key[key].bit_count():
            return nodes.bit_count()
        return sum(1 for _, members in domains.items() if members & nodes)

    def sharing_a_domain(self, key: str, nodes: int) -> int:
        """The nodes that have the same value of a label as one of these."""
        domains = self.domains(key)
        if nodes == -1 or len(domains) == self.with_key[key].bit_count():
            return nodes & self.with_key[key]
        return union(members for _, members in domains.items() if members & nodes)

    def remember(self, key: K, compute: Callable[["NodeIndex", K], int]) -> int:
        """The set that `key` describes, computed at most once between two changes of nodes."""
        nodes = self.remembered.get(key)
        if nodes is None:
            nodes = compute(self, key)
            if len(self.remembered) >= REMEMBERED_SETS:
                self.remembered.clear()
            self.remembered[key] = nodes
        return nodes

    def changed_since(self, version: int) -> Iterable[int] | None:
        """The indexes of the nodes that came, went or changed; None if that is too long ago."""
        behind = self.version - version
        return islice(reversed(self._changes), behind) if behind <= len(self._changes) else None

    def put(self, index: int, facts: NodeFacts | None) -> None:
        """Add, change or (with None) remove a node."""
        if index in self.facts:
            self._file(index, self.facts.pop(index), NodeSets.remove)
        if facts is not None:
            self.facts[index] = facts
            self._file(index, facts, NodeSets.add)
        self.version += 1
        self._changes.append(index)
        self.remembered.clear()

    def _file(self, index: int, facts: NodeFacts, change: Callable[..., None]) -> None:
        self.everyone ^= 1 << index
        if facts.cordoned:
            self.cordoned ^= 1 << index
        if facts.not_ready:
            self.not_ready ^= 1 << index
        change(self.named, facts.name, index)
        for key, value in facts.labels.items():
            change(self.with_key, key, index)
            change(self._values.setdefault(key, NodeSets()), value, index)
            if not self._values[key]:
                del self._values[key]
        for taint in facts.taints:
            if taint.effect == "PreferNoSchedule":
                change(self.soft_taints, taint, index)
            elif taint.effect in ("NoSchedule", "NoExecute"):
                change(self.hard_taints, taint, index)
