"""The queue tree and its ledger."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from moorage_core.config import QueueConfig, QueueSettings
from moorage_core.model.resource import Resource, add

if TYPE_CHECKING:
    from moorage_core.model.application import Application
    from moorage_core.model.budget import Spent


def ledger_key(flavor: str, resource: str) -> str:
    """The queue file has one flavor, the empty one, whose keys are plain resource names."""
    return f"{resource}@{flavor}" if flavor else resource


def split_key(key: str) -> tuple[str, str]:
    """The flavor and the resource of a ledger key."""
    resource, _, flavor = key.partition("@")
    return flavor, resource


class Past(Protocol):
    past_usage: float


@dataclass(slots=True, eq=False)
class Ledger:
    """What a queue and all below it are charged, by `ledger_key`. No entry is zero."""

    used: Resource = field(default_factory=dict)
    # The part of `used` that has been told to go, and is expected to in time.
    leaving: Resource = field(default_factory=dict)
    # In a cohort's tree: `used`, less what runs on quota that a lending limit below keeps back.
    pooled: Resource = field(default_factory=dict)


@dataclass(slots=True, eq=False, repr=False)
class Queue:
    name: str
    path: str
    parent: Queue | None = None
    is_leaf: bool = True
    config: QueueConfig | None = None  # None if a placement rule or the Kueue API made it
    settings: QueueSettings = field(default_factory=QueueSettings)
    properties: dict[str, str] = field(default_factory=dict)  # with the inherited ones
    guaranteed: Resource = field(default_factory=dict)
    max: Resource = field(default_factory=dict)  # a resource that is not named is unlimited
    max_applications: int = 0
    # Gone from the queue file: it takes no new application, and goes when it is empty.
    draining: bool = False
    # A ClusterQueue or a cohort, which the queue file leaves alone.
    external: bool = False
    stopped: bool = False  # a ClusterQueue that admits nothing
    kept: Resource = field(default_factory=dict)  # the quota that its lending limits keep back
    spent: Spent | None = None
    past: Past | None = None  # if its parent orders by past usage
    children: dict[str, Queue] = field(default_factory=dict)
    applications: dict[str, Application] = field(default_factory=dict)
    ledger: Ledger = field(default_factory=Ledger)
    # These two count everything below the queue as well.
    running_applications: int = 0
    waiting_asks: int = 0
    # Itself, then each ancestor up to the root.
    lineage: tuple[Queue, ...] = ()

    def __post_init__(self) -> None:
        self.lineage = (self, *(self.parent.lineage if self.parent else ()))

    def post(self, amounts: Collection[tuple[str, float]], times: int) -> None:
        """Charge it and every queue above it, or with -1 refund them."""
        for queue in self.lineage:
            add(queue.ledger.used, amounts, times)
        for key, amount in amounts if self.external else ():
            change = amount * times
            for queue in self.lineage[:-1]:
                pooled = queue.ledger.pooled
                before = pooled.pop(key, 0)
                if after := before + change:
                    pooled[key] = after
                if queue.kept or after < 0 or before < 0:
                    kept = queue.kept.get(key, 0)
                    change = max(0, after - kept) - max(0, before - kept)

    def priority_at(self, ancestor: Queue, priority: int) -> int:
        """A priority in this queue as that ancestor sees it, after offsets and fences."""
        for queue in self.lineage[: self.lineage.index(ancestor)]:
            settings = queue.settings
            priority = settings.priority_offset + (0 if settings.priority_fence else priority)
        return priority

    def is_reranked(self) -> bool:
        """Whether an offset or a fence changes its priorities on their way up."""
        for queue in self.lineage:
            if queue.settings.priority_offset or queue.settings.priority_fence:
                return True
        return False

    def outranks(self, priority: int, other: Queue, other_priority: int) -> bool:
        """Whether the first priority is the higher where the two queues' paths meet."""
        if priority <= other_priority and not (self.is_reranked() or other.is_reranked()):
            return False
        top = next(each for each in self.lineage if each in other.lineage)
        higher = self.priority_at(top, priority) > other.priority_at(top, other_priority)
        return higher and top.settings.sort_by_priority

    def entitled(self) -> Resource:
        """What a share is measured against: the guarantee, else the nearest max."""
        amounts: Resource = {}
        for queue in reversed(self.lineage):
            amounts |= queue.max
        return amounts | self.guaranteed

    def walk(self) -> Iterator[Queue]:
        """Itself and all below it, parents first."""
        yield self
        for child in list(self.children.values()):
            yield from child.walk()

    def __repr__(self) -> str:
        return f"Queue({self.path!r})"
