"""Applications: active, finished and refused, newest first."""

from collections.abc import Iterable
from functools import partial

from moorage_api.v1 import query_pb2 as pb
from moorage_core.engine import Engine
from moorage_core.engine.scheduler import Scheduler
from moorage_core.model import Application, AppState
from moorage_core.query import waits
from moorage_core.query.census import tally_of, usage_until
from moorage_core.query.errors import BadQuery, NotFound
from moorage_core.query.history import Event, History
from moorage_core.query.lookup import fitted, name_of, schedulers
from moorage_core.query.paging import Key, page_of
from moorage_core.query.slices import Sliced, each
from moorage_core.query.starts import Starts, estimate, forecast

REJECTED = "Rejected"
WAITING = "Waiting"
_STATES = [name.lower() for name in (*(state.value for state in AppState), REJECTED, WAITING)]

_Entry = tuple[Scheduler, Application | Event]


def list_applications(
    engine: Engine, history: History, request: pb.ListApplicationsRequest, now: float
) -> Sliced[pb.ListApplicationsResponse]:
    chosen = schedulers(engine, request.partition)
    state, queue = request.state.lower(), request.queue.lower()
    if state and state not in _STATES:
        raise BadQuery(f"no state is called {state[:40]!r}; the states are {', '.join(_STATES)}")

    entries: list[_Entry] = []
    for s in chosen:
        candidates = _candidates(s, history)
        entries += yield from each(candidates, partial(_match, s, state, queue, request.search))
    # A dynamic queue goes with its last application, which is still remembered.
    if queue and not entries and not any(queue in s.partition.queues for s in chosen):
        raise NotFound(f"there is no queue {queue[:200]!r}; give its whole path, from root")
    page = yield from page_of(entries, _key, request.page)
    response = pb.ListApplicationsResponse(next_token=page.next_token, remaining=page.remaining)
    starts: Starts = {}
    for s in chosen:
        apps = [app for home, app in page.items if home is s and isinstance(app, Application)]
        starts |= yield from forecast(s, apps, now)
    for s, item in page.items:
        if isinstance(item, Event):
            response.applications.append(_rejected_info(item))
        else:
            info = yield from _application_info(s, item, starts, now)
            response.applications.append(info)
        yield
    return response


def rejected_in(history: History, partition: str) -> list[Event]:
    return [event for event in history.rejected.values() if event.partition == partition]


def _application_info(
    s: Scheduler, app: Application, starts: Starts, now: float
) -> Sliced[pb.ApplicationInfo]:
    tally = yield from tally_of(s, app)
    usage = yield from instance_usage(app, now)
    wait = yield from waits.of_application(s, app)
    return pb.ApplicationInfo(
        partition=s.partition.name,
        id=app.id,
        name=name_of(app),
        queue=app.queue.path,
        user=app.user,
        state=app.state.value,
        submitted=app.created,
        finished=finish_time(app),
        running_pods=tally.running_pods,
        pending_pods=tally.pending_pods,
        allocated=fitted(app.allocated),
        pending=fitted(tally.pending),
        usage=usage,
        waiting=wait.sentence if wait else "",
        estimated_start=estimate(starts, app) if wait else None,
    )


def instance_usage(app: Application, now: float) -> Sliced[list[pb.InstanceUsage]]:
    usage = yield from usage_until(now, app.usage, app.asks.values())
    return [
        pb.InstanceUsage(instance_type=kind, resource_seconds=amounts)
        for kind, amounts in sorted(usage.by_type.items())
    ]


def finish_time(app: Application) -> float:
    ended = app.state in (AppState.COMPLETED, AppState.FAILED)
    return app.history[-1][0] if ended and app.history else 0.0


def _candidates(s: Scheduler, history: History) -> Iterable[Application | Event]:
    partition = s.partition
    refused = rejected_in(history, partition.name)
    return [*partition.applications.values(), *partition.finished.values(), *refused]


def _match(
    s: Scheduler, state: str, queue: str, search: str, item: Application | Event
) -> _Entry | None:
    if isinstance(item, Event):
        wanted = state in ("", REJECTED.lower()) and not queue
        text = item.application
    else:
        wanted = f"{item.queue.path}.".startswith(f"{queue}." if queue else "") and (
            waits.is_waiting(s, item)
            if state == WAITING.lower()
            else state in ("", item.state.value.lower())
        )
        text = f"{item.id}\n{name_of(item)}\n{item.user}"
    return (s, item) if wanted and search.casefold() in text.casefold() else None


def _key(entry: _Entry) -> Key:
    s, item = entry
    if isinstance(item, Event):
        return s.partition.name, -item.time, item.application
    return s.partition.name, -item.created, item.id


def _rejected_info(event: Event) -> pb.ApplicationInfo:
    name, time = event.application, event.time
    info = pb.ApplicationInfo(partition=event.partition, id=name, name=name, state=REJECTED)
    info.submitted, info.finished, info.waiting = time, time, event.text
    return info
