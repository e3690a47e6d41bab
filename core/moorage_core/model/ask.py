"""One pod's request for room, and where it went."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from math import inf
from typing import TYPE_CHECKING

from msgspec import Struct

from moorage_api.v1.constraints_pb2 import VolumeChoice
from moorage_core.model.constraints import Rules
from moorage_core.model.devices import DeviceChoice
from moorage_core.model.labels import NO_LABELS, Labels
from moorage_core.model.node import Node
from moorage_core.model.resource import Amounts

if TYPE_CHECKING:
    from moorage_core.model.application import Application
    from moorage_core.model.usage import Load


Assigned = VolumeChoice | DeviceChoice  # what a filter gives a pod along with its node


class ShapeSpec(Struct, frozen=True, cache_hash=True):
    """All that decides where a pod fits, apart from its labels."""

    requests: Amounts
    constraints: bytes = b""  # a serialised moorage.v1.Constraints
    required_node: str = ""


@dataclass(slots=True, eq=False)
class Shape:
    """What the engine keeps once for all the asks with one spec."""

    spec: ShapeSpec
    requests: Amounts  # the room that it takes on a node
    rules: Rules
    charges: Amounts  # what quota counts: the same, unless it has devices
    mapped: Amounts  # `charges`, under a ClusterQueue's names for devices
    wants_accelerator: bool = False
    users: int = 0


class Binding(Struct, frozen=True):
    """An ask has all of this or none of it."""

    node: Node
    bind_time: float
    instance_type: str
    assigned: tuple[Assigned, ...] = ()


class AskState(Enum):
    WAITING = "Waiting"
    # Charged by `try_node`, but not yet published by `allocate`.
    PLACED = "Placed"
    BOUND = "Bound"
    # On a node that the core does not know, and charged to nothing meanwhile.
    STRANDED = "Stranded"
    # Its client says that it cannot be scheduled yet.
    BLOCKED = "Blocked"
    GONE = "Gone"


@dataclass(slots=True, eq=False, repr=False)
class Ask:
    key: str
    app: Application | None  # None for a pod that another scheduler placed
    shape: Shape
    serial: int = 0  # order of arrival, which settles ties after the name
    priority: int = 0
    created: float = 0.0
    labels: Labels = NO_LABELS
    name: str = ""
    pod_set: str = ""
    max_runtime: float = 0.0  # see `limit_of`
    grace: float = 0.0  # seconds that it is given to stop
    terminating: bool = False
    may_preempt: bool = False
    spare: bool = False
    movable: bool | None = None  # by consolidation; None leaves it to its queue
    originator: bool = False
    placeholder: bool = False  # an si.v1 client's stand-in pod
    hold: bool = False  # room kept for a gang member that has no pod yet; never published
    running: bool = False  # the client has reported it on its node
    evicted: bool = False  # the client has been told to stop it
    leaving: bool = False  # evicted or terminating, and still expected to go in time
    index: int = -1  # in its pod set, if its client gives one
    rank: int = -1  # under a topology: see `jobs.ranks`
    blocked: str = ""  # what its client says that it waits for
    as_given: ShapeSpec | None = None  # before its Workload's flavors narrowed its shape
    state: AskState = AskState.WAITING
    binding: Binding | None = None
    metered: float = 0.0  # usage up to this time has been counted
    load: Load | None = None  # what the meter counts it as, while it does
    lane: object = None  # where it waits in the order: see `pending.lanes.lane_of`
    declared: float = 0.0  # its own run-time limit, as its client gave it
    stops_at: float = 0.0  # the time that it has been warned of: see `actions.caps`
    told: object = None  # the reason for waiting that its client last heard

    @property
    def end(self) -> float:
        """When a placed ask has declared that it will be gone."""
        assert self.binding is not None
        return self.binding.bind_time + self.max_runtime if self.max_runtime else inf

    @property
    def stays(self) -> bool:
        """Other schedulers' pods and a node's daemons are not expected ever to leave."""
        return self.app is None or bool(self.shape.spec.required_node)

    @property
    def is_movable(self) -> bool:
        """Its queue does not speak for a pod that has opted out of preemption."""
        if self.movable is not None:
            return self.movable
        return self.app is not None and self.app.queue.settings.movable and not self.spare

    def __repr__(self) -> str:
        return f"Ask({self.key!r}, {self.state.value})"
