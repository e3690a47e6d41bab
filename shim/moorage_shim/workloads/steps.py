"""The one write that a Workload or its job needs next. The watch then brings the next pass."""

from moorage_shim.workloads import job_control, job_workload, templates, writes
from moorage_shim.workloads.api.conditions import Reason, Type
from moorage_shim.workloads.api.names import WORKLOADS
from moorage_shim.workloads.api.workload import Workload, WorkloadStatus
from moorage_shim.workloads.facts import Facts
from moorage_shim.workloads.kinds.base import QueuedJob
from moorage_shim.workloads.kinds.pod_job import PodJob
from moorage_shim.workloads.lifecycle import Verdicts, next_status
from moorage_shim.workloads.view import View
from moorage_shim.workloads.writes import Note, Write


def next_write(workload: Workload, facts: Facts, verdicts: Verdicts, view: View) -> Write | None:
    meta, job = workload.metadata, facts.job
    if verdicts.admission:  # Nothing comes before it, since its quota is booked until it is stored.
        return _status(workload, facts, verdicts)
    if workload.status.true(Type.FINISHED):
        return writes.drop_finalizer(WORKLOADS, meta)
    if job and (job.outcome() or job.metadata.deletion_timestamp):
        job = None  # There is nothing left to start or stop.
    if meta.deletion_timestamp:
        return _wind_up(workload, job, facts, view)
    write = _activation(workload, facts) or _status(workload, facts, verdicts)
    if write or not job:
        return write
    return _steer(job, workload, view) or job_workload.update(job, workload, view)


def _steer(job: QueuedJob, workload: Workload, view: View) -> Write | None:
    """Pods take a write each, which `PodControl` makes."""
    return None if isinstance(job, PodJob) else job_control.steer(job, workload, view)


def _wind_up(workload: Workload, job: QueuedJob | None, facts: Facts, view: View) -> Write | None:
    """Deleting a Workload or its job is one more eviction: its pods go before its quota does."""
    if job and not templates.is_at_rest(job):
        return _steer(job, workload, view)
    if (job and job.is_active()) or (workload.is_charged and facts.pods_awaited_until):
        return None
    write = writes.drop_finalizer(WORKLOADS, workload.metadata)
    return write and write._replace(releases=workload.is_charged)


def _activation(workload: Workload, facts: Facts) -> Write | None:
    status, active = workload.status, workload.spec.active
    limit_reached = active and status.true(Type.DEACTIVATION_TARGET)
    # A deactivation from before must not block a resume.
    resumed = not active and status.true(Type.SUSPENDED) and not facts.suspended
    if limit_reached or resumed:
        return writes.merge(WORKLOADS, workload.metadata, {"spec": {"active": not active}})
    return None


def _status(workload: Workload, facts: Facts, verdicts: Verdicts) -> Write | None:
    old, new = workload.status, next_status(workload, facts, verdicts)
    write = writes.status(WORKLOADS, workload.metadata, old, new, *_notes(old, new))
    return write and write._replace(releases=bool(old.reservation and not new.reservation))


def _notes(old: WorkloadStatus, new: WorkloadStatus) -> list[Note]:
    """An event for each change of condition that a user would want to hear of."""
    notes = []
    for now in new.conditions:
        before = old.get(now.type)
        if before and (before.status, before.reason) == (now.status, now.reason):
            continue
        match now.type, now.status == "True":
            case Type.QUOTA_RESERVED, False:
                notes.append(Note("Pending", now.message))
            case Type.QUOTA_RESERVED, True if not new.true(Type.ADMITTED):
                notes.append(Note(now.type, now.message))
            case Type.SUPPORTED, False:
                notes.append(Note(now.reason, now.message, warning=True))
            case Type.EVICTED, True if now.reason != Reason.SUSPENDED_BY_USER:
                notes.append(Note(f"EvictedDueTo{now.reason}", now.message, warning=True))
            case Type.EVICTION_OVERDUE, True:
                notes.append(Note(now.type, now.message, warning=True))
            case Type.SUSPENDED, _:
                notes.append(Note(now.reason, now.message))
            case Type.REQUEUED, True if now.reason != Reason.RESUMED:
                notes.append(Note(now.type, now.message))
            case Type.ADMITTED | Type.PREEMPTED | Type.FINISHED, True:
                notes.append(Note(now.type, now.message or now.reason))
    return notes
