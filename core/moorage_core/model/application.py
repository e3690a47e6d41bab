"""An application: the asks that share a queue, a user and a lifecycle."""

from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from math import inf
from typing import NamedTuple, Protocol

from msgspec import Struct

from moorage_api.v1.topology_pb2 import TopologyRequest
from moorage_core.model.ask import Ask, Shape, ShapeSpec
from moorage_core.model.blocker import Blocker
from moorage_core.model.labels import NO_LABELS, Labels
from moorage_core.model.queue import Queue
from moorage_core.model.resource import Resource
from moorage_core.model.usage import Usage

RUN_LIMIT = "run-time limit"  # with a pod or an application, names the timer that stops it


class AppState(StrEnum):
    NEW = "New"
    ACCEPTED = "Accepted"
    RUNNING = "Running"
    COMPLETING = "Completing"
    COMPLETED = "Completed"
    RESUMING = "Resuming"
    FAILING = "Failing"
    FAILED = "Failed"


class Outcome(IntEnum):
    """Why it does not run any more. Numbered as in moorage.v1.Outcome."""

    NONE = 0
    COMPLETED = 1
    FAILED = 2
    DELETED = 3
    PREEMPTED = 4
    SUSPENDED = 5
    RETRYING = 6
    TIMED_OUT = 7
    UNKNOWN = -1  # it was missing from a snapshot

    @classmethod
    def _missing_(cls, value: object) -> "Outcome":
        return cls.UNKNOWN


class OwnerName(NamedTuple):
    """The object that people know an application by."""

    kind: str
    name: str  # with its namespace


class PodSet(Struct, frozen=True):
    name: str
    count: int
    shape: ShapeSpec
    labels: Labels = NO_LABELS
    topology: TopologyRequest | None = None
    levels: tuple[str, ...] = ()  # of its flavor's Topology


class GangSpec(Struct, frozen=True):
    """See moorage.v1.Gang."""

    pod_sets: tuple[PodSet, ...] = ()
    min_members: int = 0
    timeout: float = 0.0
    soft: bool = False
    finished: dict[str, int] = {}
    topology: TopologyRequest | None = None


class Account(Hashable, Protocol):
    """How pods count against quota. Amounts are by `ledger_key`. Nothing here requeues."""

    @property
    def queue(self) -> Queue: ...

    @property
    def limited(self) -> bool:
        """Whether anything could ever be refused."""

    def cost(self, pods: Iterable[tuple[Ask, int]]) -> Resource:
        """What so many more of each pod would add to the ledger."""

    def refuses(self, amounts: Iterable[tuple[str, float]]) -> Blocker | None:
        """Check every limit, and change nothing."""

    def refuses_pod(self, ask: Ask) -> Blocker | None:
        """The same for the cost of one pod."""

    def post(self, amounts: Collection[tuple[str, float]], times: int) -> None:
        """Charge amounts that belong to no pod, or with -1 refund them."""

    def flavor_of(self, ask: Ask) -> str:
        """The one that its usage is recorded under."""

    def charge(self, ask: Ask) -> None:
        """Book an ask that has just taken room, whatever the limits say."""

    def refund(self, ask: Ask) -> Iterable[Hashable]:
        """The exact inverse of `charge`. Returns the sources of blockers that this may lift."""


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
    # See moorage.v1.Application.
    asked_queue: str = ""
    counts_as: str = ""
    kind: str = ""
    name: str = ""
    # Of a Workload: its job, and then the controller that this is part of.
    owners: tuple[OwnerName, ...] = ()
    outcome: Outcome = Outcome.NONE
    finished_time: float = 0.0  # as its Workload records it, maybe from before this core began
    # Only cluster/gate.py reads this.
    active: bool = True
    # It completes by itself once it has had no asks for a while, as si.v1 clients expect.
    expires: bool = False
    state: AppState = AppState.NEW
    history: list[tuple[float, AppState]] = field(default_factory=list)
    # Waiting and placed alike. A gang's holds are here too.
    asks: dict[str, Ask] = field(default_factory=dict)
    # The requests of the asks that have a binding.
    allocated: Resource = field(default_factory=dict)
    removed: bool = False
    usage: Usage = field(default_factory=Usage)  # of asks that have ended
    account: Account = field(init=False)
    # It is a gang or a Workload, or has placeholders: its pods do not simply go one by one.
    managed: bool = False
    # When its job began to run as a whole. Infinite if it has no job, or that does not run.
    started: float = inf
    stops_at: float = 0.0  # the time that it has been warned of: see `actions.caps`

    @property
    def job_limit(self) -> float:
        """From `started`; zero if it has none. What a gang declares is for each of its pods."""
        return self.max_runtime if self.queue.external else self.queue.settings.runtime_cap

    def __repr__(self) -> str:
        return f"Application({self.id!r})"


def limit_of(app: Application, shape: Shape, declared: float = 0.0) -> float:
    """A pod's run-time limit: its own, its application's or its queue's, and at most the cap."""
    settings, declared = app.queue.settings, declared or app.max_runtime
    if shape.spec.required_node:  # no cap stops a node's daemon
        return declared or settings.default_max_runtime
    return settings.limit(declared)
