"""Room on nodes: what is taken, what is promised, and which node suits an ask best."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from math import inf

from msgspec.structs import replace
from sortedcontainers import SortedList

from moorage_core.cluster.node_columns import NodeColumns
from moorage_core.cluster.node_order import NodeOrder
from moorage_core.filters import Filters
from moorage_core.model import NO_LABELS, Ask, Node, Resource, Shape
from moorage_core.model.resource import add, covers


@dataclass(slots=True, eq=False)
class Claim:
    """Room that is promised to something that waits."""

    amounts: dict[Node, Resource]
    due: float = inf  # when the pods in the way will have ended, if they all say
    # Pods that were let in meanwhile, and are evicted if they are still there when it is due.
    borrowers: dict[Ask, None] = field(default_factory=dict)
    seats: dict[Ask, Node] = field(default_factory=dict)  # who was planned where


def end_of(ask: Ask) -> float:
    """When a placed ask has promised to be gone."""
    assert ask.binding is not None
    return ask.binding.bind_time + ask.max_runtime if ask.max_runtime else inf


def stays(ask: Ask) -> bool:
    """Other schedulers' pods and a node's daemons are not expected ever to leave."""
    return ask.app is None or bool(ask.shape.spec.required_node)


class Room:
    def __init__(self, fit: Filters) -> None:
        self._fit = fit
        self.order = NodeOrder()
        self.by_name: dict[str, Node] = {}
        # The most that each node could ever offer.
        self.ceiling = NodeColumns(ceiling_of)
        self._busy_until = NodeColumns(_busy_until)
        self.claims: dict[Node, list[Claim]] = {}
        # Placed asks that declare a run-time limit, soonest end first.
        self.ending: SortedList[tuple[float, int, Ask]] = SortedList()
        # Nodes that may now take what they refused before.
        self.grown: dict[Node, None] = {}
        self.raised: dict[Node, None] = {}  # those of them whose ceiling or rules changed
        self.muted = 0
        self.epoch = 0  # counts the changes to nodes that any plan may want to hear of
        # For preemption: indexes of nodes that changed since it last looked, and terminating pods.
        self.touched: set[int] = set()
        self.leaving: dict[Ask, None] = {}

    def add_node(self, node: Node) -> None:
        node.room = node.free = dict(node.capacity)
        self.order.add(node)
        if self.ceiling.size < self.order.room.size:
            self.ceiling.grow(self.order.room.size)
            self._busy_until.grow(self.order.room.size)
        self.by_name[node.name] = node
        self.node_changed(node)

    def node_changed(self, node: Node) -> None:
        self._fit.put_node(node)
        self.epoch += 1
        self.ceiling.changed[node] = self.grown[node] = self.raised[node] = None
        self.recompute(node)

    def remove_node(self, node: Node) -> None:
        self._fit.remove_node(node)
        self.order.remove(node)
        self.ceiling.clear(node)
        self._busy_until.clear(node)
        self.grown.pop(node, None)
        self.raised.pop(node, None)
        self.touched.add(node.index)
        del self.by_name[node.name]

    def take(self, ask: Ask, node: Node) -> None:
        """The ask has its binding already."""
        free, shape = node.free, ask.shape
        for name, amount in shape.requests:
            free[name] = free.get(name, 0) - amount
        node.asks[ask.key] = ask
        if ask.labels is not NO_LABELS or shape.spec.constraints:
            assigned = self._fit.add_pod(ask, node)
            if assigned and ask.binding:
                ask.binding = replace(ask.binding, assigned=assigned)
        if ask.max_runtime:
            self.ending.add((end_of(ask), ask.serial, ask))
        if ask.terminating:
            self.leaving[ask] = None
        if ask.app is None or shape.spec.required_node:
            self.ceiling.changed[node] = None
        self.recompute(node)

    def give_back(self, ask: Ask, node: Node) -> None:
        """The ask has its binding still."""
        free, shape = node.free, ask.shape
        for name, amount in shape.requests:
            free[name] += amount
        del node.asks[ask.key]
        if ask.labels is not NO_LABELS or shape.spec.constraints:
            self._fit.remove_pod(ask, node)
        if ask.max_runtime:
            self.ending.remove((end_of(ask), ask.serial, ask))
        if ask.terminating:
            del self.leaving[ask]
        if stays(ask):
            self.ceiling.changed[node] = None
        if not self.muted:
            self.grown[node] = None
            if stays(ask):
                self.raised[node] = None
        self.recompute(node)

    def promise(self, claim: Claim) -> None:
        for node in claim.amounts:
            self.claims.setdefault(node, []).append(claim)
            self.recompute(node)

    def withdraw(self, claim: Claim) -> None:
        """Wakes nobody: `offer` does, once it is clear which nodes are let go."""
        for node in claim.amounts:
            self.claims[node].remove(claim)
            if not self.claims[node]:
                del self.claims[node]
                node.room = node.free
            self.recompute(node)

    def offer(self, nodes: Iterable[Node]) -> None:
        self.grown.update((node, None) for node in nodes if not node.removed)

    def recompute(self, node: Node) -> None:
        if self.claims and node in self.claims:
            node.room = room = dict(node.free)
            for claim in self.claims[node]:
                for name, amount in withheld(claim, node).items():
                    room[name] = room.get(name, 0) - amount
        self.order.update(node)
        self.touched.add(node.index)
        self._busy_until.changed[node] = None

    def static(self, shape: Shape) -> int:
        """The nodes that pass the shape's rules about nodes alone."""
        allowed = self._fit.static(shape.rules)
        if name := shape.spec.required_node:
            node = self.by_name.get(name)
            return allowed & 1 << node.index if node else 0
        return allowed

    def allowed(self, ask: Ask) -> int:
        """The nodes that pass every rule but the resources."""
        return self.static(ask.shape) & self._fit.dynamic(ask.shape.rules, ask.labels)

    def admits(self, ask: Ask, node: Node) -> bool:
        """Whether the ask fits on the node as it stands, whatever is promised to others."""
        return covers(node.free, ask.shape.requests) and bool(self.allowed(ask) >> node.index & 1)

    def choose(self, ask: Ask, within: int = -1, now: float = 0.0) -> Node | None:
        """The best of the nodes `within` that passes every rule and has unpromised room."""
        shape, fit = ask.shape, self._fit
        allowed = self.static(shape) if shape.spec.required_node else fit.static(shape.rules)
        narrower = fit.dynamic(shape.rules, ask.labels) & within
        if narrower != -1:
            allowed &= narrower
        if not allowed:
            return None
        prefers, by_end = fit.prefers(shape.rules, ask.labels), ask.max_runtime and self.order.packs
        if not (prefers or by_end):
            return self.order.best(shape.requests, allowed, shape if narrower == -1 else None)
        candidates = self.order.fitting(shape.requests, allowed)
        if prefers and len(candidates) > 1:
            scores = fit.preference(shape.rules, ask.labels, candidates)
            candidates = candidates[scores == scores.max()]
        if by_end and len(candidates) > 1:
            until = self._busy_until.column("")[candidates]
            candidates = candidates[until >= min(now + ask.max_runtime, until.max())]
        return self.order.first_of(candidates)

    def cost(self, ask: Ask, node: Node, now: float) -> tuple[float, int]:
        """What `choose` minimises once preferences are equal.

        Bin-packing goes by time as well: a pod that declares a limit goes where it keeps a node
        busy for the least extra time, so that whole nodes come free sooner.
        """
        extra = 0.0
        if ask.max_runtime and self.order.packs:
            until = max(int(self._busy_until.column("")[node.index]), now)
            extra = max(now + ask.max_runtime - until, 0.0)
        return extra, self.order.score(node)


def withheld(claim: Claim, node: Node) -> Resource:
    """The part of a claim that must come from room that is free now."""
    needed = dict(claim.amounts[node])
    if claim.due < inf or claim.borrowers:
        for ask in node.asks.values():
            if ask in claim.borrowers or end_of(ask) <= claim.due < inf:
                add(needed, ask.shape.requests, -1)
    return {name: amount for name, amount in needed.items() if amount > 0}


def _busy_until(node: Node) -> Resource:
    last = max((end_of(ask) for ask in node.asks.values() if not stays(ask)), default=0)
    return {"": int(min(last, 2.0**62))}


def ceiling_of(node: Node) -> Resource:
    most = dict(node.capacity)
    for ask in node.asks.values():
        if stays(ask):
            add(most, ask.shape.requests, -1)
    return most
