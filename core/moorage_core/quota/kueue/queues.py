"""Cohorts and ClusterQueues as queues of the one tree: `root.cohort=research.cq=team-a`.

No queue file can spell those names. Each exists from when something names it, so objects may
arrive in any order.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.engine.admission.line import Line
from moorage_core.engine.admission.workload import Wait, Workload
from moorage_core.model import Queue, ledger_key
from moorage_core.quota.kueue.tree import Key, QuotaNode, quotas_of

if TYPE_CHECKING:
    from moorage_core.engine.scheduler import Scheduler


class Member(QuotaNode):
    """A node of the quota tree, and the queue whose ledger it reads."""

    queue: Queue

    def __init__(self, name: str) -> None:
        super().__init__(name, self._charged)
        self.defined = False

    def _charged(self, key: Key) -> int:
        return self.queue.ledger.used.get(ledger_key(*key), 0)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


class Cohort(Member):
    parent_name = ""
    in_cycle = False


class ClusterQueue(Member):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.workloads: dict[Workload, None] = {}
        self.line = Line()


def subtree(node: QuotaNode) -> Iterator[Member]:
    """Parents first."""
    assert isinstance(node, Member)
    yield node
    for child in node.children:
        yield from subtree(child)


class Queues:
    def __init__(self, s: Scheduler, changed: Callable[[QuotaNode], None]) -> None:
        self._s = s
        self._changed = changed
        self.flavors: dict[str, pb.Flavor] = {}
        self.cohorts: dict[str, Cohort] = {}
        self.cluster_queues: dict[str, ClusterQueue] = {}
        self._stale: dict[QuotaNode, None] = {}

    def put_flavor(self, name: str, flavor: pb.Flavor | None) -> None:
        if self.flavors.get(name) == flavor:
            return
        if flavor is None:
            del self.flavors[name]
        else:
            self.flavors[name] = flavor
        for queue in self.cluster_queues.values():
            if name in _flavor_names(queue.spec):
                self._changed(queue)

    def put_cohort(self, name: str, spec: pb.Cohort | None) -> None:
        cohort = self._cohort(name)
        cohort.defined = spec is not None
        cohort.quotas = quotas_of(spec.resource_groups) if spec else {}
        cohort.parent_name = spec.parent if spec else ""
        if cohort.parent_name:
            self._cohort(cohort.parent_name)
        self._touch(cohort)
        self._link_cohorts()
        for each in list(self.cohorts.values()):
            self._prune_cohort(each)

    def put_cluster_queue(self, name: str, spec: pb.ClusterQueue | None) -> ClusterQueue:
        queue = self.named(name)
        queue.defined, queue.spec = spec is not None, spec or pb.ClusterQueue()
        queue.quotas = quotas_of(queue.spec.resource_groups)
        before = queue.parent
        self._link(queue, self._cohort(queue.spec.cohort) if queue.spec.cohort else None)
        self._touch(queue)
        self._prune_cohort(before)
        if queue.line.strict != queue.spec.strict_fifo:
            waiting, queue.line = list(queue.line), Line(queue.spec.strict_fifo)
            for workload in waiting:
                queue.line.add(workload)
        self.prune(queue)
        return queue

    def named(self, name: str) -> ClusterQueue:
        if name not in self.cluster_queues:
            self.cluster_queues[name] = ClusterQueue(name)
            self._plant(self.cluster_queues[name])
        return self.cluster_queues[name]

    def prune(self, queue: ClusterQueue) -> None:
        unused = not queue.defined and not queue.workloads
        if unused and self.cluster_queues.get(queue.name) is queue:
            del self.cluster_queues[queue.name]
            self._uproot(queue)

    def obstacle(self, queue: ClusterQueue) -> Wait | None:
        """Why the queue admits nothing at all."""
        root, subject = queue.root, f"ClusterQueue {queue.name}"
        if not queue.defined:
            cause = f"{subject} does not exist"
        elif missing := [name for name in _flavor_names(queue.spec) if name not in self.flavors]:
            cause = f"{subject} names the flavor {missing[0]}, which does not exist"
        elif isinstance(root, Cohort) and root.in_cycle:
            cause = f"cohort {root.name} is its own ancestor"
        elif queue.spec.held:
            return Wait(pb.WORKLOAD_WAIT_REASON_QUEUE_HELD, f"{subject} is not admitting")
        else:
            return None
        return Wait(pb.WORKLOAD_WAIT_REASON_MISCONFIGURED, cause)

    def settle(self) -> None:
        """Total up the trees that have changed. It waits until needed, for a snapshot's sake."""
        if not self._stale:
            return
        roots, self._stale = {node.root: None for node in self._stale}, {}
        for root in roots:
            root.total_up()
            for each in subtree(root):
                each.queue.guaranteed = {ledger_key(*k): n for k, n in each.pool.items() if n}
                each.queue.max = {ledger_key(*key): each.ceiling(key) for key in each.pool}

    def _touch(self, node: QuotaNode) -> None:
        self._stale[node] = None
        self._changed(node)

    def _cohort(self, name: str) -> Cohort:
        if name not in self.cohorts:
            self.cohorts[name] = Cohort(name)
            self._plant(self.cohorts[name])
        return self.cohorts[name]

    def _link_cohorts(self) -> None:
        """A cohort in a cycle hangs from the root. Unlinking goes first, so no link is a loop."""
        parents: dict[Cohort, Cohort | None] = {}
        for cohort in self.cohorts.values():
            in_cycle = cohort in self._lineage(cohort.parent_name)
            if in_cycle != cohort.in_cycle:
                cohort.in_cycle = in_cycle
                self._touch(cohort)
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

    def _link(self, node: Member, parent: Cohort | None) -> None:
        """A queue's path cannot change, so the subtree gets new queues and its Workloads move."""
        if node.parent is parent:
            return
        if node.parent is not None:
            node.parent.children.remove(node)
            self._touch(node.parent)
        node.parent = parent
        if parent is not None:
            parent.children.append(node)
        self._touch(node)
        old = [each.queue for each in subtree(node)]
        for each in subtree(node):
            self._plant(each)
            for workload in each.workloads if isinstance(each, ClusterQueue) else ():
                workload.account.move(each.queue)
        for queue in reversed(old):
            self._s.queues.delete(queue)

    def _plant(self, node: Member) -> None:
        above = node.parent.queue if isinstance(node.parent, Member) else self._s.partition.root
        is_leaf = isinstance(node, ClusterQueue)
        name = f"{'cq' if is_leaf else 'cohort'}={node.name.lower().replace('.', '_dot_')}"
        while name in above.children:
            name += "_"
        node.queue = self._s.queues.create(above, name, is_leaf=is_leaf, external=True)

    def _uproot(self, node: Member) -> None:
        self._stale.pop(node, None)
        self._s.queues.delete(node.queue)

    def _prune_cohort(self, node: QuotaNode | None) -> None:
        if isinstance(node, Cohort) and not node.defined and not node.children:
            del self.cohorts[node.name]
            self._uproot(node)


def _flavor_names(spec: pb.ClusterQueue) -> Iterator[str]:
    return (each.flavor for group in spec.resource_groups for each in group.flavors)
