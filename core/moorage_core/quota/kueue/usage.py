"""Each queue's usage, as its status shows it, and the LocalQueues' past usage.

It follows the accounts between steps, so nothing that a transaction only tried is ever counted.
"""

from math import ceil
from typing import NamedTuple

from moorage_api.quantity import MAX_AMOUNT
from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.cluster.cluster import Cluster
from moorage_core.model import Resource, split_key
from moorage_core.model.decisions import WorkloadDecision
from moorage_core.model.resource import add
from moorage_core.quota.kueue.account import WorkloadAccount
from moorage_core.quota.kueue.local_queue import LocalQueue
from moorage_core.quota.kueue.queues import ClusterQueue, ClusterQueues, Cohort, weight_of
from moorage_core.quota.kueue.shares import share
from moorage_core.quota.kueue.tree import QuotaNode


class _Counted(NamedTuple):
    node: QuotaNode
    local: LocalQueue | None
    usage: Resource
    provisional: bool


class Usage:
    def __init__(self, cluster: Cluster, queues: ClusterQueues) -> None:
        self._cluster, self._clock, self._queues = cluster, cluster.clock, queues
        self._settings = queues.settings
        self.local_queues: dict[str, LocalQueue] = {}
        self.moved: dict[LocalQueue, None] = {}
        """Those whose `past_usage` changed. The order empties it."""
        self.shifted = False
        """Whether a share or a past usage changed. The order resets it."""
        self._counted: dict[WorkloadAccount, _Counted] = {}
        self._unreported: dict[QuotaNode | LocalQueue, None] = {}
        self._reports_all = False

    def put_local_queue(self, name: str, spec: pb.LocalQueue | None) -> None:
        local, now = self._named(name), self._clock.now
        local.defined = spec is not None
        local.weight = weight_of(spec)
        if spec is None:
            local.consumed, local.told = {}, 0.0
        elif spec.past.time > local.told:  # as after a restart, or on a standby
            local.consumed = dict(spec.past.consumed)
            local.told, local.sampled = spec.past.time, min(spec.past.time, now)
        self._changed(local)
        self._prune(local)

    def join(self, account: WorkloadAccount, name: str) -> bool:
        """Put it in that LocalQueue, or in none. Returns whether that is a move."""
        before, after = account.local_queue, self._named(name) if name else None
        if before is after:
            return False
        account.local_queue = after
        self.follow(account)
        for local, step in ((after, 1), (before, -1)):
            if local is not None:
                local.workloads += step
                self._prune(local)
        return True

    def follow(self, account: WorkloadAccount) -> None:
        old, new = self._counted.pop(account, None), None
        if account.usage:
            new = _Counted(account.node, account.local_queue, account.usage, account.provisional)
            self._counted[account] = new
        for counted, times in ((old, -1), (new, 1)) if old != new else ():
            if counted is not None:
                self._count(counted, times)
        entered, account.entered = account.entered, False
        if entered and (local := account.local_queue) and account.node.by_past_usage:
            local.charge_entry(account.usage, self._settings.admission_fair_sharing)
            self._changed(local)

    def configured(self) -> None:
        """The settings have changed."""
        self._clock.cancel((self, "sample"))
        for local in self.local_queues.values():
            self._changed(local)
        self.report_all()

    def report_all(self) -> None:
        """A quota or a weight anywhere in a tree can move any share."""
        self._reports_all = True
        self._report_soon()

    # The details

    @property
    def _remembers(self) -> bool:
        return self._settings.HasField("admission_fair_sharing")

    def _named(self, name: str) -> LocalQueue:
        if name not in self.local_queues:
            self.local_queues[name] = LocalQueue(name)
        return self.local_queues[name]

    def _prune(self, local: LocalQueue) -> None:
        if not (local.defined or local.workloads):
            del self.local_queues[local.name]
            self._unreported.pop(local, None)

    def _count(self, counted: _Counted, times: int) -> None:
        node, local, usage = counted.node, counted.local, counted.usage.items()
        admitted = () if counted.provisional else usage
        add(node.admitted_usage, admitted, times)
        self._report_soon(node, *(node.ancestors() if node.shares_fairly else ()))
        if node.shares_fairly and node.parent:  # a share that rises can make victims, too
            self._cluster.changes.sources[node.root.queue] = None
            self.shifted = True
        if local is not None:
            if self._remembers:
                local.sample(self._clock.now, self._settings.admission_fair_sharing)
            add(local.reserved, usage, times)
            add(local.admitted, admitted, times)
            self._changed(local)

    def _changed(self, local: LocalQueue) -> None:
        self._report_soon(local)
        if not self._remembers:
            return
        before, sharing = local.past_usage, self._settings.admission_fair_sharing
        local.weigh(sharing)
        if local.past_usage != before:
            self.moved[local], self.shifted = None, True
        if (local.consumed or local.admitted) and self._clock.due((self, "sample")) is None:
            due = self._clock.now + sharing.sampling_interval
            self._clock.set((self, "sample"), due, self._sample)

    def _sample(self) -> None:
        for local in self.local_queues.values():
            if local.consumed or local.admitted:
                local.sample(self._clock.now, self._settings.admission_fair_sharing)
                self._changed(local)

    def _report_soon(self, *queues: QuotaNode | LocalQueue) -> None:
        """By a timer, which a standby does not run: it tells all once it leads."""
        if interval := self._settings.usage_report_interval:
            self._unreported.update(dict.fromkeys(queues))
            if self._clock.due((self, "report")) is None:
                self._clock.set((self, "report"), self._clock.now + interval, self._report)

    def _report(self) -> None:
        due, queues = self._unreported, self._queues
        if self._reports_all:
            due |= dict.fromkeys((*queues.cluster_queues.values(), *queues.cohorts.values()))
        self._unreported, self._reports_all = {}, False
        for each in due:
            if isinstance(each, ClusterQueue | Cohort | LocalQueue) and each.defined:
                usage = self._of_local(each) if isinstance(each, LocalQueue) else self._of(each)
                decision = pb.WorkloadDecision(usage=usage)
                self._cluster.emit(WorkloadDecision(self._cluster.name, decision))

    def _of(self, node: QuotaNode) -> pb.QueueUsage:
        weighted = share(node).rounded() if node.shares_fairly else None
        if isinstance(node, Cohort):
            return pb.QueueUsage(cohort=node.name, weighted_share=weighted)
        resources = _resources(node.queue.ledger.used, node.admitted_usage)
        return pb.QueueUsage(cluster_queue=node.name, resources=resources, weighted_share=weighted)

    def _of_local(self, local: LocalQueue) -> pb.QueueUsage:
        resources = _resources(local.reserved, local.admitted)
        usage = pb.QueueUsage(local_queue=local.name, resources=resources)
        if self._remembers:
            time = local.sampled if local.consumed else self._clock.now
            usage.past.CopyFrom(pb.PastUsage(consumed=local.consumed, time=time))
            local.told = max(local.told, time)
        return usage


def _resources(reserved: Resource, admitted: Resource) -> list[pb.ResourceUsage]:
    return [
        pb.ResourceUsage(
            flavor=split_key(key)[0],
            resource=split_key(key)[1],
            reserved=min(ceil(amount), MAX_AMOUNT),
            admitted=min(ceil(admitted.get(key, 0)), MAX_AMOUNT),
            exact_reserved=amount if amount % 1 else 0,
            exact_admitted=admitted[key] if admitted.get(key, 0) % 1 else 0,
        )
        for key, amount in sorted(reserved.items())
    ]
