"""The objects that give a gang its minimum: coscheduling's PodGroups, and Kubernetes' own."""

from dataclasses import dataclass
from typing import NamedTuple

from msgspec import field

from moorage_shim.kube.meta import Fields, Kind, Meta, Object
from moorage_shim.kube.objects import Pod

POD_GROUP_LABEL = "scheduling.x-k8s.io/pod-group"
OLD_POD_GROUP_LABEL = "pod-group.scheduling.sigs.k8s.io"


class Group(Object):
    def minimum(self, part: str) -> int | None:
        """How many pods start together: 1 if it is no gang, and None if it has no such part."""
        raise NotImplementedError


class _CoschedulingSpec(Fields):
    min_member: int = 0


class _CoschedulingGroup(Group):
    spec: _CoschedulingSpec = field(default_factory=_CoschedulingSpec)

    def minimum(self, part: str) -> int:
        return max(self.spec.min_member, 1)


class _GangPolicy(Fields):
    min_count: int = 1


class _Policy(Fields):
    """The other policy, `basic`, places pods one by one."""

    gang: _GangPolicy = field(default_factory=_GangPolicy)


class _NativeSpec(Fields):
    scheduling_policy: _Policy = field(default_factory=_Policy)


class _NativeGroup(Group):
    spec: _NativeSpec = field(default_factory=_NativeSpec)

    def minimum(self, part: str) -> int:
        return max(self.spec.scheduling_policy.gang.min_count, 1)


class _Part(Fields):
    name: str = ""
    policy: _Policy = field(default_factory=_Policy)


class _WorkloadSpec(Fields):
    pod_groups: tuple[_Part, ...] = ()


class _NativeWorkload(Group):
    spec: _WorkloadSpec = field(default_factory=_WorkloadSpec)

    def minimum(self, part: str) -> int | None:
        named = (each for each in self.spec.pod_groups if each.name == part)
        return next((max(each.policy.gang.min_count, 1) for each in named), None)


@dataclass(frozen=True, slots=True, eq=False)
class GroupKind:
    name: str
    struct: type[Group]
    #: One for each version that a cluster may serve it in, the newest first.
    versions: tuple[Kind, ...]


COSCHEDULING = GroupKind(
    "PodGroup", _CoschedulingGroup, (Kind("scheduling.x-k8s.io/v1alpha1", "podgroups"),)
)
#: From Kubernetes 1.36, named by `spec.schedulingGroup`.
NATIVE_GROUP = GroupKind(
    "PodGroup",
    _NativeGroup,
    tuple(Kind(f"scheduling.k8s.io/{v}", "podgroups") for v in ("v1beta1", "v1alpha3", "v1alpha2")),
)
#: Kubernetes 1.35 only, named by `spec.workloadRef`.
NATIVE_WORKLOAD = GroupKind(
    "Workload", _NativeWorkload, (Kind("scheduling.k8s.io/v1alpha1", "workloads"),)
)
GROUP_KINDS = COSCHEDULING, NATIVE_GROUP, NATIVE_WORKLOAD


class GroupRef(NamedTuple):
    """One gang. A Workload has several pod groups, and each of those may have replicas."""

    kind: GroupKind
    namespace: str
    name: str
    part: str = ""
    replica: str = ""

    @property
    def source(self) -> tuple[GroupKind, str]:
        """The object that describes it, by kind and key."""
        return self.kind, f"{self.namespace}/{self.name}"

    @property
    def full_name(self) -> str:
        return "-".join(filter(None, (self.name, self.part, self.replica)))

    def __str__(self) -> str:
        whole = f"{self.kind.name} {self.name}"
        return f"pod group {self.part} of {whole}" if self.part else whole


def pod_group_label(meta: Meta) -> str:
    return meta.labels.get(POD_GROUP_LABEL) or meta.labels.get(OLD_POD_GROUP_LABEL, "")


def group_ref(pod: Pod, label: str) -> GroupRef | None:
    """`label` is the PodGroup that its labels name. It comes first, as a user must have set it."""
    namespace, spec = pod.metadata.namespace, pod.spec
    if label:
        return GroupRef(COSCHEDULING, namespace, label)
    if spec.scheduling_group and spec.scheduling_group.pod_group_name:
        return GroupRef(NATIVE_GROUP, namespace, spec.scheduling_group.pod_group_name)
    if ref := spec.workload_ref:
        replica = ref.pod_group_replica_key
        return GroupRef(NATIVE_WORKLOAD, namespace, ref.name, ref.pod_group, replica)
    return None
