"""The recent past, as a ring of small records that hold no part of the engine alive."""

from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from enum import StrEnum
from functools import lru_cache
from itertools import count, islice
from typing import Any

from msgspec import Struct

from moorage_api.v1 import query_pb2 as pb
from moorage_api.v1.workloads_pb2 import PREEMPTION_CAUSE_RUNTIME_CAP
from moorage_core.engine import Engine, commands
from moorage_core.model import Amounts, Ask, AskState, amounts_of, decisions

MAX_EVENTS = 50_000
MAX_REJECTED = 1000
MAX_TEXT = 1000


class Kind(StrEnum):
    BOUND = "bound"
    WAITING = "waiting"
    RELEASED = "released"
    WITHDRAWN = "withdrawn"
    EVICTED = "evicted"
    WARNED = "warned"
    NOMINATED = "nominated"
    STATE = "state"
    REJECTED = "rejected"
    NODE_ADDED = "node-added"
    NODE_REMOVED = "node-removed"
    CONFIG = "config"
    WORKLOAD = "workload"


# Looking a member up on its enum is slow, and these are on the path of every pod.
_BOUND, _STATE = Kind.BOUND, Kind.STATE


class Event(Struct, frozen=True, gc=False):
    """Sentences are made when an event is read: most never are."""

    time: float
    partition: str
    kind: Kind
    application: str = ""
    key: str = ""
    pod: str = ""
    node: str = ""
    requests: Amounts = ()
    # A state, a typed cause, or the kind of thing that was rejected.
    detail: str = ""
    text: str = ""


_SENTENCES = {
    Kind.BOUND: "{pod} was placed on {node}",
    Kind.WAITING: "{pod} waits",
    Kind.RELEASED: "{pod} was released",
    Kind.WITHDRAWN: "{pod} was withdrawn before it ran",
    Kind.EVICTED: "{pod} was told to leave {node}",
    Kind.WARNED: "{pod} was warned",
    Kind.NOMINATED: "Room on {node} is being freed for {pod}",
    Kind.STATE: "{detail}",
    Kind.REJECTED: "The {detail} {key} was refused",
    Kind.NODE_ADDED: "Node {node} was added",
    Kind.NODE_REMOVED: "Node {node} was removed",
    Kind.WORKLOAD: "{detail}",
    Kind.CONFIG: "A queue file came into force",
}


# YuniKorn's words for these would tell of a success, whatever has happened.
_STATE_TEXTS = {"Completing": "No pod is left", "Completed": "Ended"}


def state_text(state: str) -> str:
    return _STATE_TEXTS.get(state, str(state))


def sentence(event: Event) -> str:
    detail = state_text(event.detail) if event.kind is Kind.STATE else event.detail
    lead = _SENTENCES[event.kind].format(
        pod=event.pod or event.key, key=event.key, node=event.node, detail=detail
    )
    return f"{lead}: {event.text}" if event.text else lead


def event_info(number: int, event: Event) -> pb.EventInfo:
    subject = {"application": event.application, "pod": event.pod, "node": event.node}
    facts: dict[str, Any] = {"id": number, "time": event.time, "kind": event.kind, **subject}
    return pb.EventInfo(message=sentence(event), **facts)


def pod_name(ask: Ask) -> str:
    """`namespace/name`, or the key for a client that gives no names."""
    namespace = ask.labels.namespace
    return f"{namespace}/{ask.name}" if namespace and ask.name else ask.name or ask.key


@lru_cache(maxsize=256)
def _shared(amounts: Amounts) -> Amounts:
    return amounts


