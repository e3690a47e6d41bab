"""Status conditions. Every cause is a type or a reason here; no code reads a message."""

from enum import StrEnum

import msgspec
from msgspec import UNSET, UnsetType
from msgspec.structs import force_setattr

from moorage_shim.kube.meta import Fields, format_time, parse_time

MAX_MESSAGE = 1024


class Type(StrEnum):
    QUOTA_RESERVED = "QuotaReserved"
    ADMITTED = "Admitted"
    PODS_READY = "PodsReady"
    EVICTED = "Evicted"
    PREEMPTED = "Preempted"
    REQUEUED = "Requeued"
    FINISHED = "Finished"
    DEACTIVATION_TARGET = "DeactivationTarget"
    WAITING_FOR_REPLACEMENT = "WaitingForReplacementPods"
    ACTIVE = "Active"
    # The rest are Moorage's own.
    SUSPENDED = "Suspended"
    EVICTION_OVERDUE = "EvictionOverdue"
    QUOTA_CHARGED = "QuotaCharged"
    RUN_LIMIT = "RunLimit"
    SUPPORTED = "Supported"


class Reason(StrEnum):
    """The reasons that a later step acts on."""

    PREEMPTED = "Preempted"
    PODS_READY_TIMEOUT = "PodsReadyTimeout"
    CLUSTER_QUEUE_STOPPED = "ClusterQueueStopped"
    LOCAL_QUEUE_STOPPED = "LocalQueueStopped"
    ADMISSION_CHECK = "AdmissionCheck"
    NODE_FAILURES = "NodeFailures"
    DEACTIVATED = "Deactivated"
    EXECUTION_LIMIT = "DeactivatedDueToMaximumExecutionTimeExceeded"
    RUNTIME_CAP = "RuntimeCapExceeded"
    SUSPENDED_BY_USER = "SuspendedByUser"
    RESUMED = "Resumed"
    JOB_CHANGED = "JobChanged"
    WAIT_FOR_START = "WaitForStart"
    WAIT_FOR_RECOVERY = "WaitForRecovery"
    RECOVERED = "Recovered"
    # Of a `PodsReady` that Moorage writes because the Workload's owner does not.
    OBSERVED_READY = "ObservedReady"
    OBSERVED_NOT_READY = "ObservedNotReady"


def stored_time(text: str | None) -> float:
    """0 if it cannot be read. A custom resource's schema lets odd times through, such as year 0."""
    try:
        return parse_time(text)
    except ValueError:
        return 0


class Condition(msgspec.Struct, rename="camel", frozen=True, gc=False):
    """Unlike other structs it encodes its defaults: the API requires even an empty message.

    `kubectl wait` ignores one whose observed generation is out of date, but not one that has none.
    """

    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None
    observed_generation: int | UnsetType = UNSET

    def __post_init__(self) -> None:
        if self.observed_generation == 0:  # no object has that generation
            force_setattr(self, "observed_generation", UNSET)

    @property
    def since(self) -> float:
        return stored_time(self.last_transition_time)


class Conditions(Fields):
    """Base of every status that has conditions. Edit only a copy of a watched status."""

    conditions: tuple[Condition, ...] = ()

    def get(self, kind: str) -> Condition | None:
        for one in self.conditions:
            if one.type == kind:
                return one
        return None

    def true(self, kind: str) -> Condition | None:
        return found if (found := self.get(kind)) and found.status == "True" else None

    def false(self, kind: str) -> Condition | None:
        return found if (found := self.get(kind)) and found.status == "False" else None

    def set(
        self, kind: str, holds: bool, reason: str, message: str, now: float, generation: int = 0
    ) -> None:
        """The transition time moves only when the status does.

        Give the object's `generation` if this is set again whenever its spec changes.
        """
        old, status, message = self.get(kind), str(holds), message[:MAX_MESSAGE]
        is_current = old is not None and generation in (0, old.observed_generation)
        if (
            old
            and is_current
            and (old.status, old.reason, old.message) == (status, reason, message)
        ):
            return
        since = old.last_transition_time if old and old.status == status else format_time(now)
        new = Condition(str(kind), status, str(reason), message, since, generation)
        kept = tuple(new if one is old else one for one in self.conditions)
        self.conditions = kept if old else (*kept, new)

    def drop(self, kind: str) -> None:
        self.conditions = tuple(one for one in self.conditions if one.type != kind)

    def report_unsupported(self, fields: list[str], now: float) -> None:
        if fields:
            message = f"Moorage does not support {', '.join(fields)}"
            self.set(Type.SUPPORTED, False, "UnsupportedFields", message, now)
        else:
            self.drop(Type.SUPPORTED)
