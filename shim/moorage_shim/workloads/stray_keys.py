"""Moorage's annotations and labels that have no effect on the queue or cohort that has them."""

from collections.abc import Iterator
from difflib import get_close_matches
from itertools import islice

from moorage_shim.workloads.api.names import MAX_RUNTIME_ANNOTATION, RUNTIME_CAP_ANNOTATION
from moorage_shim.workloads.api.queues import ClusterQueue, Cohort, LocalQueue
from moorage_shim.workloads.budgets import BUDGET, BUDGET_OPTIONS
from moorage_shim.workloads.queue_messages import OPTIONS

_PREFIX = "moorage.io/"
_OF_CLUSTER_QUEUES = (*OPTIONS, MAX_RUNTIME_ANNOTATION, RUNTIME_CAP_ANNOTATION, BUDGET)
#: Properties of the queue file for which Kueue has a field.
_CLUSTER_QUEUE_FIELDS = {
    "moorage.io/paused": "spec.stopPolicy",
    "moorage.io/usage-half-life": "spec.admissionScope",
    "moorage.io/preempt-lower-priority": "spec.preemption",
}
_MOST_REPORTED = 10  # a condition's message has a limit


def stray_keys(holder: ClusterQueue | LocalQueue | Cohort) -> list[str]:
    """Each as words that follow "Moorage does not support"."""
    return list(islice(_strays(holder), _MOST_REPORTED))


def _strays(holder: ClusterQueue | LocalQueue | Cohort) -> Iterator[str]:
    meta = holder.metadata
    places = ("annotation", meta.annotations, _OF_CLUSTER_QUEUES), ("label", meta.labels, OPTIONS)
    for place, keys, read in places:
        for key in sorted(key for key in keys if key.lower().startswith(_PREFIX)):
            if not (isinstance(holder, ClusterQueue) and key in read):
                yield f"the {place} {key} on a {type(holder).__name__}{_hint(holder, key)}"
            elif key in BUDGET_OPTIONS and BUDGET not in meta.annotations:
                yield f"the {place} {key} without the annotation {BUDGET}"


def _hint(holder: ClusterQueue | LocalQueue | Cohort, key: str) -> str:
    is_right_kind = isinstance(holder, ClusterQueue)
    if field := _CLUSTER_QUEUE_FIELDS.get(key):
        return f" (set {field}{'' if is_right_kind else ' of a ClusterQueue'})"
    if key in _OF_CLUSTER_QUEUES:
        return " (make it an annotation)" if is_right_kind else " (annotate a ClusterQueue)"
    names = [each.removeprefix(_PREFIX) for each in _OF_CLUSTER_QUEUES]
    for close in get_close_matches(key.lower().removeprefix(_PREFIX), names, 1, cutoff=0.8):
        return f" (did you mean {_PREFIX}{close}{'' if is_right_kind else ' on a ClusterQueue'}?)"
    return ""
