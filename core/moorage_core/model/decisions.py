"""What the engine answers. moorage/v1/scheduler.proto documents the fields."""

from enum import Enum, IntEnum

from msgspec import Struct

from moorage_api.v1 import scheduler_pb2, usage_pb2, workloads_pb2
from moorage_core.model import AppState, Binding, WaitReason


class Subject(IntEnum):
    """Numbered as on the wire."""

    NODE = 1
    APPLICATION = 2
    ASK = 3
    SHAPE = 4
    CONFIG = 5
    OBJECT = 6


class ReleaseCause(Enum):
    NODE_REMOVED = "NodeRemoved"
    APPLICATION_REMOVED = "ApplicationRemoved"
    TIMEOUT = "Timeout"
    # The last two reach si.v1 clients only.
    REQUESTED = "Requested"
    PLACEHOLDER_REPLACED = "PlaceholderReplaced"


class EvictionCause(IntEnum):
    """Numbered as on the wire."""

    PREEMPTED = 1
    ROOM_DUE = 2
    NODE_FAILURES = 3
    MOVED = 70
    RUNTIME_CAP = 85


class Decision(Struct, frozen=True):
    partition: str


class Bound(Decision, frozen=True):
    """The engine chose this node. An ask that was reported running gets no such decision."""

    key: str
    application: str
    binding: Binding
    waited: float = 0.0  # seconds from the ask's creation


class Waiting(Decision, frozen=True):
    keys: tuple[str, ...]
    reason: WaitReason
    message: str


class Rejected(Decision, frozen=True):
    subject: Subject
    id: str
    cause: str
    application: str = ""


class Released(Decision, frozen=True):
    key: str
    application: str
    cause: ReleaseCause
    message: str = ""


class Evict(Decision, frozen=True):
    key: str
    application: str
    cause: EvictionCause
    message: str = ""


class CapNear(Decision, frozen=True):
    keys: tuple[str, ...]
    application: str
    message: str


class Nominated(Decision, frozen=True):
    key: str
    node: str


class NodeAccepted(Decision, frozen=True):
    uid: str


class ApplicationChanged(Decision, frozen=True):
    """The state NEW answers `AddApplication`."""

    application: str
    queue: str
    state: AppState
    time: float
    message: str = ""


class ConfigApplied(Decision, frozen=True):
    checksum: str


class StandIns(Decision, frozen=True):
    message: scheduler_pb2.StandIns


class WorkloadDecision(Decision, frozen=True):
    message: workloads_pb2.WorkloadDecision


class UsageReported(Decision, frozen=True):
    message: usage_pb2.UsageReport
