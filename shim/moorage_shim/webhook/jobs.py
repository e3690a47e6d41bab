"""Suspends a new job that will queue, so that it makes no pod before it is admitted."""

from collections.abc import Iterator, Mapping

import msgspec

from moorage_shim.kube.meta import Object
from moorage_shim.webhook.review import Json, RefusalError, Request, assign
from moorage_shim.workloads import topology_requests
from moorage_shim.workloads.api.names import DEFAULT_QUEUE, QUEUE_LABEL
from moorage_shim.workloads.kinds import JOB_KINDS, built_in_owner
from moorage_shim.workloads.kinds.base import QueuedJob
from moorage_shim.workloads.settings import Settings

_KINDS = {(kind.API.api_version, kind.KIND): kind for kind in JOB_KINDS}


def suspend(
    request: Request, settings: Settings, namespace: Object | None, queues: Mapping[str, Object]
) -> Iterator[Json]:
    """`queues` has the LocalQueues by key. A job that Moorage would not start is left alone."""
    if not (request.is_creation and (job := _job(request, settings))):
        return
    if namespace and not settings.selects(namespace.metadata.labels):
        return
    if not job.metadata.labels.get(QUEUE_LABEL):
        # Any other controller may have a Workload for it, which only the scheduler can tell.
        owner = job.metadata.controller
        stands_alone = owner is None or owner.kind == "CronJob"
        if not (namespace and stands_alone and f"{request.namespace}/{DEFAULT_QUEUE}" in queues):
            return
        yield assign(request.object, ("metadata", "labels", QUEUE_LABEL), DEFAULT_QUEUE)
    if fault := topology_requests.fault(job):
        raise RefusalError(fault)
    yield assign(request.object, job.SUSPEND, True)


def _job(request: Request, settings: Settings) -> QueuedJob | None:
    """If it would queue by itself. A larger job's parts may carry its label, but do not."""
    kind = _KINDS.get((str(request.object.get("apiVersion")), request.kind.kind))
    try:
        job = msgspec.convert(request.object, kind) if kind and settings.queues(kind) else None
    except msgspec.ValidationError:
        return None  # The API server validates it next, and says what is wrong.
    return job if job and job.needs_quota() and not built_in_owner(job.metadata) else None
