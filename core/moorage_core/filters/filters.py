"""The engine's one door to the placement rules."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from moorage_api.v1 import constraints_pb2 as pb
from moorage_core.filters import (
    host_ports,
    node_affinity,
    pod_affinity,
    resident_terms,
    spread,
    taints,
)
from moorage_core.filters.bits import Refusal, union
from moorage_core.filters.nodes import NodeFacts, NodeIndex
from moorage_core.filters.pod_counts import Census
from moorage_core.filters.preferences import Ranking, Scores
from moorage_core.filters.requeue import Change, Sleepers
from moorage_core.filters.residents import Residents
from moorage_core.filters.volumes import Volumes
from moorage_core.model import NO_LABELS, Ask, Labels, Node
from moorage_core.model.constraints import NodeRules, Rules, parse


class Fit:
    """The placement rules of one partition. Sets of nodes are bitsets over `Node.index`."""

    def __init__(self) -> None:
        self.has_woken = False
        """Whether `woken` has anything to return."""
        self._compiled: dict[bytes, Rules] = {}
        self._namespaces: dict[str, dict[str, str]] = {}
        self._sleepers = sleepers = Sleepers()
        self._nodes = nodes = NodeIndex()
        self._residents = Residents()
        self._census = Census(nodes, self._residents, self._namespaces, sleepers)
        self._repulsions = resident_terms.ResidentTerms(nodes, self._namespaces, sleepers)
        # Preferences refuse no node, so nobody sleeps on them.
        self._attractions = resident_terms.ResidentTerms(nodes, self._namespaces, Sleepers())
        self._ports = host_ports.HostPorts(sleepers)
        self._volumes = Volumes(nodes, sleepers)

    # The cluster

    def put_node(self, node: Node) -> None:
        """A node is new, or its labels, taints or cordon may have changed."""
        facts = NodeFacts.of(node)
        if facts != self._nodes.facts.get(node.index):
            self._change_node(node.index, facts)
            self._wake(Change.NODE_PUT)

    def remove_node(self, node: Node) -> None:
        """The node's pods must have been unplaced."""
        self._change_node(node.index, None)
        self._wake(Change.NODE_REMOVED)

    def _change_node(self, index: int, facts: NodeFacts | None) -> None:
        """The node's pods leave its old domains and enter its new ones."""
        residents = self._residents.on_node.get(index, {})
        before = self._nodes.facts.get(index)
        for ask, rules in residents.items():
            self._count_in_domains(ask, rules, index, -1)
        self._nodes.put(index, facts)
        for ask, rules in residents.items():
            self._count_in_domains(ask, rules, index, 1)
        for name in dict.fromkeys(each.name for each in (before, facts) if each):
            self._volumes.node_changed(name)

    def put_object(self, change: pb.ClusterObject) -> None:
        """Raises ValueError, and changes nothing, if the object is malformed."""
        if change.HasField("namespace"):
            labels = {} if change.removed else dict(change.namespace.labels)
            self._label_namespace(change.namespace.name, labels)
        else:
            self._volumes.put(change)
        self.has_woken = bool(self._sleepers.woken)

    def _label_namespace(self, name: str, labels: dict[str, str]) -> None:
        if labels == self._namespaces.get(name, {}):
            return
        self._census.count_by_namespace_labels(-1)
        if labels:
            self._namespaces[name] = labels
        else:
            del self._namespaces[name]
        self._census.count_by_namespace_labels(1)
        self._repulsions.namespace_changed(name)
        self._wake(Change.NAMESPACE)

    # Constraints

    def compile(self, constraints: bytes) -> Rules:
        """Raises ValueError if they are malformed. Pair each call with one `release`."""
        rules = self._compiled.get(constraints)
        if rules is None:
            rules = self._compiled[constraints] = parse(constraints)
        rules.users += 1
        return rules

    def release(self, rules: Rules) -> None:
        rules.users -= 1
        if not rules.users:
            del self._compiled[rules.source]
            self._census.close(rules)

    # Where a pod may go

    def static(self, rules: Rules) -> int:
        """The nodes that pass the node selector, node affinity, taints and cordon."""
        return 0 if rules.unsupported else self._nodes.remember(rules.node, _static)

    def dynamic(self, rules: Rules, labels: Labels) -> int:
        """The nodes that pass the rules about other pods and storage; -1 if none applies."""
        if not rules.is_dynamic:
            return ~self._repulsions.covered(labels) if self._repulsions.terms else -1
        refused = self._ports.refused(rules) if rules.ports else 0
        for _, nodes in self._refusals_after_resources(rules, labels):
            refused |= nodes
        return self._nodes.everyone & ~refused

    def obstacle(self, rules: Rules) -> str:
        """A cause that is the pod's own and no node's, such as a missing claim; or nothing."""
        return rules.unsupported or (self._volumes.obstacle(rules) if rules.claims else "")

    def refusals(self, rules: Rules, labels: Labels, short: Mapping[str, int]) -> dict[str, int]:
        """How many nodes each reason rules out. `short` has the nodes that lack each resource.

        As in kube-scheduler, a node counts for the first rule that refuses it, and for every
        resource that it lacks.
        """
        left = self._nodes.everyone
        if cause := self.obstacle(rules):
            return {cause: left.bit_count()}
        counts: dict[str, int] = {}
        stages: list[Iterable[Refusal]] = [
            *([each] for each in self._refusals_before_resources(rules)),
            short.items(),
            *([each] for each in self._refusals_after_resources(rules, labels)),
        ]
        for stage in stages:
            for reason, nodes in stage:
                if count := (left & nodes).bit_count():
                    counts[reason] = counts.get(reason, 0) + count
            left &= ~union(nodes for _, nodes in stage)
        return counts

    def _refusals_before_resources(self, rules: Rules) -> Iterator[Refusal]:
        yield from taints.refusals(self._nodes, rules.node.tolerations)
        yield node_affinity.REASON, ~node_affinity.accepted(self._nodes, rules.node)
        yield host_ports.REASON, self._ports.refused(rules)

    def _refusals_after_resources(self, rules: Rules, labels: Labels) -> Iterator[Refusal]:
        if rules.claims or rules.disks:
            yield from self._volumes.refusals(rules)
        if rules.spread:
            yield from spread.refusals(self._census, rules, labels)
        if rules.affinity:
            yield pod_affinity.TOO_FAR, pod_affinity.too_far(self._census, rules, labels)
        if rules.anti_affinity:
            yield pod_affinity.TOO_NEAR, pod_affinity.too_near(self._census, rules)
        if self._repulsions.terms:
            yield resident_terms.REASON, self._repulsions.covered(labels)

    def prefers(self, rules: Rules, labels: Labels) -> bool:
        """Whether `preference` could tell any two nodes apart."""
        if rules.has_preferences or self._nodes.soft_taints:
            return True
        return bool(self._attractions.terms and self._attractions.about(labels))

    def preference(self, rules: Rules, labels: Labels, candidates: NDArray[np.intp]) -> Scores:
        """A score for each of the feasible nodes with these indexes. Higher is better."""
        return Ranking(self._census, rules, labels, candidates).total(self._attractions)

    # Where pods are

    def place(self, ask: Ask, rules: Rules, node: Node) -> None:
        """The ask's labels and `terminating` must stay as they are until it is unplaced."""
        self._residents.add(ask, rules, node.index)
        self._count(ask, rules, node.index, 1)

    def unplace(self, ask: Ask, rules: Rules, node: Node) -> None:
        self._residents.remove(ask, node.index)
        self._count(ask, rules, node.index, -1)

    def volumes(self, ask: Ask) -> tuple[pb.VolumeChoice, ...]:
        """What `place` chose for the ask's unbound claims, and holds for it."""
        return self._volumes.choices(ask)

    def _count(self, ask: Ask, rules: Rules, index: int, step: int) -> None:
        self._count_in_domains(ask, rules, index, step)
        if rules.ports:
            self._ports.count(rules, index, step)
        if rules.claims or rules.disks:
            self._volumes.count(ask, rules, index, step)
        if self._sleepers.woken:
            self.has_woken = True

    def _count_in_domains(self, ask: Ask, rules: Rules, index: int, step: int) -> None:
        if self._census.tallies:
            self._census.count(ask, index, step)
        if rules.anti_affinity:
            self._repulsions.count(rules.anti_affinity, index, step)
        if rules.attractions:
            self._attractions.count(rules.attractions, index, step)

    # Pods that wait

    def sleep(self, token: Hashable, rules: Rules, labels: Labels) -> None:
        """Have `woken` return the token, once, after a change that could widen `dynamic`."""
        topics = (
            Change.NODE_PUT,
            *self._ports.obstacles(rules),
            *self._volumes.topics(rules),
            *spread.topics(self._census, rules, labels),
            *pod_affinity.topics(self._census, rules),
        )
        self._sleepers.sleep(token, labels, topics)
        self.has_woken = bool(self._sleepers.woken)

    def forget(self, token: Hashable) -> None:
        self._sleepers.forget(token)
        self.has_woken = bool(self._sleepers.woken)

    def woken(self) -> list[Any]:
        tokens = list(self._sleepers.woken)
        self._sleepers.woken.clear()
        self.has_woken = False
        return tokens

    @contextmanager
    def trial(self) -> Iterator[None]:
        """Wake nobody for places and unplaces that together leave everything as it was."""
        self._sleepers.muted += 1
        try:
            yield
        finally:
            if self._sleepers.muted == 1:
                self._volumes.end_trial()
            self._sleepers.muted -= 1

    def announce(self, ask: Ask, rules: Rules, node: Node) -> None:
        """A placement that was made in a trial is to stay: wake the pods that it could help."""
        if self._sleepers:
            self._census.announce(ask, node.index)
            self._volumes.announce(ask, rules)
            self.has_woken = bool(self._sleepers.woken)

    def _wake(self, change: Change) -> None:
        self._sleepers.wake(change)
        self.has_woken = bool(self._sleepers.woken)

    # Checks

    def topology_entries(self) -> int:
        """The size of the topology index: terms, their occupied domains, and indexed labels."""
        counts = (
            *self._census.tallies.values(),
            *self._repulsions.terms.values(),
            *self._attractions.terms.values(),
        )
        labels = sum(1 + len(values) for values in self._residents.by_label.values())
        return labels + sum(1 + len(each.counts) for each in counts)

    def check(self, placed: Iterable[tuple[Ask, Rules, Node]]) -> None:
        """Raise AssertionError unless every index equals one recomputed from these placements."""
        expected = {ask: (rules, node.index) for ask, rules, node in placed if _counts(ask, rules)}
        known = {
            ask: (rules, index)
            for index, asks in self._residents.on_node.items()
            for ask, rules in asks.items()
            if _counts(ask, rules)
        }
        assert known == expected, "the placement rules and the engine disagree on where pods are"
        self._nodes.check()
        self._residents.check()
        self._census.check()
        self._repulsions.check((rules.anti_affinity, index) for rules, index in known.values())
        self._attractions.check((rules.attractions, index) for rules, index in known.values())
        self._ports.check(known.values())
        self._volumes.check(known)


def _static(nodes: NodeIndex, rules: NodeRules) -> int:
    barred = taints.tainted(nodes, rules.tolerations) | taints.cordoned(nodes, rules.tolerations)
    return node_affinity.accepted(nodes, rules) & ~barred


def _counts(ask: Ask, rules: Rules) -> bool:
    """The engine need not place an ask that no rule can see."""
    return ask.labels is not NO_LABELS or bool(rules.source)
