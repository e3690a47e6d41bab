"""The balanced order: large and short jobs first, and before them those that have waited very long.

A job's urgency is its wait times the square root of its GPUs over its run-time limit. The root
lets age count for more, so that few long jobs are passed until they are overdue.

Each job's urgency grows at its own rate, and heaps need keys that stand still. So it counts in
steps, and a timer ranks a lane again at each: about 30 times in its life.
"""

from collections.abc import Callable, Hashable
from functools import partial
from math import floor, inf, log, sqrt
from typing import Any, NamedTuple

from moorage_core.cluster.clock import Clock
from moorage_core.jobs.job import Job
from moorage_core.jobs.workload import Workload
from moorage_core.model import Ask, amounts_of
from moorage_core.model.resource import gpus_of
from moorage_core.quota.policy import SortKey

OVERDUE = 20 * 3600.0  # from this wait on, jobs go by age
DAY = 86_400.0
"""What no limit counts as. Without a cap no limit counts as more, or none would be the best."""
_HEAD_START = 600.0  # so that newcomers differ, and need no steps in their first minutes
_STEP = 2**0.25


class ByUrgency(NamedTuple):
    priority: int  # negated, like the steps
    steps: float
    since: float
    rank: SortKey  # as it would be in any other queue


class Balanced:
    def __init__(self, clock: Clock, rerank: Callable[[Any], object]) -> None:
        """`rerank` is handed each lane whose urgency has risen."""
        self._clock, self._rerank = clock, rerank

    def rank(self, lane: Hashable, work: Ask | Job, since: float, plain: SortKey) -> ByUrgency:
        assert work.app is not None
        priority = work.priority if work.app.queue.settings.sort_by_priority else 0
        return ByUrgency(-priority, -self._steps(lane, work, since), since, plain)

    def forget(self, lane: Hashable) -> None:
        self._clock.cancel((Balanced, lane))

    def _steps(self, lane: Hashable, work: Ask | Job, since: float) -> float:
        clock = self._clock
        if clock.now >= since + OVERDUE:
            return inf
        rate = _rate(work)
        steps = floor(log((max(clock.now - since, 0) + _HEAD_START) * rate, _STEP))
        wait = min(_STEP ** (steps + 1) / rate - _HEAD_START, OVERDUE)
        due = max(since + wait, clock.now + 1)
        if due < (clock.due((Balanced, lane)) or inf):  # a query must not put a step off
            clock.set((Balanced, lane), due, partial(self._rerank, lane))
        return steps


def _rate(work: Ask | Job) -> float:
    assert work.app is not None
    gpus, limit = _size(work)
    limit = min(limit or inf, work.app.queue.settings.runtime_cap or DAY)
    return sqrt(max(gpus, 1) / max(limit, 1))


def _size(work: Ask | Job) -> tuple[float, float]:
    """Its GPUs and its run-time limit. One pod stands for its pod set: its limit would stop all."""
    if isinstance(work, Ask):
        return gpus_of(work.shape.charges), work.max_runtime
    if isinstance(work, Workload):
        counts, pod_sets = work.counts(), work.spec.pod_sets
        gpus = sum(counts[each.name] * gpus_of(amounts_of(each.requests)) for each in pod_sets)
        return gpus, work.app.max_runtime
    gpus, limits = 0.0, []
    for each in work.sets.values():
        if ask := next(iter(each.waiting), None):
            gpus += each.minimum * gpus_of(ask.shape.charges)
            limits.append(ask.max_runtime or inf)
        elif each.template:
            gpus += each.minimum * gpus_of(each.template.shape.requests)
    return gpus, max(limits, default=work.app.queue.settings.limit(work.app.max_runtime))
