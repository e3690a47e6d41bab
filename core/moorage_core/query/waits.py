"""Reads the engine's record of what waits, and why."""

from typing import NamedTuple

from moorage_core.cluster import gate
from moorage_core.engine.scheduler import Scheduler
from moorage_core.jobs.workload import Workload
from moorage_core.model import Application, Ask, AskState, Blocker, Queue, WaitReason
from moorage_core.model.blocker import CHECKS
from moorage_core.pending.lanes import AccountBranch, Lane, PodLane, age, lane_of
from moorage_core.pending.reporter import blocker_of_lane
from moorage_core.pending.sentences import sentence
from moorage_core.query.slices import Sliced, batches, each
from moorage_core.quota.policy import SortKey

_UNPLACED = (AskState.WAITING, AskState.BLOCKED)


class Wait(NamedTuple):
    """A gang may wait before it has any pod, and a pod before it has been tried."""

    ask: Ask | None
    blocker: Blocker | None
    sentence: str
    preemption: str = ""
    workload: Workload | None = None  # if it waits to be admitted


def of_ask(s: Scheduler, ask: Ask) -> Wait:
    if ask.blocked or ask.app is None:
        return Wait(ask, Blocker(WaitReason.BLOCKED, None, detail=ask.blocked), ask.blocked)
    if workload := _unadmitted(s, ask.app):
        return _of_workload(s, workload)
    lane = lane_of(ask) or s.pending.order.job_lane(ask.app)
    return _wait(s, ask, lane, s.pending.reporter.blocker_of(ask))


def of_application(s: Scheduler, app: Application) -> Sliced[Wait | None]:
    """The wait of whatever the application would place first."""
    if workload := _unadmitted(s, app):
        return _of_workload(s, workload)
    if lane := _first_lane(s, app):
        return _wait(s, next(iter(lane.waiting()), None), lane, first_blocker(s, app))
    for batch in batches(app.asks.values()):
        for ask in batch:
            if ask.state in _UNPLACED or ask.blocked:
                return of_ask(s, ask)
        yield
    return None


def first_blocker(s: Scheduler, app: Application) -> Blocker | None:
    lane = _first_lane(s, app)
    if isinstance(lane, PodLane):
        return s.pending.reporter.blocker_of(lane.head())
    return gate.refuses(app) or (blocker_of_lane(lane) if lane else None)


def is_waiting(s: Scheduler, app: Application) -> bool:
    if s.pending.order.lanes_of(app) or _unadmitted(s, app):
        return True
    return any(ask.state in _UNPLACED for ask in app.asks.values())


def line_of(s: Scheduler, queue: Queue) -> Sliced[list[tuple[SortKey, Application]]]:
    """The waiting applications of a leaf, each with a rank: the lowest is tried first."""

    def ranked(app: Application) -> tuple[SortKey, Application] | None:
        lane = _first_lane(s, app)
        if lane is None:
            return None
        above = lane.parent.parent if lane.parent else None
        share = above.rank_at(lane.priority) if isinstance(above, AccountBranch) else ()
        is_detached = lane.parent is None  # in a rebuild, when its rank is of another form
        return (not lane.urgent, is_detached, share, lane.rank_in_bucket()), app

    return (yield from each(queue.applications.values(), ranked))


def pods_ahead(app: Application, ask: Ask) -> Sliced[int]:
    own, ahead = (-ask.priority, age(ask)), 0
    for batch in batches(app.asks.values()):
        unplaced = (other for other in batch if other.state is AskState.WAITING)
        ahead += sum((-other.priority, age(other)) < own for other in unplaced)
        yield
    return ahead


def priority_of(s: Scheduler, queue: Queue) -> int:
    """The priority with which the queue last competed with its siblings."""
    branch = s.pending.order.branch_of(queue)
    return branch.priority if branch else 0


def _first_lane(s: Scheduler, app: Application) -> Lane | None:
    lanes = s.pending.order.lanes_of(app)
    return min(lanes, key=lambda lane: (not lane.urgent, lane.rank()), default=None)


def _unadmitted(s: Scheduler, app: Application) -> Workload | None:
    workload = s.jobs.workload_of(app)
    if workload is None or (workload.admission is not None and not workload.awaits_checks):
        return None
    return None if workload.removed or workload.spec.finished else workload


def _of_workload(s: Scheduler, workload: Workload) -> Wait:
    lane, app = s.pending.order.job_lane(workload.app), workload.app
    blocker = (blocker_of_lane(lane) if lane else None) or workload.told
    if workload.awaits_checks:
        blocker = CHECKS
    elif not app.active:
        cause = workload.spec.blocked or "it is deactivated"
        blocker = Blocker(WaitReason.INACTIVE, None, detail=cause)
    return _wait(s, None, lane, blocker)._replace(workload=workload)


def _wait(s: Scheduler, ask: Ask | None, lane: Lane | None, blocker: Blocker | None) -> Wait:
    if blocker is None:
        untried = "it has not had its turn yet" if s.scheduling else "this core is not scheduling"
        return Wait(ask, None, untried)
    branch = lane.blocked_by() if lane else None
    same = branch and branch.blocker and branch.blocker.reason is blocker.reason
    note = branch.note if branch and same else ""
    return Wait(ask, blocker, sentence(s.cluster.nodes, ask, blocker), note)
