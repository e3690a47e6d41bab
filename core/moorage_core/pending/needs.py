"""What refused work needs before another turn is worth while: room, or a queue's max."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from math import inf

from moorage_core.cluster.cluster import Cluster
from moorage_core.cluster.node_columns import Flags, slots
from moorage_core.model import Amounts, Queue, ShapeSpec
from moorage_core.pending.topics import RoomFor
from moorage_core.pending.waitlist import Floor, Need, more_than, only_for
from moorage_core.placement.capacity import Capacity
from moorage_core.placement.kinds import Columns, Kind
from moorage_core.placement.precedence import goes_by_priority
from moorage_core.placement.request import Request
from moorage_core.placement.reserved_room import most_room, unnominated
from moorage_core.placement.timeline import Timeline
from moorage_core.quota.kueue.account import account_of

_PODS, _RUNTIME, _TURN = " pods", " runtime", " turn"


class UnreservedRoom(Need):
    """Slots for so many pods, in one domain if they require one."""

    def __init__(self, cluster: Cluster, pods: Kind, count: int) -> None:
        self._nodes, self._shapes, shape = cluster.nodes, cluster.shapes, pods.sample.shape
        self._requests, self._count = shape.requests, count
        self._any_size = ShapeSpec((), shape.spec.constraints, shape.spec.required_node)
        self._level = (t.layout.levels, t.layout.required) if (t := pods.topology) else None
        suits = shape.rules.node, shape.rules.unsupported, shape.spec.required_node
        self.kind = type(self), suits, self._level
        self.amounts = {**dict(shape.requests), _PODS: count}

    def sources(self) -> list[Hashable]:
        return [RoomFor(self._shapes.get(self._any_size), any_size=True)]

    def refusal(self) -> Floor | None:
        return self._refusal_in(self._nodes.room)

    def _refusal_in(self, columns: Columns) -> Floor | None:
        """The fewer resources that it names, the more others it holds for."""
        among, room = self._among(), {name: columns(name) for name, _ in self._requests}
        holds = partial(self._holds, room.__getitem__, among)
        if (found := holds(self._requests)) >= self._count:
            return None
        for name, amount in self._requests:
            if not found and (most := float((room[name] * among).max(initial=0))) < amount:
                return more_than(name, most)
            if self._count > 1 and (alone := holds(((name, amount),))) < self._count:
                return {name: amount, _PODS: alone + 1}
        return {**dict(self._requests), _PODS: found + 1}

    def _among(self) -> Flags:
        nodes, allowed = self._nodes, self._nodes.static(self._shapes.get(self._any_size))
        ready = nodes.domains(self._level[0]).ready if self._level else -1
        return nodes.flags(allowed & ready)

    def _holds(self, columns: Columns, among: Flags, requests: Amounts) -> int:
        each = slots(columns, requests, among)
        if self._level is None:
            return int(each.sum())
        levels, depth = self._level
        return int(Capacity(self._nodes.domains(levels), each, {}).at[depth].max(initial=0))


class NoRoom(UnreservedRoom):
    """What lacks only quota reserves nothing, so it needs a turn once it lacks room too.

    Its amounts are negated: if it has room, so has any that asks for less of the same resources.
    """

    def __init__(self, cluster: Cluster, pods: Kind, quota: Hashable) -> None:
        super().__init__(cluster, pods, pods.count)
        self._quota, self.kind = quota, (self.kind, quota, *self.amounts)
        self.amounts = {name: -amount for name, amount in self.amounts.items()}

    def sources(self) -> list[Hashable]:
        return [self._quota]

    def refusal(self) -> Floor | None:
        found = self._holds(self._nodes.room, self._among(), self._requests)
        return {**self.amounts, _PODS: -found} if found >= self._count else None


class Room(UnreservedRoom):
    """Reserved room counts too, where the request could borrow it or go before its owner."""

    def __init__(
        self,
        cluster: Cluster,
        timeline: Timeline,
        request: Request,
        pods: Kind,
        count: int,
        shortest: float,
    ) -> None:
        """No lane of its bucket has a run time below `shortest`."""
        super().__init__(cluster, pods, count)
        self._timeline, self._request = timeline, replace(request, quota={}, runtime=shortest)
        self._closed, self._windows = timeline.closed_to(request), timeline.windows.version
        queue, own = request.app.queue, timeline.of.get(request.owner)
        standing: Hashable = request.priority, request.urgent, None if _is_plain(request) else queue
        self._terms = {_RUNTIME: shortest}
        self._passes_any = queue.external and account_of(request.app).node.by_past_usage
        if own and own.is_preemptors:
            standing, self._passes_any = "preemptor", True
        elif own and own.nominated:
            standing = own
        elif own and own.is_dated:  # only a lack of any room at all holds for another owner too
            standing, self._terms = "dated", dict(only_for(own))
        elif own:  # a later owner is bound by all that an earlier one is
            standing, self._terms[_TURN] = (standing, own.place), own.serial
        self.kind = self.kind, standing, self._closed and (self._closed, self._windows)
        self.amounts = {**self.amounts, **self._terms}

    def refusal(self) -> Floor | None:
        timeline, request = self._timeline, self._request
        if self._closed and self._windows != timeline.windows.version:
            return None
        is_all = self._passes_any or not timeline.lines
        if is_all or timeline.has_dates:  # this refusal holds whatever the run time
            floor = self._refusal_in(unnominated(timeline, request).without(self._closed).column)
            if floor is not None or is_all:
                return floor
        floor = self._refusal_in(most_room(timeline, request).without(self._closed).column)
        return None if floor is None else {**floor, **self._terms}


def _is_plain(request: Request) -> bool:
    """Whether its priority alone says which reservations bind it."""
    queue = request.app.queue
    is_special = queue.settings.evict_backfilled or queue.spent or not goes_by_priority(request.app)
    return not is_special and all(each.settings.sort_by_priority for each in queue.lineage)


class BelowMax(Need):
    """Of a queue in the queue file."""

    def __init__(self, queue: Queue, resource: str, amount: float) -> None:
        self._queue, self._resource = queue, resource
        self.kind, self.amounts = (BelowMax, queue), {resource: amount}

    def sources(self) -> list[Hashable]:
        return [self._queue]

    def refusal(self) -> Floor | None:
        name = self._resource
        left = self._queue.max.get(name, inf) - self._queue.ledger.used.get(name, 0)
        return more_than(name, left) if self.amounts[name] > left else None
