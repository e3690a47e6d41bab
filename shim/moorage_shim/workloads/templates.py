"""A job's pod templates: as its Workload records them, as they run, and as they are restored."""

from collections.abc import Mapping
from typing import Any

import msgspec

from moorage_shim.translate.topology import UNCONSTRAINED
from moorage_shim.workloads import checks, topology_requests
from moorage_shim.workloads.api import names
from moorage_shim.workloads.api.queues import Flavor
from moorage_shim.workloads.api.workload import Json, PodSet, PodSetAssignment, Workload
from moorage_shim.workloads.kinds.base import Part, QueuedJob

_OWN_KEYS = frozenset(
    {
        names.POD_SET_LABEL,
        names.LOCAL_QUEUE_LABEL,
        names.CLUSTER_QUEUE_LABEL,
        names.WORKLOAD_ANNOTATION,
    }
)
_MAX_LABEL_VALUE = 63
# Lists in which Kubernetes lets these keys repeat, and Kueue's schema of the Workload does not.
_KEYED_LISTS: dict[str, Json] = {
    "env": {"name": ""},
    "ports": {"containerPort": 0, "protocol": "TCP"},
    "hostAliases": {"ip": ""},
    "imagePullSecrets": {"name": ""},
}


def pod_set_of(part: Part) -> Json:
    """Of one of `topology_requests.parts_of`."""
    template = _edited(part.template, labels=part.labels, annotations=part.annotations)
    template["spec"] = _without_repeats(template["spec"])
    pod_set = {"name": part.name, "count": part.pods, "template": template}
    if request := topology_requests.stored_request(part):
        pod_set["topologyRequest"] = request
    return pod_set | {"minCount": part.min_pods} if part.min_pods else pod_set


def is_injected(job: QueuedJob) -> bool:
    """Whether its templates still carry an admission's additions."""
    return any(names.POD_SET_LABEL in _meta(part.template, "labels") for part in job.parts())


def is_at_rest(job: QueuedJob) -> bool:
    return job.is_suspended() and not job.status_reset() and not is_injected(job)


def matches(job: QueuedJob, workload: Workload) -> bool:
    """Whether the Workload still describes the job."""
    parts, pod_sets = topology_requests.parts_of(job), workload.spec.pod_sets
    if [part.name for part in parts] != [pod_set.name for pod_set in pod_sets]:
        return False
    # Once started, the templates hold the flavor too, and only the counts can be edited.
    started = is_injected(job) or not job.is_suspended()
    return all(
        part.pods == pod_set.count or (pod_set.min_count > 0 and part.pods < pod_set.count)
        if started
        else (part.pods, part.min_pods) == (pod_set.count, pod_set.min_count)
        and _essence(part.template) == _essence(recorded := _decoded(pod_set))
        and part.annotations == topology_requests.notes_of(recorded)
        for part, pod_set in zip(parts, pod_sets, strict=True)
    )


def injected(
    part: Part, workload: Workload, assignment: PodSetAssignment, flavors: Mapping[str, Flavor]
) -> Json:
    """The template that runs on the assigned flavors. Raises KeyError if one is missing."""
    selector, tolerations = _placement(part, workload)
    for name in sorted(set(assignment.flavors.values())):
        selector |= flavors[name].spec.node_labels
        tolerations += [one for one in flavors[name].spec.tolerations if one not in tolerations]
    admission, update = workload.status.admission, checks.update_of(workload.status, part.name)
    tolerations += [one for one in update.tolerations if one not in tolerations]
    labels = {
        names.POD_SET_LABEL: part.name,
        names.LOCAL_QUEUE_LABEL: workload.spec.queue_name,
        names.CLUSTER_QUEUE_LABEL: admission.cluster_queue if admission else "",
    }
    return _edited(
        part.template,
        labels=update.labels | {k: v for k, v in labels.items() if len(v) <= _MAX_LABEL_VALUE},
        annotations=update.annotations | {names.WORKLOAD_ANNOTATION: workload.metadata.name},
        nodeSelector=selector | update.node_selector,
        tolerations=tolerations,
    )


def restored(part: Part, workload: Workload) -> Json:
    selector, tolerations = _placement(part, workload)
    template = _without_updates(part.template, part, workload)
    template = _without_kueues_gate(template, part, workload)
    return _edited(template, nodeSelector=selector, tolerations=tolerations)