class History:
    """Events are numbered from 0. Those from `first` up to, but not including, `next` are kept."""

    def __init__(self, engine: Engine, size: int = MAX_EVENTS) -> None:
        self.next = 0
        self.rejected: OrderedDict[tuple[str, str], Event] = OrderedDict()
        """Applications that were refused, by partition and ID. The engine keeps none of them."""
        self._engine = engine
        self._events: deque[Event] = deque(maxlen=size)
        self._readers: dict[type, Callable[[Any, float], None]] = {
            decisions.Bound: self._bound,
            decisions.Waiting: self._waiting,
            decisions.Released: self._released,
            decisions.Evict: self._evicted,
            decisions.CapNear: self._warned,
            decisions.Nominated: self._nominated,
            decisions.ApplicationChanged: self._state,
            decisions.Rejected: self._rejected,
            decisions.NodeAccepted: self._node_added,
            decisions.ConfigApplied: self._config,
            decisions.WorkloadDecision: self._workload,
            commands.ReleaseAsk: self._releasing,
            commands.RemoveNode: self._removing_node,
        }

    @property
    def first(self) -> int:
        return self.next - len(self._events)

    def note(self, news: decisions.Decision | commands.Command, now: float) -> None:
        """Takes a decision just after it was made, or a command just before it is carried out."""
        if reader := self._readers.get(type(news)):
            reader(news, now)

    def read(self, start: int, most: int) -> Iterator[tuple[int, Event]]:
        """A copy of up to `most` events with their numbers."""
        start = min(max(start, self.first), self.next)
        skip = start - self.first
        return enumerate(list(islice(self._events, skip, skip + most)), start)

    def backwards(self, size: int = 2000) -> Iterator[Iterable[tuple[int, Event]]]:
        """A copy of all events with their numbers, the newest first, in batches."""
        numbered = zip(count(self.next - 1, -1), reversed(self._events.copy()), strict=False)
        return (islice(numbered, size) for _ in range(0, len(self._events), size))

    def _add(self, event: Event) -> None:
        self._events.append(event)
        self.next += 1

    def _ask(self, partition: str, key: str) -> Ask | None:
        scheduler = self._engine.partitions.get(partition)
        return scheduler.partition.asks.get(key) if scheduler else None

    def _add_for_ask(self, now: float, partition: str, kind: Kind, key: str, **fields: str) -> None:
        ask = self._ask(partition, key)
        if ask is None:
            self._add(Event(now, partition, kind, key=key, requests=(), **fields))
        elif ask.app is not None:
            node = ask.binding.node.name if ask.binding else ""
            fields = {"application": ask.app.id, "pod": pod_name(ask), "node": node} | fields
            self._add(Event(now, partition, kind, key=key, requests=ask.shape.requests, **fields))

    def _bound(self, news: decisions.Bound, now: float) -> None:
        # Spelt out, because it runs once for every allocation.
        key, node = news.key, news.binding.node
        ask = node.asks.get(key) or self._ask(news.partition, key)
        pod, requests = (pod_name(ask), ask.shape.requests) if ask else ("", ())
        self._add(
            Event(now, news.partition, _BOUND, news.application, key, pod, node.name, requests)
        )

    def _waiting(self, news: decisions.Waiting, now: float) -> None:
        """One event stands for all the pods, so that a backlog does not flush the history."""
        others = f" (and {len(news.keys) - 1} more like it)" if len(news.keys) > 1 else ""
        text = news.message[:MAX_TEXT] + others
        for key in news.keys[:1]:
            self._add_for_ask(
                now, news.partition, Kind.WAITING, key, detail=news.reason.name, text=text
            )

    def _released(self, news: decisions.Released, now: float) -> None:
        # A release that the client asked for was noted when it asked.
        if news.cause is not decisions.ReleaseCause.REQUESTED:
            self._add_with_cause(now, Kind.RELEASED, news)

    def _evicted(self, news: decisions.Evict, now: float) -> None:
        self._add_with_cause(now, Kind.EVICTED, news)

    def _warned(self, news: decisions.CapNear, now: float) -> None:
        for key in news.keys[:1]:
            self._add_for_ask(now, news.partition, Kind.WARNED, key, text=news.message)

    def _add_with_cause(
        self, now: float, kind: Kind, news: decisions.Released | decisions.Evict
    ) -> None:
        cause = news.cause.name
        text = news.message[:MAX_TEXT] or cause.lower().replace("_", " ")
        facts = {"application": news.application, "detail": cause, "text": text}
        self._add_for_ask(now, news.partition, kind, news.key, **facts)

    def _nominated(self, news: decisions.Nominated, now: float) -> None:
        if news.node:
            self._add_for_ask(now, news.partition, Kind.NOMINATED, news.key, node=news.node)

    def _releasing(self, command: commands.ReleaseAsk, now: float) -> None:
        if ask := self._ask(command.partition, command.key):
            kind = Kind.WITHDRAWN if ask.state is AskState.WAITING else Kind.RELEASED
            self._add_for_ask(now, command.partition, kind, command.key)

    def _state(self, news: decisions.ApplicationChanged, now: float) -> None:
        if self.rejected:
            self.rejected.pop((news.partition, news.application), None)
        state, text = str(news.state), news.message[:MAX_TEXT]
        self._add(Event(now, news.partition, _STATE, news.application, detail=state, text=text))

    def _workload(self, news: decisions.WorkloadDecision, now: float) -> None:
        which = news.message.WhichOneof("decision") or ""
        if which == "usage":
            return
        text = getattr(getattr(news.message, which), "message", "")[:MAX_TEXT]
        detail, app = which.replace("_", " ").capitalize(), news.message.application
        if which == "preempted" and news.message.preempted.cause == PREEMPTION_CAUSE_RUNTIME_CAP:
            detail = "Deactivated"
        self._add(Event(now, news.partition, Kind.WORKLOAD, app, detail=detail, text=text))

    def _rejected(self, news: decisions.Rejected, now: float) -> None:
        about_application = news.subject is decisions.Subject.APPLICATION
        event = Event(
            now,
            news.partition[:MAX_TEXT],
            Kind.REJECTED,
            (news.id if about_application else news.application)[:MAX_TEXT],
            news.id[:MAX_TEXT],
            detail=news.subject.name.lower(),
            text=news.cause[:MAX_TEXT],
        )
        self._add(event)
        scheduler = self._engine.partitions.get(news.partition)
        # Refusing a duplicate says nothing about the application that has the ID.
        if about_application and scheduler and news.id not in scheduler.partition.applications:
            self.rejected[event.partition, event.application] = event
            if len(self.rejected) > MAX_REJECTED:
                self.rejected.popitem(last=False)

    def _node_added(self, news: decisions.NodeAccepted, now: float) -> None:
        self._add_for_node(now, news.partition, Kind.NODE_ADDED, news.uid)

    def _removing_node(self, command: commands.RemoveNode, now: float) -> None:
        self._add_for_node(now, command.partition, Kind.NODE_REMOVED, command.uid)

    def _add_for_node(self, now: float, partition: str, kind: Kind, uid: str) -> None:
        scheduler = self._engine.partitions.get(partition)
        if node := scheduler and scheduler.partition.nodes.get(uid):
            capacity = _shared(amounts_of(node.capacity))
            self._add(Event(now, partition, kind, node=node.name, requests=capacity))

    def _config(self, news: decisions.ConfigApplied, now: float) -> None:
        self._add(Event(now, news.partition, Kind.CONFIG))
