"""Cohorts and ClusterQueues as queues of the one tree: `root.cohort=research.cq=team-a`.

No queue file can spell those names. Each exists from when something names it, so objects may
arrive in any order.
"""

from collections.abc import Iterator
from typing import Literal

from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.cluster.cluster import Cluster
from moorage_core.config import QueueSettings
from moorage_core.model import Blocker, Queue, WaitReason
from moorage_core.model.resource import add
from moorage_core.model.topology import Levels, layout_of, named_levels
from moorage_core.quota.kueue.tree import QuotaNode, groups_of, quotas_of


class Cohort(QuotaNode):
    defined = False
    parent_name = ""
    in_cycle = False


class ClusterQueue(QuotaNode):
    defined = False


class ClusterQueues:
    def __init__(self, cluster: Cluster) -> None:
        self._queues, self._changes = cluster.queues, cluster.changes
        self._root, self.topologies = cluster.partition.root, cluster.nodes.topologies
        self.settings = pb.AdmissionSettings()
        self.flavors: dict[str, pb.Flavor] = {}
        self.cohorts: dict[str, Cohort] = {}
        self.cluster_queues: dict[str, ClusterQueue] = {}
        self.node_of: dict[Queue, QuotaNode] = {}
        """As of the last `settle`."""
        self._is_stale = False

    def put_flavor(self, name: str, flavor: pb.Flavor | None) -> None:
        if self.flavors.get(name) == flavor:
            return
        if flavor is None:
            del self.flavors[name]
        else:
            self.flavors[name] = flavor
        self._touch()

    def put_topology(self, name: str, levels: Levels) -> bool:
        """No levels remove it. True if that changed anything."""
        if self.topologies.get(name, ()) == levels:
            return False
        every = sorted((self.topologies | {name: levels}).items())
        self.topologies.clear()
        self.topologies.update(each for each in every if each[1])
        self._touch()
        return True

    def put_cohort(self, name: str, spec: pb.Cohort | None) -> None:
        cohort = self._cohort(name)
        cohort.defined = spec is not None
        cohort.quotas = quotas_of(spec.resource_groups) if spec else {}
        cohort.weight = weight_of(spec)
        cohort.parent_name = spec.parent if spec else ""
        if cohort.parent_name:
            self._cohort(cohort.parent_name)
        self._touch()
        self._link_cohorts()
        for each in list(self.cohorts.values()):
            self._prune_cohort(each)

    def put_cluster_queue(self, name: str, spec: pb.ClusterQueue | None) -> ClusterQueue:
        queue = self.named(name)
        queue.defined, queue.spec = spec is not None, spec or pb.ClusterQueue()
        queue.quotas, queue.groups = quotas_of(queue.spec.resource_groups), groups_of(queue.spec)
        queue.weight = weight_of(spec)
        before = queue.parent
        self._link(queue, self._cohort(queue.spec.cohort) if queue.spec.cohort else None)
        balanced = queue.spec.balanced and not queue.spec.strict_fifo
        policy: Literal["balanced", "backfill"] = "balanced" if balanced else "backfill"
        queue.queue.settings = QueueSettings(
            wait_policy="best-effort" if queue.spec.best_effort else policy,
            runtime_cap=queue.spec.runtime_cap,
            default_max_runtime=queue.spec.default_max_runtime,
            budget=queue.spec.budget if queue.spec.HasField("budget") else None,
            budget_period=queue.spec.budget_period or "month",
            budget_spent=queue.spec.budget_spent or "wait",
            movable=queue.spec.movable,
        )
        self._touch()
        self._prune_cohort(before)
        self.prune(queue)
        return queue

    def named(self, name: str) -> ClusterQueue:
        if name not in self.cluster_queues:
            self.cluster_queues[name] = ClusterQueue(
                name, self._create(self._root, "cq", name), settings=self.settings
            )
            self._is_stale = True
        return self.cluster_queues[name]

    def path_of(self, name: str) -> str:
        """Of a ClusterQueue, which need not exist any more."""
        queue = self.named(name)
        self.prune(queue)
        return queue.queue.path

    def prune(self, queue: QuotaNode) -> None:
        unused = isinstance(queue, ClusterQueue) and not (queue.defined or queue.queue.applications)
        if unused and self.cluster_queues.get(queue.name) is queue:
            del self.cluster_queues[queue.name]
            self._queues.delete(queue.queue)

    def obstacle(self, queue: QuotaNode) -> Blocker | None:
        """Why the queue admits nothing at all."""
        root, subject = queue.root, f"ClusterQueue {queue.name}"
        if not (isinstance(queue, ClusterQueue) and queue.defined):
            cause = f"{subject} does not exist"
        elif missing := [name for name in _flavor_names(queue) if name not in self.flavors]:
            cause = f"{subject} names the flavor {missing[0]}, which does not exist"
        elif missing := sorted(self._topology_names(queue) - self.topologies.keys()):
            cause = f"{subject} has a flavor whose Topology, {missing[0]}, does not exist"
        elif isinstance(root, Cohort) and root.in_cycle:
            cause = f"cohort {root.name} is its own ancestor"
        elif queue.spec.held:
            return Blocker(WaitReason.QUEUE_HELD, None, detail=f"{subject} is not admitting")
        else:
            return None
        return Blocker(WaitReason.MISCONFIGURED, None, detail=cause)

    def settle(self) -> None:
        """Total up the trees after a change. It waits until needed, for a snapshot's sake."""
        if not self._is_stale:
            return
        self._is_stale, every = False, (*self.cohorts.values(), *self.cluster_queues.values())
        self.node_of = {node.queue: node for node in every}
        for node in every:
            if node.parent is None:
                node.total_up()
        for node in every:
            node.queue.guaranteed = {key: amount for key, amount in node.pool.items() if amount}
            node.queue.max = {key: node.most(key) for key in node.pool}
            node.queue.stopped = node.queue.is_leaf and self.obstacle(node) is not None

    def topology_mismatch(self, queue: QuotaNode, pod_set: pb.WorkloadPodSet, flavor: str) -> str:
        """Why the pod set cannot have the flavor, as the end of a sentence. Empty if it can."""
        request, name = pod_set.topology, self.flavors[flavor].topology
        asks = pod_set.HasField("topology") and (not request.exclusive or named_levels(request))
        if pod_set.HasField("topology") and queue.spec.quota_only:
            return f"asks for a topology, and ClusterQueue {queue.name} only counts quota"
        if not asks:
            if name and not all(self.flavors[each].topology for each in _flavor_names(queue)):
                return f"asks for no topology, and flavor {flavor} is for those that do"
            return ""
        if not name:
            return f"asks for a topology, and flavor {flavor} has none"
        fault = layout_of(request, [self.topologies[name]]).fault
        return fault and f"cannot use Topology {name} of flavor {flavor}: {fault}"

    def _topology_names(self, queue: QuotaNode) -> set[str]:
        return {self.flavors[name].topology for name in _flavor_names(queue)} - {""}

    def _touch(self) -> None:
        self._is_stale = self._changes.queues = True

    def _cohort(self, name: str) -> Cohort:
        if name not in self.cohorts:
            self.cohorts[name] = Cohort(
                name, self._create(self._root, "cohort", name), settings=self.settings
            )
        return self.cohorts[name]

    def _link_cohorts(self) -> None:
        """A cohort in a cycle hangs from the root. Unlinking goes first, so no link is a loop."""
        parents: dict[Cohort, Cohort | None] = {}
        for cohort in self.cohorts.values():
            in_cycle = cohort in self._lineage(cohort.parent_name)
            cohort.in_cycle = in_cycle
            parents[cohort] = None if in_cycle else self.cohorts.get(cohort.parent_name)
        moving = [cohort for cohort, parent in parents.items() if cohort.parent is not parent]
        for cohort in moving:
            self._link(cohort, None)
        for cohort in moving:
            self._link(cohort, parents[cohort])

    def _lineage(self, name: str) -> dict[Cohort, None]:
        """That cohort and those above it, by the names that they give."""
        seen: dict[Cohort, None] = {}
        while (cohort := self.cohorts.get(name)) is not None and cohort not in seen:
            seen[cohort], name = None, cohort.parent_name
        return seen

    def _link(self, node: QuotaNode, parent: Cohort | None) -> None:
        """A queue's path cannot change, so the subtree gets new queues and its Workloads move."""
        if node.parent is parent:
            return
        if node.parent is not None:
            node.parent.children.remove(node)
        node.parent = parent
        if parent is not None:
            parent.children.append(node)
        top = node.queue
        for each in top.lineage[1:]:
            add(each.ledger.used, top.ledger.used.items(), -1)
            add(each.ledger.leaving, top.ledger.leaving.items(), -1)
            each.waiting_asks -= top.waiting_asks
        old = [each.queue for each in node.subtree()]
        for moved in node.subtree():
            self._replant(moved)
        for each in node.queue.lineage[1:]:
            add(each.ledger.used, top.ledger.used.items())
            add(each.ledger.leaving, top.ledger.leaving.items())
            each.waiting_asks += top.waiting_asks
        for queue in reversed(old):
            self._queues.delete(queue)

    def _replant(self, node: QuotaNode) -> None:
        old, above = node.queue, node.parent.queue if node.parent else self._root
        node.queue = new = self._create(above, "cq" if old.is_leaf else "cohort", node.name)
        new.ledger, new.settings, new.waiting_asks = old.ledger, old.settings, old.waiting_asks
        self._queues.renumber(old, new)
        for app in list(old.applications.values()):
            self._queues.move(app, new)

    def _create(self, parent: Queue, kind: str, name: str) -> Queue:
        name = f"{kind}={name.lower().replace('.', '_dot_')}"
        while name in parent.children:
            name += "_"
        return self._queues.create(parent, name, is_leaf=kind == "cq", external=True)

    def _prune_cohort(self, node: QuotaNode | None) -> None:
        if isinstance(node, Cohort) and not node.defined and not node.children:
            del self.cohorts[node.name]
            self._queues.delete(node.queue)


def weight_of(spec: pb.ClusterQueue | pb.Cohort | pb.LocalQueue | None) -> float:
    return spec.weight if spec and spec.HasField("weight") else 1.0


def _flavor_names(queue: QuotaNode) -> Iterator[str]:
    return (name for group in queue.groups for name in group.flavors)
