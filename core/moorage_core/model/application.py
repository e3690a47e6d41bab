"""A job: the asks that share a queue, a user and a lifecycle."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Protocol

from msgspec import Struct

from moorage_core.model.ask import Ask, ShapeSpec
from moorage_core.model.blocker import Blocker
from moorage_core.model.labels import NO_LABELS, Labels
from moorage_core.model.queue import Queue
from moorage_core.model.resource import Resource
from moorage_core.model.usage import Usage


class AppState(StrEnum):
    NEW = "New"
    ACCEPTED = "Accepted"
    RUNNING = "Running"
    COMPLETING = "Completing"
    COMPLETED = "Completed"
    RESUMING = "Resuming"
    FAILING = "Failing"
    FAILED = "Failed"


class PodSet(Struct, frozen=True):
    name: str
    count: int
    shape: ShapeSpec
    labels: Labels = NO_LABELS


class GangSpec(Struct, frozen=True):
    """See moorage.v1.Gang."""

    pod_sets: tuple[PodSet, ...] = ()
    min_members: int = 0
    timeout: float = 0.0
    soft: bool = False


class Account(Protocol):
    """How an application's asks count against quota."""

    def refuses(self, ask: Ask) -> Blocker | None:
        """Check every limit, and change nothing."""

    def charge(self, ask: Ask) -> None:
        """Book an ask that has just taken room, whatever the limits say."""

    def refund(self, ask: Ask) -> None:
        """The exact inverse of `charge`. The ask's fields are as they were then."""

    def charged(self) -> tuple[Resource, Resource, Resource]:
        """Recompute its share of the ledger's used, held and terminating, for the invariants."""

    def close(self) -> None:
        """The application is going, and has no asks left."""


class Steward:
    """Looks after the asks of an application that is more than a bag of pods, such as a gang."""

    def keeps(self, ask: Ask) -> bool:
        """An ask starts to wait. True keeps it out of the scheduling order."""
        return False

    def withdrawn(self, ask: Ask) -> None:
        """A kept ask no longer waits."""

    def blocker(self, ask: Ask) -> Blocker | None:
        """Why a kept ask waits."""
        return None

    def bound(self, ask: Ask) -> bool:
        """An ask was published, or reported running. False holds the application in Accepted."""
        return True

    def evicted(self, ask: Ask) -> None:
        """A bound ask has been told to stop."""

    def release(self, ask: Ask, replace: bool) -> None:
        """An ask is about to go, and still has its binding."""

    def released(self, ask: Ask) -> None:
        """An ask has gone."""

    def holds_expired(self) -> None:
        """The room that was held for its members has been given up."""

    def close(self) -> None:
        """The application is going. Its asks are dropped next, with no further calls."""


@dataclass(slots=True, eq=False, repr=False)
class Application:
    id: str
    queue: Queue
    user: str = ""
    groups: tuple[str, ...] = ()
    tags: dict[str, str] = field(default_factory=dict)
    created: float = 0.0
    # Creation times may be whole seconds. These settle ties, the first across restarts too.
    tiebreak: str = ""
    serial: int = 0
    max_runtime: float = 0.0
    # Only engine/gate.py reads this.
    active: bool = True
    # It completes by itself once it has had no asks for a while, as si.v1 clients expect.
    expires: bool = False
    state: AppState = AppState.NEW
    history: list[tuple[float, AppState]] = field(default_factory=list)
    # Waiting and placed alike. A gang's holds are here too.
    asks: dict[str, Ask] = field(default_factory=dict)
    # The requests of the asks that have a binding.
    allocated: Resource = field(default_factory=dict)
    # It counts against `maxapplications`.
    started: bool = False
    # A gang is being placed, and commands for the application wait.
    locked: bool = False
    removed: bool = False
    usage: Usage = field(default_factory=Usage)  # of asks that have ended
    account: Account = field(init=False)
    steward: Steward | None = None

    def usage_at(self, now: float) -> Usage:
        """Usage of ended and running asks together."""
        total = self.usage.copy()
        for ask in self.asks.values():
            total.count(ask, now)
        return total

    def __repr__(self) -> str:
        return f"Application({self.id!r})"
