"""Setting room aside for a blocked job, so that smaller ones cannot starve it.

The first blocked job of each queue reserves the nodes on which it can start soonest. One that only
quota blocks reserves nothing. One that lacks both does so only for a date that frees both.
"""

from collections import Counter
from collections.abc import Callable, Hashable
from functools import partial
from math import inf

from moorage_core.actions.admit import Admit
from moorage_core.actions.backfill import Backfill
from moorage_core.cluster.cluster import Cluster
from moorage_core.cluster.reservation import Owner, Reservation
from moorage_core.cluster.transaction import Transaction
from moorage_core.jobs.jobs import Jobs
from moorage_core.model import Ask, Shape, WaitReason
from moorage_core.model.node import Window
from moorage_core.pending.needs import NoRoom
from moorage_core.pending.topics import AnyChange, At, NodeFor
from moorage_core.pending.wait import Wait
from moorage_core.pending.waitlist import Opening
from moorage_core.placement.fit import place
from moorage_core.placement.kinds import kinds_of
from moorage_core.placement.planning import Planner, soonest_of, undated_of
from moorage_core.placement.precedence import goes_before
from moorage_core.placement.request import Request
from moorage_core.placement.room import could_ever_fit, lacks_only, slots_for
from moorage_core.placement.timeline import Timeline, fewer_than, is_guest
from moorage_core.quota.kueue.account import account_of
from moorage_core.quota.kueue.assignment import Mode

RESERVATION_DELAY = 2.0
"""With no dates, a lone pod reserves once it has waited this long, as in YuniKorn."""
MAX_RESERVATIONS = 64  # in one partition, nominations apart
PLACES = 2  # In one queue. Only the first has a promise, and the rest reserve only with dates.
BALANCED_PLACES = 8  # while half of the partition's are free, so that each queue can have its first
MAX_PLANS, QUIET_SECONDS = 16, 10.0
"""For one owner in that time, while no pod or node changes. A plan changes what the next turn sees,
so two plans can each call for the other for ever."""


