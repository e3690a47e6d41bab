"""When waiting jobs may start, if every pod runs for as long as it says it might.

The waiting jobs are played forward in order against the declared ends of what runs. Only a
reservation's date is a promise: pods end early, and new ones may go ahead.
"""

from __future__ import annotations

from collections import Counter
from heapq import heappop, heappush, nsmallest
from itertools import count
from math import inf
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from moorage_core.cluster import gate
from moorage_core.cluster.node_columns import Column, slots
from moorage_core.engine.planning import could_ever_fit
from moorage_core.engine.reservations import lane_of
from moorage_core.model import Amounts, Application, Ask, Queue, Resource, WaitReason
from moorage_core.model.resource import add
from moorage_core.pending.lanes import Job, Lane, PodLane, age
from moorage_core.pending.order import blocked_entry

if TYPE_CHECKING:
    from moorage_core.engine.scheduler import Scheduler

# The work is bounded: jobs further back, or behind more ends than this, have no estimate.
JOBS_AHEAD = 200
ENDS_PLAYED = 5_000
_FORESEEABLE = (WaitReason.NO_NODE, WaitReason.QUOTA, WaitReason.RESERVED)


class _End(NamedTuple):
    time: float
    serial: int
    node: int
    requests: Amounts
    queue: Queue | None


class Estimates:
    def __init__(self, s: Scheduler) -> None:
        self._s = s
        self._starts: dict[Application, float] = {}
        self._as_of: object = None

    def start_of(self, app: Application) -> float | None:
        """When its next waiting pod, or its gang, may start. None is "unknown"."""
        s = self._s
        as_of = (s.room.order.changes, s.cycle.attempts)
        if as_of != self._as_of and s.cycle.task is None:
            self._as_of, self._starts = as_of, Forecast(s).starts() if s.room.ending else {}
        start = self._starts.get(app)
        return None if start is None else max(start, s.now)


def estimate(s: Scheduler, app: Application) -> float | None:
    return s.estimates.start_of(app)


class Forecast:
    def __init__(self, s: Scheduler) -> None:
        self._s = s
        self._time = s.now
        self._free: dict[str, Column] = {}
        self._change: dict[Queue, Resource] = {}  # in each queue's usage
        self._serials = count()
        self._ends = [
            _End(end, next(self._serials), ask.binding.node.index, ask.shape.requests, _queue(ask))
            for end, _, ask in s.room.ending.islice(0, ENDS_PLAYED)
            if ask.binding is not None
        ]

    def starts(self) -> dict[Application, float]:
        s = self._s
        promised = {
            lane_of(holder): each.claim.due
            for holder, each in s.reservations.held.items()
            if each.behind is None
        }
        starts: dict[Application, float] = {}
        lanes = (lane for lane in s.order.lanes() if _is_foreseeable(lane))
        followers = JOBS_AHEAD  # pods played beyond the head of their lane
        for lane in nsmallest(JOBS_AHEAD, lanes, key=lambda lane: _turn(lane, promised)):
            members = lane.members() if isinstance(lane, Job) else [lane.head()]
            if not members or not could_ever_fit(s, members):
                continue
            if not self._play_until_it_starts(lane.app.queue, members):
                break
            due = promised.get(lane, inf)
            starts.setdefault(lane.app, self._time if due == inf else due)
            if isinstance(lane, PodLane):
                for ask in nsmallest(followers + 1, lane.waiting(), key=age)[1:]:
                    followers -= 1
                    if not self._play_until_it_starts(lane.app.queue, [ask]):
                        return starts
                if lane.size > JOBS_AHEAD:  # too long a line to see past
                    break
        return starts

    def _play_until_it_starts(self, queue: Queue, members: list[Ask]) -> bool:
        room = self._s.room
        needed = Counter(ask.shape for ask in members)
        total: Resource = {}
        for shape, pods in needed.items():
            add(total, shape.requests, pods)
        allowed = {shape: room.order.flags(room.static(shape)) for shape in needed}
        while not self._has_quota(queue, total) or any(
            slots(self._column, shape.requests, allowed[shape]).sum() < pods
            for shape, pods in needed.items()
        ):
            if not self._ends:
                return False
            self._time = max(self._time, self._ends[0].time)
            while self._ends and self._ends[0].time <= self._time:
                end = heappop(self._ends)
                self._count(end.node, end.requests, end.queue, -1)
        for shape, pods in needed.items():
            free = np.minimum(slots(self._column, shape.requests, allowed[shape]), pods)
            nodes = np.repeat(np.arange(len(free)), free)[:pods].tolist()
            limit = max(ask.max_runtime for ask in members if ask.shape is shape)
            for node in nodes:
                self._count(node, shape.requests, queue, 1)
                if limit:
                    end = _End(self._time + limit, next(self._serials), node, shape.requests, queue)
                    heappush(self._ends, end)
        return True

    def _has_quota(self, leaf: Queue, total: Resource) -> bool:
        return all(
            queue.ledger.used.get(name, 0) + self._change.get(queue, {}).get(name, 0) + amount
            <= queue.max[name]
            for queue in leaf.lineage
            for name, amount in total.items()
            if name in queue.max
        )

    def _count(self, node: int, requests: Amounts, leaf: Queue | None, step: int) -> None:
        for name, amount in requests:
            self._column(name)[node] -= step * amount
        for queue in leaf.lineage if leaf else ():
            add(self._change.setdefault(queue, {}), requests, step)

    def _column(self, name: str) -> Column:
        if name not in self._free:
            room = self._s.room
            self._free[name] = column = room.order.room.column(name).copy()
            for node in room.claims:  # the jobs that reserved it are played first
                column[node.index] = max(node.free.get(name, 0), 0)
        return self._free[name]


def _queue(ask: Ask) -> Queue | None:
    return ask.app.queue if ask.app else None


def _is_foreseeable(lane: Lane) -> bool:
    entry = blocked_entry(lane)
    blocker = entry.blocker if entry else None
    if blocker and blocker.reason is WaitReason.QUOTA and blocker.requested > blocker.limit:
        return False
    return not gate.refuses(lane.app) and (blocker is None or blocker.reason in _FORESEEABLE)


def _turn(lane: Lane, promised: dict[Lane, float]) -> tuple[float, int, float, int]:
    return promised.get(lane, inf), -lane.priority, lane.app.created, lane.app.serial
