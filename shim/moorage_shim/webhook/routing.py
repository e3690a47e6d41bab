"""Hands the new pods and jobs of a chosen namespace to Moorage."""

from collections.abc import Iterator

from moorage_shim.webhook.review import Json, Request, assign, controller_kind, lookup
from moorage_shim.workloads.api.names import QUEUE_LABEL

_DEFAULT_SCHEDULER = "default-scheduler"


def route(request: Request, scheduler_name: str) -> Iterator[Json]:
    """With no `scheduler_name`, pods keep theirs."""
    if not request.is_creation:
        return
    manifest = request.object
    if scheduler_name and request.kind.kind == "Pod" and _wants_any_scheduler(manifest):
        # Templates keep their own name, so that leaving Moorage needs no change to a job.
        yield assign(manifest, ("spec", "schedulerName"), scheduler_name)
    if request.kind.kind in ("Job", "JobSet") and _is_queued(manifest):
        yield assign(manifest, ("spec", "suspend"), True)


def _wants_any_scheduler(pod: Json) -> bool:
    named = lookup(pod, ("spec", "schedulerName")) or _DEFAULT_SCHEDULER
    return named == _DEFAULT_SCHEDULER and not lookup(pod, ("spec", "nodeName"))


def _is_queued(job: Json) -> bool:
    """A JobSet's own Jobs may carry its label, but they were admitted with it."""
    in_job_set = controller_kind(job) == "JobSet"
    return bool(lookup(job, ("metadata", "labels", QUEUE_LABEL))) and not in_job_set
