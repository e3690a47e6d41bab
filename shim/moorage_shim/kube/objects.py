"""Pods and nodes, cut down to the fields that scheduling reads.

Placement rules stay undecoded (`Raw`): pods of one job carry the same bytes, so they are compiled
once and recognised by those bytes afterwards. An absent `Raw` field is empty.
"""

import re
from functools import lru_cache
from sys import intern
from typing import Any, TypeVar

from msgspec import Raw, field, json

from moorage_shim.kube.meta import Condition, Fields, Kind, Meta, Object

T = TypeVar("T")

PODS = Kind("v1", "pods")
NODES = Kind("v1", "nodes")
NAMESPACES = Kind("v1", "namespaces")

# Custom resources may hold bare numbers where the API server's own kinds hold strings.
Quantities = dict[str, str | int | float]

#: The condition that keeps what a running pod had asked for before its labels were changed.
SUBMITTED = "moorage.io/SubmittedAs"
#: A condition of a pod that is being stopped for a run-time limit.
CAPPED = "moorage.io/RuntimeCapExceeded"

_ABSENT = Raw()
_NO_ANNOTATIONS: dict[str, str] = {}
_FINISHED = ("Succeeded", "Failed")
_CONDITIONS_READ = frozenset(
    {"PodScheduled", "PodResizePending", "DisruptionTarget", SUBMITTED, CAPPED}
)
# Admission gives every pod a token volume with a random name, which would make each one unique.
_TOKEN_VOLUME = re.compile(rb'"kube-api-access-\w{5}"')


@lru_cache(maxsize=4096)
def _shared(text: bytes) -> Raw:
    return Raw(text)


def detach(raw: Raw) -> Raw:
    """A decoded `Raw` is a view that keeps its whole event alive; equal pods share one copy."""
    return _shared(bytes(raw)) if raw else _ABSENT


_MAX_SHARED = 4096
_parts: dict[tuple[type, bytes], Any] = {}
_encode = json.Encoder().encode


def _share(parts: tuple[T, ...]) -> tuple[T, ...]:
    """One copy for all equal pods, which halves the memory of a large job."""
    if not parts:
        return parts
    if len(_parts) >= _MAX_SHARED:
        _parts.clear()
    shared: tuple[T, ...] = _parts.setdefault((type(parts[0]), _encode(parts)), parts)
    return shared


class Resources(Fields):
    requests: Quantities | None = None
    limits: Quantities | None = None


class Container(Fields):
    name: str = ""
    resources: Resources | None = None
    restart_policy: str = ""
    ports: Raw = _ABSENT

    def __post_init__(self) -> None:
        if self.ports:
            self.ports = detach(self.ports)


class Named(Fields):
    name: str = ""


class SchedulingGroup(Fields):
    pod_group_name: str = ""


class WorkloadReference(Fields):
    name: str = ""
    pod_group: str = ""
    pod_group_replica_key: str = ""


class PodSpec(Fields):
    node_name: str = ""
    scheduler_name: str = "default-scheduler"
    priority: int = 0
    priority_class_name: str = ""
    preemption_policy: str = ""
    runtime_class_name: str = ""
    active_deadline_seconds: int = 0
    termination_grace_period_seconds: int = 30
    host_network: bool = False
    scheduling_gates: tuple[Named, ...] = ()
    scheduling_group: SchedulingGroup | None = None
    workload_ref: WorkloadReference | None = None
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: Quantities | None = None
    node_selector: Raw = _ABSENT
    affinity: Raw = _ABSENT
    tolerations: Raw = _ABSENT
    topology_spread_constraints: Raw = _ABSENT
    volumes: Raw = _ABSENT
    resource_claims: Raw = _ABSENT

    def __post_init__(self) -> None:
        self.node_name = intern(self.node_name)
        self.scheduler_name = intern(self.scheduler_name)
        self.preemption_policy = intern(self.preemption_policy)
        self.node_selector = detach(self.node_selector)
        self.affinity = detach(self.affinity)
        self.tolerations = detach(self.tolerations)
        self.topology_spread_constraints = detach(self.topology_spread_constraints)
        self.resource_claims = detach(self.resource_claims)
        if self.volumes:
            self.volumes = _shared(_TOKEN_VOLUME.sub(b'"kube-api-access"', bytes(self.volumes)))


class ContainerStatus(Fields):
    name: str = ""
    resources: Resources | None = None
    allocated_resources: Quantities | None = None


class _Terminated(Fields):
    finished_at: str | None = None


class _State(Fields):
    terminated: _Terminated | None = None


class MainContainerStatus(ContainerStatus):
    """An init container's end is not read, since it would keep pods from sharing their statuses."""

    state: _State | None = None


class ClaimStatus(Fields):
    name: str = ""
    resource_claim_name: str = ""


class PodStatus(Fields):
    phase: str = ""
    nominated_node_name: str = ""
    start_time: str | None = None
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[MainContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resource_claim_statuses: tuple[ClaimStatus, ...] = ()
    #: Stands for the Ready condition, whose time would keep pods from sharing their conditions.
    ready: bool = False
    #: That time, once the pod has finished.
    unready_since: str | None = None

    def __post_init__(self) -> None:
        self.phase = intern(self.phase)
        if self.conditions:
            self.ready = any(c.type == "Ready" and c.status == "True" for c in self.conditions)
            if not self.ready and self.phase in _FINISHED and (ready := self.condition("Ready")):
                self.unready_since = ready.last_transition_time
            self.conditions = tuple(c for c in self.conditions if c.type in _CONDITIONS_READ)

    def condition(self, kind: str) -> Condition | None:
        for condition in self.conditions:
            if condition.type == kind:
                return condition
        return None


class Pod(Object):
    """Its parts are shared with other pods, so they must not be changed."""

    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)

    def __post_init__(self) -> None:
        spec, status, meta = self.spec, self.status, self.metadata
        [meta.labels] = _share((meta.labels,))
        meta.annotations = meta.annotations or _NO_ANNOTATIONS
        spec.containers = _share(spec.containers)
        spec.init_containers = _share(spec.init_containers)
        status.conditions = _share(status.conditions)
        status.container_statuses = _share(status.container_statuses)
        status.init_container_statuses = _share(status.init_container_statuses)

    @property
    def finished(self) -> bool:
        return self.status.phase in _FINISHED

    @property
    def did_its_work(self) -> bool:
        """A pod that is evicted also succeeds, if its containers exit with 0 on SIGTERM."""
        return self.status.phase == "Succeeded" and not self.metadata.deletion_timestamp


def age_order(pod: Pod) -> tuple[str, str]:
    """Creation times have whole seconds, so names settle ties, the same way every time."""
    return pod.metadata.creation_timestamp or "", pod.metadata.name


class PodTemplate(Fields):
    metadata: Meta = field(default_factory=Meta)
    spec: PodSpec = field(default_factory=PodSpec)


class Taint(Fields):
    key: str = ""
    value: str = ""
    effect: str = ""


class NodeSpec(Fields):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class _NodeCondition(Fields):
    type: str = ""
    status: str = ""


class NodeStatus(Fields):
    allocatable: Quantities = field(default_factory=dict)
    #: Only a Ready condition that is not true is kept.
    conditions: tuple[_NodeCondition, ...] = ()

    def __post_init__(self) -> None:
        kept = (each for each in self.conditions if each.type == "Ready" and each.status != "True")
        self.conditions = tuple(kept)
        [self.allocatable] = _share((self.allocatable,))

    @property
    def not_ready(self) -> bool:
        return bool(self.conditions)


class Node(Object):
    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)
