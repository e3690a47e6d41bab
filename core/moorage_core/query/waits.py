"""Reads the engine's record of what waits, and why."""

from typing import NamedTuple

from moorage_core.cluster import gate
from moorage_core.engine.admission.workload import Workload
from moorage_core.engine.scheduler import Scheduler
from moorage_core.model import Application, Ask, AskState, Blocker, Queue
from moorage_core.pending import reporter as waiting
from moorage_core.pending.lanes import Lane, PodLane, Rank, age
from moorage_core.pending.order import blocked_entry
from moorage_core.query import workloads
from moorage_core.query.slices import Sliced, batches, each

_UNADMITTED = 2  # In a line, they follow urgent lanes (0) and the others (1).


class Wait(NamedTuple):
    """A gang may wait before it has any pod, and a pod before it has been tried."""

    ask: Ask | None
    blocker: Blocker | None
    sentence: str
    workload: Workload | None = None  # if it waits to be admitted


def of_ask(s: Scheduler, ask: Ask) -> Wait:
    if ask.app and (workload := workloads.unadmitted(s, ask.app)):
        return _of_workload(s, workload)
    return _wait(s, ask, waiting.blocker_of(s, ask))


def of_application(s: Scheduler, app: Application) -> Sliced[Wait | None]:
    """The wait of whatever the application would place first."""
    if workload := workloads.unadmitted(s, app):
        return _of_workload(s, workload)
    if lane := _first_lane(s, app):
        return _wait(s, next(iter(lane.waiting()), None), first_blocker(s, app))
    for batch in batches(app.asks.values()):
        for ask in batch:
            if ask.state is AskState.WAITING and not ask.hold:
                return of_ask(s, ask)
        yield
    return None


def first_blocker(s: Scheduler, app: Application) -> Blocker | None:
    if workload := workloads.unadmitted(s, app):
        return workloads.blocker_of(workload)
    lane = _first_lane(s, app)
    if isinstance(lane, PodLane):
        return waiting.blocker_of(s, lane.head())
    entry = lane and blocked_entry(lane)
    return gate.refuses(app) or (entry.blocker if entry else None)


def is_waiting(s: Scheduler, app: Application) -> bool:
    return bool(s.order.lanes_of(app) or workloads.unadmitted(s, app)) or any(
        ask.state is AskState.WAITING for ask in app.asks.values()
    )


def line_of(s: Scheduler, queue: Queue) -> Sliced[list[tuple[Rank, Application]]]:
    """The waiting applications of a leaf, each with a rank: the lowest is tried first."""
    branch = s.order.branch_of(queue)

    def ranked(app: Application) -> tuple[Rank, Application] | None:
        if workload := workloads.unadmitted(s, app):
            return ((_UNADMITTED, *workload.order), app) if workload.group else None
        lane = _first_lane(s, app)
        if lane is None:
            return None
        rank = lane.rank() or ()
        if branch and queue.settings.sort_policy == "fair":
            share, priority = branch.share(app.allocated), -lane.priority
            first = (priority, share) if queue.settings.sort_by_priority else (share, priority)
            rank = (*first, app.created, app.serial)
        return (not lane.urgent, *rank), app

    return (yield from each(queue.applications.values(), ranked))


def pods_ahead(app: Application, ask: Ask) -> Sliced[int]:
    own, ahead = (-ask.priority, age(ask)), 0
    for batch in batches(app.asks.values()):
        unplaced = (other for other in batch if other.binding is None and not other.hold)
        ahead += sum((-other.priority, age(other)) < own for other in unplaced)
        yield
    return ahead


def priority_of(s: Scheduler, queue: Queue) -> int:
    """The priority with which the queue last competed with its siblings."""
    branch = s.order.branch_of(queue)
    return branch.priority if branch else 0


def _first_lane(s: Scheduler, app: Application) -> Lane | None:
    lanes = s.order.lanes_of(app)
    return min(lanes, key=lambda lane: (not lane.urgent, lane.rank()), default=None)


def _of_workload(s: Scheduler, workload: Workload) -> Wait:
    blocker = workloads.blocker_of(workload)
    return Wait(None, blocker, blocker.detail if blocker else _untried(s), workload)


def _untried(s: Scheduler) -> str:
    return "it has not had its turn yet" if s.scheduling else "this core is not scheduling"


def _wait(s: Scheduler, ask: Ask | None, blocker: Blocker | None) -> Wait:
    if blocker is None:
        return Wait(ask, None, _untried(s))
    # Only the count of nodes needs a pod, and a gang's blocker comes with its own words.
    return Wait(ask, blocker, waiting.sentence(s, ask, blocker))  # type: ignore[arg-type]
