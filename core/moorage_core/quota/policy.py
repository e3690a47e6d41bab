"""What each kind of queue must say: what a share is, and who may be a victim.

What fits is said by the `Account` that a policy gives each application.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.cluster.transaction import Transaction
from moorage_core.model import Application, Ask, Queue, Resource
from moorage_core.model.decisions import EvictionCause

T = TypeVar("T")

SortKey = tuple[object, ...]  # lower goes first


@dataclass(slots=True, eq=False, kw_only=True)
class Demand:
    """What a quota policy needs to know of pods that wait together."""

    app: Application
    priority: int
    requests: Resource  # of all the pods
    quota: Resource  # what they would add to the ledger
    since: float = 0.0  # when the oldest began to wait
    may_preempt: bool = False
    required_node: str = ""
    borrowing: int = 0
    """The height of the lowest cohort that covers `quota`; 0 within the queue's own."""
    short: Collection[str] = ()  # the ledger keys that it must preempt for


class Head(NamedTuple):
    """The first in line below a queue."""

    borrowing: int
    rank: SortKey
    leaf: Queue
    quota: Resource
    """What it would be charged, as far as is known."""


class Victim(NamedTuple):
    """Pods that go together: one pod, or the whole of a job."""

    app: Application
    asks: tuple[Ask, ...]
    whole: bool = False


class VictimRule:
    """Each reason to evict brings its own rule to the one search. This one allows any victim.

    A rule reads the ledgers afresh, so it sees what the search has taken so far.
    """

    purpose = ""  # completes "preempted ...", for the victim's event
    no_victims = ""
    drivers_last = False  # whether a driver is a worse choice than a pod that has opted out
    whole_jobs = False  # whether a job goes whole even if it has pods to spare
    eviction_cause = EvictionCause.PREEMPTED
    moves = False  # the victims start again elsewhere, so what counts is how few they are
    spares: Application | None = None
    """The preemptor's application, where the rule would reach its pods."""

    @property
    def is_personal(self) -> bool:
        """Whether a like pod of another application could fare better."""
        return self.spares is not None and bool(self.spares.allocated)

    def obstacle(self) -> str:
        """Why the rule gives no right to preempt at all, if it gives none."""
        return ""

    def lacking(self) -> Resource:
        """The quota that victims must still free."""
        return {}

    def reaches(self, leaf: Queue, priority: int) -> bool:
        """Whether a pod of this queue and priority can be a victim."""
        return True

    def allows(self, ask: Ask) -> bool:
        """Whether this pod can be one. It is asked of many, so it must be quick."""
        return True

    def permits(self, victim: Victim, lacking: Collection[str]) -> bool:
        """Whether these may go too, for want of those resources or ledger keys."""
        return victim.app is not self.spares

    def in_turn(self, candidates: list[T], app_of: Callable[[T], Application]) -> Iterable[T]:
        """It is read lazily, for a rule whose order depends on what has been taken."""
        return candidates

    def accepts(self, victims: Iterable[Victim]) -> bool:
        """The last word on the fewest that are needed, with all of them taken."""
        return True

    def reserved(self, charges: list[tuple[Queue, Resource]]) -> None:
        """The ledgers hold these too, for the reservations that it does not displace."""

    def quota_holders(self) -> Iterable[Application] | None:
        """Whom to try for quota. None means the pods on nodes that it reaches."""
        return None

    def first_quota_holders(self) -> Collection[Application]:
        """If there are many: some that come before all the others, by `tier` and `seniority`."""
        return ()

    def tier(self, app: Application) -> tuple[int, ...]:
        """Comes before all else in a victim's cost."""
        return (app.queue.external,)

    def seniority(self, victim: Victim) -> tuple[int, float]:
        """A victim's priority, and since when it has been there."""
        priority = max(ask.priority for ask in victim.asks)
        return priority, min(ask.created for ask in victim.asks)

    def displaces(self, leaf: Queue) -> bool:
        """Whether a reservation in that queue gives way, whatever its priority."""
        return True

    def cause(self, app: Application) -> pb.PreemptionCause.ValueType:
        """What a Workload is told if it is a victim."""
        return pb.PREEMPTION_CAUSE_UNSPECIFIED


class QuotaPolicy:
    def sort_key(self, queue: Queue, priority: int, share: float, head: Head | None) -> SortKey:
        """A queue's place among its siblings. Only queues in a cohort are given their `head`."""
        assert queue.parent is not None
        if queue.parent.settings.sort_by_priority:
            return (-priority, share, -queue.waiting_asks, queue.name)
        return (share, -priority, -queue.waiting_asks, queue.name)

    def close_account(self, app: Application) -> None:
        """The application has left its queue, and is charged nothing."""
        raise NotImplementedError

    def why_never_preempts(self, demand: Demand) -> str:
        """What rules preemption out, whatever the cluster holds. Every refusal asks."""
        raise NotImplementedError

    def preempts_from(self, demand: Demand) -> float:
        """The time from which it may."""
        raise NotImplementedError

    def lacks_victims(self, demand: Demand) -> Resource | None:
        """If it has a right to no victim: the least `quota` for which its likes have none."""
        raise NotImplementedError

    def victim_rules(self, tx: Transaction, demand: Demand) -> Iterable[VictimRule]:
        """In the order in which they are tried."""
        raise NotImplementedError
