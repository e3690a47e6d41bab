"""Budgets of GPU-hours: which queues have spent theirs. The one mechanism for both kinds of queue.

It looks again when a budget is due to run out or to return, and soon after pods have started. In a
partition with no budget it does nothing.
"""

from collections import Counter
from datetime import UTC, datetime
from math import inf

from moorage_core.cluster.cluster import Cluster
from moorage_core.cluster.totals import gpus_by_payer
from moorage_core.model import Blocker, Queue, WaitReason
from moorage_core.model.budget import Spent, period_at
from moorage_core.model.usage import Load, payer_of

REVIEW_SECONDS = 1.0


class Spending:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._clock = cluster, cluster.clock
        self.in_use = False
        self._spent: dict[str, dict[str, float]] = {}
        """By period and payer, as of the last review."""

    def review(self) -> bool:
        """Whether any queue has changed its state."""
        cluster, changed, due = self._cluster, False, inf
        queues = list(cluster.partition.root.walk())
        self._spent, self.in_use = {}, any(q.settings.budget is not None for q in queues)
        if self.in_use:
            cluster.settle_usage(self._clock.now)
        running: Counter[Load] = Counter()
        for load, pods in cluster.meter.running() if self.in_use else ():
            running[load] += pods
        rates = gpus_by_payer(running)
        for queue in queues:
            before = queue.spent
            left = self._judge(queue)
            changed |= queue.spent != before
            if left <= 0:
                due = min(due, period_at(queue.settings.budget_period, self._clock.now)[1])
            elif left < inf and (rate := rates.get(payer_of(queue.path))):
                due = min(due, self._clock.now + max(left / rate, 0.001))
        self._clock.cancel(self)
        self.review_at(due)
        return changed

    def review_soon(self) -> None:
        self.review_at(self._clock.now + REVIEW_SECONDS)

    def review_at(self, time: float) -> None:
        if time < (self._clock.due(self) or inf):
            self._clock.set(self, time, self._when_due)

    def made(self, queue: Queue) -> None:
        """A dynamic queue goes when it is empty, and must not come back with a new budget."""
        if self._judge(queue) < inf:
            self.in_use = True
            self.review_soon()

    def _when_due(self) -> None:
        if self.review():
            self._cluster.changes.queues = True

    def _judge(self, queue: Queue) -> float:
        """Sets its state, from its parent's and its own budget. Returns the GPU-seconds left."""
        settings, cluster = queue.settings, self._cluster
        queue.spent = queue.parent.spent if queue.parent and not queue.external else None
        if settings.budget is None:
            return inf
        period = settings.budget_period
        if period not in self._spent:
            self._spent[period] = cluster.totals.spent(cluster.meter, period, self._clock.now)
        left = settings.budget * 3600 - self._spent[period].get(payer_of(queue.path), 0)
        if left <= 0:
            own = _spent(queue, period_at(period, self._clock.now)[1])
            queue.spent = max(own, queue.spent or own, key=_severity)
        return left


def _spent(queue: Queue, returns: float) -> Spent:
    settings = queue.settings
    idle_room = settings.budget_spent == "idle"
    name = (
        f"ClusterQueue {queue.name.partition('=')[2]}" if queue.external else f"queue {queue.path}"
    )
    detail = (
        f"{name} has spent its budget of {settings.budget:,.10g} GPU-hours a "
        f"{settings.budget_period}, which returns on "
        f"{datetime.fromtimestamp(returns, UTC):%Y-%m-%d at %H:%M} UTC"
    )
    detail += "; until then it takes only idle room within its quota" if idle_room else ""
    return Spent(Blocker(WaitReason.BUDGET, queue, queue.path, detail=detail), idle_room, returns)


def _severity(spent: Spent) -> tuple[bool, float]:
    return not spent.idle_room, spent.returns
