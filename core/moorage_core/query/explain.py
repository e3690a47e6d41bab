"""Why a pod, an application or a queue waits."""

from collections import Counter
from math import inf
from operator import itemgetter

from moorage_api.times import format_moment
from moorage_api.v1 import query_pb2 as pb
from moorage_core.cluster.reservation import Owner
from moorage_core.engine import Engine
from moorage_core.engine.scheduler import Scheduler
from moorage_core.model import Application, Ask, AskState, Queue
from moorage_core.query import advice, waits
from moorage_core.query.applications import instance_usage
from moorage_core.query.census import take_census, tally_of
from moorage_core.query.history import Event, History, event_info, pod_name, state_text
from moorage_core.query.job_detail import parts_of
from moorage_core.query.names import is_shown, name_of, owner_of, queue_name
from moorage_core.query.queues import queue_state
from moorage_core.query.reservations import reservation_of
from moorage_core.query.slices import Sliced, batches, each
from moorage_core.query.starts import Starts, start_of
from moorage_core.query.states import State, state_of
from moorage_core.query.subjects import Subject, find_subject
from moorage_core.quota.policy import SortKey

HISTORY_SHOWN = 20
_SUMMARIES = {
    State.EVICTING: "it has been told to stop, and keeps its room until its pods have gone",
    State.TERMINATING: "its pods are being deleted",
    State.PREEMPTED: "it was preempted, and has no pod left",
    State.SUSPENDED: "it is suspended, and has no pod left",
    State.RETRYING: "its pods have failed or gone, and its Job has yet to make new ones",
    State.COMPLETED: "it has completed",
    State.FAILED: "it has failed",
    State.TIMED_OUT: "it was stopped at its run-time limit",
    State.DELETED: "it was deleted before it had finished",
    State.ENDED: "it ended while no shim was connected, so the core does not know how",
}


def explain(
    engine: Engine, history: History, request: pb.ExplainRequest, now: float
) -> Sliced[pb.Explanation]:
    s, subject = yield from find_subject(engine, history, request)
    return (yield from explanation(s, history, subject, now))


def explanation(
    s: Scheduler, history: History, subject: Subject, now: float, starts: Starts | None = None
) -> Sliced[pb.Explanation]:
    """`starts` saves making a forecast."""
    answer = pb.Explanation(partition=s.partition.name)
    next_to_start: Owner | None = None
    if isinstance(subject, Queue):
        next_to_start = yield from _queue(answer, s, subject)
    elif isinstance(subject, Ask):
        next_to_start = yield from _pod(answer, s, subject)
        yield from _recall(answer, history, subject.key)
    elif isinstance(subject, Application):
        next_to_start = yield from _application(answer, s, subject, now)
        yield from _recall(answer, history)
        _recall_states(answer, subject)
    else:
        _refused(answer, subject)
    if next_to_start is not None:
        answer.estimated_start.CopyFrom((yield from start_of(s, next_to_start, now, starts)))
        if next_to_start is subject and (reservation := reservation_of(s, next_to_start)):
            answer.reservation.CopyFrom(reservation)
    return answer


# Each of these returns what waits, if its start can be estimated.


def _pod(answer: pb.Explanation, s: Scheduler, ask: Ask) -> Sliced[Ask | None]:
    answer.kind, answer.name = "pod", pod_name(ask)
    if app := ask.app:
        _name(answer, app)
    if ask.blocked:
        answer.state, answer.node = State.WAITING, ask.binding.node.name if ask.binding else ""
        advice.add_advice(answer, s, waits.of_ask(s, ask))
    elif app and ask.state is AskState.WAITING:
        answer.state = State.WAITING
        yield from _add_wait(answer, s, app, waits.of_ask(s, ask))
        answer.pods_ahead = yield from waits.pods_ahead(app, ask)
        return ask
    elif ask.binding:
        answer.node = ask.binding.node.name
        answer.state = "Terminating" if ask.terminating or ask.evicted else "Running"
        answer.summary = f"it is on node {answer.node}"
        answer.summary += "" if app else ", where another scheduler placed it"
        answer.summary += ", and has been told to leave" if ask.evicted else _stop(s, ask)
    else:
        answer.state = ask.state.value
        stranded = ask.state is AskState.STRANDED
        answer.summary = "its node is not known to the core" if stranded else "it has gone"
    return None


