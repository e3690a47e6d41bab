"""Gangs, as YuniKorn's task-group annotations declare them."""

from functools import lru_cache
from typing import Annotated, NamedTuple

import msgspec

from moorage_api.quantity import parse_resources
from moorage_api.v1 import scheduler_pb2 as pb
from moorage_api.v1.topology_pb2 import TopologyRequest
from moorage_shim.devices.shares import with_shares
from moorage_shim.kube.meta import Fields, Meta
from moorage_shim.kube.objects import Quantities
from moorage_shim.translate import topology
from moorage_shim.translate.constraints import PlacementSpec, pod_constraints
from moorage_shim.translate.shapes import MAX_CONSTRAINT_BYTES, Shape
from moorage_shim.translate.topology import Notes
from moorage_shim.translate.yunikorn import DOMAIN, AnnotationError

TASK_GROUPS = DOMAIN + "task-groups"
TASK_GROUP_NAME = DOMAIN + "task-group-name"
POLICY = DOMAIN + "schedulingPolicyParameters"
DEFAULT_TIMEOUT_SECONDS = 900
MAX_TIMEOUT_SECONDS = 3600
MAX_MEMBERS = 100_000


class PodSet(NamedTuple):
    name: str
    members: int
    shape: Shape
    labels: dict[str, str]
    #: Its own topology annotations, and what they and its members' ask.
    notes: Notes
    topology: TopologyRequest | None


class Gang(NamedTuple):
    pod_sets: tuple[PodSet, ...] = ()
    min_members: int = 0
    timeout: float = 0
    soft: bool = False
    #: Of its `min_members`.
    topology: TopologyRequest | None = None

    def rank(self, pod: Meta, pod_set: str) -> int | None:
        if self.topology is not None:
            return topology.rank(pod, self.min_members)
        for each in self.pod_sets:
            if each.name == pod_set and each.topology is not None:
                return topology.rank(pod, each.members)
        return None

    def message(self, namespace: str, shapes: list[int]) -> pb.Gang:
        """`shapes` numbers the pod sets' shapes."""
        pod_sets = [
            pb.PodSet(
                name=each.name,
                count=each.members,
                shape=number,
                namespace=namespace,
                labels=each.labels,
                topology=each.topology,
            )
            for each, number in zip(self.pod_sets, shapes, strict=True)
        ]
        return pb.Gang(
            pod_sets=pod_sets,
            min_members=self.min_members,
            timeout=self.timeout,
            soft=self.soft,
            topology=self.topology,
        )


class _TaskGroup(Fields):
    name: Annotated[str, msgspec.Meta(min_length=1)]
    min_member: Annotated[int, msgspec.Meta(ge=1, le=MAX_MEMBERS)]
    min_resource: Quantities
    #: As short as a pod's must be, for each affinity term may copy them.
    labels: dict[str, Annotated[str, msgspec.Meta(max_length=63)]] | None = None
    annotations: dict[str, str] | None = None


# Go's JSON reader, which YuniKorn uses, ignores the case of field names.
_SPELLINGS = {
    name.lower(): name
    for name in (
        *_TaskGroup.__struct_encode_fields__,
        *("nodeSelector", "tolerations", "affinity", "topologySpreadConstraints"),
    )
}


def task_group_gang(
    meta: Meta, *, per_term_default: bool = False, max_timeout: float = MAX_TIMEOUT_SECONDS
) -> Gang | None:
    """The gang that this pod's annotations define for its application."""
    text = meta.annotations.get(TASK_GROUPS, "").strip()
    if not text:
        return None
    try:
        pod_sets = _pod_sets(text, meta.namespace, per_term_default)
    except (msgspec.DecodeError, ValueError, AnnotationError, RecursionError) as error:
        raise AnnotationError(f"the annotation {TASK_GROUPS} cannot be used: {error}") from None
    timeout, soft = _policy(meta.annotations.get(POLICY, ""))
    return Gang(pod_sets, timeout=min(timeout, max_timeout), soft=soft) if pod_sets else None


@lru_cache(maxsize=256)
def _pod_sets(text: str, namespace: str, per_term_default: bool) -> tuple[PodSet, ...]:
    pod_sets: dict[str, PodSet] = {}
    for written in msgspec.json.decode(text, type=list[dict[str, object]]):
        fields = {name: v for k, v in written.items() if (name := _SPELLINGS.get(k.lower()))}
        group = msgspec.convert(fields, _TaskGroup)
        if group.name in pod_sets:
            raise AnnotationError(f"task group {group.name!r} is defined twice")
        constraints = pod_constraints(
            msgspec.convert(fields, PlacementSpec),
            namespace=namespace,
            labels=group.labels or {},
            annotations=group.annotations or {},
            per_term_default=per_term_default,
            template=True,
        )
        cost = {name: n for name, n in parse_resources(group.min_resource).items() if n}
        cost, shares = with_shares(cost, group.annotations or {})
        shape = Shape.of(cost, constraints + shares)
        notes = topology.notes_in(group.annotations or {})
        asked = topology.asked_by(notes, group.min_member)
        labels = group.labels or {}
        pod_sets[group.name] = PodSet(group.name, group.min_member, shape, labels, notes, asked)
    if (members := sum(each.members for each in pod_sets.values())) > MAX_MEMBERS:
        raise AnnotationError(f"it has {members} members in all, and the limit is {MAX_MEMBERS}")
    if sum(len(each.shape.constraints) for each in pod_sets.values()) > MAX_CONSTRAINT_BYTES:
        raise AnnotationError(f"its placement rules take over {MAX_CONSTRAINT_BYTES >> 10} KiB")
    return tuple(pod_sets.values())


def _policy(text: str) -> tuple[float, bool]:
    """The timeout, and whether the style is soft. As in YuniKorn, a bad value means the default."""
    values = dict(word.partition("=")[::2] for word in text.split())
    seconds = values.get("placeholderTimeoutInSeconds", "")
    timeout = int(seconds) if seconds.isdecimal() and len(seconds) < 19 else 0
    return timeout or DEFAULT_TIMEOUT_SECONDS, values.get("gangSchedulingStyle") != "Hard"
