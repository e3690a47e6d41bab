"""Evicting a Workload only tells its owner. It stays charged until the owner gives it up."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.engine.admission.attempt import Preemption
from moorage_core.engine.admission.planning import Claim, Plan
from moorage_core.engine.admission.workload import Workload
from moorage_core.quota.kueue.victims import CAUSES, Victim

if TYPE_CHECKING:
    from moorage_core.engine.admission.front import Admission


class Evictions:
    def __init__(self, admission: Admission) -> None:
        self._admission, self._s = admission, admission.s

    @property
    def _patience(self) -> float:
        return self._admission.settings.eviction_deadline or self._s.config.victim_deadline

    def start(self, plan: Plan, preemption: Preemption, before: Claim | None) -> Claim | float:
        """Evict the victims that are not going yet, or else say when the brakes will allow it."""
        s, brakes = self._s, self._s.evictions.brakes
        fresh = [victim for victim in preemption.victims if not victim.tenant.evicted]
        if fresh:
            pods = sum(max(sum(_workload(victim).counts()), 1) for victim in fresh)
            if not brakes.allows(pods, s.now):
                return brakes.ready_at(pods, s.now)
            brakes.record(pods, s.now)
        for victim in fresh:
            self._evict(victim, plan.workload)
        # Earlier victims that have given up their quota may still have pods in the way.
        lingering = [each for each in before.victims if each.admission is None] if before else []
        victims = [*map(_workload, preemption.victims), *(w for w in lingering if w.app.asks)]
        deadline = before.deadline if before and not fresh else s.now + self._patience
        return Claim(plan.workload, plan.rank, preemption.assignment.usage, victims, deadline)

    def begin(self, workload: Workload, since: float) -> None:
        if not workload.evicted:
            workload.evicted = True
            when = since + self._patience
            self._s.timers.set((self, workload), when, lambda: self._overdue(workload))

    def end(self, workload: Workload) -> None:
        workload.evicted = workload.overdue = False
        self._s.timers.cancel((self, workload))

    def _evict(self, victim: Victim, preemptor: Workload) -> None:
        self.begin(_workload(victim), self._s.now)
        preempted = pb.WorkloadPreempted(
            cause=CAUSES[victim.claim],
            message=f"Preempted for {preemptor.title} of ClusterQueue {preemptor.queue.name}",
        )
        self._admission.emit(pb.WorkloadDecision(application=victim.tenant.id, preempted=preempted))

    def _overdue(self, workload: Workload) -> None:
        workload.overdue = True
        self._admission.rounds.freed(workload.queue)
        overdue = pb.WorkloadEvictionOverdue(
            message=f"Its owner has not released it {self._patience:g} s after its eviction; "
            "its quota stays charged, and preemptors look for other victims"
        )
        self._admission.emit(pb.WorkloadDecision(application=workload.id, eviction_overdue=overdue))


def _workload(victim: Victim) -> Workload:
    return cast(Workload, victim.tenant)
