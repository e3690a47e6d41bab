"""Applications: active, finished and refused, newest first."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from moorage_api.quantity import fractional, rounded_up
from moorage_api.v1 import query_pb2 as pb
from moorage_core.engine import Engine
from moorage_core.engine.scheduler import Scheduler
from moorage_core.model import Application, AppState, Ask
from moorage_core.query import waits
from moorage_core.query.census import tally_of, usage_until
from moorage_core.query.errors import BadQuery
from moorage_core.query.history import Event, History, pod_name
from moorage_core.query.lookup import queue_path, schedulers
from moorage_core.query.names import Search, is_shown, name_of, owner_of, queue_name
from moorage_core.query.paging import Key, page_of
from moorage_core.query.reservations import reservations_by_application
from moorage_core.query.slices import Sliced, batches, each
from moorage_core.query.starts import Starts, estimate, forecast
from moorage_core.query.states import State, state_of

_STATES = {state.lower(): state.value for state in (*State, *AppState)}
# The engine's states that nobody is shown can still be asked for.
_UNSHOWN = (AppState.ACCEPTED, AppState.RESUMING)

#: An event stands for an application that was refused, and an ask for a pod that has none yet.
Item = Application | Event | Ask
Entry = tuple[Scheduler, Item]


class Matches(NamedTuple):
    entries: list[Entry]
    #: How many each state would select, with the other filters as they are. "" is for any state.
    by_state: Counter[str]


def list_applications(
    engine: Engine, history: History, request: pb.ListApplicationsRequest, now: float
) -> Sliced[pb.ListApplicationsResponse]:
    matches = yield from matching(engine, history, request)
    page = yield from page_of(matches.entries, newest_first, request.page)
    starts: Starts = {}
    for s in dict.fromkeys(s for s, _ in page.items):
        apps = [app for home, app in page.items if home is s and isinstance(app, Application)]
        starts |= yield from forecast(s, apps, now)
    infos = yield from described(page.items, starts, now)
    return pb.ListApplicationsResponse(
        applications=infos, next_token=page.next_token, remaining=page.remaining
    )


def matching(
    engine: Engine, history: History, request: pb.ListApplicationsRequest
) -> Sliced[Matches]:
    chosen, asked = schedulers(engine, request.partition), request.state.strip().lower()
    if asked and asked not in _STATES:
        raise BadQuery(f"no state is called {asked[:40]!r}; the states are {', '.join(_STATES)}")
    path, state = queue_path(chosen, request.queue), _STATES.get(asked, "")
    matches = Matches([], Counter())
    for s in chosen:
        found = yield from _searched(s, history, _in_queue(s, history, path), request.search, path)
        for batch in batches(found, 50):
            for item in batch:
                states = _selecting(s, item)
                matches.by_state.update(states)
                if state in states:
                    matches.entries.append((s, item))
            yield
    return matches


def newest_first(entry: Entry) -> Key:
    s, item = entry
    if isinstance(item, Event):
        return s.partition.name, -item.time, item.application
    return s.partition.name, -item.created, item.key if isinstance(item, Ask) else item.id


def described(
    entries: Sequence[Entry], starts: Starts, now: float
) -> Sliced[list[pb.ApplicationInfo]]:
    reserved = {app for s in {s for s, _ in entries} for app in reservations_by_application(s)}
    infos = []
    for s, item in entries:
        if isinstance(item, Event):
            infos.append(_rejected_info(item))
        elif isinstance(item, Ask):
            infos.append(_held_info(s, item))
        else:
            infos.append((yield from _application_info(s, item, starts, now)))
            infos[-1].reserved = item in reserved
        yield
    return infos


def rejected_in(history: History, partition: str) -> list[Event]:
    return [event for event in history.rejected.values() if event.partition == partition]


def instance_usage(app: Application, now: float) -> Sliced[list[pb.InstanceUsage]]:
    usage = yield from usage_until(now, app.usage, app.asks.values())
    return [
        pb.InstanceUsage(instance_type=kind, resource_seconds=amounts)
        for kind, amounts in sorted(usage.by_type.items())
    ]


def finish_time(app: Application) -> float:
    ended = app.state in (AppState.COMPLETED, AppState.FAILED)
    return (app.finished_time or app.history[-1][0]) if ended and app.history else 0.0


def _in_queue(s: Scheduler, history: History, path: str) -> list[Application | Event]:
    apps = [*s.partition.applications.values(), *s.partition.finished.values()]
    if not path:
        return [*apps, *rejected_in(history, s.name)]
    return [app for app in apps if f"{app.queue.path}.".startswith(f"{path}.")]


def _searched(
    s: Scheduler, history: History, items: Sequence[Application | Event], text: str, path: str
) -> Sliced[Sequence[Item]]:
    """By the applications' own names and their pods'. Failing that, by pods that have ended."""
    if not (search := Search(text)):
        return items
    by_pod: set[str] = set()
    held: list[Ask] = []
    for asks in batches(s.partition.asks.values(), 500):
        for ask in asks:
            if ask.app and ask.app.id not in by_pod and search.finds_pod(ask):
                by_pod.add(ask.app.id)
            elif not ask.app and ask.blocked and search.finds_held_pod(ask):
                held.append(ask)
        yield

    def found(item: Application | Event) -> Item | None:
        if isinstance(item, Event):
            return item if search.finds(item.application) else None
        return item if item.id in by_pod or search.finds_application(item) else None

    if results := (yield from each(items, found)):
        return results
    for events in history.backwards():
        named = (event for _, event in events if event.pod and event.partition == s.name)
        by_pod.update(event.application for event in named if search.finds_pod_named(event.pod))
        yield
    apps = [item for item in items if isinstance(item, Application) and item.id in by_pod]
    return apps if apps or path else held


def _selecting(s: Scheduler, item: Item) -> set[str]:
    """The states that select it. `Waiting` selects all that have something left to place."""
    if not isinstance(item, Application):
        return {"", State.REJECTED.value if isinstance(item, Event) else State.WAITING.value}
    states = {"", state_of(s, item).value}
    if State.WAITING not in states and not item.removed and waits.is_waiting(s, item):
        states.add(State.WAITING.value)
    if item.state in _UNSHOWN:
        states.add(item.state.value)
    return states


def _application_info(
    s: Scheduler, app: Application, starts: Starts, now: float
) -> Sliced[pb.ApplicationInfo]:
    tally = yield from tally_of(s, app)
    usage = yield from instance_usage(app, now)
    wait = yield from waits.of_application(s, app)
    owner = owner_of(app)
    return pb.ApplicationInfo(
        partition=s.partition.name,
        id=app.id,
        name=name_of(app),
        owner_kind=owner.kind,
        owner=owner.name,
        queue=app.queue.path if is_shown(app.queue) else "",
        queue_name=queue_name(app.queue),
        user=app.user,
        state=state_of(s, app),
        submitted=app.created,
        finished=finish_time(app),
        running_pods=tally.running_pods,
        pending_pods=tally.pending_pods,
        allocated=rounded_up(app.allocated),
        exact_allocated=fractional(app.allocated),
        pending=rounded_up(tally.pending),
        usage=usage,
        waiting=wait.sentence if wait else "",
        estimated_start=estimate(s, starts, app, now) if wait else None,
    )


def _rejected_info(event: Event) -> pb.ApplicationInfo:
    name, time = event.application, event.time
    info = pb.ApplicationInfo(partition=event.partition, id=name, name=name, owner=name)
    info.state, info.submitted, info.finished, info.waiting = State.REJECTED, time, time, event.text
    return info


def _held_info(s: Scheduler, ask: Ask) -> pb.ApplicationInfo:
    name = pod_name(ask)
    info = pb.ApplicationInfo(partition=s.name, id=ask.key, name=name, owner=name, owner_kind="Pod")
    info.state, info.submitted, info.waiting = State.WAITING, ask.created, ask.blocked
    info.pending_pods = 1
    return info
