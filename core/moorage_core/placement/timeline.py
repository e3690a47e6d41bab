"""What is set aside, for whom, and whom it binds.

A blocked job reserves the room on which it can start soonest, and its quota. Until then both are
lent to work that will be gone in time. Reservations follow one another on a node. A preemptor's
is a *nomination*: it is on room that its victims are leaving, and is lent to nobody.
A maintenance *window* takes whole nodes, binds everyone, and is lent on the same terms.

`reserved_room` and `reserved_quota` work out what all this leaves for one request.
"""

from collections.abc import Callable, Collection, Hashable, Iterable
from functools import cached_property, partial
from math import inf

from moorage_core.cluster.cluster import Cluster
from moorage_core.cluster.nodes import Nodes
from moorage_core.cluster.reservation import Move, Owner, Placement, Reservation
from moorage_core.model import Account, Application, Ask, Node, Queue
from moorage_core.model.decisions import Nominated
from moorage_core.model.resource import add, covers
from moorage_core.placement.nominations import Nominations
from moorage_core.placement.precedence import follows, goes_by_priority, overrides, seniority
from moorage_core.placement.request import Request
from moorage_core.placement.room import Room

RETURN_SECONDS = 300.0  # how long room is kept for moved work, beyond its grace period
REPLAN_SECONDS = 5.0  # between two searches for sooner dates


