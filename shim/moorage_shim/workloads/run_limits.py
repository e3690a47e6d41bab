"""How long a Workload has said that it will run, for backfill and start estimates."""

import re

from moorage_api.duration import duration_or_seconds
from moorage_shim.kube.meta import Meta
from moorage_shim.workloads.api.conditions import Type
from moorage_shim.workloads.api.names import MAX_RUNTIME_ANNOTATION, RUNTIME_CAP_ANNOTATION
from moorage_shim.workloads.api.workload import Workload
from moorage_shim.workloads.kinds.base import QueuedJob

#: With a whole number after it, the reason of the condition `RunLimit`.
SECONDS = "Seconds:"


def declared_limit(meta: Meta) -> float:
    """Seconds; 0 if there is no such annotation or it cannot be read."""
    text = meta.annotations.get(MAX_RUNTIME_ANNOTATION)
    try:
        return 0 if text is None else duration_or_seconds(text.strip())
    except ValueError:
        return 0


def runtime_cap(meta: Meta) -> float | None:
    """Of a ClusterQueue: 0 if it has none, and None if it cannot be read."""
    try:
        return duration_or_seconds(meta.annotations.get(RUNTIME_CAP_ANNOTATION, "0").strip())
    except ValueError:
        return None


def unreadable_limit(meta: Meta) -> list[str]:
    """For the object's `Supported` condition."""
    if MAX_RUNTIME_ANNOTATION in meta.annotations and not declared_limit(meta):
        return [f"this {MAX_RUNTIME_ANNOTATION} (write a duration such as 90s or 1h30m)"]
    return []


def execution_seconds_left(workload: Workload) -> int:
    """Counted from its latest admission; 0 if it has no maximum execution time."""
    most = workload.spec.maximum_execution_time_seconds
    return max(most - workload.status.seconds_run, 1) if most else 0


def run_limit(workload: Workload, job: QueuedJob | None, of_templates: float) -> float:
    """The tightest of its limits; 0 if it has none."""
    limits = [execution_seconds_left(workload), declared_limit(workload.metadata), of_templates]
    if job:
        limits += [job.deadline(), declared_limit(job.metadata)]
    return min(filter(None, limits), default=0)


def enforced_limit(workload: Workload, declared: float, default: float) -> float:
    """In a balanced queue, where an admitted Workload can lower its limit but not raise it."""
    record = workload.status.true(Type.RUN_LIMIT) if workload.status.reservation else None
    if not (found := record and re.fullmatch(rf"{SECONDS}([0-9]{{1,10}})", record.reason)):
        return declared
    in_force = int(found[1]) or default
    return declared if not in_force or 0 < declared < in_force else int(found[1])
