"""A job has lost nodes that its domain cannot replace, so it is evicted whole, to start again."""

from math import inf

from moorage_core.actions.evict import Evict
from moorage_core.cluster.cluster import Cluster
from moorage_core.jobs.job import Job
from moorage_core.model.decisions import EvictionCause
from moorage_core.pending.topics import At
from moorage_core.pending.wait import Wait
from moorage_core.quota.policy import Victim


class Restart:
    def __init__(self, cluster: Cluster, evict: Evict) -> None:
        self._clock, self._evict = cluster.clock, evict

    def if_beyond_repair(self, job: Job, wait: Wait) -> bool:
        """Not while preemption may yet find it a spare."""
        has_lost = any(each.lost_nodes for each in wait.cramped)
        if not (has_lost and job.can_restart) or wait.nominated or wait.preempts_later:
            return False
        victims = [Victim(job.app, tuple(job.running()), whole=True)]
        ready = max(self._evict.ready_at(victims), job.may_lose_more_until())
        if ready > self._clock.now:
            wait.sources += [At(ready)] if ready < inf else []
            return False
        why = "it has lost nodes, and its topology leaves no room to replace them"
        self._evict.evict(victims, why, cause=EvictionCause.NODE_FAILURES)
        return True
