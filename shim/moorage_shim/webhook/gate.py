"""Keeps a pod that names a queue from getting a node without Moorage."""

from collections.abc import Container, Iterator

from moorage_shim.webhook.review import (
    Json,
    RefusalError,
    Request,
    assign,
    controller_kind,
    entries,
    lookup,
)
from moorage_shim.workloads.api.names import ADMISSION_GATE, QUEUE_LABEL

_GATES = ("spec", "schedulingGates")


def gate(request: Request, taken: Container[str]) -> Iterator[Json]:
    """`taken` has the scheduler names whose pods Moorage gets, and can keep back by itself."""
    pod = request.object
    is_new_pod = request.is_creation and request.kind.kind == "Pod"
    if not (is_new_pod and lookup(pod, ("metadata", "labels", QUEUE_LABEL))):
        return
    if lookup(pod, ("spec", "nodeName")):
        if controller_kind(pod) is None:  # Any other may be part of a job that was admitted.
            raise RefusalError(f"a pod with the label {QUEUE_LABEL} cannot set spec.nodeName")
    elif str(lookup(pod, ("spec", "schedulerName")) or "default-scheduler") not in taken:
        gates = entries(pod, _GATES)
        if {"name": ADMISSION_GATE} not in gates:
            yield assign(pod, _GATES, [*gates, {"name": ADMISSION_GATE}])
