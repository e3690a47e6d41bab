"""The one way to tell a client to stop pods. Every eviction passes the partition's rate limit."""

import math
from collections import deque
from collections.abc import Collection

from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.cluster.cluster import Cluster
from moorage_core.config import PartitionConfig
from moorage_core.jobs.jobs import Jobs
from moorage_core.model import Ask, decisions
from moorage_core.model.decisions import EvictionCause
from moorage_core.quota.policy import Victim, VictimRule

_FOR_WORKLOADS = {
    EvictionCause.ROOM_DUE: pb.PREEMPTION_CAUSE_ROOM_DUE,
    EvictionCause.NODE_FAILURES: pb.PREEMPTION_CAUSE_NODE_FAILURES,
    EvictionCause.RUNTIME_CAP: pb.PREEMPTION_CAUSE_RUNTIME_CAP,
}


class Evict:
    def __init__(self, cluster: Cluster, jobs: Jobs) -> None:
        self._cluster, self._jobs = cluster, jobs
        self.rate_limit = RateLimit(cluster.config)

    @property
    def obstacle(self) -> str:
        limit = self.rate_limit
        capped = f"the cap of {limit.cap} evictions a minute is reached"
        return "evictions are paused" if limit.paused else capped

    def ready_at(self, victims: Collection[Victim]) -> float:
        """When all of these may go together."""
        now, count = self._cluster.clock.now, self._count(victims)
        return self.rate_limit.ready_at(count, now) if count else now

    def evict(
        self,
        victims: Collection[Victim],
        why: str,
        rule: VictimRule | None = None,
        cause: EvictionCause = EvictionCause.ROOM_DUE,
    ) -> None:
        """A pod keeps its room until it is released, and a Workload its quota. Holds go at once.

        With a rule they are preempted, and `cause` is not read.
        """
        cluster, cause = self._cluster, rule.eviction_cause if rule else cause
        self.rate_limit.record(self._count(victims), cluster.clock.now)
        for victim in victims:
            app, job = victim.app, self._jobs.of.get(victim.app)
            pods = list(filter(_runs, job.running() if job and victim.whole else victim.asks))
            cluster.budgets.spend(pods)
            if victim.whole and (workload := self._jobs.workload_of(app)):
                if not workload.account.evicted:  # its owner stops the pods
                    right = rule.cause(app) if rule else _FOR_WORKLOADS[cause]
                    preempted = pb.WorkloadPreempted(cause=right, message=why)
                    workload.evict()
                    workload.emit(pb.WorkloadDecision(preempted=preempted))
                workload.expect_pods_to_leave()  # one may have turned up since it was evicted
                continue
            for ask in pods:
                cluster.emit(decisions.Evict(cluster.name, ask.key, app.id, cause, why))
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


WINDOW = 60.0


class RateLimit:
    """A switch that pauses all evictions, and a cap on how many start in any minute."""

    def __init__(self, config: PartitionConfig) -> None:
        self._recent: deque[tuple[float, int]] = deque()
        self._count = 0
        self.configure(config)

    def configure(self, config: PartitionConfig) -> None:
        """A reload keeps the count, or reloading would be a way round the cap."""
        self.paused = config.evictions_paused
        self.cap = config.max_evictions_per_minute

    def allows(self, evictions: int, now: float) -> bool:
        return self.ready_at(evictions, now) <= now

    def ready_at(self, evictions: int, now: float) -> float:
        """When that many may start together; infinite while paused.

        A set larger than the cap, such as one big gang, goes alone after a minute with no
        eviction. Otherwise it could never be preempted.
        """
        if self.paused:
            return math.inf
        over, ready = self._count + evictions - self.cap, now
        for time, count in self._recent:
            if over <= 0:
                break
            over, ready = over - count, max(now, time + WINDOW)
        return ready

    def record(self, evictions: int, now: float) -> None:
        while self._recent and self._recent[0][0] + WINDOW <= now:
            self._count -= self._recent.popleft()[1]
        if evictions:
            self._recent.append((now, evictions))
            self._count += evictions
