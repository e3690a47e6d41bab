"""What the engine can be told. moorage/v1/scheduler.proto documents the fields."""

from msgspec import Struct

from moorage_api.v1 import constraints_pb2, devices_pb2, scheduler_pb2, usage_pb2, workloads_pb2
from moorage_core.config import Config
from moorage_core.model import (
    NO_LABELS,
    Amounts,
    GangSpec,
    Labels,
    Outcome,
    Resource,
    ShapeSpec,
    Taint,
)
from moorage_core.model.decisions import Rejected, Subject
from moorage_core.model.node import Window

DEFAULT_PARTITION = "default"


class Command(Struct, frozen=True, kw_only=True):
    partition: str = DEFAULT_PARTITION


class SetConfig(Command, frozen=True):
    """Applies to every partition."""

    config: Config


class BeginSnapshot(Command, frozen=True):
    """Forget the partition's nodes, applications and asks, and schedule nothing for now."""

    # The client speaks si.v1: every starved shape may reserve a node, as in YuniKorn.
    yunikorn: bool = False


class EndSnapshot(Command, frozen=True):
    pass


class SetScheduling(Command, frozen=True):
    enabled: bool
    max_stand_ins: int | None = None


class AddNode(Command, frozen=True):
    name: str
    capacity: Resource
    uid: str = ""  # empty means the name
    labels: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False
    not_ready: bool = False
    windows: tuple[Window, ...] = ()


class UpdateNode(Command, frozen=True):
    """None leaves a field as it is."""

    uid: str
    capacity: Resource | None = None
    labels: dict[str, str] | None = None
    taints: tuple[Taint, ...] | None = None
    unschedulable: bool | None = None
    not_ready: bool | None = None
    windows: tuple[Window, ...] | None = None


class RemoveNode(Command, frozen=True):
    uid: str
    keep_asks: bool = False


class PlaceholderSpec(Struct, frozen=True):
    """A gang whose si.v1 client sends placeholder asks."""

    total: Amounts
    timeout: float = 0.0
    soft: bool = True


class AddApplication(Command, frozen=True):
    application: str
    queue: str = ""
    user: str = ""
    groups: tuple[str, ...] = ()
    tags: dict[str, str] = {}
    created: float = 0.0
    active: bool = True
    gang: GangSpec | None = None
    max_runtime: float = 0.0
    expires: bool = False
    placeholders: PlaceholderSpec | None = None
    counts_as: str = ""
    kind: str = ""
    name: str = ""


class UpdateApplication(Command, frozen=True):
    """Replaces `active`, `gang` and `max_runtime`; and the tags, if any are given."""

    application: str
    active: bool = True
    gang: GangSpec | None = None
    max_runtime: float = 0.0
    tags: dict[str, str] = {}


class RemoveApplication(Command, frozen=True):
    application: str
    outcome: Outcome = Outcome.NONE


class PutAsk(Command, frozen=True):
    key: str
    application: str
    shape: ShapeSpec
    priority: int = 0
    created: float = 0.0
    node: str = ""
    bind_time: float = 0.0
    labels: Labels = NO_LABELS
    name: str = ""
    pod_set: str = ""
    terminating: bool = False
    may_preempt: bool = False
    spare: bool = False
    originator: bool = False
    nominated_node: str = ""
    max_runtime: float = 0.0
    placeholder: bool = False
    # Refuse a `node` that is not known, instead of waiting for it.
    known_node_only: bool = False
    grace: float = 0.0
    blocked: str = ""
    rank: int = -1
    movable: bool | None = None


class ReleaseAsk(Command, frozen=True):
    """An empty key releases every ask of `application`. An unknown key does nothing."""

    key: str
    application: str = ""
    replace: bool = False
    # Answer with a `Released` for each ask that had been published.
    confirm: bool = False


class BindFailed(Command, frozen=True):
    key: str
    retry_after: float = 0.0


class PutObject(Command, frozen=True):
    message: constraints_pb2.ClusterObject


class PutDeviceObject(Command, frozen=True):
    message: devices_pb2.DeviceObject


class PutBudget(Command, frozen=True):
    message: scheduler_pb2.DisruptionBudget


class PutNamespaceQuota(Command, frozen=True):
    message: scheduler_pb2.NamespaceQuota


class WorkloadCommand(Command, frozen=True):
    message: workloads_pb2.WorkloadCommand


class UpdateUsage(Command, frozen=True):
    message: usage_pb2.UsageUpdate


def rejection(command: Command, cause: str) -> list[Rejected]:
    """Nothing, for a removal: what it names is not there either way."""
    partition = command.partition
    match command:
        case AddNode():
            return [Rejected(partition, Subject.NODE, command.uid or command.name, cause)]
        case UpdateNode():
            return [Rejected(partition, Subject.NODE, command.uid, cause)]
        case AddApplication() | UpdateApplication():
            return [Rejected(partition, Subject.APPLICATION, command.application, cause)]
        case WorkloadCommand():
            return [Rejected(partition, Subject.APPLICATION, command.message.application, cause)]
        case PutAsk():
            return [Rejected(partition, Subject.ASK, command.key, cause, command.application)]
        case UpdateUsage():
            return [Rejected(partition, Subject.OBJECT, "usage", cause)]
        case PutObject() | PutBudget() | PutDeviceObject():
            return [Rejected(partition, Subject.OBJECT, "", cause)]
    return []
