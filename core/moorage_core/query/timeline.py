"""What runs, what is reserved and what should start when, in one resource.

An infinite time is one that is not known. In JSON it is null.
"""

from collections import defaultdict
from collections.abc import Sequence
from heapq import nsmallest
from math import inf
from statistics import median
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from moorage_api.v1.query_pb2 import StartEstimate
from moorage_core.cluster.reservation import Reservation
from moorage_core.engine.scheduler import Scheduler
from moorage_core.model import Application
from moorage_core.model.node import Window
from moorage_core.query.census import tally_of
from moorage_core.query.names import JobName, job_name
from moorage_core.query.reservations import (
    NODES_NAMED,
    reservations_by_application,
    reserved_amounts,
)
from moorage_core.query.slices import Sliced, batches
from moorage_core.query.starts import Forecast, estimate
from moorage_core.query.states import state_of
from moorage_core.query.waits import is_waiting

SPANS = (3600, 3 * 3600, 6 * 3600, 12 * 3600, 86400, 3 * 86400, 7 * 86400)
SAMPLES = 240


class Bar(Struct):
    job: JobName
    amount: float
    start: float
    end: float
    reserved: bool = False
    overdue: bool = False
    state: str = ""  # of one that waits


class Maintenance(Struct):
    start: float
    end: float
    nodes: int
    names: list[str]  # of a few of them


class Timeline(Struct):
    span: float  # seconds from now
    #: What the jobs take at equal steps of the span, as `running`, `reserved` and `estimated`.
    load: dict[str, list[float]]
    running: list[Bar]  # the largest
    waiting: list[Bar]  # the soonest
    running_jobs: int
    waiting_jobs: int
    windows: list[Maintenance]  # the soonest
    all_windows: int


class _Use(NamedTuple):
    start: float
    end: float
    amount: float


def timeline(
    s: Scheduler,
    apps: Sequence[Application],
    forecast: Forecast,
    resource: str,
    span: float,
    rows: int,
    now: float,
) -> Sliced[Timeline]:
    """With no span, one that shows the waiting jobs' starts and half of the running ones' ends."""
    running: dict[Application, _Use] = {}
    by_end: dict[float, float] = defaultdict(float)
    waiting = []
    for batch in batches(apps, 50):
        for app in batch:
            if app.allocated:
                running[app] = yield from _running(app, resource, by_end)
            if not app.removed and is_waiting(s, app):
                waiting.append(app)
        yield
    largest = nsmallest(rows, running, key=lambda app: (-running[app].amount, app.serial))
    shown = [Bar(job_name(app), running[app].amount, *running[app][:2]) for app in largest]
    shown.sort(key=lambda bar: bar.end)

    def turn(app: Application) -> tuple[float, bool, float]:
        return forecast.starts.get(app, inf), app not in reserved, app.created

    reserved, ahead = reservations_by_application(s), []
    plans = {plan.app: plan for plan in reversed(forecast.plans)}
    for app in nsmallest(rows, waiting, key=turn):
        amount = (yield from tally_of(s, app)).pending.get(resource, 0)
        start = estimate(s, forecast.starts, app, now)
        ahead.append(_ahead(app, amount, start, plans.get(app), app in reserved))
        ahead[-1].state = state_of(s, app)

    span = span or _span(ahead, shown, now)
    uses = _planned(forecast, set(waiting), reserved, resource, now)
    # A pod that has passed its limit may run on for any time.
    uses["running"] = [_Use(now, end if end > now else inf, n) for end, n in by_end.items()]
    load = {name: _sampled(each, now, span) for name, each in uses.items()}
    windows = [each for each in s.timeline.windows.ahead.items() if each[0].end > now]
    soonest = [_maintenance(s, *each) for each in nsmallest(rows, windows)]
    return Timeline(span, load, shown, ahead, len(running), len(waiting), soonest, len(windows))


def _maintenance(s: Scheduler, window: Window, bits: int) -> Maintenance:
    nodes = s.cluster.nodes
    named = nodes.at(nodes.flags(bits).nonzero()[0][:NODES_NAMED])
    return Maintenance(*window, bits.bit_count(), sorted(node.name for node in named))


def _running(app: Application, resource: str, by_end: dict[float, float]) -> Sliced[_Use]:
    start, end = inf, 0.0
    for number, asks in enumerate(batches(app.asks.values())):
        if number:
            yield
        for ask in asks:
            if ask.binding:
                start, end = min(start, ask.binding.bind_time), max(end, ask.end)
                by_end[ask.end] += dict(ask.shape.requests).get(resource, 0)
    return _Use(start, end, app.allocated.get(resource, 0))


def _ahead(
    app: Application, amount: float, start: StartEstimate, plan: Reservation | None, reserved: bool
) -> Bar:
    time = start.time if start.known else inf
    end = time + plan.end - plan.start if plan and plan.is_dated else inf
    return Bar(job_name(app), amount, time, end, reserved, start.overdue)


def _planned(
    forecast: Forecast,
    waiting: set[Application],
    reserved: dict[Application, Reservation],
    resource: str,
    now: float,
) -> dict[str, list[_Use]]:
    uses: dict[str, list[_Use]] = {"reserved": [], "estimated": []}
    for plan in forecast.plans:
        if plan.is_dated and plan.app in waiting:
            start = max(plan.start, forecast.starts.get(plan.owner, now), now)
            amount = reserved_amounts(plan).get(resource, 0)
            is_reserved = plan.app in reserved and reserved[plan.app].owner is plan.owner
            use = _Use(start, start + plan.end - plan.start, amount)
            uses["reserved" if is_reserved else "estimated"].append(use)
    return uses


def _span(waiting: list[Bar], running: list[Bar], now: float) -> float:
    ends = [bar.end for bar in running if bar.end < inf] or [now]
    wanted = 1.25 * (max(median(ends), *(b.start for b in waiting if b.start < inf), now) - now)
    return next((span for span in SPANS if span >= wanted), SPANS[-1])


def _sampled(uses: list[_Use], now: float, span: float) -> list[float]:
    changes = np.zeros(SAMPLES + 1)
    if uses:
        starts, ends, amounts = np.array(uses, dtype=np.float64).T
        for times, sign in ((starts, 1), (ends, -1)):
            steps = np.clip(np.ceil((times - now) * SAMPLES / span), 0, SAMPLES).astype(np.int64)
            np.add.at(changes, steps, sign * amounts)
    return [max(each, 0.0) for each in changes.cumsum()[:SAMPLES].tolist()]
