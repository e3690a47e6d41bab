"""What a job's pod sets ask of the topology, from its annotations to the core's message."""

from collections import defaultdict
from collections.abc import Iterable

import msgspec

from moorage_api.v1.topology_pb2 import TopologyRequest
from moorage_api.v1.workloads_pb2 import WorkloadPodSet
from moorage_shim.kube.meta import Meta
from moorage_shim.translate import topology
from moorage_shim.translate.topology import Request
from moorage_shim.translate.yunikorn import AnnotationError
from moorage_shim.workloads import exclusive_topology
from moorage_shim.workloads.api.workload import Json, PodSet, Workload
from moorage_shim.workloads.kinds.base import Part, QueuedJob
from moorage_shim.workloads.kinds.jobset import EXCLUSIVE


def notes_of(template: Json) -> dict[str, str]:
    """The annotations of a template that bear on topology."""
    metadata = template.get("metadata")
    annotations = metadata.get("annotations") if isinstance(metadata, dict) else None
    if not isinstance(annotations, dict):
        return {}
    notes = topology.notes_in(annotations)
    if EXCLUSIVE in annotations:
        notes[EXCLUSIVE] = annotations[EXCLUSIVE]
    return {key: str(value) for key, value in notes.items()}


def parts_of(job: QueuedJob) -> list[Part]:
    """Each with all the annotations that count for it. `fault` refuses any that cannot count."""
    parts = job.parts()
    own = job.topology_notes() if len(parts) == 1 else {}
    return [
        part._replace(annotations=own | (part.annotations or {}) | notes_of(part.template))
        for part in parts
    ]


def fault(job: QueuedJob) -> str:
    """Why what it asks is refused; empty if it is not."""
    parts, own, pod_sets = job.parts(), job.topology_notes(), []
    for part in parts:
        if not (own or part.annotations or notes_of(part.template)):
            continue
        try:
            notes = topology.merged(part.annotations or {}, notes_of(part.template), "its Job")
            if len(parts) > 1 and (absent := own.keys() - notes.keys()):
                where = f"a {job.KIND} of several pod sets needs it on their pod templates"
                return f"the annotation {min(absent)} is on the {job.KIND} itself, and {where}"
            notes = topology.merged(own, notes, f"the {job.KIND}")
            asked = asked_by(part._replace(annotations=notes))
        except AnnotationError as error:
            return f"pod set {part.name}: {error}"
        if asked is not None and 0 <= part.pods < 2**31:
            pod_sets.append(WorkloadPodSet(name=part.name, count=part.pods, topology=asked))
    return group_fault(pod_sets)


def asked_by(part: Part) -> TopologyRequest | None:
    """Of one of `parts_of`."""
    return _message(_request(part), part.annotations or {}, part.pods)


def stored_request(part: Part) -> Json:
    """Its `topologyRequest`. A malformed one stays in the annotations, and is reported there."""
    try:
        return {} if asked_by(part) is None else msgspec.to_builtins(_request(part))
    except AnnotationError:
        return {}


def asked_in(pod_set: PodSet, notes: topology.Notes) -> TopologyRequest | None:
    """Raises `AnnotationError`. The template speaks where the `topologyRequest` does not."""
    if not (pod_set.topology_request or notes):
        return None
    request = _stored(pod_set)
    if not request.asks:
        jobs = request.sub_group_count
        request = msgspec.structs.replace(topology.read(notes), sub_group_count=jobs)
    return _message(request, notes, pod_set.count)


def group_fault(pod_sets: Iterable[WorkloadPodSet]) -> str:
    groups: defaultdict[str, list[WorkloadPodSet]] = defaultdict(list)
    for one in pod_sets:
        if one.topology.group:
            groups[one.topology.group].append(one)
    for name, members in groups.items():
        if len(members) != 2 or all(one.count != 1 for one in members):
            return f"pod set group {name[:63]!r} must have two pod sets, one of a single pod"
        if members[0].topology != members[1].topology:
            return f"the pod sets of group {name[:63]!r} must ask for the same levels"
    return ""


def rank(pod: Meta, workload: Workload, name: str) -> int | None:
    pod_set = workload.pod_set(name)
    if pod_set is None:
        return None
    # A LeaderWorkerSet's leader has index 0, also if it is a pod set of its own.
    offset = int(name == "worker" and topology.WORKER_INDEX in pod.labels)
    try:
        return topology.rank(pod, pod_set.count, _stored(pod_set), offset)
    except AnnotationError:
        return None


def _stored(pod_set: PodSet) -> Request:
    try:
        return msgspec.convert(pod_set.topology_request, Request)
    except msgspec.ValidationError as error:
        raise AnnotationError(f"its topologyRequest cannot be read: {error}") from None


def _request(part: Part) -> Request:
    request = topology.read(part.annotations or {})
    request.pod_index_label = part.index_label
    if part.jobs:
        request.sub_group_index_label, request.sub_group_count = topology.JOB_INDEX, part.jobs
    return request


def _message(request: Request, notes: topology.Notes, count: int) -> TopologyRequest | None:
    asked = topology.message(request, notes, count)
    if EXCLUSIVE not in notes or count < 1:
        return asked
    size = max(count // max(request.sub_group_count, 1), 1)
    return exclusive_topology.sliced(asked, notes[EXCLUSIVE], min(size, 2**31 - 1))
