"""A machine that pods run on."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from moorage_core.model.resource import Resource

if TYPE_CHECKING:
    from moorage_core.model.ask import Ask


class Taint(NamedTuple):
    key: str
    value: str
    effect: str  # NoSchedule, PreferNoSchedule or NoExecute


class Window(NamedTuple):
    """Of maintenance."""

    start: float
    end: float


@dataclass(slots=True, eq=False, repr=False)
class Node:
    uid: str
    name: str
    capacity: Resource = field(default_factory=dict)  # with its devices
    labels: dict[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False
    not_ready: bool = False  # only pods that ask for a topology heed it
    windows: tuple[Window, ...] = ()  # of maintenance; each goes when it is over
    instance_type: str = ""
    accelerators: tuple[str, ...] = ()  # the names of those that it has
    # Its bit in every set of nodes, and its row in every column. Reused after removal.
    index: int = -1
    # Everything charged here: pods, other schedulers' pods and gangs' holds.
    asks: dict[str, Ask] = field(default_factory=dict)
    # Capacity less `asks`. Negative on an overcommitted node.
    free: Resource = field(default_factory=dict)
    # What any newcomer may take: `free` less the reservations. The same object when there are none.
    room: Resource = field(default_factory=dict)
    removed: bool = False
    advertised: Resource = field(default_factory=dict)  # the capacity that its client gave

    def __repr__(self) -> str:
        return f"Node({self.name!r})"
