"""Starting and stopping a job, one write at a time."""

from moorage_shim.workloads import templates, writes
from moorage_shim.workloads.api.conditions import Type
from moorage_shim.workloads.api.workload import Json, Workload
from moorage_shim.workloads.kinds.base import JobError, QueuedJob, nested
from moorage_shim.workloads.view import View
from moorage_shim.workloads.writes import Note, Write


def steer(job: QueuedJob, workload: Workload, view: View) -> Write | None:
    """The status is written before this runs, so it already shows any cause for stopping."""
    status = workload.status
    if eviction := status.true(Type.EVICTED):
        return stop(job, workload, eviction.message)
    if workload.metadata.deletion_timestamp:
        return stop(job, workload, "Its Workload is being deleted")
    if not (status.reservation and status.true(Type.ADMITTED)):
        return stop(job, workload, "It has not been admitted")
    # Pods from before its admission lack the flavor, so they must go first.
    if not job.is_suspended() or job.is_active():
        return None
    return reset_status(job) or _start(job, workload, view)


def stop(job: QueuedJob, workload: Workload | None, why: str) -> Write | None:
    """Suspend, reset the status, restore the templates: the API server wants that order."""
    if not job.is_suspended():
        return writes.merge(job.API, job.metadata, nested(job.SUSPEND, True), Note("Stopped", why))
    if reset := reset_status(job):
        # With no start time, the API server would not let its last pods complete it.
        return None if job.is_active() or not any(job.remaining().values()) else reset
    if not (workload and templates.is_injected(job)):
        return None
    if job.is_active() and not job.EDITED_WHILE_ACTIVE:
        return None
    values = job.edits({part.name: templates.restored(part, workload) for part in job.parts()})
    for pod_set in workload.spec.pod_sets:
        if pod_set.min_count:
            values |= _resized(job, pod_set.count)
    return writes.put_at(job.API, job.metadata, values)._replace(restores=True)


def reset_status(job: QueuedJob) -> Write | None:
    reset = job.status_reset()
    return writes.merge(job.API, job.metadata, {"status": reset}) if reset else None


def _start(job: QueuedJob, workload: Workload, view: View) -> Write:
    admission = workload.status.reservation
    assert admission
    assignments = {one.name: one for one in admission.pod_set_assignments}
    values: Json = {"/" + "/".join(job.SUSPEND): False}
    running = {}
    for part in job.parts():
        try:
            assignment = assignments[part.name]
            running[part.name] = templates.injected(part, workload, assignment, view.flavors)
        except KeyError as name:
            message = f"Its admission needs the flavor or pod set {name}, which does not exist"
            raise JobError("CannotStart", message) from None
        if part.min_pods:
            values |= _resized(job, workload.admitted_count(assignment))
    note = Note("Started", f"Admitted by ClusterQueue {admission.cluster_queue}")
    return writes.put_at(job.API, job.metadata, values | job.edits(running), note)


def _resized(job: QueuedJob, pods: int) -> Json:
    return {f"/spec/{field}": value for field, value in job.resized(pods).items()}
