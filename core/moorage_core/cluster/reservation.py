"""Room and quota that are set aside for something that waits. `placement.timeline` keeps them."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from math import inf

import numpy as np

from moorage_core.cluster.node_columns import Column, zeros
from moorage_core.filters.bits import from_indexes
from moorage_core.model import Account, Application, Ask, Node, Resource, Shape
from moorage_core.model.constraints import Rules
from moorage_core.model.resource import add

Owner = Ask | Application  # a lone pod, or a job's application
Placement = tuple[Ask, Node]


@dataclass(slots=True, eq=False)
class Move:
    """A pod or a job that consolidation has evicted, and that is expected to ask again."""

    pods: tuple[Ask, ...]
    account: Account  # its application may go before it returns
    quota: Resource  # it is kept from others once these pods have given it up
    serial: int
    is_job: bool
    likeness: object  # see `pending.returning`
    has_returned: bool = False


@dataclass(slots=True, eq=False)
class Reservation:
    owner: Owner
    app: Application
    placements: list[Placement]
    start: float  # When the pods in the way will have ended. Infinite if they declare no limit.
    end: float
    quota: Resource
    priority: int = 0
    borrowing: int = 0
    runtime: float = inf  # its owner's limit when it was planned

    nominated: bool = False  # it is a preemptor's, and is lent to nobody
    is_head: bool = False  # a nomination for admission, of which a ClusterQueue has only one
    awaited: list[Ask] = field(default_factory=list)  # the leaving pods that a nomination rests on
    victims: list[Application] = field(default_factory=list)
    """The evicted Workloads whose quota it rests on."""
    move: Move | None = None  # the nomination is the new room of this work

    line: Hashable = None
    place: int = 0  # only the first in its line has its date guaranteed: the rest give way to it
    serial: int = 0  # of its owner's first in this line
    broken: bool = False
    """Something that it does not bind has taken its room, so it must be planned again."""
    borrowers: dict[Ask, None] = field(default_factory=dict)
    """Pods that were let in meanwhile, and are evicted if they are still there when it is due."""

    # These follow from `placements`.
    amounts: dict[Node, Resource] = field(init=False)
    kept: dict[Node, Resource] = field(init=False)
    """`amounts`, less devices of particular kinds: the filter keeps those, and lends the rest."""
    with_devices: list[tuple[Rules, Node]] = field(init=False)
    indexes: Column = field(init=False)
    columns: dict[str, Column] = field(init=False)
    shapes: tuple[Shape, ...] = field(init=False)
    nodes: int = field(init=False)
    is_dynamic: bool = field(init=False)
    label_keys: frozenset[str] = field(init=False)
    _kinds: tuple[frozenset[str], list[tuple[Ask, int]]] | None = None

    def __post_init__(self) -> None:
        self.amounts = {}
        for ask, node in self.placements:
            add(self.amounts.setdefault(node, {}), ask.shape.requests)
        placed = ((ask.shape.rules, node) for ask, node in self.placements)
        self.with_devices = [(rules, node) for rules, node in placed if rules.device_claims]
        self.kept = {} if self.with_devices else self.amounts
        for ask, node in self.placements if self.with_devices else ():
            shape = ask.shape
            any_will_do = all(claim.spec.takes_any for claim in shape.rules.device_claims)
            add(self.kept.setdefault(node, {}), (shape if any_will_do else shape.spec).requests)
        totals = self.amounts.values()
        self.indexes = np.array([node.index for node in self.amounts], dtype=np.int64)
        self.columns = {
            name: np.array([total.get(name, 0) for total in totals], zeros(name, 0).dtype)
            for name in {name for total in totals for name in total}
        }
        self.nodes = from_indexes(self.indexes, int(self.indexes.max(initial=0)) + 1)
        self.shapes = tuple({ask.shape: None for ask, _ in self.placements})
        rules = {shape.rules for shape in self.shapes}
        self.is_dynamic = any(each.is_dynamic for each in rules)
        self.label_keys = frozenset(key for each in rules for key in each.label_keys)

    @property
    def is_dated(self) -> bool:
        return self.start < inf

    @property
    def is_preemptors(self) -> bool:
        """The other kind of nomination is a StrictFIFO head's, on its queue's own quota."""
        return self.nominated and bool(self.placements or self.victims)

    def kinds(self, label_keys: frozenset[str]) -> list[tuple[Ask, int]]:
        """One of each kind of its pods that filters can tell apart, with that kind's nodes."""
        if self._kinds is None or self._kinds[0] != label_keys:
            kinds: dict[Hashable, tuple[Ask, int]] = {}
            for ask, node in self.placements:
                kind = kind_of(ask, label_keys)
                sample, nodes = kinds.get(kind, (ask, 0))
                kinds[kind] = (sample, nodes | 1 << node.index)
            self._kinds = (label_keys, list(kinds.values()))
        return self._kinds[1]


def kind_of(ask: Ask, label_keys: frozenset[str]) -> Hashable:
    return ask.shape.rules, ask.labels.namespace, *map(ask.labels.values.get, label_keys)


def withheld(node: Node, reservations: Collection[Reservation]) -> Resource:
    """The room that is free now and must stay so, if each of these is to start on time."""
    most: Resource = {}
    for due in reservations:
        needed: Resource = {}
        for each in reservations:
            if not each.is_dated or each.start <= due.start < each.end:
                add(needed, each.kept[node].items())
        if due.is_dated or due.borrowers:
            for ask in node.asks.values():
                if ask in due.borrowers or ask.end <= due.start < inf:
                    add(needed, ask.shape.requests, -1)
        for name, amount in needed.items():
            if amount > most.get(name, 0):
                most[name] = amount
    return most
