"""The queue file as frozen values.

Resources are under Kubernetes' names, with `cpu` in thousandths. A resource that `max` does not
name is unlimited; one that it sets to zero is forbidden. Queue names are in lower case.
"""

from dataclasses import dataclass, field
from typing import Literal

WILDCARD = "*"
ROOT = "root"
RECOVERY_QUEUE = "root.@recovery@"
"""Where an application that is already running goes when no placement rule takes it."""

NodeSort = Literal["fair", "binpacking"]
RuleName = Literal["provided", "user", "tag", "fixed"]


@dataclass(frozen=True, slots=True)
class Acl:
    """Who may use a queue. The default lets nobody in, leaving the choice to the parent."""

    everyone: bool = False
    users: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()
    text: str = ""


@dataclass(frozen=True, slots=True)
class Limit:
    """A cap on each named user, and on each named group as a whole, within one queue."""

    description: str = ""
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    max_resources: dict[str, float] = field(default_factory=dict)
    max_applications: int = 0


@dataclass(frozen=True, slots=True)
class Template:
    """What a leaf that a placement rule creates starts with. The nearest one above applies."""

    guaranteed: dict[str, float] = field(default_factory=dict)
    max: dict[str, float] = field(default_factory=dict)
    max_applications: int = 0
    properties: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class QueueConfig:
    """One queue. `properties` are its own: `inherit` adds the parent's."""

    name: str
    parent: bool = False
    guaranteed: dict[str, float] = field(default_factory=dict)
    max: dict[str, float] = field(default_factory=dict)
    max_applications: int = 0
    properties: dict[str, str] = field(default_factory=dict)
    submit_acl: Acl = Acl()
    admin_acl: Acl = Acl()
    limits: tuple[Limit, ...] = ()
    template: Template | None = None
    children: tuple["QueueConfig", ...] = ()


@dataclass(frozen=True, slots=True)
class Filter:
    """Whom a placement rule applies to. A list of one entry may be a regular expression."""

    allow: bool = True
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class PlacementRule:
    name: RuleName
    create: bool = False
    value: str = ""
    filter: Filter = Filter()
    parent: "PlacementRule | None" = None


@dataclass(frozen=True, slots=True)
class PartitionConfig:
    """One partition. A resource that `node_weights` leaves out does not count."""

    name: str
    root: QueueConfig
    placement_rules: tuple[PlacementRule, ...] = ()
    node_sort: NodeSort | None = None
    """None packs the pods that ask for accelerators, and spreads the rest."""
    node_weights: dict[str, float] = field(default_factory=lambda: {"cpu": 1.0, "memory": 1.0})
    preemption_enabled: bool = True
    quota_preemption_enabled: bool = False
    evictions_paused: bool = False
    max_evictions_per_minute: int = 600
    victim_deadline: float = 300.0
    """Seconds past its grace period that a victim may linger before others are sought."""


@dataclass(frozen=True, slots=True)
class Config:
    """A whole queue file, with the text that it was read from."""

    partitions: tuple[PartitionConfig, ...]
    text: str = ""
    checksum: str = ""
    warnings: tuple[str, ...] = ()
