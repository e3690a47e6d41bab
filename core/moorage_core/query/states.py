"""An application's state as people are shown it.

The engine's own states are YuniKorn's, which say only whether it has pods.
"""

from enum import StrEnum

from moorage_core.engine.scheduler import Scheduler
from moorage_core.jobs.phases import Phase
from moorage_core.model import Application, AppState, AskState, Outcome


class State(StrEnum):
    RUNNING = "Running"
    WAITING = "Waiting"
    ADMITTED = "Admitted"
    EVICTING = "Evicting"
    TERMINATING = "Terminating"
    PREEMPTED = "Preempted"
    SUSPENDED = "Suspended"
    DEACTIVATED = "Deactivated"
    RETRYING = "Retrying"
    COMPLETED = "Completed"
    FAILED = "Failed"
    TIMED_OUT = "TimedOut"
    DELETED = "Deleted"
    ENDED = "Ended"
    REJECTED = "Rejected"
    # These last only for clients other than the shim, which keep applications that have no pods.
    NEW = "New"
    COMPLETING = "Completing"
    FAILING = "Failing"


_BY_OUTCOME = {
    Outcome.NONE: State.COMPLETED,
    Outcome.COMPLETED: State.COMPLETED,
    Outcome.FAILED: State.FAILED,
    Outcome.DELETED: State.DELETED,
    Outcome.PREEMPTED: State.PREEMPTED,
    Outcome.SUSPENDED: State.SUSPENDED,
    Outcome.RETRYING: State.RETRYING,
    Outcome.TIMED_OUT: State.TIMED_OUT,
    Outcome.UNKNOWN: State.ENDED,
}
_BOUND, _STRANDED = AskState.BOUND, AskState.STRANDED


def state_of(s: Scheduler, app: Application) -> State:
    if app.state in (AppState.FAILED, AppState.FAILING):
        return State(app.state)
    job = s.jobs.of.get(app)
    workload = s.jobs.workload_of(app) if job else None
    if app.removed or (workload and (workload.removed or workload.spec.finished)):
        return _BY_OUTCOME[app.outcome]
    if job and job.phase is Phase.EVICTING:
        return State.EVICTING
    if state := _by_pods(app):
        return state
    if workload and workload.admission is not None:
        return State.WAITING if workload.awaits_checks else State.ADMITTED
    if app.outcome is Outcome.SUSPENDED:
        return State.SUSPENDED
    if workload and not workload.spec.active:
        return State.TIMED_OUT if app.outcome is Outcome.TIMED_OUT else State.DEACTIVATED
    if app.outcome is Outcome.PREEMPTED:
        return State.PREEMPTED
    if job and job.phase is Phase.HOLDING:
        return State.ADMITTED
    if workload or app.asks or s.pending.order.lanes_of(app):
        return State.WAITING
    return State.COMPLETING if app.state is AppState.COMPLETING else State.NEW


def _by_pods(app: Application) -> State | None:
    """None if it has no pod on a node."""
    state = None
    for ask in app.asks.values() if app.allocated or app.state is AppState.RUNNING else ():
        if (ask.state is _BOUND or ask.state is _STRANDED) and not ask.hold:
            if not (ask.evicted or ask.terminating):
                return State.RUNNING
            state = State.EVICTING if ask.evicted else state or State.TERMINATING
    return state
