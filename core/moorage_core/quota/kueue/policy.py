"""Kueue's `QuotaPolicy`."""

from collections.abc import Collection, Iterator
from math import inf

from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.cluster.cluster import Cluster
from moorage_core.cluster.transaction import Transaction
from moorage_core.model import Application, Queue, Resource
from moorage_core.quota.kueue import victims
from moorage_core.quota.kueue.account import WorkloadAccount, account_of
from moorage_core.quota.kueue.queues import ClusterQueues
from moorage_core.quota.kueue.victims import Candidate, Right
from moorage_core.quota.policy import Demand, Head, QuotaPolicy, SortKey, Victim, VictimRule

_CAUSES = {
    Right.NEARER: pb.PREEMPTION_CAUSE_IN_COHORT_RECLAMATION,
    Right.WHILE_BORROWING: pb.PREEMPTION_CAUSE_IN_COHORT_RECLAIM_WHILE_BORROWING,
    Right.UNLESS_BORROWING: pb.PREEMPTION_CAUSE_IN_COHORT_RECLAMATION,
    Right.SAME_QUEUE: pb.PREEMPTION_CAUSE_IN_CLUSTER_QUEUE,
}


class KueuePolicy(QuotaPolicy):
    def __init__(self, cluster: Cluster) -> None:
        self.queues = ClusterQueues(cluster)

    def sort_key(self, queue: Queue, priority: int, share: float, head: Head | None) -> SortKey:
        """In a cohort: the least borrowing first, then priority, then age."""
        return super().sort_key(queue, priority, share, head) if head is None else head

    def close_account(self, app: Application) -> None:
        self.queues.prune(account_of(app).node)

    def why_never_preempts(self, demand: Demand) -> str:
        queue = account_of(demand.app).node
        if not demand.may_preempt:
            return "it belongs to a Workload, which preempts as a whole"
        if queue.spec.within_cluster_queue or queue.spec.reclaim_within_cohort:
            return ""
        return f"the preemption policies of ClusterQueue {queue.name} are Never"

    def preempts_from(self, demand: Demand) -> float:
        return -inf

    def victim_rules(self, tx: Transaction, demand: Demand) -> Iterator[VictimRule]:
        account = account_of(demand.app)
        wanted = dict.fromkeys(account.usage, 0) | demand.quota
        found = list(victims.candidates(account, wanted, wanted))
        for borrowing in victims.attempts(account.node, found, demand.short or wanted):
            yield _ByPolicy(account, demand, wanted, found, borrowing)


class _ByPolicy(VictimRule):
    """Whole Workloads, by the preemption policies of the preemptor's ClusterQueue."""

    whole_jobs = True

    def __init__(
        self,
        preemptor: WorkloadAccount,
        demand: Demand,
        wanted: Resource,
        found: list[Candidate],
        borrowing: bool,
    ) -> None:
        self._queue = preemptor.node
        self._demand, self._wanted, self._borrowing = demand, wanted, borrowing
        self._found = {each.workload.id: each for each in found}
        self._leaves = {each.workload.node.queue for each in found}
        self.purpose = f"of ClusterQueue {self._queue.name}"
        self.no_victims = f"ClusterQueue {self._queue.name} lets it preempt no Workload that runs"

    def lacking(self) -> Resource:
        return victims.lacking(self._queue, self._wanted, self._borrowing)

    def reaches(self, leaf: Queue, priority: int) -> bool:
        return leaf in self._leaves

    def permits(self, victim: Victim, lacking: Collection[str]) -> bool:
        """For quota a borrower must borrow what lacks, and for room anything that is wanted."""
        candidate = self._found.get(victim.app.id)
        keys = [key for key in lacking if key in self._wanted] or self._wanted
        return candidate is not None and candidate.is_eligible(keys, self._borrowing)

    def quota_holders(self) -> Iterator[Application]:
        for each in self._found.values():
            yield each.workload.node.queue.applications[each.workload.id]

    def tier(self, app: Application) -> tuple[int, ...]:
        candidate = self._found.get(app.id)
        return candidate.tier() if candidate else ()

    def seniority(self, victim: Victim) -> tuple[int, float]:
        account = account_of(victim.app)
        return account.priority, account.admitted_time

    def displaces(self, leaf: Queue) -> bool:
        """A queue within its own quota goes before one that it could reclaim from."""
        return not self._demand.borrowing and leaf in self._leaves - {self._queue.queue}

    def cause(self, app: Application) -> pb.PreemptionCause.ValueType:
        return _CAUSES[self._found[app.id].right]
