"""Hands the new pods of a chosen namespace to Moorage."""

from collections.abc import Iterator

from moorage_shim.webhook.review import Json, Request, assign, lookup

_DEFAULT_SCHEDULER = "default-scheduler"


def route(request: Request, scheduler_name: str) -> Iterator[Json]:
    """With no `scheduler_name`, pods keep theirs."""
    is_new_pod = request.is_creation and request.kind.kind == "Pod"
    if scheduler_name and is_new_pod and _wants_any_scheduler(request.object):
        # Templates keep their own name, so that leaving Moorage needs no change to a job.
        yield assign(request.object, ("spec", "schedulerName"), scheduler_name)


def _wants_any_scheduler(pod: Json) -> bool:
    named = lookup(pod, ("spec", "schedulerName")) or _DEFAULT_SCHEDULER
    return named == _DEFAULT_SCHEDULER and not lookup(pod, ("spec", "nodeName"))