class Reserve:
    def __init__(
        self, cluster: Cluster, timeline: Timeline, jobs: Jobs, admit: Admit, backfill: Backfill
    ) -> None:
        self._cluster, self._nodes, self._clock = cluster, cluster.nodes, cluster.clock
        self._timeline, self._jobs, self._admit, self._backfill = timeline, jobs, admit, backfill
        self._plans: Counter[Owner] = Counter()
        self._counted_since = (-1, -inf)  # a version of the cluster, and a time

    def follow(self, owner: Owner, wait: Wait) -> None:
        """Make, move or end the reservation of something that has just been refused."""
        timeline, reason = self._timeline, wait.blocker.reason
        if wait.nominated or reason is WaitReason.PODS_READY:
            return
        if (own := timeline.of.get(owner)) and own.is_preemptors:  # it has found no other victims
            timeline.drop(owner)
        if wait.requests and reason in (WaitReason.NO_NODE, WaitReason.QUOTA):
            first = wait.requests[0]
            if first.app.queue.settings.wait_policy != "best-effort" and self._reserve(first, wait):
                self._backfill.take_back_when_due(timeline.of[owner], wait)
                return
            workload = self._jobs.workload_of(first.app)
            if workload and self._admit.keep_own_quota(workload, first):
                return
        timeline.drop(owner)

    def _reserve(self, first: Request, wait: Wait) -> bool:
        """Whether it now has a reservation."""
        timeline, lacks_quota = self._timeline, wait.blocker.reason is WaitReason.QUOTA
        line = self._line_of(first)
        if lacks_quota and not self._cluster.queues.ends.rows:
            ends = self._cluster.queues.ends
            _await(wait, first, (ends, line), lambda: not ends.rows, [ends])
            return False
        own = timeline.of.get(first.owner)
        if own and own.nominated and not own.move and first.mode is Mode.NO_VICTIMS:
            return False  # a date would let back what its kept quota has displaced, and so be lost
        own = own if own and own.line == line else None
        if own and first.runtime > own.runtime and first.app.queue.settings.is_balanced:
            return False  # it got its place with a shorter limit, so the order decides again
        position = own.place if own else self._place_in(line, first, wait)
        if position is None:
            return False
        wait.may_plan = not own and bool(self._cluster.queues.ends.rows or first.is_dynamic)
        workload = self._jobs.workload_of(first.app) if first.assignment else None
        requests = wait.cramped
        if lacks_quota:
            requests = self._admit.once_freed(workload) if workload else wait.requests
        requests = [r for r in requests if r.pod_sets and self._could_ever_fit(r, wait)]
        others = [r for r in timeline.of.values() if _comes_first(r, first, line, position)]
        guests = dict.fromkeys(filter(is_guest, own.borrowers) if own else ())
        planners = [Planner(self._cluster, each, others, guests) for each in requests]
        if own and requests and self._stands(own, requests, planners[0], lacks_quota):
            plan = self._better(own, requests, planners)
        elif lacks_quota and (roomy := next(filter(self._has_room, requests), None)):
            kinds, source = kinds_of(self._nodes, roomy.pod_sets), wait.blocker.source
            wait.hopes.append(([NoRoom(self._cluster, each, source) for each in kinds], [source]))
            wait.may_plan = False  # if a filter takes its room, it finds out once it has quota
            return False
        else:
            plan, own = soonest_of(planners), None
            if plan is None and not (lacks_quota or position):
                plan = undated_of(planners)
        wait.may_plan &= plan is None and bool(requests)
        if plan is not None and not self._may_replan(plan.owner, wait):
            own = timeline.of.get(plan.owner)
            return own is not None and own.line == line and not own.broken
        if plan is not None:
            self._add(plan, line, position)
        elif own is None and requests:
            wait.sources += [timeline] if others else []
        return plan is not None or own is not None

    def _line_of(self, request: Request) -> Hashable:
        """Over si.v1 every starved shape may reserve a node, as in YuniKorn."""
        if request.urgent:
            return request.app
        nodes, closed = self._nodes, self._timeline.closed_to(request)
        if lacks_only(closed, nodes, nodes.allocatable.column, request.pod_sets):
            return request.app.queue, Window  # or it would keep its place from all that run before
        by_shape = self._cluster.yunikorn and request.pod_sets
        return request.app.queue, request.pod_sets[0].sample.shape if by_shape else None

    def _place_in(self, line: Hashable, request: Request, wait: Wait) -> int | None:
        """None if it may not reserve yet. What would change that goes into `wait`."""

        def is_closed() -> bool:
            return self._next_place(line, request) is None

        if (position := self._next_place(line, request)) is None:
            limits = map(fewer_than, (MAX_RESERVATIONS, MAX_RESERVATIONS // 2))
            _await(wait, request, line, is_closed, [line, *limits])
            return None
        now, waits = self._clock.now, isinstance(request.owner, Ask) and not self._cluster.ends.rows
        if waits and now < request.since + RESERVATION_DELAY:
            wait.sources.append(At(min(request.since, now) + RESERVATION_DELAY))
            return None
        return position

    def _next_place(self, line: Hashable, request: Request) -> int | None:
        timeline = self._timeline
        ahead = timeline.lines.get(line, [])
        outranked = (r.place for r in ahead if goes_before(request, r))
        position = next(outranked, len(ahead))
        places = BALANCED_PLACES if request.app.queue.settings.is_balanced else PLACES
        most = MAX_RESERVATIONS if position < PLACES else MAX_RESERVATIONS // 2
        if position >= places or (position and not ahead[0].is_dated):
            return None
        if position == len(ahead) and len(timeline.backfilled) >= most:
            return None
        is_paced = isinstance(request.owner, Ask) and not self._cluster.ends.rows
        return None if is_paced and self._clock.due((self, line)) is not None else position

    def _could_ever_fit(self, request: Request, wait: Wait) -> bool:
        """Larger or other nodes could change the answer, and the plan."""
        wait.sources += (NodeFor(each.sample.shape) for each in request.pod_sets)
        return could_ever_fit(self._nodes, request.pod_sets)

    def _has_room(self, request: Request) -> bool:
        with Transaction(self._cluster) as tx:
            return place(tx, self._timeline, request) is not None

    @staticmethod
    def _stands(own: Reservation, ways: list[Request], planner: Planner, no_quota: bool) -> bool:
        """It is for the pods that wait now, and its room and quota will still be there."""
        sizes = Counter(ask.shape for ask, _ in own.placements)
        if (
            own.broken
            or not planner.is_open(own)
            or not any(sizes == _sizes(each) for each in ways)
        ):
            return False
        return planner.has_quota(own) if own.is_dated else not no_quota

    def _better(
        self, own: Reservation, requests: list[Request], planners: list[Planner]
    ) -> Reservation | None:
        """Sooner; or, where nodes simply drain, nearer to done. So no two plans take turns."""
        if plan := soonest_of(planners, own.start):
            return plan
        samples = (each.sample for request in requests for each in request.pod_sets)
        has_free = (slots_for(self._nodes, self._nodes.room, ask).any() for ask in samples)
        if self._clock.now <= own.start < inf or not any(has_free):
            return None
        plan = soonest_of(planners) if own.is_dated else undated_of(planners)
        return plan if plan and _still_taken(plan) < _still_taken(own) else None

    def _may_replan(self, owner: Owner, wait: Wait) -> bool:
        version, now = self._cluster.changes.version, self._clock.now
        if version != self._counted_since[0] or now > self._counted_since[1] + QUIET_SECONDS:
            self._plans, self._counted_since = Counter(), (version, now)
        self._plans[owner] += 1
        if self._plans[owner] > MAX_PLANS:
            wait.sources.append(AnyChange(version, now))
        return self._plans[owner] <= MAX_PLANS

    def _add(self, plan: Reservation, line: Hashable, position: int) -> None:
        sources, own = self._cluster.changes.sources, self._timeline.of.get(plan.owner)
        plan.line, plan.place, now = line, position, self._clock.now
        if own and _terms(own, now) == _terms(plan, now):  # a change would requeue it, for ever
            own.broken = False
            return
        plan.serial = own.serial if own and own.line == line else next(self._cluster.serials)
        for ask in own.borrowers if own else ():
            must_go = is_guest(ask) or ask.end <= plan.start < inf
            if must_go and ask.binding is not None and ask.binding.node in plan.amounts:
                plan.borrowers[ask] = None
        self._timeline.add(plan)
        if plan.start <= now:  # the plan may have found a fit that the search missed
            sources[plan.owner] = None
        if isinstance(plan.owner, Ask) and not plan.is_dated:  # a backlog must not plan for each
            reopen = partial(sources.setdefault, line)
            self._clock.set((self, line), now + RESERVATION_DELAY, reopen)


def _await(
    wait: Wait, request: Request, what: Hashable, is_closed: Callable[[], bool], by: list[Hashable]
) -> None:
    """It may reserve once that opens, which only a change of those sources can do."""
    local = account_of(request.app).local_queue if request.app.queue.external else None
    kind = what, request.priority, type(request.owner), local
    wait.hopes.append(([Opening(kind, by, is_closed)], by))


def _comes_first(other: Reservation, request: Request, line: Hashable, position: int) -> bool:
    if other.owner is request.owner:
        return False
    return other.place < position if other.line == line else other.place <= position


def _terms(plan: Reservation, now: float) -> object:
    where = Counter((ask.shape, ask.rank, node) for ask, node in plan.placements)
    return where, plan.line, plan.place, max(plan.start, now), plan.runtime, plan.quota


def _sizes(request: Request) -> Counter[Shape]:
    sizes: Counter[Shape] = Counter()
    for each in request.pod_sets:
        sizes[each.sample.shape] += each.count
    return sizes


def _still_taken(reservation: Reservation) -> float:
    """How much of its room is not free yet, in nodes' worth."""
    return sum(
        max([0, *(1 - node.free.get(name, 0) / amount for name, amount in amounts.items())])
        for node, amounts in reservation.amounts.items()
    )
