"""The queue tree and its ledger."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from moorage_core.model.resource import Resource, add

if TYPE_CHECKING:
    from moorage_core.model.application import Application


def ledger_key(flavor: str, resource: str) -> str:
    """The queue file has one flavor, the empty one, whose keys are plain resource names."""
    return f"{resource}@{flavor}" if flavor else resource


def split_key(key: str) -> tuple[str, str]:
    """The flavor and the resource of a ledger key."""
    resource, _, flavor = key.partition("@")
    return flavor, resource


@dataclass(slots=True, eq=False)
class Ledger:
    """What a queue and all below it are charged, by `ledger_key`. No entry is zero."""

    used: Resource = field(default_factory=dict)
    # Two parts of `used`: quota taken for pods that are not bound yet, and pods on their way out.
    held: Resource = field(default_factory=dict)
    terminating: Resource = field(default_factory=dict)

    @property
    def bound(self) -> Resource:
        rest = dict(self.used)
        add(rest, self.held.items(), -1)
        add(rest, self.terminating.items(), -1)
        return rest


@dataclass(slots=True, eq=False, repr=False)
class Queue:
    name: str
    path: str
    parent: Queue | None = None
    is_leaf: bool = True
    # A config.QueueConfig and a config.QueueSettings, which this layer cannot name. A queue that
    # a placement rule or the Kueue API made has no config.
    config: Any = None
    settings: Any = None
    properties: dict[str, str] = field(default_factory=dict)  # with the inherited ones
    guaranteed: Resource = field(default_factory=dict)
    max: Resource = field(default_factory=dict)  # a resource that is not named is unlimited
    max_applications: int = 0
    # Gone from the queue file: it takes no new application, and goes when it is empty.
    draining: bool = False
    # A ClusterQueue or a cohort, which the queue file leaves alone.
    external: bool = False
    children: dict[str, Queue] = field(default_factory=dict)
    applications: dict[str, Application] = field(default_factory=dict)
    ledger: Ledger = field(default_factory=Ledger)
    # Quota that victims are freeing for preemptors, and that nothing else may take.
    promised: Resource = field(default_factory=dict)
    # These two count everything below the queue as well.
    running_applications: int = 0
    waiting_asks: int = 0
    # Itself, then each ancestor up to the root.
    lineage: tuple[Queue, ...] = ()

    def __post_init__(self) -> None:
        self.lineage = (self, *(self.parent.lineage if self.parent else ()))

    def walk(self) -> Iterator[Queue]:
        """Itself and all below it, parents first."""
        yield self
        for child in list(self.children.values()):
            yield from child.walk()

    def __repr__(self) -> str:
        return f"Queue({self.path!r})"
