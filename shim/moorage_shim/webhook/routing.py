"""Hands the new pods and jobs of a chosen namespace to Moorage."""

from collections.abc import Iterator

import msgspec

from moorage_shim.webhook.review import Json, Request, assign, lookup
from moorage_shim.workloads.api.names import QUEUE_LABEL
from moorage_shim.workloads.kinds import JOB_KINDS, built_in_owner
from moorage_shim.workloads.kinds.base import QueuedJob

_DEFAULT_SCHEDULER = "default-scheduler"
_JOB_KINDS = {(kind.API.api_version, kind.KIND): kind for kind in JOB_KINDS}


def route(request: Request, scheduler_name: str) -> Iterator[Json]:
    """With no `scheduler_name`, pods keep theirs."""
    if not request.is_creation:
        return
    manifest = request.object
    if scheduler_name and request.kind.kind == "Pod" and _wants_any_scheduler(manifest):
        # Templates keep their own name, so that leaving Moorage needs no change to a job.
        yield assign(manifest, ("spec", "schedulerName"), scheduler_name)
    if (job := _job(request)) and job.metadata.labels.get(QUEUE_LABEL):
        yield assign(manifest, job.SUSPEND, True)


def _wants_any_scheduler(pod: Json) -> bool:
    named = lookup(pod, ("spec", "schedulerName")) or _DEFAULT_SCHEDULER
    return named == _DEFAULT_SCHEDULER and not lookup(pod, ("spec", "nodeName"))


def _job(request: Request) -> QueuedJob | None:
    """If it would queue by itself. A larger job's parts may carry its label, but do not."""
    kind = _JOB_KINDS.get((str(request.object.get("apiVersion")), request.kind.kind))
    try:
        job = msgspec.convert(request.object, kind) if kind else None
    except msgspec.ValidationError:
        return None  # The API server validates it next, and says what is wrong.
    return job if job and job.needs_quota() and not built_in_owner(job.metadata) else None
