"""Applications, with their requests and allocations."""

from moorage_core.engine.scheduler import Scheduler
from moorage_core.model import AppState, Ask, AskState, Blocker, Resource, Usage
from moorage_core.model.resource import add
from moorage_core.query import waits
from moorage_core.query.applications import finish_time
from moorage_core.query.census import tally_of, usage_until
from moorage_core.query.counted import Counted, state_of
from moorage_core.query.history import Event
from moorage_core.query.slices import Sliced
from moorage_core.query.states import State
from moorage_core.server.http.yunikorn.fields import Fields, if_set, nanoseconds, resource
from moorage_core.server.http.yunikorn.lists import Pieces, with_lists


def application(s: Scheduler, apps: Counted, now: float) -> Pieces:
    summary: Fields = {}
    for _ in _summarise(s, apps, now, summary):
        yield b""
    asks = [ask for app in apps for ask in app.asks.values()]
    said: dict[Blocker, str] = {}  # Most of an application's pods wait for the same thing.
    requests = (_request(s, ask, now, said) for ask in asks)
    yield from with_lists(summary, requests=requests, allocations=map(allocation, asks))


def rejected(event: Event) -> Pieces:
    time = nanoseconds(event.time)
    return with_lists(
        {
            "applicationID": event.application,
            "partition": event.partition,
            "queueName": "",
            "submissionTime": time,
            "finishedTime": time,
            "applicationState": State.REJECTED,
            "rejectedMessage": event.text,
            "stateLog": [{"time": time, "applicationState": State.REJECTED}],
            "resourceHistory": {},
        }
    )


def allocation(ask: Ask) -> Fields | None:
    """A gang's holds stand where YuniKorn has placeholder pods, and are shown as those."""
    binding = ask.binding
    if binding is None or ask.app is None or not (ask.state is AskState.BOUND or ask.hold):
        return None
    return _common(ask) | if_set(
        allocationTime=nanoseconds(binding.bind_time),
        allocationDelay=nanoseconds(max(binding.bind_time - ask.created, 0)),
        nodeId=binding.node.name,
        preempted=ask.evicted,
    )


def foreign_allocation(ask: Ask) -> Fields | None:
    if ask.binding is None or ask.app is not None:
        return None
    return _common(ask) | if_set(
        allocationTime=nanoseconds(ask.binding.bind_time), nodeId=ask.binding.node.name
    )


def _request(s: Scheduler, ask: Ask, now: float, said: dict[Blocker, str]) -> Fields | None:
    if ask.state is not AskState.WAITING:
        return None
    blocker = s.pending.reporter.blocker_of(ask)
    if blocker and blocker not in said:
        said[blocker] = waits.of_ask(s, ask).sentence
    sentence = said[blocker] if blocker else ""
    return _common(ask) | if_set(
        requiredNodeId=ask.shape.spec.required_node,
        schedulingAttempted=bool(sentence),
        allocationLog=sentence
        and [{"message": sentence, "lastOccurrence": nanoseconds(now), "count": 1}],
    )


def _common(ask: Ask) -> Fields:
    tags = {f"kubernetes.io/label/{name}": value for name, value in ask.labels.values.items()}
    meta = if_set(namespace=ask.labels.namespace, podName=ask.name)
    tags |= {f"kubernetes.io/meta/{name}": value for name, value in meta.items()}
    return if_set(
        allocationKey=ask.key,
        allocationTags=tags,
        requestTime=nanoseconds(ask.created),
        resource=resource(dict(ask.shape.requests)),
        priority=str(ask.priority),
        applicationId=ask.app and (ask.app.counts_as or ask.app.id),
        placeholder=ask.placeholder or ask.hold,
        taskGroupName=ask.pod_set,
        originator=ask.originator,
    )


def _summarise(s: Scheduler, apps: Counted, now: float, fields: Fields) -> Sliced[None]:
    pending, allocated, usage = Resource(), Resource(), Usage()
    for app in apps:
        add(pending, (yield from tally_of(s, app)).pending.items())
        add(allocated, app.allocated.items())
        usage.add((yield from usage_until(now, app.usage, app.asks.values())))
    app, state, members = min(apps, key=lambda each: each.created), state_of(apps), set(apps)
    history = next(each.history for each in apps if each.state is state)
    lanes = [lane for each in apps for lane in s.pending.order.lanes_of(each)]
    seconds = {
        kind: resource({name: round(amount) for name, amount in amounts.items()})
        for kind, amounts in usage.by_type.items()
    }
    started = next((time for time, state in history if state is AppState.RUNNING), 0.0)
    reservations = (each for each in s.timeline.of.values() if each.app in members)
    reserved = [node.name for each in reservations for node in each.amounts]
    fields |= {
        "applicationID": app.counts_as or app.id,
        "partition": s.partition.name,
        "queueName": app.queue.path,
        "resourceHistory": if_set(resourceUsage=seconds),
    }
    fields |= if_set(
        usedResource=resource(allocated),
        pendingResource=resource(pending),
        submissionTime=nanoseconds(app.created),
        finishedTime=nanoseconds(finish_time(apps[-1]) if apps[-1].state is state else 0),
        applicationState=state.value,
        user=app.user,
        groups=app.groups,
        stateLog=[
            {"time": nanoseconds(time), "applicationState": state.value} for time, state in history
        ],
        maxRequestPriority=max((lane.priority for lane in lanes), default=0),
        hasReserved=bool(reserved),
        reservations=reserved,
        # The one time that YuniKorn gives in milliseconds.
        startTime=round(started * 1000),
    )
