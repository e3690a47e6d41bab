"""Reads Pods, jobs and Workloads from a file, as questions for a dry run.

The shim's own pure functions translate them, so a dry run sees what the core would be sent.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml

from moorage_api.document import decode, documents, shown
from moorage_api.errors import ConfigError, MoorageError
from moorage_api.files import read_bytes
from moorage_api.v1 import query_pb2 as pb
from moorage_api.v1.topology_pb2 import TopologyRequest
from moorage_shim.devices.api import ClaimTemplate, ResourceClaim
from moorage_shim.kube.meta import Kind, Meta, Object
from moorage_shim.kube.objects import Pod
from moorage_shim.stream.gang_topology import MembersRequests, Said
from moorage_shim.translate import topology
from moorage_shim.translate.gangs import task_group_gang
from moorage_shim.translate.manifest import manifest_messages
from moorage_shim.translate.pod_groups import Group, GroupRef
from moorage_shim.translate.pods import application_key
from moorage_shim.workloads import topology_requests
from moorage_shim.workloads.api import names
from moorage_shim.workloads.api.workload import Json, Workload
from moorage_shim.workloads.exclusive_topology import keep_apart
from moorage_shim.workloads.kinds import JOB_KINDS
from moorage_shim.workloads.kinds.base import Part, QueuedJob, Referenced
from moorage_shim.workloads.kinds.pod import GROUP_NAME, TOTAL_COUNT
from moorage_shim.workloads.run_limits import declared_limit, run_limit

T = TypeVar("T", bound=Object)

_JOB_KINDS = {kind.KIND: kind for kind in JOB_KINDS}
_SERVING = ("Deployment", "StatefulSet")
MAX_JOBS = 20


@dataclass
class Question:
    """A request, and the names in the file that only the cluster can give a meaning to."""

    request: pb.DryRunRequest
    namespace: str
    local_queue: str = ""
    priority_class: str = ""
    workload_priority_class: str = ""
    #: Each template has the metadata that its pods would have.
    parts: list[Part] = field(default_factory=list)
    group: GroupRef | None = None
    #: Of that group, if it is in the file too.
    minimum: int | None = None
    #: That group's topology annotations.
    group_notes: dict[str, str] = field(default_factory=dict)
    #: By pod set, of a job that is queued.
    topologies: dict[str, TopologyRequest | None] = field(default_factory=dict)
    #: By namespace and name: those in the file, and those that the cluster was asked for.
    templates: dict[str, ClaimTemplate] = field(default_factory=dict)
    claims: dict[str, ResourceClaim] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def learn(self, group: Group) -> None:
        assert self.group
        self.minimum = group.minimum(self.group.part)
        self.group_notes = topology.notes_in(group.metadata.annotations)


def read_questions(path: Path, namespace: str) -> list[Question]:
    """Other kinds in the file, such as a job's ConfigMap, are passed over."""
    try:
        objects = list(_objects(decode(read_bytes("/dev/stdin" if str(path) == "-" else path))))
        jobs = [each for each in objects if _has_pods(each)]
        if not jobs:
            found = f"; its kind is {shown(str(objects[0].get('kind') or ''))}" if objects else ""
            raise ConfigError(f"it holds no Pod, Workload or job that Moorage queues{found}")
        if len(jobs) > MAX_JOBS:
            raise ConfigError(f"it holds {len(jobs)} jobs, and the limit is {MAX_JOBS}")
        questions = [_question(job, namespace, objects) for job in jobs]
        for question in questions:
            if group := _group_among(objects, question.group, namespace):
                question.learn(group)
        return questions
    except ConfigError as error:
        raise ConfigError(error.cause, error.line, str(path)) from None
    except (MoorageError, msgspec.ValidationError, yaml.YAMLError, TypeError, ValueError) as error:
        raise ConfigError(" ".join(str(error).split()), source=str(path)) from None


def _has_pods(manifest: Json) -> bool:
    """Another group may have a kind of the same name."""
    if job := _JOB_KINDS.get(str(manifest.get("kind"))):
        return bool(manifest.get("apiVersion", job.API.api_version) == job.API.api_version)
    return manifest.get("kind") in ("Pod", "Workload", *_SERVING)


def _referenced(job: QueuedJob, objects: list[Json]) -> Referenced:
    """What the file has of the kinds that the job refers to. Any namespace is the job's."""
    found: dict[Kind, dict[str, Object]] = {api: {} for api in job.REFERS_TO}
    for api, shape in job.REFERS_TO.items():
        for each in objects:
            if f"{each.get('kind')}s".lower() == api.plural:
                item = msgspec.convert(_as_stored(each), shape)
                name = item.metadata.name
                found[api] |= {name: item, f"{job.metadata.namespace}/{name}": item}
    return found


