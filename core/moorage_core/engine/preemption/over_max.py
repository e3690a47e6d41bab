"""Bringing a queue down to a max that a reload has lowered, where the queue file asks for that."""

from __future__ import annotations

from math import inf
from typing import TYPE_CHECKING

from moorage_core.engine.preemption.choice import Chooser
from moorage_core.engine.preemption.trial import Trial
from moorage_core.model import Queue, Resource
from moorage_core.model.decisions import EvictionCause
from moorage_core.quota.queue_file.victims import OverMax

if TYPE_CHECKING:
    from moorage_core.engine.scheduler import Scheduler


def schedule(s: Scheduler) -> None:
    """Each reload starts the delay again, which leaves time to take a mistake back."""
    for queue in s.partition.root.walk():
        delay = queue.settings.quota_preemption_delay if queue.config else 0
        if delay and queue.max and s.config.quota_preemption_enabled:
            _shrink_at(s, queue, s.now + delay)
        else:
            s.timers.cancel((OverMax, queue))


def _shrink_at(s: Scheduler, queue: Queue, when: float) -> None:
    if when < inf:
        s.timers.set((OverMax, queue), when, lambda: _shrink(s, queue))


def _shrink(s: Scheduler, queue: Queue) -> None:
    s.preemption.refresh()
    trial = Trial(s)

    def excess() -> Resource:
        over = ((name, trial.staying(queue, name) - most) for name, most in queue.max.items())
        return {name: amount for name, amount in over if amount > 0}

    if not excess():
        return
    rule = OverMax(trial, queue)
    chooser = Chooser(s, trial, rule)
    apps = (app for each in queue.walk() for app in each.applications.values())
    asks = chooser.eligible(ask for app in apps for ask in app.asks.values())
    for victim in chooser.as_far_as_possible(asks, excess):
        if not s.evictions.evict(victim, EvictionCause.PREEMPTED, f"preempted {rule.purpose}"):
            _shrink_at(s, queue, s.evictions.brakes.ready_at(len(victim), s.now))
            return
        s.preemption.budgets.spend(victim)
    if excess():
        _shrink_at(s, queue, chooser.matures)
