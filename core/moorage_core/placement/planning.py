"""Where and when a request can start soonest: remove what ends by then, and place the gang."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import compress
from math import inf

import numpy as np

from moorage_core.cluster.cluster import Cluster
from moorage_core.cluster.node_columns import Column, zeros
from moorage_core.cluster.reservation import Placement, Reservation
from moorage_core.cluster.transaction import Transaction
from moorage_core.cluster.windows import Dates
from moorage_core.model import Ask, Node, Resource, Shape
from moorage_core.placement.gang import place_gang
from moorage_core.placement.kinds import Columns
from moorage_core.placement.request import Request
from moorage_core.placement.reserved_quota import suppose_quota_at
from moorage_core.placement.reserved_room import label_keys
from moorage_core.placement.room import Room, too_few_slots
from moorage_core.placement.timeline import closed_to


class Planner:
    """It changes nothing. Each of `others` is taken to have its room from now until it ends.

    The exception is one that starts beyond a maintenance window which the request ends before.
    """

    def __init__(
        self,
        cluster: Cluster,
        request: Request,
        others: Sequence[Reservation],
        evictable: Collection[Ask] = (),
    ) -> None:
        self._cluster, self._nodes, self._request = cluster, cluster.nodes, request
        self._others, self._evictable = others, evictable
        # Their amounts side by side, to take out at once those that last past a date.
        self._sizes = [len(each.indexes) for each in others]
        self._indexes = _joined([each.indexes for each in others])
        self._amounts = {
            name: _joined([r.columns[name] if name in r.columns else 0 * r.indexes for r in others])
            for name in request.requests
        }

    def soonest(self, before: float = inf) -> Reservation | None:
        """At the first date, by declared limits, that has both the room and the quota."""
        cluster, now = self._cluster, self._cluster.clock.now
        ends = (cluster.ends.times(), cluster.queues.ends.times(), [r.end for r in self._others])
        windows = self._nodes.windows
        times = np.maximum(np.concatenate([*ends, windows.starts_and_ends[1], [now]]), now)
        times = times[times < before]
        if not (windows.ahead and len(times)):
            return self._first_of(times)
        stretches = windows.stretches(np.unique(times), self._request.runtime)
        return next(filter(None, map(self._first_of, stretches)), None)

    def _first_of(self, times: Dates) -> Reservation | None:
        """No window divides these dates, so a later one has all the room of an earlier."""
        if not len(times) or not self._may_start(float(times.max())):
            return None
        dates = np.unique(times).tolist()
        dates = dates[bisect_left(dates, True, key=self._may_start) :]
        if (found := self._at(dates[0])) or len(dates) == 1 or not self._at(dates[-1]):
            return found
        # A filter refuses what counting allows.
        index = bisect_left(dates, True, 1, len(dates) - 1, key=lambda date: bool(self._at(date)))
        return self._at(dates[index])

    def undated(self) -> Reservation | None:
        """On the nodes that are nearest to having room, which must then drain."""
        with Transaction(self._cluster) as tx:
            room = self._room(-inf)
            assert room.withheld is not None
            allocatable = self._nodes.allocatable.column
            most = {
                name: self._nodes.without(room.closed, allocatable(name) - kept)
                for name, kept in room.withheld.items()
            }
            draining = _Ending(tx, room, most, lambda ask: not ask.stays, nearest=True)
            return self._reservation(place_gang(tx, self._request, room, (), draining), inf)

    def is_open(self, own: Reservation) -> bool:
        """Whether it would still be clear of maintenance, also if it is late."""
        date = own.start if own.is_dated else -inf
        return not own.nodes & closed_to(self._nodes, self._request, date)

    def has_quota(self, own: Reservation) -> bool:
        """Whether declared limits still free its quota by its date."""
        date = max(own.start, self._cluster.clock.now)
        earlier = [r for r in self._others if r.start <= own.start or not r.is_dated]
        return self._has_quota(own.quota, date, earlier)

    def _may_start(self, date: float) -> bool:
        request = self._request
        columns = self._free_at(date, self._withheld(date))
        if too_few_slots(self._nodes, columns.__getitem__, request.pod_sets):
            return False
        return self._has_quota(request.quota, date, list(compress(self._others, self._last(date))))

    def _has_quota(self, quota: Resource, date: float, others: Sequence[Reservation]) -> bool:
        app = self._request.app
        if not (quota and app.account.limited):
            return True
        with Transaction(self._cluster) as tx:
            suppose_quota_at(tx, app.queue, date, (each for each in others if each.end > date))
            return app.account.refuses(quota.items()) is None

    def _at(self, date: float) -> Reservation | None:
        def has_ended(ask: Ask) -> bool:
            return ask.end <= date or ask in self._evictable

        room = self._room(date)
        assert room.withheld is not None
        most = self._free_at(date, room.withheld)
        with Transaction(self._cluster) as tx:
            for ask in filter(has_ended, self._neighbours()):
                tx.remove(ask)
            ending = _Ending(tx, room, most, has_ended, nearest=False)
            return self._reservation(place_gang(tx, self._request, room, (), ending), date)

    def _neighbours(self) -> list[Ask]:
        """Pods that matter to it from other nodes too, and that may have gone by some date."""
        filters = self._cluster.filters
        samples = [
            sample
            for sample in (each.sample for each in self._request.pod_sets)
            if (rules := sample.shape.rules).affinity
            or rules.anti_affinity
            or rules.spread
            or filters.repelled(sample.labels)
        ]
        pods = dict.fromkeys((*self._cluster.ends.rows, *self._evictable) if samples else ())
        return [ask for ask in pods if any(filters.concerns(sample, ask) for sample in samples)]

    def _last(self, date: float) -> list[bool]:
        """Whether each of the others counts against a start on that date."""
        end = max(date, self._cluster.clock.now) + self._request.runtime
        horizon = self._nodes.windows.next_start(end)
        return [r.end > date and not horizon <= r.start < inf for r in self._others]

    def _withheld(self, date: float) -> dict[str, Column]:
        lasting, kept = np.repeat(np.array(self._last(date), dtype=np.bool_), self._sizes), {}
        for name, amounts in self._amounts.items():
            kept[name] = zeros(name, self._nodes.free.size)
            np.add.at(kept[name], self._indexes[lasting], amounts[lasting])
        return kept

    def _free_at(self, date: float, withheld: dict[str, Column]) -> dict[str, Column]:
        columns = {name: self._nodes.free.column(name) - kept for name, kept in withheld.items()}
        self._cluster.ends.add_to(columns, date)
        for ask in self._evictable:
            for name, amount in ask.shape.requests if ask.end > date else ():
                if ask.binding and name in columns:
                    columns[name][ask.binding.node.index] += amount
        closed = closed_to(self._nodes, self._request, date)
        return {name: self._nodes.without(closed, column) for name, column in columns.items()}

    def _room(self, date: float) -> Room:
        dynamic = self._request.is_dynamic
        protected = [r for r in compress(self._others, self._last(date)) if dynamic or r.is_dynamic]
        room = Room(self._nodes, self._withheld(date), protected, label_keys(self._request), True)
        return room.without(closed_to(self._nodes, self._request, date))

    def _reservation(self, placements: list[Placement] | None, start: float) -> Reservation | None:
        return None if placements is None else reservation_for(self._request, placements, start)


def soonest_of(planners: list[Planner], before: float = inf) -> Reservation | None:
    """Of several ways to start."""
    best = None
    for planner in planners:
        best = planner.soonest(best.start if best else before) or best
    return best


def undated_of(planners: list[Planner]) -> Reservation | None:
    """The first that could drain."""
    return next(filter(None, map(Planner.undated, planners)), None)


def reservation_for(request: Request, placements: list[Placement], start: float) -> Reservation:
    owner, app, end = request.owner, request.app, start + request.runtime
    claim = (request.quota, request.priority, request.borrowing)
    return Reservation(owner, app, placements, start, end, *claim, request.runtime)


class _Ending:
    """A `Clearing` of pods that will end by themselves."""

    def __init__(
        self,
        tx: Transaction,
        room: Room,
        most: dict[str, Column],
        will_end: Callable[[Ask], bool],
        nearest: bool,
    ) -> None:
        self._tx, self._room, self._will_end, self._nearest = tx, room, will_end, nearest
        self._most = most
        self._rounds: dict[tuple[Shape, int], list[int]] = {}

    def stages(self) -> list[Columns]:
        return [self._most.__getitem__]

    def clear(self, ask: Ask, within: int) -> Node | None:
        """Each round takes one more pod's room on each node, the best first."""
        nodes = self._room.nodes
        left = self._rounds.setdefault((ask.shape, within), [])
        for is_new in (False, True):
            if is_new:
                left += self._round(ask, within)
                self._tx.on_rollback(left.clear)
            while left:
                self._tx.on_rollback(partial(left.append, index := left.pop()))
                if (node := nodes.by_index[index]) and self._empty(node, ask):
                    return node
        return None

    def _round(self, ask: Ask, within: int) -> list[int]:
        """With no date, the nearest to having room. With one, those busy until then anyway."""
        room, nodes = self._room, self._room.nodes
        # With no date it cannot count on the going of a pod that a filter objects to.
        allowed = nodes.static(ask.shape)
        if self._nearest:
            allowed = nodes.allowed(ask, drained=True) & ~room.conflicts(ask)
        among = nodes.flags(within & allowed)
        for name, amount in ask.shape.requests:
            among &= self._most[name] >= amount
        indexes = among.nonzero()[0]
        shortfall = np.zeros(len(indexes))
        for name, amount in ask.shape.requests:
            np.maximum(shortfall, 1 - room.column(name)[indexes] / amount, out=shortfall)
        order = np.argsort(shortfall if self._nearest else -shortfall, kind="stable")
        best_last: list[int] = indexes[order[::-1]].tolist()
        return best_last

    def _empty(self, node: Node, ask: Ask) -> bool:
        tx, start = self._tx, self._tx.checkpoint()
        going = (each for each in node.asks.values() if not tx.is_placed(each))
        for each in sorted(filter(self._will_end, going), key=lambda a: (a.end, a.serial)):
            tx.remove(each)
            if self._room.admits(ask, node):
                return True
        tx.rollback(start)
        return False


def _joined(columns: list[Column]) -> Column:
    return np.concatenate(columns) if columns else np.zeros(0, dtype=np.int64)