def _objects(text: str) -> Iterator[Json]:
    # This pass enforces the limits on size and aliases, and names the line of a mistake.
    list(documents(text))
    try:
        loaded = list(yaml.load_all(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
    except (LookupError, AttributeError, OverflowError):  # as for `!!bool maybe`
        raise ConfigError("a value does not suit its YAML tag") from None
    for document in loaded:
        if isinstance(document, dict):
            items = document.get("items") if document.get("kind") == "List" else [document]
            yield from (item for item in items or () if isinstance(item, dict))


def _as_stored(value: Any, key: str = "") -> Any:
    """The API server reads a key with no value as absent, and has no number beyond 64 bits."""
    if isinstance(value, dict):
        return {name: _as_stored(item, name) for name, item in value.items() if item is not None}
    if isinstance(value, int | float) and not abs(value) < 2**63:
        raise ConfigError(f"{key} is not a number that fits in 64 bits")
    return [_as_stored(item, key) for item in value] if isinstance(value, list) else value


def _question(manifest: Json, namespace: str, objects: list[Json]) -> Question:
    manifest = _as_stored(manifest)
    kind, text = manifest["kind"], msgspec.json.encode(manifest)
    meta = _meta_of(manifest)
    request = pb.DryRunRequest()
    question = Question(request, meta.namespace or namespace)
    question.templates = _named(objects, "ResourceClaimTemplate", ClaimTemplate, question.namespace)
    question.claims = _named(objects, "ResourceClaim", ResourceClaim, question.namespace)
    specs = {key: each.spec.spec for key, each in question.templates.items()}
    for key, spec in (specs | {key: each.spec for key, each in question.claims.items()}).items():
        if any(not (each.exactly or each.first_available) for each in spec.wanted.requests):
            raise ConfigError(f"each device request of {key} needs `exactly` or `firstAvailable`")
    limit = 0.0
    if kind == "Pod" or kind in _SERVING:
        parts = [_unsuspended(question, manifest, meta)]
    elif kind == "Workload":
        workload = msgspec.json.decode(text, type=Workload)
        pod_sets = workload.spec.pod_sets
        parts = [Part(s.name, s.count, msgspec.json.decode(s.template), "") for s in pod_sets]
        question.local_queue, limit = workload.spec.queue_name, run_limit(workload, None, 0)
        if not question.local_queue:
            raise MoorageError("the Workload has no spec.queueName")
        request.priority = workload.spec.priority
        for pod_set, part in zip(pod_sets, parts, strict=True):
            notes = topology_requests.notes_of(msgspec.convert(part.template, Json))
            question.topologies[part.name] = topology_requests.asked_in(pod_set, notes)
    else:
        job = msgspec.json.decode(text, type=_JOB_KINDS[kind])
        job.metadata.namespace = question.namespace
        job.resolve(_referenced(job, objects), None)
        if not (parts := topology_requests.parts_of(job)) and job.fault():
            raise MoorageError(f"{kind} {meta.name} cannot be sized from the file: {job.fault()}")
        if fault := topology_requests.fault(job):
            raise MoorageError(f"{kind} {meta.name} is refused: {fault}")
        question.topologies = {part.name: topology_requests.asked_by(part) for part in parts}
        question.local_queue = meta.labels.get(names.QUEUE_LABEL, "")
        question.workload_priority_class = meta.labels.get(names.PRIORITY_CLASS_LABEL, "")
        if question.local_queue:  # Only a Workload passes the job's own limits on.
            label = names.MAX_EXECUTION_LABEL
            most = _as_stored(int(meta.labels.get(label, 0)), label)
            limit = min(filter(None, (job.deadline(), declared_limit(meta), most)), default=0)
    describe_pods(question, [_as_pods(part, question.namespace) for part in parts])
    request.application.id = f"{kind} {question.namespace}/{meta.name or '(unnamed)'}"
    request.application.max_runtime = limit
    return question


def _named(objects: list[Json], kind: str, shape: type[T], namespace: str) -> dict[str, T]:
    texts = (msgspec.json.encode(_as_stored(each)) for each in objects if each.get("kind") == kind)
    found = (msgspec.json.decode(text, type=shape) for text in texts)
    return {f"{each.metadata.namespace or namespace}/{each.metadata.name}": each for each in found}


def _meta_of(manifest: Json) -> Meta:
    return msgspec.json.decode(msgspec.json.encode(manifest.get("metadata", {})), type=Meta)


class _Replicas(msgspec.Struct):
    template: Json
    replicas: int = 1


def _unsuspended(question: Question, manifest: Json, meta: Meta) -> Part:
    """A pod or a serving kind. The queue label may be on it, or on its pods."""
    kind = manifest["kind"]
    spec = (
        _Replicas(manifest) if kind == "Pod" else msgspec.convert(manifest.get("spec"), _Replicas)
    )
    own = _meta_of(spec.template)
    labels, pods = own.labels | meta.labels, spec.replicas
    question.local_queue = labels.get(names.QUEUE_LABEL, "")
    question.workload_priority_class = labels.get(names.PRIORITY_CLASS_LABEL, "")
    if question.local_queue and GROUP_NAME in own.labels:
        pods = int(own.annotations.get(TOTAL_COUNT, 1))
    elif (
        question.local_queue
        and pods > 1
        and not (kind == "StatefulSet" and names.QUEUE_LABEL in meta.labels)
    ):
        pods = 1
        question.notes.append("each of its pods is queued by itself, so this is about the first")
    part = Part(
        "pod", pods, spec.template, "", annotations=topology_requests.notes_of(spec.template)
    )
    if question.local_queue:
        question.topologies[part.name] = topology_requests.asked_by(part)
    return part


def _as_pods(part: Part, namespace: str) -> Part:
    if not 0 <= part.pods < 2**31:
        raise MoorageError(f"pod set {part.name!r} cannot have {part.pods} pods")
    template = msgspec.convert(part.template, dict[str, Any])
    spec = msgspec.convert(template.get("spec", {}), dict[str, Any])
    if not spec.get("containers"):
        raise MoorageError(f"pod set {part.name!r} has no containers")
    meta = msgspec.convert(template.get("metadata", {}), dict[str, Any])
    meta |= {"namespace": namespace, "labels": meta.get("labels", {}) | (part.labels or {})}
    return part._replace(template={"metadata": meta, "spec": spec})


def describe_pods(question: Question, parts: list[Part]) -> None:
    """Put these pods into the request, in the place of any that it has."""
    request = question.request
    name, limit = request.application.id, request.application.max_runtime
    question.parts, request.gang = parts, bool(question.local_queue)
    question.priority_class = ""
    del request.pod_sets[:]
    for part in parts:
        _add_pods(question, part)
    request.application.id, request.application.max_runtime = name, limit


def _add_pods(question: Question, part: Part) -> None:
    request, spec = question.request, part.template["spec"]
    application, shape, ask = manifest_messages(part.template)
    if not request.pod_sets:
        request.application.CopyFrom(application)
    if "priority" not in spec:
        question.priority_class = question.priority_class or str(spec.get("priorityClassName", ""))
    pod = msgspec.json.decode(msgspec.json.encode(part.template), type=Pod)
    if not question.local_queue:
        question.group = question.group or application_key(pod).group
    gang = task_group_gang(pod.metadata)
    if gang is None or question.local_queue:
        asked = question.topologies.get(part.name) if question.local_queue else None
        pods = request.pod_sets.add(
            name=part.name, count=part.pods, shape=shape, ask=ask, topology=asked
        )
        if question.local_queue:
            keep_apart(pods.topology, question.namespace, pods.ask.labels, pods.shape.constraints)
    elif not request.gang:
        # Task groups describe the whole application, whichever of its pods carries them.
        request.gang = True
        said = Said(pod.metadata, topology.notes_in(part.annotations or {}))
        for group in (MembersRequests().applied(gang, {}, said, ()) or gang).pod_sets:
            pods = request.pod_sets.add(
                name=group.name,
                count=group.members,
                shape=group.shape.message(1),
                ask=ask,
                topology=group.topology,
            )
            pods.ask.labels.update(group.labels)


def _group_among(objects: list[Json], group: GroupRef | None, namespace: str) -> Group | None:
    if group is None:
        return None
    kinds = [(version.api_version, group.kind.name) for version in group.kind.versions]
    for each in objects:
        if (each.get("apiVersion"), each.get("kind")) in kinds:
            found = msgspec.convert(_as_stored(each), group.kind.struct)
            meta = found.metadata
            if (meta.namespace or namespace, meta.name) == (group.namespace, group.name):
                return found
    return None