class Timeline:
    """It is also the source of blockers that any reservation's end or move may lift."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self.nodes = cluster, cluster.nodes
        self.of: dict[Owner, Reservation] = {}
        self.lines: dict[Hashable, list[Reservation]] = {}  # those that are no nominations
        self.ended: list[Reservation] = []  # for the order, which must move their owners
        self.windows = cluster.nodes.windows
        self.open_room = Room(cluster.nodes)  # it knows of no window
        self.filtered: dict[Reservation, None] = {}  # a filter about other pods applies to them
        self.nominations = Nominations(cluster.changes)
        self.heads = self.nominations.heads
        self.moves: dict[Reservation, Move] = {}
        self._freed: dict[Node, None] = {}  # since the last search for sooner dates
        self._replanned = (-inf, 0)  # its time, and the cluster's version then

    @property
    def now(self) -> float:
        return self._cluster.clock.now

    @cached_property
    def backfilled(self) -> list[Reservation]:
        """Those of all lines."""
        return [each for line in self.lines.values() for each in line]

    @cached_property
    def _lowest_priority(self) -> float:
        """Of those. Minus infinity if more than priority can put a request before one."""
        lowest = min((each.priority for each in self.backfilled), default=inf)
        return lowest if all(goes_by_priority(each.app) for each in self.backfilled) else -inf

    @cached_property
    def has_dates(self) -> bool:
        return any(each.is_dated for each in self.backfilled)

    def queues_changed(self) -> None:
        for head in [head for queue, head in self.heads.items() if head.app.queue is not queue]:
            self.drop(head.owner)
        self.nominations.recount()
        self._lines_changed()

    def _lines_changed(self) -> None:
        for name in ("backfilled", "_lowest_priority", "has_dates"):
            vars(self).pop(name, None)

    def is_plain_for(self, ask: Ask, account: Account) -> bool:
        """Whether all that the reservations mean to this pod is less room."""
        filtered = self.filtered or ask.shape.rules.is_dynamic
        return not (filtered or ask.max_runtime or account.limited or ask in self.of)

    # Making and ending

    def add(self, reservation: Reservation) -> None:
        """It replaces its owner's earlier one, and displaces those from its place in line on."""
        cluster, owner = self._cluster, reservation.owner
        self.drop(owner, requeue=False)
        if reservation.move:
            self.moves[reservation] = reservation.move
        elif not reservation.nominated:
            for displaced in self.lines.get(reservation.line, [])[reservation.place :][:1]:
                self.drop(displaced.owner)
            self.lines.setdefault(reservation.line, []).append(reservation)
            self._lines_changed()
        else:
            if reservation.is_head and (head := self.heads.get(reservation.app.queue)):
                self.drop(head.owner)
            self.nominations.add(reservation)
        self.of[owner] = reservation
        if reservation.is_dynamic:
            self.filtered[reservation] = None
        for shape in reservation.shapes:
            cluster.shapes.acquire(shape)
        self.nodes.reserve(reservation, True)
        for other in self.backfilled:
            gives_way = reservation.nominated or other.place > reservation.place
            if gives_way and other.line != reservation.line and other.nodes & reservation.nodes:
                self._break(other)

    def drop(self, owner: Owner, requeue: bool = True) -> None:
        """`requeue` is false if the owner has started, has gone or gets another."""
        reservation = self.of.get(owner)
        if reservation is None:
            return
        cluster, changes = self._cluster, self._cluster.changes
        if reservation.move:
            del self.moves[reservation]
        elif not reservation.nominated:
            line = self.lines[reservation.line]
            while line[-1] is not reservation:  # the order decides again who is next
                self.drop(line[-1].owner)
            changes.sources[fewer_than(len(self.backfilled))] = None
            line.pop()
            self._lines_changed()
            if not line:
                del self.lines[reservation.line]
            changes.sources[reservation.line] = None
        else:
            self.nominations.remove(reservation)
        if reservation.is_head:
            queue = reservation.app.queue
            changes.sources[head_of(queue)] = changes.sources[queue.lineage[-2]] = None
        del self.of[owner]
        self.filtered.pop(reservation, None)
        for shape in reservation.shapes:
            cluster.shapes.release(shape)
        self.nodes.reserve(reservation, False)
        cluster.clock.cancel(reservation)
        changes.grown.update((node, None) for node in reservation.amounts if not node.removed)
        changes.sources[self] = None
        if requeue:
            self.ended.append(reservation)
            if reservation.nominated and isinstance(owner, Ask) and not owner.hold:
                cluster.emit(Nominated(cluster.name, owner.key, ""))

    def is_behind_head(self, app: Application) -> bool:
        """Whether a Workload ahead of it in its ClusterQueue has a nomination."""
        head, own = self.heads.get(app.queue), self.of.get(app)
        is_moved = own is not None and own.move is not None
        return head is not None and not is_moved and seniority(head.app) < seniority(app)

    def keep_for_moved(self, kept: Reservation) -> None:
        assert kept.move is not None
        self.add(kept)
        clock, grace = self._cluster.clock, max(ask.grace for ask in kept.move.pods)
        clock.set(kept, clock.now + grace + RETURN_SECONDS, partial(self.drop, kept.owner))

    def hand_back(
        self, owner: Owner, app: Application, is_its: Callable[[Reservation], bool]
    ) -> Reservation | None:
        """If this is moved work that asks again, the room kept for it becomes its nomination."""
        for kept, move in self.moves.items():
            if not move.has_returned and is_its(kept):
                self.drop(kept.owner, requeue=False)
                kept.owner, kept.app, move.has_returned = owner, app, True
                self.add(kept)
                return kept
        return None

    # What happens on reserved nodes

    def placed(self, placements: Iterable[Placement]) -> None:
        """A pod on reserved room is a borrower, or else the reservation must move."""
        for ask, node in placements:
            for each in self.nodes.reserved.get(node, ()):
                guest = is_guest(ask) and _is_short(node)
                if not each.nominated and (ask.end <= each.start < inf or guest):
                    each.borrowers[ask] = None
            if node in self.nodes.reserved:
                self.nodes.changed(node)
                self.node_changed(node)

    def quota_taken(self, request: Request) -> None:
        """Those that did not bind it must see whether their quota is still there."""
        for each in self.backfilled if request.app.account.limited else ():
            if overrides(request, each) or each.borrowing > request.borrowing:
                self._cluster.changes.sources[each.owner] = None

    def node_changed(self, node: Node, moved: bool = False) -> None:
        """A pod came or grew, or the node itself changed or went, or `moved` in a topology."""
        for each in list(self.nodes.reserved.get(node, ())):
            if each.owner not in self.of:  # it has gone with the one before it in its line
                continue
            shapes = (ask.shape for ask, where in each.placements if where is node)
            suits = self.nodes.static
            gone = node.removed or (moved and any(ask.rank >= 0 for ask, _ in each.placements))
            if gone or not all(suits(shape) >> node.index & 1 for shape in shapes):
                self.drop(each.owner)
            elif not each.nominated and _is_short(node):  # those that come later give way first
                turn, all_here = (each.place, each.start), self.nodes.reserved[node]
                ahead = [r for r in all_here if r.nominated or (r.place, r.start) <= turn]
                if not covers(node.free, tuple(self.nodes.withheld_on(node, ahead).items())):
                    self._break(each)

    def review(self, grown: Collection[Node]) -> None:
        """Room has been freed. A job that can start now is found by its waitlist, not here."""
        sources, clock = self._cluster.changes.sources, self._cluster.clock
        for node in grown:
            for each in self.nodes.reserved.get(node, ()):
                if isinstance(each.owner, Ask) or each.borrowers:
                    sources[each.owner] = None
        if self.lines and (self._cluster.ends.rows or self.has_dates):
            self._freed.update(dict.fromkeys(grown))
            # Pods that end in the same instant count at once. What the search itself frees waits.
            when, version = self._replanned
            is_news = when == clock.now and version != self._cluster.changes.version
            if is_news or clock.due(self) is None:
                self._replan()

    def _replan(self) -> None:
        """Requeue the owners that could have a sooner date. Most jobs end before their limit."""
        sources, clock = self._cluster.changes.sources, self._cluster.clock
        freed, self._freed = [node for node in self._freed if not node.removed], {}
        if freed:
            self._replanned = clock.now, self._cluster.changes.version
            clock.set(self, clock.now + REPLAN_SECONDS, self._replan)
        for each in self.backfilled:
            if each.owner not in sources and any(self._could_help(n, each) for n in freed):
                sources[each.owner] = None

    def shares_shifted(self) -> list[Node]:
        """Whom the Workloads' reservations bind follows from shares. Returns their nodes."""
        changes, nodes = self._cluster.changes, dict[Node, None]()
        for each in (*self.backfilled, *self.heads.values()):
            if each.app.queue.external:
                changes.sources[self] = changes.sources[each.line] = None
                nodes.update((node, None) for node in each.amounts if not node.removed)
        return list(nodes)

    def _could_help(self, node: Node, reservation: Reservation) -> bool:
        room = dict(node.free)
        for ask in node.asks.values():
            if ask.end < reservation.start:
                add(room, ask.shape.requests)
        fits = (covers(room, shape.requests) for shape in reservation.shapes)
        return node in reservation.amounts or any(fits)

    def _break(self, reservation: Reservation) -> None:
        reservation.broken = True
        self._cluster.changes.sources[reservation.owner] = None

    # What binds a request

    def binding(self, request: Request, overriding: bool = True) -> list[Reservation]:
        """Nominations apart. `overriding` leaves out those that it may break if it must."""
        own, now = self.of.get(request.owner), self.now
        if own and own.is_preemptors:
            return []
        end, in_line = now + request.runtime, own if own and not own.nominated else None
        binding = self.backfilled
        if self.has_dates:
            binding = [each for each in binding if not end <= each.start < inf]
        if in_line:
            binding = [r for r in binding if r is not in_line and not follows(r, in_line, now)]
        return self.not_overridden(request, binding) if overriding else binding

    def not_overridden(self, request: Request, binding: list[Reservation]) -> list[Reservation]:
        is_plain = not (request.urgent or request.required_node) and goes_by_priority(request.app)
        if is_plain and request.priority <= self._lowest_priority:
            return binding
        return [each for each in binding if not overrides(request, each)]

    def room_for(self, ask: Ask) -> Room:
        """Of a pod that every reservation binds."""
        return self.open_room.without(self.windows.closed_to(ask))

    def closed_to(self, request: Request, date: float = -inf) -> int:
        """The nodes whose maintenance it would run into, if it started now or on that date."""
        return closed_to(self.nodes, request, date)

    def waived(self, request: Request) -> list[Reservation]:
        """Its own nomination, or that of a Workload that it has overtaken in its queue."""
        own = self.of.get(request.owner)
        if not (own and own.nominated) and request.assignment is not None:
            head = self.heads.get(request.app.queue)
            own = head if head and not self.is_behind_head(request.app) else None
        return [own] if own and own.nominated else []


def closed_to(nodes: Nodes, request: Request, date: float) -> int:
    return 0 if request.required_node else nodes.windows.closed(request.app, request.runtime, date)


def head_of(queue: Queue) -> Hashable:
    """The source of what waits for the end of a ClusterQueue's nomination."""
    return Timeline, queue


def fewer_than(reservations: int) -> Hashable:
    """The source of what waits for the lines to hold fewer in all."""
    return Timeline, reservations


def is_guest(ask: Ask) -> bool:
    """It may borrow reserved room for any time, and is evicted when that is due."""
    return ask.app is not None and ask.app.queue.settings.evict_backfilled


def _is_short(node: Node) -> bool:
    return min(node.room.values(), default=0) < 0
