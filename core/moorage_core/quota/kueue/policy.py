"""Kueue's `QuotaPolicy`."""

from collections.abc import Callable, Collection, Iterable, Iterator
from heapq import nsmallest
from itertools import groupby
from math import inf

from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.cluster.cluster import Cluster
from moorage_core.cluster.transaction import Transaction
from moorage_core.model import Application, Queue, Resource
from moorage_core.quota.kueue import victims
from moorage_core.quota.kueue.account import WorkloadAccount, account_of
from moorage_core.quota.kueue.fair_victims import FairOrder
from moorage_core.quota.kueue.headroom import Headroom, Least, least_borrowing
from moorage_core.quota.kueue.queues import ClusterQueues
from moorage_core.quota.kueue.shares import standing
from moorage_core.quota.kueue.usage import Usage
from moorage_core.quota.kueue.victims import Candidate, Right
from moorage_core.quota.policy import Demand, Head, QuotaPolicy, SortKey, T, Victim, VictimRule

_CAUSES = {
    Right.NEARER: pb.PREEMPTION_CAUSE_IN_COHORT_RECLAMATION,
    Right.WHILE_BORROWING: pb.PREEMPTION_CAUSE_IN_COHORT_RECLAIM_WHILE_BORROWING,
    Right.UNLESS_BORROWING: pb.PREEMPTION_CAUSE_IN_COHORT_RECLAMATION,
    Right.FAIR_SHARE: pb.PREEMPTION_CAUSE_IN_COHORT_FAIR_SHARING,
    Right.SAME_QUEUE: pb.PREEMPTION_CAUSE_IN_CLUSTER_QUEUE,
}


class KueuePolicy(QuotaPolicy):
    def __init__(self, cluster: Cluster) -> None:
        self.queues = ClusterQueues(cluster)
        self.usage = Usage(cluster, self.queues)
        self.headroom = Headroom(without_evicted=True)

    def least_taken(self, app: Application, least: dict[str, Least]) -> tuple[int, Resource]:
        """Lower bounds for the `borrowing` and `quota` of a waiting Workload's `Head`."""
        if self.queues.settings.fair_strategies:
            return 0, {each.keys[0]: each.amount for each in least.values() if len(each.keys) == 1}
        return max(least_borrowing(account_of(app), each) for each in least.values()), {}

    def sort_key(self, queue: Queue, priority: int, share: float, head: Head | None) -> SortKey:
        """In a cohort: the least borrowing or the lowest fair share, then priority, then age."""
        if head is None:
            return super().sort_key(queue, priority, share, head)
        if self.queues.settings.fair_strategies:
            return *standing(self.queues.node_of[queue], head.leaf, head.quota), head.rank
        return head.borrowing, head.rank

    def close_account(self, app: Application) -> None:
        self.usage.join(account_of(app), "")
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

    def lacks_victims(self, demand: Demand) -> Resource | None:
        account = account_of(demand.app)
        return None if account.usage else self.headroom.lacks_victims(account, demand.quota)

    def victim_rules(self, tx: Transaction, demand: Demand) -> Iterator[VictimRule]:
        account = account_of(demand.app)
        wanted = dict.fromkeys(account.usage, 0) | demand.quota
        found = list(victims.candidates(account, wanted, wanted))
        if account.node.shares_fairly:
            strategies = list(self.queues.settings.fair_strategies)
            # The second is a last resort on every node, so the first is tried alone before it.
            for count in range(1, len(strategies) + 1):
                order = FairOrder(account, wanted, demand.short or wanted, strategies[:count])
                yield _ByFairShare(account, demand, wanted, found, order)
            return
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

    def first_quota_holders(self) -> list[Application]:
        many = self._found.values() if len(self._found) > 2 * victims.SAMPLE else ()
        first = (each.workload for each in nsmallest(victims.SAMPLE, many, Candidate.order))
        return [each.node.queue.applications[each.id] for each in first]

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


class _ByFairShare(_ByPolicy):
    """The policies still say who may be a victim. Shares say who is one, and who goes first."""

    def __init__(
        self,
        preemptor: WorkloadAccount,
        demand: Demand,
        wanted: Resource,
        found: list[Candidate],
        order: FairOrder,
    ) -> None:
        super().__init__(preemptor, demand, wanted, found, borrowing=True)
        self._order = order
        queues = sorted(
            dict.fromkeys(c.workload.node for c in found), key=order.height, reverse=True
        )
        self._places = {
            node.queue: place
            for place, (_, equals) in enumerate(groupby(queues, order.height))
            for node in equals
        }
        others = (node for node in queues if node is not preemptor.node)
        self._above = {node.queue for node in others if order.is_below(node)}

    def first_quota_holders(self) -> list[Application]:
        return []  # the order moves as they are taken

    def in_turn(self, candidates: list[T], app_of: Callable[[T], Application]) -> Iterable[T]:
        return self._order.in_turn(candidates, lambda each: account_of(app_of(each)))

    def accepts(self, victims: Iterable[Victim]) -> bool:
        return all(self._order.stays_out(account_of(each.app)) for each in victims)

    def reserved(self, charges: list[tuple[Queue, Resource]]) -> None:
        self._order.reserved = charges

    def tier(self, app: Application) -> tuple[int, ...]:
        return self._places.get(app.queue, 0), *super().tier(app)

    def displaces(self, leaf: Queue) -> bool:
        return leaf in self._above

    def cause(self, app: Application) -> pb.PreemptionCause.ValueType:
        reclaims = self._order.owed and app.queue is not self._queue.queue
        return pb.PREEMPTION_CAUSE_IN_COHORT_RECLAMATION if reclaims else super().cause(app)
