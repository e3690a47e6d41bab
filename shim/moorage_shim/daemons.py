"""Which pods may evict others to get their node, as a DaemonSet's do.

Whoever can create a pod can copy a real DaemonSet's name and UID into it, and nothing in a pod
shows who made it. So a pod gets this right only where a copy would gain nothing by it: on a node
where that DaemonSet lacks a pod, and for no more than the DaemonSet's own pod would take.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import islice

from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.objects import Node, Pod, age_order
from moorage_shim.kube.watch import Watch
from moorage_shim.translate.cluster import PriorityClass
from moorage_shim.translate.daemon_sets import (
    DAEMON_SETS,
    DaemonSet,
    Demand,
    claimed_owner,
    target_node,
)

WITNESSES = 8
# A real DaemonSet has at most two pods for a node, and one or two more that are leaving.
MAX_FOR_ONE_NODE = 8


@dataclass(slots=True)
class _Claimants:
    """The pods of one namespace that name one owner, by UID."""

    by_node: dict[str, dict[str, Pod]] = field(default_factory=dict)
    running: dict[str, Pod] = field(default_factory=dict)


class Daemons:
    """`requeue` is told the UID of each pod for which `required_node` may have changed."""

    def __init__(
        self,
        client: KubeClient,
        nodes: Mapping[str, Node],
        priority_classes: Mapping[str, PriorityClass],
        requeue: Callable[[str], None],
    ) -> None:
        self.watch = Watch(client, DAEMON_SETS, DaemonSet, self._on_daemon_set)
        self._nodes = nodes
        self._priority_classes = priority_classes
        self._requeue = requeue
        # Both by namespace and the DaemonSet's UID.
        self._sets: dict[tuple[str, str], DaemonSet] = {}
        self._claimants: dict[tuple[str, str], _Claimants] = {}

    def required_node(self, pod: Pod) -> str:
        key = pod.metadata.namespace, claimed_owner(pod)
        if (owner := self._sets.get(key)) is None:
            return ""
        if pod.spec.node_name:
            return pod.spec.node_name
        name, claimants = target_node(pod), self._claimants[key]
        node = self._nodes.get(name)
        if node is None or owner.metadata.deletion_timestamp or not owner.runs_on(node):
            return ""
        if len(claimants.by_node[name]) > MAX_FOR_ONE_NODE:
            return ""
        for other in claimants.by_node[name].values():
            ahead = other.spec.node_name or age_order(other) < age_order(pod)
            if ahead and not (other.metadata.deletion_timestamp or owner.is_replacing(other)):
                return ""
        return name if self._is_like(pod, owner, claimants) else ""

    def on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old and (owner := claimed_owner(old)):
            self._forget((old.metadata.namespace, owner), old)
        if new and (owner := claimed_owner(new)):
            key, uid = (new.metadata.namespace, owner), new.metadata.uid
            claimants = self._claimants.setdefault(key, _Claimants())
            self._requeue_neighbours(
                neighbours := claimants.by_node.setdefault(target_node(new), {})
            )
            neighbours[uid] = new
            if new.spec.node_name:
                if not (claimants.running or (old and old.spec.node_name)):
                    self._requeue_claimants(key)
                claimants.running[uid] = new

    def on_node(self, name: str) -> None:
        for key in self._sets.keys() & self._claimants.keys():
            self._requeue_neighbours(self._claimants[key].by_node.get(name, {}))

    def _is_like(self, pod: Pod, owner: DaemonSet, claimants: _Claimants) -> bool:
        template, named = owner.spec.template.spec, pod.spec.priority_class_name
        given = self._priority_classes.get(named)
        defaulted = given and given.global_default and not template.priority_class_name
        if named != template.priority_class_name and not defaulted:
            return False
        demand = Demand.of(pod.spec, pod)
        if Demand.of(template, pod).covers(demand):
            return True
        # LimitRanges and webhooks add to a template, and its running pods show how much.
        witnesses = list(islice(claimants.running.values(), WITNESSES))
        return bool(witnesses) and all(Demand.of(w.spec, pod).covers(demand) for w in witnesses)

    def _forget(self, key: tuple[str, str], pod: Pod) -> None:
        claimants, uid, node = self._claimants[key], pod.metadata.uid, target_node(pod)
        claimants.running.pop(uid, None)
        del claimants.by_node[node][uid]
        self._requeue_neighbours(claimants.by_node[node])
        if not claimants.by_node[node]:
            del claimants.by_node[node]
        if not claimants.by_node:
            del self._claimants[key]

    def _on_daemon_set(self, old: DaemonSet | None, new: DaemonSet | None) -> None:
        meta = next(each.metadata for each in (new, old) if each)
        key = meta.namespace, meta.uid
        if new:
            self._sets[key] = new
        else:
            del self._sets[key]
        if not (old and new and old.spec == new.spec):
            self._requeue_claimants(key)

    def _requeue_claimants(self, key: tuple[str, str]) -> None:
        for pods in self._claimants.get(key, _Claimants()).by_node.values():
            for uid in pods:
                self._requeue(uid)

    def _requeue_neighbours(self, pods: Mapping[str, Pod]) -> None:
        for uid in islice(pods, MAX_FOR_ONE_NODE):
            self._requeue(uid)
