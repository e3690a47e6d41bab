"""The Workloads that wait in one ClusterQueue.

Those that ask for just the same form a group. Only a group's head is tried, and if it is refused
the whole group sleeps, so a long backlog of like jobs costs no more than one job. A StrictFIFO
queue is a single group.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter

from sortedcontainers import SortedKeyList

from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.engine.admission.workload import Wait, Workload

# Only a change to the queues, the flavors or the Workload itself ends these.
_LASTING = (
    pb.WORKLOAD_WAIT_REASON_EXCEEDS_MAX_QUOTA,
    pb.WORKLOAD_WAIT_REASON_NO_MATCHING_FLAVOR,
    pb.WORKLOAD_WAIT_REASON_MISCONFIGURED,
    pb.WORKLOAD_WAIT_REASON_QUEUE_HELD,
)


def _in_order() -> SortedKeyList[Workload, tuple[int, float, int]]:
    return SortedKeyList(key=attrgetter("order"))


@dataclass(eq=False, slots=True)
class Group:
    likeness: Hashable
    members: SortedKeyList[Workload, tuple[int, float, int]] = field(default_factory=_in_order)
    awake: bool = False
    # What those behind the head were last told, and who has joined since.
    wait: Wait | None = None
    untold: dict[Workload, None] = field(default_factory=dict)

    @property
    def head(self) -> Workload:
        head: Workload = self.members[0]
        return head


class Line:
    def __init__(self, strict: bool = False) -> None:
        self.strict = strict
        self._groups: dict[Hashable, Group] = {}
        self._heads = _in_order()  # of the groups that are awake
        self._hopeful: dict[Group, None] = {}  # asleep, but freed quota could help

    def __iter__(self) -> Iterator[Workload]:
        for group in self._groups.values():
            yield from group.members

    def first(self) -> Workload | None:
        """The next one to try."""
        return self._heads[0] if self._heads else None

    def add(self, workload: Workload, alone: bool = False) -> None:
        """A Workload's order must not change while it is in line."""
        likeness = None if self.strict else workload if alone else _likeness(workload.spec)
        group = self._groups.get(likeness)
        if group is None:
            group = self._groups[likeness] = Group(likeness)
        leads = not group.members or workload.order < group.head.order
        if leads:
            self._rest(group)
        group.members.add(workload)
        workload.group, group.untold[workload] = group, None
        if leads:
            self.wake(group)

    def remove(self, workload: Workload) -> None:
        group, workload.group = workload.group, None
        assert group is not None
        leads = group.head is workload
        if leads:
            self._rest(group)
        group.members.remove(workload)
        group.untold.pop(workload, None)
        if not group.members:
            del self._groups[group.likeness]
        elif leads:
            self.wake(group)

    def sleep(self, group: Group, wait: Wait) -> None:
        self._rest(group)
        if wait.reason not in _LASTING:
            self._hopeful[group] = None

    def wake(self, group: Group) -> None:
        if not group.awake:
            self._hopeful.pop(group, None)
            group.awake = True
            self._heads.add(group.head)

    def wake_all(self, reconfigured: bool) -> None:
        for group in list(self._groups.values() if reconfigured else self._hopeful):
            self.wake(group)

    def is_sound(self) -> bool:
        heads = [group.head for group in self._groups.values() if group.awake]
        return sorted(heads, key=attrgetter("order")) == list(self._heads)

    def _rest(self, group: Group) -> None:
        self._hopeful.pop(group, None)
        if group.awake:
            group.awake = False
            self._heads.remove(group.head)


def _likeness(spec: pb.Workload) -> Hashable:
    """Labels are left out, since each job has its own. Where they matter it waits alone."""
    return spec.priority, *(
        (
            each.name,
            each.count - each.reclaimable,
            each.min_count,
            tuple(sorted(each.requests.items())),
            each.constraints.SerializeToString(),
        )
        for each in spec.pod_sets
    )
