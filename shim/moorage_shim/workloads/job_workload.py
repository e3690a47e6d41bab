"""The Workload that stands for a job: its name, its creation, and keeping it in step."""

from moorage_shim.kube.meta import Meta
from moorage_shim.workloads import templates, topology_requests, writes
from moorage_shim.workloads.api import names
from moorage_shim.workloads.api.workload import Json, Workload
from moorage_shim.workloads.kinds.base import JobError, QueuedJob
from moorage_shim.workloads.kinds.pod_job import PodJob
from moorage_shim.workloads.view import View
from moorage_shim.workloads.writes import Note, Write

_MAX_INT32 = 2**31 - 1


def workload_name(job: QueuedJob) -> str:
    if isinstance(job, PodJob):
        return job.name
    return names.workload_name_for(job.KIND, job.API, job.metadata.name, job.metadata.uid)


def create(job: QueuedJob, view: View, labels_to_copy: tuple[str, ...]) -> Write:
    meta, name = job.metadata, workload_name(job)
    owner = {"apiVersion": job.API.api_version, "kind": job.KIND, "name": meta.name}
    copied = {key: meta.labels[key] for key in labels_to_copy if key in meta.labels}
    priority = _priority(job, view)
    spec = _pod_sets(job) | _queueing(job) | priority
    manifest = {
        "apiVersion": names.API_VERSION,
        "kind": "Workload",
        "metadata": {
            "name": name,
            "namespace": meta.namespace,
            "labels": copied | {names.JOB_UID_LABEL: meta.uid},
            "annotations": _provisioning_parameters(meta) | _class_value(priority),
            "finalizers": [names.IN_USE_FINALIZER],
            "ownerReferences": [
                owner | {"uid": meta.uid, "controller": True, "blockOwnerDeletion": True}
            ],
        },
        "spec": {key: value for key, value in spec.items() if value is not None},
    }
    return writes.create(names.WORKLOADS, manifest, Note("CreatedWorkload", f"Queued as {name}"))


def update(job: QueuedJob, workload: Workload, view: View) -> Write | None:
    """While it holds quota only its priority may change; the rest waits for the release."""
    spec, (change, annotations) = workload.spec, _priority_change(job, workload, view)
    if not workload.status.reservation and templates.is_at_rest(job):
        if not templates.matches(job, workload):
            change |= _pod_sets(job)
        queueing = _queueing(job)
        stored = [spec.queue_name or None, spec.maximum_execution_time_seconds or None]
        if list(queueing.values()) != stored:
            change |= queueing
    patch = {"metadata": {"annotations": annotations}, "spec": change}
    return (
        writes.merge(names.WORKLOADS, workload.metadata, patch) if change or annotations else None
    )


def put_label_back(kind: type[QueuedJob], job: Meta, workload: Workload) -> Write:
    """Without its queue label the job would run on, and Moorage could neither see nor stop it."""
    change = {"metadata": {"labels": {names.QUEUE_LABEL: workload.spec.queue_name}}}
    message = f"The label {names.QUEUE_LABEL} stays while the job holds quota: suspend it first"
    return writes.merge(kind.API, job, change, Note("QueueLabelRestored", message, warning=True))


def _provisioning_parameters(job: Meta) -> Json:
    prefix = names.PROVISIONING_PARAMETER_PREFIX
    return {key: value for key, value in job.annotations.items() if key.startswith(prefix)}


def _pod_sets(job: QueuedJob) -> Json:
    if not (parts := topology_requests.parts_of(job)):
        raise JobError("CannotQueue", f"It has no pod sets: {job.fault() or 'it lists none'}")
    return {"podSets": [templates.pod_set_of(part) for part in parts]}


def _queueing(job: QueuedJob) -> Json:
    labels = job.metadata.labels
    seconds = labels.get(names.MAX_EXECUTION_LABEL)
    if seconds is not None and not (seconds.isdecimal() and 0 < int(seconds) <= _MAX_INT32):
        message = f"The label {names.MAX_EXECUTION_LABEL} must be a number of seconds above zero"
        raise JobError("InvalidLabel", message)
    return {
        "queueName": labels.get(names.QUEUE_LABEL) or None,
        "maximumExecutionTimeSeconds": int(seconds) if seconds else None,
    }


def _priority_change(job: QueuedJob, workload: Workload, view: View) -> tuple[Json, Json]:
    """Of its spec and its annotations. A priority that was edited stays until its class changes."""
    try:
        wanted = _priority(job, view)
    except JobError:
        return {}, {}  # Its class was deleted, and it keeps the priority that it had.
    ref, value = wanted["priorityClassRef"] or {}, _class_value(wanted)
    old, new = workload.spec.priority_class, (ref.get("group", ""), ref.get("name", ""))
    if old != new:
        allowed = not workload.status.reservation or old[0] == new[0] == names.GROUP
        return (wanted, value) if allowed else ({}, {})
    stored = workload.metadata.annotations
    if value.items() <= stored.items():
        return {}, {}
    # One that was adopted has no record, and its priority may have been edited.
    return {"priority": wanted["priority"]} if value.keys() <= stored.keys() else {}, value


def _class_value(priority: Json) -> Json:
    """As in Kueue, only a WorkloadPriorityClass passes on a change of its value."""
    by_label = (priority["priorityClassRef"] or {}).get("group") == names.GROUP
    return {names.CLASS_VALUE_ANNOTATION: str(priority["priority"])} if by_label else {}


def _priority(job: QueuedJob, view: View) -> Json:
    """In the spellings of both API versions."""
    if name := job.metadata.labels.get(names.PRIORITY_CLASS_LABEL):
        group, kind, classes = names.GROUP, "WorkloadPriorityClass", view.workload_priority_classes
    else:
        group, kind, classes = "scheduling.k8s.io", "PriorityClass", view.priority_classes
        defaults = sorted((one.value, key) for key, one in classes.items() if one.global_default)
        name = job.priority_class() or (defaults[0][1] if defaults else None)
    if name and name not in classes:
        raise JobError(f"{kind}NotFound", f"{kind} {name} does not exist")
    return {
        "priority": classes[name].value if name else 0,
        "priorityClassRef": {"group": group, "kind": kind, "name": name} if name else None,
        "priorityClassName": name,
        "priorityClassSource": f"{group}/{kind.lower()}" if name else None,
    }
