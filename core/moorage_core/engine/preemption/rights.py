"""Whether a waiting pod or gang may preempt, from when, and by which rules."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from moorage_core.engine.preemption.promises import APPLICATIONS, key_of, total_of, trackers_of
from moorage_core.engine.preemption.trial import Trial
from moorage_core.model import Application, Ask, Queue
from moorage_core.quota.queue_file.victims import LowerPriority, NeedsNode, Reclaim, Rule

if TYPE_CHECKING:
    from moorage_core.engine.scheduler import Scheduler


def needs_one_node(members: list[Ask]) -> bool:
    return len(members) == 1 and bool(members[0].shape.spec.required_node)


def why_never(s: Scheduler, queue: Queue, members: list[Ask]) -> str:
    """What rules it out, whatever the cluster holds. Quick, since every refusal asks."""
    if queue.external:
        return "it belongs to a Workload, which preempts when it is admitted"
    if needs_one_node(members) and s.yunikorn:  # si.v1 clients set no policy for these
        return ""
    if not any(ask.may_preempt for ask in members):
        return "its preemption policy is Never"
    if needs_one_node(members):
        return ""
    if not s.config.preemption_enabled:
        return "preemption is turned off in this partition"
    if queue.settings.preempt_lower_priority or any(each.guaranteed for each in queue.lineage):
        return ""
    return f"queue {queue.path} has no guarantee"


def rules_for(trial: Trial, app: Application, members: list[Ask]) -> Iterator[Rule]:
    if needs_one_node(members):
        yield NeedsNode(members[0])
        return
    yield Reclaim(trial, app, members)
    if app.queue.settings.preempt_lower_priority:
        yield LowerPriority(app, members)


def own_limit(trial: Trial, app: Application, members: list[Ask], has_place: bool) -> str:
    """A limit that no eviction lifts, counting what earlier preemptors were promised.

    `has_place` says that the application is counted under `maxapplications` already.
    """
    for queue in () if has_place else app.queue.lineage:
        running = queue.running_applications + trial.promised(queue, APPLICATIONS)
        if 0 < queue.max_applications <= running:
            return f"queue {queue.path} would be over its maxapplications"
    total = total_of(members)
    for tracker in trackers_of(app):
        key = key_of(tracker)
        amounts = tuple((name, n + trial.promised(key, name)) for name, n in total.items())
        running = tracker.running + trial.promised(key, APPLICATIONS)
        too_many = not has_place and 0 < tracker.limit.max_applications <= running
        if too_many or tracker.refuses(amounts, starting=False):
            return f"{tracker.kind} {tracker.name} would be over the limit in {tracker.queue}"
    return ""
