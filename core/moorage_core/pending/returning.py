"""Work that consolidation has moved asks again, and is given the room that was kept for it.

A moved pod is deleted and its controller makes another, so it is known by its likeness.
"""

from moorage_core.cluster.reservation import Reservation
from moorage_core.jobs.job import Job
from moorage_core.jobs.workload import Workload
from moorage_core.model import Ask


def pod_returns_to(kept: Reservation, ask: Ask) -> bool:
    """A running pod may have been given labels that its replacement does not have yet."""
    assert ask.app is not None and kept.move is not None
    moved = kept.placements[0][0]
    return (
        not kept.move.is_job
        and ask.app.queue.path == kept.app.queue.path
        and ask.labels.namespace == moved.labels.namespace
        and ask.labels.values.items() <= moved.labels.values.items()
        and ask.shape.requests == moved.shape.requests
    )


def job_returns_to(kept: Reservation, job: Job) -> bool:
    """A Deployment's pod has a Workload of its own, so its replacement comes with a new one."""
    move = kept.move
    assert move is not None
    if not move.is_job or job.app.queue.path != kept.app.queue.path:
        return False
    is_new = job.app.serial > move.serial
    return job.app.id == kept.app.id or (
        is_new and move.likeness is not None and move.likeness == likeness_of(job)
    )


def likeness_of(job: Job | None) -> object:
    """None unless it is the Workload of one pod."""
    if isinstance(job, Workload) and job.spec.owner_kind == "Pod":
        return job.spec.namespace, job.likeness()
    return None
