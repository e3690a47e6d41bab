"""When waiting work may start, if every pod runs for as long as it says it might.

An estimate is a reservation that is not committed: the waiting jobs are planned one after another,
each around those before it. Only a real reservation's date is a promise.
"""

from collections.abc import Collection, Iterator
from contextlib import ExitStack
from heapq import nsmallest
from itertools import islice
from math import inf, nextafter
from typing import NamedTuple

from moorage_api.v1.query_pb2 import StartEstimate
from moorage_core.cluster import gate
from moorage_core.cluster.reservation import Owner, Reservation
from moorage_core.engine.scheduler import Scheduler
from moorage_core.jobs.workload import Workload
from moorage_core.model import Application, Ask, AskState, Queue, WaitReason
from moorage_core.pending.lanes import STRICT_FIFO, JobLane, Lane, age
from moorage_core.pending.reporter import blocker_of_lane
from moorage_core.placement.planning import Planner, soonest_of
from moorage_core.placement.request import Request, lone_request
from moorage_core.query.slices import Sliced

JOBS_AHEAD = 200  # jobs and pods that are further back have no estimate
_FORESEEABLE = (WaitReason.NO_NODE, WaitReason.QUOTA, WaitReason.RESERVED)

Starts = dict[Owner, float]  # an application's is that of its job, or else of its first pod


class Forecast(NamedTuple):
    starts: Starts
    plans: list[Reservation]


def estimate(s: Scheduler, starts: Starts, subject: Owner, now: float) -> StartEstimate:
    time = starts.get(subject, inf)
    if time == inf:
        return StartEstimate()
    ends = (s.cluster.ends, s.cluster.queues.ends)
    overdue = time <= now and any(each.times().min(initial=inf) < now for each in ends)
    return StartEstimate(known=True, time=time, overdue=overdue)


def start_of(
    s: Scheduler, subject: Owner, now: float, starts: Starts | None = None
) -> Sliced[StartEstimate]:
    """`starts` saves making a forecast."""
    if isinstance(subject, Ask) and subject.lane is None and subject.app is not None:
        subject = subject.app  # it starts with its job
    if starts is None:
        starts = yield from forecast(s, [subject], now)
    return estimate(s, starts, subject, now)


def whole_forecast(s: Scheduler, now: float) -> Sliced[Forecast]:
    plans: list[Reservation] = []
    starts = yield from forecast(
        s, [owner for _, owner in islice(_in_turn(s), JOBS_AHEAD)], now, plans
    )
    return Forecast(starts, plans)


def forecast(
    s: Scheduler, wanted: Collection[Owner], now: float, plans: list[Reservation] | None = None
) -> Sliced[Starts]:
    """`plans` is given the reservations, and the room that was found for the others."""
    starts: Starts = {}
    waiting = [each for each in wanted if isinstance(each, Ask) or s.pending.order.lanes_of(each)]
    has_dates = s.cluster.ends.rows or s.cluster.queues.ends.rows or s.timeline.windows.ahead
    if not (waiting and has_dates):
        return starts
    floors: dict[Queue, float] = {}  # nothing passes the head of a strict queue
    planned = [] if plans is None else plans
    with ExitStack() as shapes:

        def plan_around(reservation: Reservation) -> None:
            planned.append(reservation)
            for shape in reservation.shapes:
                s.cluster.shapes.acquire(shape)
                shapes.callback(s.cluster.shapes.release, shape)

        reserved = dict(s.timeline.of)
        for each in reserved.values():
            plan_around(each)
        for lane, owner in list(islice(_in_turn(s), JOBS_AHEAD)):
            if all(each in starts for each in waiting):
                break
            plan = own = reserved.get(owner)
            others = [each for each in planned if each is not own and not each.app.removed]
            requests = _requests(s, lane, owner)
            if own is None:
                plan = soonest_of([Planner(s.cluster, r, others) for r in requests])
            if lane.queue.settings.wait_policy != "strict" and lane.home is not STRICT_FIFO:
                dates = sorted({r.start for r in reserved.values() if r is not own and r.is_dated})
                plan = _backfilled(s, requests, others, dates, plan)
            if plan and plan is not own:
                if own:
                    planned.remove(own)
                plan_around(plan)
            start = max(plan.start if plan else inf, floors.get(lane.queue, now))
            if lane.home is STRICT_FIFO or (plan and lane.queue.settings.wait_policy == "strict"):
                floors[lane.queue] = start
            starts[owner] = start
            starts.setdefault(lane.app, start)
            yield
    return starts


def _backfilled(
    s: Scheduler,
    requests: list[Request],
    others: list[Reservation],
    dates: list[float],
    best: Reservation | None,
) -> Reservation | None:
    """It may start sooner in room that is reserved from one of `dates`, if it ends by then."""
    for date in dates:
        earlier = [each for each in others if not date <= each.start < inf]
        for request in requests:
            before = min(nextafter(date - request.runtime, inf), best.start if best else inf)
            if before > s.cluster.clock.now:
                best = Planner(s.cluster, request, earlier).soonest(before) or best
    return best


def _in_turn(s: Scheduler) -> Iterator[tuple[Lane, Owner]]:
    lanes = list(filter(_is_foreseeable, s.pending.order.lanes()))
    ages = dict(_balanced_ages(lanes))

    def turn(lane: Lane) -> tuple[float, int, float, int]:
        own, app = s.timeline.of.get(lane.owner), ages.get(lane, lane.app)
        return own.place if own else inf, -lane.priority, app.created, app.serial

    for lane in nsmallest(JOBS_AHEAD, (e for e in lanes if not e.balanced or e in ages), key=turn):
        if isinstance(lane, JobLane):
            yield lane, lane.app
        else:
            yield from ((lane, ask) for ask in nsmallest(JOBS_AHEAD, lane.waiting(), key=age))


def _balanced_ages(lanes: list[Lane]) -> Iterator[tuple[Lane, Application]]:
    """A balanced queue has as many turns among the others, and gives them out by its own order."""
    by_queue: dict[Queue, list[Lane]] = {}
    for lane in lanes:
        if lane.balanced:
            by_queue.setdefault(lane.queue, []).append(lane)
    for own in by_queue.values():
        first = nsmallest(JOBS_AHEAD, own, key=lambda e: e.slot[0] if e.slot else e.rank() or ())
        oldest = nsmallest(JOBS_AHEAD, (e.app for e in own), key=lambda a: (a.created, a.serial))
        yield from zip(first, oldest, strict=True)


def _is_foreseeable(lane: Lane) -> bool:
    blocker = blocker_of_lane(lane)
    return not gate.refuses(lane.app) and (blocker is None or blocker.reason in _FORESEEABLE)


def _requests(s: Scheduler, lane: Lane, owner: Ask | Application) -> list[Request]:
    """None if it has started or gone since the forecast began."""
    if lane.app.removed:
        return []
    if isinstance(owner, Ask):
        return [lone_request(owner)] if owner.state is AskState.WAITING else []
    if not isinstance(lane, JobLane) or lane.parent is None:
        return []
    job = lane.job
    if isinstance(job, Workload) and job.admission is None:
        s.policies.kueue.queues.settle()
        return [] if s.policies.kueue.queues.obstacle(job.account.node) else s.admit.once_freed(job)
    return [job.request(lambda pods: sorted(pods, key=age))] if job.can_ask() else []
