"""Kueue's topology annotations: as its `topologyRequest`, as the core's, and as a pod's rank."""

import re
from collections.abc import Mapping
from typing import Annotated

import msgspec
from msgspec import field

from moorage_api.v1 import topology_pb2 as pb
from moorage_shim.kube.meta import Fields, Meta
from moorage_shim.translate.yunikorn import AnnotationError

_PREFIX = "kueue.x-k8s.io/podset-"
REQUIRED = f"{_PREFIX}required-topology"
PREFERRED = f"{_PREFIX}preferred-topology"
UNCONSTRAINED = f"{_PREFIX}unconstrained-topology"
SLICE_LEVEL = f"{_PREFIX}slice-required-topology"
SLICE_SIZE = f"{_PREFIX}slice-size"
SLICES = f"{_PREFIX}slice-required-topology-constraints"
GROUP_NAME = f"{_PREFIX}group-name"
#: Unlike Kueue's, it may stand beside a required level.
NARROWED = "moorage.io/preferred-topology"
_KEYS = (REQUIRED, PREFERRED, UNCONSTRAINED, SLICE_LEVEL, SLICE_SIZE, SLICES, GROUP_NAME, NARROWED)
INDEX_OFFSET = "kueue.x-k8s.io/pod-index-offset"

COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
REPLICA_INDEX = "training.kubeflow.org/replica-index"
WORKER_INDEX = "leaderworkerset.sigs.k8s.io/worker-index"
JOB_INDEX = "jobset.sigs.k8s.io/job-index"
_JOB_COUNT = "jobset.sigs.k8s.io/replicatedjob-replicas"
_INDEXES = (
    "kueue.x-k8s.io/pod-group-pod-index",
    *(COMPLETION_INDEX, REPLICA_INDEX, WORKER_INDEX),
    "apps.kubernetes.io/pod-index",
)

MAX_SLICINGS = 3
LABEL_NAME = "([a-z0-9][-a-z0-9.]{0,252}/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
# The spellings that Go reads as a boolean.
_FLAGS = dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True) | dict.fromkeys(
    ("0", "f", "F", "false", "False", "FALSE"), False
)

Notes = Mapping[str, str]
_Int32 = Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)]


class Slicing(Fields):
    topology: str
    size: _Int32


class Request(Fields):
    """A pod set's `topologyRequest`."""

    required: str | None = None
    preferred: str | None = None
    unconstrained: bool | None = None
    pod_set_slice_required_topology: str | None = None
    pod_set_slice_size: _Int32 | None = None
    slicings: tuple[Slicing, ...] | None = field(
        name="podsetSliceRequiredTopologyConstraints", default=None
    )
    pod_set_group_name: str | None = None
    pod_index_label: str = ""
    sub_group_index_label: str = ""
    sub_group_count: int = 0

    @property
    def asks(self) -> bool:
        """Kueue also writes one that says only how to find ranks."""
        ranks = {"pod_index_label": "", "sub_group_index_label": "", "sub_group_count": 0}
        return msgspec.structs.replace(self, **ranks) != _NO_REQUEST


_NO_REQUEST = Request()


def notes_in(annotations: Notes) -> dict[str, str]:
    return {key: annotations[key] for key in _KEYS if key in annotations} if annotations else {}


def merged(outer: Notes, inner: Notes, where: str) -> dict[str, str]:
    """The annotations of a job or a group, with those of its pods. `where` names the former."""
    for key in outer.keys() & inner.keys():
        if outer[key] != inner[key]:
            raise AnnotationError(f"the annotation {key} differs from that of {where}")
    return {**outer, **inner}


def read(notes: Notes) -> Request:
    """Raises `AnnotationError` for what cannot be read. `message` checks the rest."""
    flag, size, slicings = notes.get(UNCONSTRAINED), notes.get(SLICE_SIZE), None
    if flag is not None and flag not in _FLAGS:
        raise AnnotationError(f"{UNCONSTRAINED} is {flag[:63]!r}, not true or false")
    if size is not None and _number(size) is None:
        raise AnnotationError(f"{SLICE_SIZE} is {size[:63]!r}, not a number of pods")
    if SLICES in notes:
        try:
            slicings = msgspec.json.decode(notes[SLICES], type=tuple[Slicing, ...])
        except (msgspec.DecodeError, RecursionError) as error:
            raise AnnotationError(f"{SLICES} cannot be read: {error}") from None
    return Request(
        required=notes.get(REQUIRED),
        preferred=notes.get(PREFERRED),
        unconstrained=_FLAGS.get(flag or ""),
        pod_set_slice_required_topology=notes.get(SLICE_LEVEL),
        pod_set_slice_size=_number(size),
        slicings=slicings,
        pod_set_group_name=notes.get(GROUP_NAME),
    )


