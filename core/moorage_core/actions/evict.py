"""The one way to tell a client to stop pods. Every eviction passes the partition's rate limit."""

from collections.abc import Callable, Collection

from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.actions.rate_limit import RateLimit
from moorage_core.cluster.cluster import Cluster
from moorage_core.jobs.jobs import Jobs
from moorage_core.model import Application, Ask, decisions
from moorage_core.model.decisions import EvictionCause
from moorage_core.quota.policy import Victim


class Evict:
    def __init__(self, cluster: Cluster, jobs: Jobs) -> None:
        self._cluster, self._jobs = cluster, jobs
        self.rate_limit = RateLimit(cluster.config)

    @property
    def obstacle(self) -> str:
        limit = self.rate_limit
        return (
            "evictions are paused"
            if limit.paused
            else f"the cap of {limit.cap} evictions a minute is reached"
        )

    def ready_at(self, victims: Collection[Victim]) -> float:
        """When all of these may go together."""
        now, count = self._cluster.clock.now, self._count(victims)
        return self.rate_limit.ready_at(count, now) if count else now

    def evict(
        self,
        victims: Collection[Victim],
        cause: EvictionCause,
        message: str,
        cause_for_workload: Callable[[Application], pb.PreemptionCause.ValueType],
    ) -> None:
        """A pod keeps its room until it is released, and a Workload its quota. Holds go at once."""
        cluster = self._cluster
        self.rate_limit.record(self._count(victims), cluster.clock.now)
        for victim in victims:
            app, job = victim.app, self._jobs.of.get(victim.app)
            pods = [
                ask
                for ask in (job.running() if job and victim.whole else victim.asks)
                if _runs(ask)
            ]
            cluster.budgets.spend(pods)
            if victim.whole and (workload := self._jobs.workload_of(app)):
                if not workload.account.evicted:  # its owner stops the pods
                    preempted = pb.WorkloadPreempted(cause=cause_for_workload(app), message=message)
                    workload.evict()
                    workload.emit(pb.WorkloadDecision(preempted=preempted))
                continue
            for ask in pods:
                cluster.emit(decisions.Evict(cluster.name, ask.key, app.id, cause, message))
            if job and victim.whole:
                job.evict()
                continue
            for ask in pods:
                ask.evicted = True
                cluster.expect_to_leave(ask)
                if job is not None:
                    job.bound(ask)

    def _count(self, victims: Collection[Victim]) -> int:
        """A Workload counts for its pods, though they may not exist yet."""
        pods, unmade = set[Ask](), 0
        for victim in victims:
            workload = self._jobs.workload_of(victim.app) if victim.whole else None
            if workload is None:
                pods.update(filter(_runs, victim.asks))
            elif not workload.account.evicted:
                unmade += max(sum(workload.counts().values()), len(workload.running()), 1)
        return len(pods) + unmade


def _runs(ask: Ask) -> bool:
    return not (ask.hold or ask.evicted or ask.terminating)
