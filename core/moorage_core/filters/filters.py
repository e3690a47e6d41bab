"""The filters of one partition, in their order, and the indexes that they share."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from moorage_api.v1.constraints_pb2 import ClusterObject
from moorage_core.filters.bits import union
from moorage_core.filters.devices import Devices
from moorage_core.filters.filter import Filter, Reason
from moorage_core.filters.host_ports import HostPorts
from moorage_core.filters.node_affinity import NodeAffinity
from moorage_core.filters.nodes import NodeFacts, NodeIndex
from moorage_core.filters.pod_affinity import PodAffinity, PodAntiAffinity, selects
from moorage_core.filters.pod_counts import PodCounts
from moorage_core.filters.preferences import Ranking, Scores
from moorage_core.filters.requeue import Change, Waiters
from moorage_core.filters.resident_terms import ExistingAntiAffinity, ResidentTerms
from moorage_core.filters.residents import Residents
from moorage_core.filters.spread import TopologySpread
from moorage_core.filters.taints import Cordon, Taints
from moorage_core.filters.volumes import Volumes
from moorage_core.model import NO_LABELS, Ask, Assigned, Labels, Node
from moorage_core.model.constraints import Rules, parse


@dataclass(slots=True)
class _Compiled:
    rules: Rules
    static: tuple[Filter, ...]
    dynamic: tuple[Filter, ...]
    users: int = 0


class Filters:
    def __init__(self) -> None:
        self.nodes = nodes = NodeIndex()
        self.namespaces: dict[str, dict[str, str]] = {}
        self.waiters = waiters = Waiters()
        self._compiled: dict[bytes, _Compiled] = {}
        self._residents = Residents()
        self._pod_counts = counts = PodCounts(nodes, self._residents, self.namespaces, waiters)
        self._repulsions = ResidentTerms(nodes, self.namespaces, waiters)
        # Preferences refuse no node, so nobody waits on them.
        self._attractions = ResidentTerms(nodes, self.namespaces, Waiters())
        ports = HostPorts(waiters)
        self.devices = Devices(nodes, waiters)
        # As in kube-scheduler, a node counts for the first that refuses it.
        self._all: tuple[Filter, ...] = (
            Cordon(nodes),
            Taints(nodes),
            NodeAffinity(nodes),
            ports,
            Volumes(nodes, waiters),
            TopologySpread(counts),
            PodAffinity(counts),
            PodAntiAffinity(counts),
            ExistingAntiAffinity(self._repulsions),
            self.devices,
        )
        self._resources_follow = ports

    # The cluster

    def put_node(self, node: Node) -> None:
        """A node is new, or its labels, taints or cordon may have changed."""
        facts = NodeFacts.of(node)
        if facts != self.nodes.facts.get(node.index):
            self._change_node(node.index, facts)
            self.waiters.requeue(Change.NODE_PUT)

    def remove_node(self, node: Node) -> None:
        """The node's pods must have been removed."""
        self._change_node(node.index, None)
        self.waiters.requeue(Change.NODE_REMOVED)

    def _change_node(self, index: int, facts: NodeFacts | None) -> None:
        """The node's pods leave its old domains and enter its new ones."""
        residents = self._residents.on_node.get(index, {})
        before = self.nodes.facts.get(index)
        for ask in residents:
            self._count_in_domains(ask, index, -1)
        self.nodes.put(index, facts)
        for ask in residents:
            self._count_in_domains(ask, index, 1)
        for name in dict.fromkeys(each.name for each in (before, facts) if each):
            for each in self._all:
                each.node_changed(name)

    def put_object(self, change: ClusterObject) -> None:
        """Raises ValueError, and changes nothing, if the object is malformed."""
        if change.HasField("namespace"):
            labels = {} if change.removed else dict(change.namespace.labels)
            self._label_namespace(change.namespace.name, labels)
        elif not any(each.put_object(change) for each in self._all):
            raise ValueError("the cluster object is empty, or of a kind that is not known here")

    def _label_namespace(self, name: str, labels: dict[str, str]) -> None:
        if labels == self.namespaces.get(name, {}):
            return
        self._pod_counts.count_by_namespace_labels(-1)
        if labels:
            self.namespaces[name] = labels
        else:
            del self.namespaces[name]
        self._pod_counts.count_by_namespace_labels(1)
        self._repulsions.namespace_changed(name)
        self.waiters.requeue(Change.NAMESPACE)

    # Constraints

    def compile(self, constraints: bytes) -> Rules:
        """Raises ValueError if they are malformed. Pair each call with one `release`."""
        compiled = self._compiled.get(constraints)
        if compiled is None:
            rules = parse(constraints)
            used = [each for each in self._all if each.applies(rules)]
            dynamic = tuple(each for each in used if not each.static)
            rules.is_dynamic = bool(dynamic)
            rules.is_about_pods = any(each is not self.devices for each in dynamic)
            compiled = _Compiled(rules, tuple(each for each in used if each.static), dynamic)
            self._compiled[constraints] = compiled
        compiled.users += 1
        return compiled.rules

    def release(self, rules: Rules) -> None:
        compiled = self._compiled[rules.source]
        compiled.users -= 1
        if not compiled.users:
            del self._compiled[rules.source]
            self._pod_counts.close(rules)

    # Where a pod may go

    def static(self, rules: Rules) -> int:
        """The nodes that pass the filters about nodes alone."""
        if rules.unsupported:
            return 0
        allowed = self.nodes.remembered.get(rules.node)
        if allowed is None:
            static = self._compiled[rules.source].static
            refused = union(nodes for f in static for _, nodes in f.refusals(rules, NO_LABELS))
            allowed = self.nodes.remember(rules.node, lambda nodes, _: nodes.everyone & ~refused)
        return allowed & self.devices.possible(rules) if rules.device_claims else allowed

    def dynamic(self, rules: Rules, labels: Labels, drained: bool = False) -> int:
        """The nodes that pass the filters about other pods and objects; -1 if none applies.

        Devices are room, so a node that has `drained` has them all.
        """
        if not rules.is_dynamic:
            return ~self._repulsions.covered(labels) if self._repulsions.terms else -1
        refused = self.repelled(labels)
        for each in self._compiled[rules.source].dynamic:
            for _, nodes in (
                () if drained and each is self.devices else each.refusals(rules, labels)
            ):
                refused |= nodes
        return self.nodes.everyone & ~refused

    def conflicts(self, pod: Ask, reserved: Ask, nodes: int) -> int:
        """Where `pod` could cost pods like `reserved` their places on `nodes`."""
        either = dict.fromkeys((*self._used_by(pod), *self._used_by(reserved)))
        return union(each.conflicts(pod, reserved, nodes) for each in either)

    def repelled(self, labels: Labels) -> int:
        """The nodes from which placed pods' anti-affinity keeps such a pod."""
        return self._repulsions.covered(labels) if self._repulsions.terms else 0

    def concerns(self, pod: Ask, other: Ask) -> bool:
        """Whether the other's coming or going, on any node, could change where the pod fits."""
        terms = pod.shape.rules.affinity
        near = any(selects(term, other.labels, self.namespaces) for term in terms)
        return near or bool(self.conflicts(other, pod, -1))

    def obstacle(self, rules: Rules) -> str:
        """A cause that is the pod's own and no node's, such as a missing claim; or nothing."""
        causes = (each.obstacle(rules) for each in self._compiled[rules.source].dynamic)
        return rules.unsupported or next(filter(None, causes), "")

    def refusals(
        self, rules: Rules, labels: Labels, short: Mapping[Reason, int], among: int = -1
    ) -> dict[Reason, int]:
        """How many nodes each reason rules out. `short` has the nodes that lack each resource.

        A node counts for the first filter that refuses it, and for every resource that it lacks.
        """
        left = self.nodes.everyone & among
        if cause := self.obstacle(rules):
            return {Reason(cause): left.bit_count()}
        counts: dict[Reason, int] = {}
        for stage in self._stages(rules, labels, short):
            for reason, nodes in stage.items():
                if count := (left & nodes).bit_count():
                    counts[reason] = counts.get(reason, 0) + count
            left &= ~union(stage.values())
        return counts

    def _stages(
        self, rules: Rules, labels: Labels, short: Mapping[Reason, int]
    ) -> Iterator[Mapping[Reason, int]]:
        for each in self._all:
            if each.applies(rules) or isinstance(each, ExistingAntiAffinity):
                for text, nodes in each.refusals(rules, labels):
                    yield {Reason(text, each.remedy): nodes}
            if each is self._resources_follow:
                yield short

    def prefers(self, rules: Rules, labels: Labels) -> bool:
        """Whether `preference` could tell any two nodes apart."""
        if rules.has_preferences or self.nodes.soft_taints:
            return True
        return bool(self._attractions.terms and self._attractions.about(labels))

    def preference(self, rules: Rules, labels: Labels, candidates: NDArray[np.intp]) -> Scores:
        """A score for each of the feasible nodes with these indexes. Higher is better."""
        scores = Ranking(self._pod_counts, rules, labels, candidates).total(self._attractions)
        return (
            scores + self.devices.preference(rules, candidates) if rules.device_claims else scores
        )

    # Where pods are

    def add_pod(self, ask: Ask, node: Node) -> tuple[Assigned, ...]:
        """Its labels and `terminating` must stay as they are until it is removed."""
        index, assigned = node.index, list[Assigned]()
        self._residents.add(ask, index)
        self._count_in_domains(ask, index, 1)
        for each in self._used_by(ask):
            assigned += each.add_pod(ask, index)
        return tuple(assigned)

    def remove_pod(self, ask: Ask, node: Node) -> None:
        self._residents.remove(ask, node.index)
        self._count_in_domains(ask, node.index, -1)
        for each in self._used_by(ask):
            each.remove_pod(ask, node.index)

    def _used_by(self, ask: Ask) -> tuple[Filter, ...]:
        rules = ask.shape.rules
        return self._compiled[rules.source].dynamic if rules.is_dynamic else ()

    def _count_in_domains(self, ask: Ask, index: int, step: int) -> None:
        rules = ask.shape.rules
        if self._pod_counts.tallies:
            self._pod_counts.count(ask, index, step)
        if rules.anti_affinity:
            self._repulsions.count(rules.anti_affinity, index, step)
        if rules.attractions:
            self._attractions.count(rules.attractions, index, step)

    # Transactions. What one changes and puts back requeues nobody.

    def begin_transaction(self) -> None:
        self.waiters.muted += 1

    def end_transaction(self) -> None:
        if self.waiters.muted == 1:
            for each in self._all:
                each.end_transaction()
        self.waiters.muted -= 1

    def commit(self, ask: Ask, node: Node) -> None:
        """A pod that a transaction added is to stay: requeue those that it could help."""
        if self.waiters:
            self._pod_counts.announce(ask, node.index)
            for each in self._used_by(ask):
                each.commit(ask)

    # Pods that wait

    def wait(self, token: Hashable, rules: Rules, labels: Labels) -> None:
        """Put the token in `waiters.requeued`, once, after a change that could widen `dynamic`."""
        used = self._compiled[rules.source].dynamic
        topics = (topic for each in used for topic in each.topics(rules, labels))
        self.waiters.wait(token, labels, (Change.NODE_PUT, *topics))


def is_visible(ask: Ask) -> bool:
    """A pod that no filter can see need not be added."""
    return ask.labels is not NO_LABELS or bool(ask.shape.rules.source)