def message(request: Request, notes: Notes, count: int) -> pb.TopologyRequest | None:
    """For `count` pods; None if nothing is asked. Raises `AnnotationError` if it is malformed."""
    required, preferred, group = request.required, request.preferred, request.pod_set_group_name
    given = {REQUIRED: required, PREFERRED: preferred, UNCONSTRAINED: request.unconstrained}
    named = [key for key, value in given.items() if value is not None]
    if NARROWED in notes and required is None:
        named.append(NARROWED)
    if len(named) > 1:
        hint = f"; use {NARROWED} beside a required level" if named == [REQUIRED, PREFERRED] else ""
        raise AnnotationError(f"{' and '.join(named)} cannot be used together{hint}")
    preferred, slices = notes.get(NARROWED, preferred), _slices(request, count)
    for level in (required, preferred, *(each.level for each in slices)):
        if level is not None:
            check_level(level)
    if group is not None:
        if not group or group.isdecimal():
            raise AnnotationError(f"{GROUP_NAME} must be a name that is not a number")
        if slices or not (required or preferred):
            raise AnnotationError(
                f"{GROUP_NAME} needs a required or preferred level, and no slices"
            )
    if not (required or preferred or slices or request.unconstrained):
        return None
    return pb.TopologyRequest(
        required=required or "", preferred=preferred or "", slices=slices, group=group or ""
    )


def asked_by(notes: Notes, count: int) -> pb.TopologyRequest | None:
    return message(read(notes), notes, count) if notes else None


def check_level(level: str) -> None:
    if not re.fullmatch(LABEL_NAME, level):
        raise AnnotationError(f"the topology level {level[:63]!r} is not a node label's name")


def _slices(request: Request, count: int) -> list[pb.Slice]:
    level, size = request.pod_set_slice_required_topology, request.pod_set_slice_size
    slicings = request.slicings
    if (level is None) != (size is None):
        raise AnnotationError(f"{SLICE_LEVEL} and {SLICE_SIZE} must be given together")
    if level is not None and size is not None:
        if slicings is not None:
            raise AnnotationError(f"{SLICE_LEVEL} and {SLICES} cannot be used together")
        slicings = (Slicing(level, size),)
    if slicings is None:
        return []
    if not 1 <= len({each.topology for each in slicings}) == len(slicings) <= MAX_SLICINGS:
        raise AnnotationError(f"{SLICES} must list 1 to {MAX_SLICINGS} different levels")
    outer = 0
    for each in slicings:
        if each.size < 1:
            raise AnnotationError(f"a slice must have at least 1 pod, not {each.size}")
        if 0 < count < each.size:
            raise AnnotationError(f"a slice of {each.size} pods is larger than all {count}")
        if outer % each.size:
            raise AnnotationError(
                f"a slice of {outer} pods cannot be cut into slices of {each.size}"
            )
        outer = each.size
    return [pb.Slice(level=each.topology, size=each.size) for each in slicings]


def rank(pod: Meta, count: int, request: Request = _NO_REQUEST, offset: int = 0) -> int | None:
    """Its place among the `count` pods of its pod set; None if its labels give it none."""
    labels = pod.labels
    key = request.pod_index_label or next((key for key in _INDEXES if key in labels), "")
    if (index := _number(labels.get(key))) is None:
        return None
    index -= _number(pod.annotations.get(INDEX_OFFSET)) or offset
    if job := _number(labels.get(request.sub_group_index_label or JOB_INDEX)):
        jobs = request.sub_group_count or _number(labels.get(_JOB_COUNT))
        if not jobs:
            return None
        index += job * (count // jobs)
    return index if 0 <= index < count else None


def _number(text: str | None) -> int | None:
    return int(text) if text and text.isascii() and text.isdecimal() and len(text) < 10 else None