def without_additions(template: Json, part: Part, workload: Workload) -> Json | None:
    """Of a template that was copied from the part's. None if it has none of the additions."""
    selector, tolerations = _placement_in(template)
    running, written = _placement_in(part.template), _placement(part, workload)
    kept = {key: value for key, value in selector.items() if key not in running[0]} | written[0]
    tolerated = [one for one in tolerations if one in written[1] or one not in running[1]]
    plain = _without_updates(template, part, workload)
    if (kept, tolerated, plain) == (selector, tolerations, template):
        return None
    return _edited(plain, nodeSelector=kept, tolerations=tolerated)


def _without_updates(template: Json, part: Part, workload: Workload) -> Json:
    """An eviction wipes the checks' updates, so they are known as what the pod set lacks."""
    recorded = workload.pod_set(part.name)
    if not (recorded and workload.status.admission_checks):
        return template
    written = _decoded(recorded)
    for field in ("labels", "annotations"):
        added = _meta(part.template, field).keys() - _meta(written, field).keys()
        if not added.isdisjoint(present := _meta(template, field)):
            kept = {key: value for key, value in present.items() if key not in added}
            template = template | {"metadata": template["metadata"] | {field: kept}}
    return template


def _without_kueues_gate(template: Json, part: Part, workload: Workload) -> Json:
    """Under a topology Kueue adds a gate, and an annotation if the template has no request."""
    gates = (template.get("spec") or {}).get("schedulingGates") or []
    kept = [one for one in gates if one.get("name") != names.TOPOLOGY_GATE]
    if len(kept) == len(gates):
        return template
    template = _edited(template, schedulingGates=kept)
    recorded = workload.pod_set(part.name)
    if recorded and UNCONSTRAINED not in _meta(_decoded(recorded), "annotations"):
        _meta(template, "annotations").pop(UNCONSTRAINED, None)
    return template


def _placement(part: Part, workload: Workload) -> tuple[Json, list[Json]]:
    """The node selector and tolerations as the user wrote them."""
    recorded = workload.pod_set(part.name)
    return _placement_in(_decoded(recorded) if recorded else part.template)


def _placement_in(template: Json) -> tuple[Json, list[Json]]:
    spec = template.get("spec") or {}
    return dict(spec.get("nodeSelector") or {}), list(spec.get("tolerations") or [])


def _edited(
    template: Json, *, labels: Json | None = None, annotations: Json | None = None, **spec: Any
) -> Json:
    """A copy in which these replace what an earlier admission added."""
    metadata = dict(template.get("metadata") or {})
    for field, added in (("labels", labels), ("annotations", annotations)):
        kept = {key: value for key, value in _meta(template, field).items() if key not in _OWN_KEYS}
        metadata[field] = kept | (added or {})
    merged = (template.get("spec") or {}) | spec
    return {
        "metadata": {key: value for key, value in metadata.items() if value},
        "spec": {key: value for key, value in merged.items() if value or key not in spec},
    }


def _without_repeats(holder: Json) -> Json:
    """Of a pod's spec or a container. The last of several counts, as it does in the pod."""
    result = dict(holder)
    for field, keys in _KEYED_LISTS.items():
        if items := holder.get(field):
            keyed = {tuple(one.get(k) or keys[k] for k in keys): one for one in items}
            result[field] = list(keyed.values())
    for field in ("initContainers", "containers"):
        if containers := holder.get(field):
            result[field] = [_without_repeats(one) for one in containers]
    return result


def _meta(template: Json, field: str) -> Json:
    return (template.get("metadata") or {}).get(field) or {}


def _decoded(pod_set: PodSet) -> Json:
    return msgspec.json.decode(pod_set.template, type=Json)


def _essence(template: Json) -> list[Any]:
    """The fields that admission reads. Kueue's CRD adds defaults to some of the others."""
    spec = template.get("spec") or {}
    containers = [*(spec.get("initContainers") or ()), *(spec.get("containers") or ())]
    fields = ("nodeSelector", "tolerations", "affinity", "runtimeClassName", "resources")
    return [spec.get(field) or None for field in fields] + [
        container.get("resources") or None for container in containers
    ]
