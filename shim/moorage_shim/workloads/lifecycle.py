"""A Workload's next status, as a pure function of its present one and the facts around it.

Each step looks at the state, not at what just happened, so it may run at any time, and running it
again changes nothing.
"""

import math
from copy import copy
from dataclasses import dataclass
from math import ceil

from moorage_api.duration import format_duration
from moorage_shim.kube.meta import format_time
from moorage_shim.workloads import checks, deadlines, templates, topology_assignments
from moorage_shim.workloads.api.conditions import Reason, Type
from moorage_shim.workloads.api.names import JOB_UID_LABEL
from moorage_shim.workloads.api.queues import DRAIN, NOT_STOPPED
from moorage_shim.workloads.api.workload import (
    Admission,
    ReclaimablePods,
    RequeueState,
    SchedulingStats,
    State,
    Workload,
    WorkloadStatus,
)
from moorage_shim.workloads.facts import ON_HOLD, Facts
from moorage_shim.workloads.kinds import is_of_job
from moorage_shim.workloads.kinds.pod import GroupOfPods
from moorage_shim.workloads.run_limits import SECONDS
from moorage_shim.workloads.view import Cause

_DEACTIVATIONS = f"{Reason.DEACTIVATED}DueTo"
_OBSERVED = (Reason.OBSERVED_READY, Reason.OBSERVED_NOT_READY)


@dataclass(slots=True)
class Verdicts:
    """What the core has decided and the status should show."""

    admission: Admission | None = None
    waiting: Cause | None = None
    preemption: Cause | None = None
    overdue: str = ""
    #: The admission with the topology assignments that it has now.
    reassigned: Admission | None = None


def next_status(workload: Workload, facts: Facts, verdicts: Verdicts) -> WorkloadStatus:
    draft = _Draft(workload, facts, verdicts)
    if not draft.finish():
        draft.admit()
        draft.reassign()
        draft.follow_suspension()
        draft.report_readiness()
        draft.evict()
        draft.release()
        draft.report_reclaimable()
        draft.report_absent_pods()
        draft.report_charge()
        draft.report_limit()
        draft.requeue()
        draft.explain_wait()
        draft.status.report_unsupported(facts.unsupported, facts.now)
    return draft.status


def why_not_queued(status: WorkloadStatus, facts: Facts) -> Cause | None:
    """What holds an active Workload back. For an inactive one, the core's gate decides."""
    if facts.suspended or status.true(Type.SUSPENDED):
        return Cause(ON_HOLD, "A user has suspended it")
    if facts.obstacle:
        return facts.obstacle
    if deadlines.backoff_end(status):
        return Cause(ON_HOLD, "It is backing off after an eviction")
    if held := status.false(Type.REQUEUED):
        if held.reason.startswith(_DEACTIVATIONS) and held.message:
            return Cause(ON_HOLD, held.message)
        return Cause(ON_HOLD, f"It has not been requeued since {held.reason}")
    return None