def _application(
    answer: pb.Explanation, s: Scheduler, app: Application, now: float
) -> Sliced[Application | None]:
    state = state_of(s, app)
    answer.kind, answer.name, answer.state = "application", name_of(app), state
    _name(answer, app)
    answer.usage.extend((yield from instance_usage(app, now)))
    running = (yield from tally_of(s, app)).running_pods
    if wait := (yield from waits.of_application(s, app)):
        yield from _add_wait(answer, s, app, wait)
    elif state in _SUMMARIES:
        answer.summary = _SUMMARIES[state]
    elif held := sum(ask.hold and ask.binding is not None for ask in app.asks.values()):
        answer.summary = f"room is held for {advice.count(held, 'pod')} yet to come"
        answer.remedies.append("Check that its owner makes the pods, and their schedulerName.")
    else:
        answer.summary = f"nothing waits; it has {advice.count(running, 'running pod')}"
        answer.summary += _stop(s, app)
    if len(parts := (yield from parts_of(s, app))) > 1:
        states = Counter((yield from each(parts, lambda part: state_of(s, part).value)))
        counts = ", ".join(f"{number} {name}" for name, number in sorted(states.items()))
        answer.summary = (
            f"the {answer.owner_kind}'s pods are queued one by one ({counts}). "
            f"This is pod {app.owners[0].name}: {answer.summary}"
        )
    return app if wait else None


def _stop(s: Scheduler, subject: Ask | Application) -> str:
    when = s.caps.stops_at(subject)
    return f", and will be stopped at {format_moment(when)} if it still runs" if when < inf else ""


def _name(answer: pb.Explanation, app: Application) -> None:
    answer.application, (answer.owner_kind, answer.owner) = app.id, owner_of(app)
    answer.queue = app.queue.path if is_shown(app.queue) else ""
    answer.queue_name = queue_name(app.queue)


def _queue(answer: pb.Explanation, s: Scheduler, queue: Queue) -> Sliced[Application | None]:
    """Counts what waits by cause, and explains the head of the leaf with the longest line."""
    answer.kind, answer.name, answer.queue = "queue", queue.path, queue.path
    answer.state, answer.queue_name = queue_state(queue), queue_name(queue)
    causes: Counter[str] = Counter()
    longest: list[tuple[SortKey, Application]] = []
    for leaf in list(queue.walk()):
        line = yield from waits.line_of(s, leaf)
        longest = max(longest, line, key=len)
        for batch in batches(line, 50):
            causes.update(advice.cause_of(waits.first_blocker(s, app)) for _, app in batch)
            yield
    pods = (yield from take_census(s))[queue].pending_pods
    if not longest:
        answer.summary = "nothing waits"
        if pods:
            answer.summary = f"{advice.count(pods, 'pod')} not in line yet: see each application"
        answer.summary += f"; {queue.spent.blocker.detail}" if queue.spent else ""
        return None
    head = min(longest, key=itemgetter(0))[1]
    if wait := (yield from waits.of_application(s, head)):
        advice.add_advice(answer, s, wait)
    answer.application, answer.line_length = head.id, causes.total()
    answer.summary = (
        f"waiting: {advice.count(causes.total(), 'application')} with {advice.count(pods, 'pod')} "
        f"({', '.join(f'{number} {cause}' for cause, number in causes.most_common())}). "
        f"First in {queue_name(head.queue)} is {owner_of(head).name}: {answer.summary}"
    )
    return head if wait else None


def _refused(answer: pb.Explanation, event: Event) -> None:
    answer.kind, answer.state, answer.reason = "application", State.REJECTED, "REJECTED"
    answer.name = answer.application = event.application
    answer.summary = event.text


def _add_wait(
    answer: pb.Explanation, s: Scheduler, app: Application, wait: waits.Wait
) -> Sliced[None]:
    advice.add_advice(answer, s, wait)
    line = yield from waits.line_of(s, app.queue)
    if own := next((rank for rank, other in line if other is app), None):
        answer.place_in_line = 1 + sum(rank < own for rank, _ in line)
        answer.line_length = len(line)


def _recall(answer: pb.Explanation, history: History, key: str = "") -> Sliced[None]:
    """The latest events of one pod, or with no key of the whole application."""
    found: list[tuple[int, Event]] = []
    for batch in history.backwards():
        found += (
            (number, event)
            for number, event in batch
            if (event.key == key if key else event.application == answer.application)
            and event.partition == answer.partition
        )
        if len(found) >= HISTORY_SHOWN:
            break
        yield
    answer.history.extend(event_info(*item) for item in reversed(found[:HISTORY_SHOWN]))


def _recall_states(answer: pb.Explanation, app: Application) -> None:
    """An application remembers its states for longer than the history does."""
    oldest = answer.history[0].time if answer.history else float("inf")
    for time, state in reversed(app.history):
        if time < oldest:
            text = state_text(state)
            event = pb.EventInfo(time=time, kind="state", application=app.id, message=text)
            answer.history.insert(0, event)
