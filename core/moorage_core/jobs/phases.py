"""The phases of a job, and the one table of how it moves between them."""

from enum import Enum, StrEnum, auto


class Phase(StrEnum):
    PENDING = "Pending"
    QUOTA_RESERVED = "QuotaReserved"
    """A Workload that is admitted and has no room yet, or none any more."""
    HOLDING = "Holding"  # room is held for its members, and none runs
    RUNNING = "Running"
    EVICTING = "Evicting"


class Event(Enum):
    RESERVE_QUOTA = auto()
    HOLD = auto()
    RUN = auto()
    LOSE_ROOM = auto()
    EVICT = auto()
    RELEASE = auto()


_ONCE_ADMITTED = {
    Event.HOLD: Phase.HOLDING,
    Event.RUN: Phase.RUNNING,
    Event.LOSE_ROOM: Phase.QUOTA_RESERVED,
    Event.EVICT: Phase.EVICTING,
    Event.RELEASE: Phase.PENDING,
}

TRANSITIONS: dict[Phase, dict[Event, Phase]] = {
    # Pods that run on without quota, as a deactivated Workload's do, start nothing.
    Phase.PENDING: {Event.RESERVE_QUOTA: Phase.QUOTA_RESERVED},
    Phase.QUOTA_RESERVED: _ONCE_ADMITTED,
    Phase.HOLDING: _ONCE_ADMITTED,
    Phase.RUNNING: _ONCE_ADMITTED,
    # It cannot come back by halves: it must give everything up first.
    Phase.EVICTING: {Event.RELEASE: Phase.PENDING},
}
"""An event that a phase does not list leaves it as it is."""