class _Draft:
    def __init__(self, workload: Workload, facts: Facts, verdicts: Verdicts) -> None:
        self.workload, self.facts, self.verdicts = workload, facts, verdicts
        self.status = copy(workload.status)
        self.active = workload.spec.active

    def set(self, kind: Type, holds: bool, reason: str, message: str) -> None:
        self.status.set(kind, holds, reason, message, self.facts.now)

    def finish(self) -> bool:
        """Pods can outlive their job, and keep their part of its quota while they run."""
        meta, facts, job = self.workload.metadata, self.facts, self.facts.job
        if self.status.true(Type.FINISHED):
            return True
        holds_quota = self.status.reservation is not None
        if job and (outcome := job.outcome()):
            left = facts.pods.running(self.workload)
            if holds_quota and left and job.pays_for_leftovers():
                self._reclaim({one.name: left[one.name] for one in self.workload.spec.pod_sets})
            else:
                reason = "Succeeded" if outcome.succeeded else "Failed"
                self.set(Type.FINISHED, True, reason, outcome.message)
            return True
        orphaned = JOB_UID_LABEL in meta.labels and not meta.owner_references
        deleted = orphaned or (job and job.metadata.deletion_timestamp)
        if deleted and not (holds_quota and facts.pods_awaited_until):
            self.set(Type.FINISHED, True, "OwnerNotFound", "Its job was deleted")
        return bool(self.status.true(Type.FINISHED))

    def admit(self) -> None:
        status = self.status
        if (admission := self.verdicts.admission) and not status.reservation:
            status.admission = topology_assignments.delayed(admission, self.facts.flavors)
            reserved = f"Quota is reserved in ClusterQueue {admission.cluster_queue}"
            self.set(Type.QUOTA_RESERVED, True, "QuotaReserved", reserved)
            for kind in (Type.EVICTED, Type.PREEMPTED):
                if status.true(kind):
                    self.set(kind, False, "QuotaReserved", "It has quota again")
            status.drop(Type.SUSPENDED)
            status.resource_requests = ()
            status.admission_checks = checks.reset(status.admission_checks, self.facts.now)
        if status.reservation and not (status.true(Type.ADMITTED) or status.true(Type.EVICTED)):
            self._await_checks(status.reservation)

    def reassign(self) -> None:
        status, moved = self.status, self.verdicts.reassigned
        if moved and status.reservation and not status.true(Type.EVICTED):
            status.admission = topology_assignments.reassigned(status.reservation, moved)
            status.unhealthy_nodes = ()

    def _await_checks(self, reservation: Admission) -> None:
        status, facts = self.status, self.facts
        if facts.check_rules is not None:
            status.admission_checks = checks.listed(
                status.admission_checks, facts.check_rules, reservation, facts.now
            )
        if awaited := [one.name for one in status.admission_checks if one.state != State.READY]:
            message = f"It waits for admission checks: {', '.join(awaited)}"
            self.set(Type.ADMITTED, False, "UnsatisfiedAdmissionChecks", message)
        elif facts.clash:
            self.set(Type.FINISHED, True, "FailedToStart", facts.clash)
        else:
            queue = reservation.cluster_queue
            self.set(Type.ADMITTED, True, "Admitted", f"Admitted by ClusterQueue {queue}")

    def follow_suspension(self) -> None:
        """`Suspended` outlives any eviction's cause, until the next admission."""
        if self.facts.suspended:
            cause = (Reason.SUSPENDED_BY_USER, "A user has suspended it")
            self.set(Type.SUSPENDED, True, *cause)
            self.set(Type.REQUEUED, False, *cause)
        elif self.status.true(Type.SUSPENDED):
            cause = (Reason.RESUMED, "A user has resumed it")
            self.set(Type.SUSPENDED, False, *cause)
            self.set(Type.REQUEUED, True, *cause)
            self.status.requeue_state = None

    def report_reclaimable(self) -> None:
        if job := self.facts.job:
            self._reclaim(job.remaining())

    def _reclaim(self, needed: dict[str, int]) -> None:
        """Counted from the whole pod set, also if only a part of it was admitted."""
        status = self.status
        # Quota that was given back may be in other hands, so it cannot be taken again.
        floor = status.reclaimable if status.reservation else {}
        status.reclaimable_pods = tuple(
            ReclaimablePods(name, count)
            for name, remaining in needed.items()
            if (count := max(self.workload.count_of(name) - remaining, floor.get(name, 0)))
        )

    def report_absent_pods(self) -> None:
        job, kind = self.facts.job, Type.WAITING_FOR_REPLACEMENT
        if not isinstance(job, GroupOfPods):
            return
        if not job.absent():
            if self.status.get(kind):
                self.set(kind, False, "PodsReady", "No pod needs a replacement")
        elif eviction := self.status.true(Type.EVICTED):
            self.set(kind, True, eviction.reason, eviction.message)
        elif not self.status.true(kind):
            self.set(kind, True, "PodsFailed", "Some of its pods need replacements")

    def report_readiness(self) -> None:
        job, status = self.facts.job, self.status
        if not (self.facts.readiness and status.true(Type.ADMITTED)) or status.true(Type.EVICTED):
            return
        if job:
            self._follow_job(job.is_ready() and not job.is_suspended())
        elif not is_of_job(self.workload.metadata):
            self._observe_pods()

    def _observe_pods(self) -> None:
        """An outside owner that writes the condition itself knows better, and is left to it."""
        last = self.status.get(Type.PODS_READY)
        if last and last.reason not in _OBSERVED:
            return
        if self.facts.pods.are_ready(self.workload, started=last is not None):
            self.set(Type.PODS_READY, True, Reason.OBSERVED_READY, "Its pods are ready")
        elif last:
            self.set(Type.PODS_READY, False, Reason.OBSERVED_NOT_READY, "A pod is no longer ready")

    def _follow_job(self, ready: bool) -> None:
        last = self.status.get(Type.PODS_READY)
        lapsed = last is not None and last.reason in (Reason.WAIT_FOR_RECOVERY, Reason.RECOVERED)
        if ready:
            reason = Reason.RECOVERED if lapsed else "Started"
            self.set(Type.PODS_READY, True, reason, "Its pods are ready")
        elif lapsed or self.status.true(Type.PODS_READY):
            self.set(Type.PODS_READY, False, Reason.WAIT_FOR_RECOVERY, "A pod is no longer ready")
        else:
            self._await_start()

    def _await_start(self) -> None:
        self.set(Type.PODS_READY, False, Reason.WAIT_FOR_START, "Its pods are not ready yet")

    def evict(self) -> None:
        """Only sets conditions: the quota stays until `release`, or until the owner clears it."""
        status = self.status
        if not status.true(Type.EVICTED) and (cause := self._eviction_cause()):
            self.set(Type.EVICTED, True, *cause)
            self._count_eviction(cause.reason)
            status.admission_checks = checks.reset(status.admission_checks, self.facts.now)
        if not self.active:
            status.admission_checks = checks.without_retries(status.admission_checks)
            status.drop(Type.DEACTIVATION_TARGET)
            status.requeue_state = None
        elif status.reservation and self.facts.now >= deadlines.execution_deadline(self.workload):
            self._deactivate("MaximumExecutionTimeExceeded", "It used up its execution time")
        if not (status.reservation and status.true(Type.EVICTED)):
            status.drop(Type.EVICTION_OVERDUE)
        elif self.verdicts.overdue:
            self.set(Type.EVICTION_OVERDUE, True, "NotReleased", self.verdicts.overdue)

    def _count_eviction(self, reason: str) -> None:
        status, (reason, _, cause) = self.status, str(reason).partition("DueTo")
        if reason == Reason.PODS_READY_TIMEOUT:
            ready = status.get(Type.PODS_READY)
            had_started = ready and ready.reason != Reason.WAIT_FOR_START
            cause = str(Reason.WAIT_FOR_RECOVERY if had_started else Reason.WAIT_FOR_START)
        stats = status.scheduling_stats or SchedulingStats()
        status.scheduling_stats = stats.with_eviction(reason, cause)

    def _eviction_cause(self) -> Cause | None:
        facts, holds_quota = self.facts, self.status.reservation is not None
        if holds_quota and facts.suspended:
            return Cause(Reason.SUSPENDED_BY_USER, "A user has suspended it")
        if not self.active:
            if target := self.status.true(Type.DEACTIVATION_TARGET):
                return Cause(_DEACTIVATIONS + target.reason, target.message)
            return Cause(Reason.DEACTIVATED, "It is deactivated")
        if not holds_quota:
            return None
        if rejected := checks.saying(State.REJECTED, self.status):
            self._deactivate(Reason.ADMISSION_CHECK, checks.quoted(rejected))
            return None
        if retries := checks.saying(State.RETRY, self.status):
            if delay := max(one.requeue_after_seconds for one in retries):
                count = (self.status.requeue_state or RequeueState()).count
                until = format_time(math.ceil(facts.now + delay))
                self.status.requeue_state = RequeueState(count, until)
            return Cause(Reason.ADMISSION_CHECK, checks.quoted(retries))
        if preemption := self.verdicts.preemption:
            if preemption.reason == Reason.NODE_FAILURES:
                return preemption
            if preemption.reason == Reason.RUNTIME_CAP:
                self._deactivate(*preemption)
                return None
            self.set(Type.PREEMPTED, True, *preemption)
            return Cause(Reason.PREEMPTED, preemption.message)
        if facts.local_stop_policy == DRAIN:
            return Cause(Reason.LOCAL_QUEUE_STOPPED, "Its LocalQueue is being drained")
        if facts.cluster_stop_policy == DRAIN:
            return Cause(Reason.CLUSTER_QUEUE_STOPPED, "Its ClusterQueue is being drained")
        if facts.job and not facts.job.is_active() and (fault := facts.job.fault()):
            return Cause(Reason.JOB_CHANGED, f"Its job cannot start: {fault}")
        if facts.job and not templates.matches(facts.job, self.workload):
            return Cause(Reason.JOB_CHANGED, "The job no longer asks for what was admitted")
        return self._readiness_timeout()

    def _readiness_timeout(self) -> Cause | None:
        readiness, now = self.facts.readiness, self.facts.now
        if not readiness or now < deadlines.readiness_deadline(self.status, readiness):
            return None
        count = (self.status.requeue_state or RequeueState()).count + 1
        if readiness.backoff_limit is not None and count > readiness.backoff_limit:
            self._deactivate("RequeuingLimitExceeded", "Its pods were not ready in time too often")
            return None
        self.status.requeue_state = RequeueState(count, format_time(now + readiness.backoff(count)))
        return Cause(Reason.PODS_READY_TIMEOUT, "Its pods were not ready in time")

    def _deactivate(self, reason: str, message: str) -> None:
        """`spec.active` needs a write of its own, so the cause is stored first."""
        self.set(Type.DEACTIVATION_TARGET, True, reason, message)

    def release(self) -> None:
        """The owner's part of an eviction, for the Workloads whose owner is Moorage."""
        status, eviction = self.status, self.status.true(Type.EVICTED)
        # The core learns the fate of an admission from what is stored, so that is stored first.
        if not (self.workload.status.reservation and eviction and self._has_stopped()):
            return
        status.admission = None
        if not status.get(Type.SUSPENDED):
            at_once = eviction.reason in (
                Reason.PREEMPTED,
                Reason.JOB_CHANGED,
                Reason.NODE_FAILURES,
            )
            self.set(Type.REQUEUED, at_once, eviction.reason, eviction.message)
        admitted = status.true(Type.ADMITTED)
        seconds = (
            status.seconds_run + max(int(self.facts.now - admitted.since), 0) if admitted else 0
        )
        if eviction.reason == Reason.EXECUTION_LIMIT:
            seconds = 0  # Whoever reactivates it grants the time anew.
        status.past_seconds = status.past_seconds_v1beta1 = seconds

    def _has_stopped(self) -> bool:
        """Pods first, quota second: a terminating pod is still a pod."""
        if self.facts.pods_awaited_until:
            return False
        if job := self.facts.job:
            return templates.is_at_rest(job) and not job.is_active()
        if checks.are_awaited(self.status):  # Its owner has started nothing.
            return True
        # With no owner at all, nobody else would carry out a user's suspension.
        return not self.workload.metadata.owner_references and bool(self.status.get(Type.SUSPENDED))

    def report_limit(self) -> None:
        """Stored with the admission, so that a restart does not make a raised limit count."""
        if self.status.reservation and (limit := self.facts.enforced_limit) is not None:
            shown = format_duration(limit) if limit else "none"
            message = f"The declared limit that its balanced queue holds it to: {shown}"
            self.set(Type.RUN_LIMIT, True, f"{SECONDS}{ceil(limit)}", message)
        else:
            self.status.drop(Type.RUN_LIMIT)

    def report_charge(self) -> None:
        """An admission that is not released yet stops being charged in two cases.

        By then the quota may be in other hands, so a bind that was on its way does not take it
        back. Only a pod that is left running does.
        """
        status, facts, kind = self.status, self.facts, Type.QUOTA_CHARGED
        overdue = facts.now >= deadlines.eviction_deadline(status, facts)
        if not (status.reservation and status.true(Type.EVICTED)):
            status.drop(kind)
        elif facts.pods.any_running() and (overdue or not status.false(kind)):
            if status.get(kind) or not self.active:
                self.set(kind, True, "PodsStillRunning", "Its pods have yet to be stopped")
        elif status.false(kind):
            return
        elif status.get(kind) or not self.active:
            self.set(kind, False, Reason.DEACTIVATED, "Its quota is free for others")
        elif not facts.pods_awaited_until and facts.pods.any_terminating():
            self.set(kind, False, "PodsStuck", "Its last pods are stuck terminating")

    def requeue(self) -> None:
        status, facts = self.status, self.facts
        if status.reservation or not self.active or deadlines.backoff_end(status) > facts.now:
            return
        if status.requeue_state:
            count = status.requeue_state.count
            status.requeue_state = RequeueState(count) if count else None
        if not (held := status.false(Type.REQUEUED)):
            return
        if held.reason.startswith(Reason.DEACTIVATED):
            self.set(Type.REQUEUED, True, "Reactivated", "It is active again")
        elif held.reason in (Reason.PODS_READY_TIMEOUT, Reason.ADMISSION_CHECK):
            self.set(Type.REQUEUED, True, "BackoffFinished", "Its backoff is over")
        elif held.reason == Reason.LOCAL_QUEUE_STOPPED and facts.local_stop_policy == NOT_STOPPED:
            self.set(Type.REQUEUED, True, "LocalQueueRestarted", "Its LocalQueue admits again")
        elif (
            held.reason == Reason.CLUSTER_QUEUE_STOPPED and facts.cluster_stop_policy == NOT_STOPPED
        ):
            self.set(Type.REQUEUED, True, "ClusterQueueRestarted", "Its ClusterQueue admits again")

    def explain_wait(self) -> None:
        status = self.status
        if status.reservation:
            return
        cause = why_not_queued(status, self.facts) or self.verdicts.waiting
        if not self.active and not self.facts.suspended:
            cause = Cause(ON_HOLD, "It is deactivated")
        if cause is None and status.true(Type.QUOTA_RESERVED):
            cause = Cause("PendingEvaluation", "It has given its quota back")
        if cause:
            self.set(Type.QUOTA_RESERVED, False, *cause)
            status.resource_requests = tuple(each.total() for each in self.facts.costs)
        status.admission, status.unhealthy_nodes = None, ()
        status.drop(Type.EVICTION_OVERDUE)
        if (ready := status.get(Type.PODS_READY)) and ready.reason in _OBSERVED:
            status.drop(Type.PODS_READY)
        if status.get(Type.QUOTA_RESERVED):
            self.set(Type.ADMITTED, False, "NoReservation", "It holds no quota")
            if status.get(Type.PODS_READY) or (self.facts.job and self.facts.readiness):
                self._await_start()
