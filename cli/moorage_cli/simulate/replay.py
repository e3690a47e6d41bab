"""Plays the cluster's part: pods arrive, run where the engine binds them, and end."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from heapq import heappop, heappush
from itertools import count
from math import inf

from msgspec import structs

from moorage_api.v1 import workloads_pb2
from moorage_cli.simulate.gpus import names_in
from moorage_core.config import Config, PartitionConfig
from moorage_core.engine import Engine, Scheduler
from moorage_core.engine import commands as cmd
from moorage_core.model import Amounts, AskState
from moorage_core.model.decisions import (
    Bound,
    Decision,
    Evict,
    EvictionCause,
    Rejected,
    Released,
    Subject,
    WorkloadDecision,
)
from moorage_core.pending.sentences import sentence

# The engine reads a time of zero as "now", and traces begin at zero.
TRACE_EPOCH = 1_000_000.0
_PATIENCE = 86_400.0

Usage = dict[str, dict[str, float]]  # resource-seconds by instance type


@dataclass(slots=True, eq=False)
class Pod:
    name: str
    ask: cmd.PutAsk
    runtime: float  # infinite if nothing says when it ends
    job: "Job"
    run: "Run | None" = None


@dataclass(slots=True, eq=False)
class Job:
    """A gang, or a lone pod."""

    application: cmd.AddApplication | None  # None if a snapshot has made it already
    label: str  # of its queue, in the report
    name: str = ""
    pods: dict[str, Pod] = field(default_factory=dict)  # the latest of each name
    size: int = 0  # the most pods that it had at once
    unfinished: int = 0
    submitted: bool = False


@dataclass(slots=True)
class Run:
    pod: Pod
    node: str
    start: float
    requests: Amounts  # with its devices
    end: float = inf
    evicted: bool = False
    moved: bool = False  # evicted by consolidation
    devices: tuple[str, ...] = ()
    capped: bool = False  # stopped for a run-time limit, and not run again


@dataclass(slots=True)
class Outcome:
    """Times are the engine's: `origin` is what the report calls zero."""

    origin: float
    begin: float  # when the first pod came: a trace's clock need not start at zero
    end: float
    capacities: dict[str, dict[str, float]]
    runs: list[Run]
    never_ran: dict[str, str]  # the cause for each pod
    usage: Usage
    domains: dict[str, dict[str, object]] = field(default_factory=dict)  # by level and node


class Replay:
    def __init__(self, partition: PartitionConfig, origin: float) -> None:
        self.engine = Engine(Config((partition,)))
        self.now = self._origin = origin
        self._pods: dict[str, Pod] = {}
        self._events: list[tuple[float, bool, int, Callable[[], None]]] = []
        self._serials = count()
        self._runs: list[Run] = []
        self._adopted = False
        self._refused: dict[str, str] = {}  # by application or ask
        self._progress: Callable[[], None] = lambda: None
        self.on_workload: Callable[[workloads_pb2.WorkloadDecision], None] = lambda _: None
        self.on_stop: Callable[[str], None] = lambda _: None
        self.on_finish: Callable[[Pod], None] = lambda _: None

    @property
    def scheduler(self) -> Scheduler:
        return self.engine.partitions[cmd.DEFAULT_PARTITION]

    @property
    def pods_known(self) -> int:
        return len(self._pods)

    def send(self, command: cmd.Command) -> None:
        self.engine.apply(command, self.now)

    def refusal(self, application: str) -> str:
        """Why the engine refused it, as far as its decisions have been read."""
        return self._refused.get(application, "")

    def at(self, moment: float, event: Callable[[], None], *, ending: bool = False) -> None:
        """At one moment, pods end before anything arrives."""
        heappush(self._events, (max(moment, self.now), not ending, next(self._serials), event))

    def expect(self, pods: Iterable[Pod]) -> None:
        """These arrive at their creation times."""
        for pod in pods:
            self._know(pod)
            self.at(pod.ask.created, partial(self._arrive, pod))

    def adopt(self, pod: Pod) -> None:
        """A pod that the engine has been told of already, running or waiting."""
        self._know(pod)
        self._adopted = pod.job.submitted = True
        if pod.ask.node:
            self._start(pod, pod.ask.node, pod.ask.bind_time or self.now)

    def suspend(self, job: Job) -> None:
        """Its owner takes all of its pods away."""
        for pod in job.pods.values():
            if pod.run is not None:
                self._stop(pod).evicted = True
            self.send(cmd.ReleaseAsk(pod.ask.key))
            self._pods.pop(pod.ask.key, None)
        job.unfinished = 0

    def cut_short(self, pod: Pod) -> None:
        """It has passed a run-time limit that its queue enforces."""
        if pod.run is not None:
            pod.run.capped = True
            self._finish(pod.run)

    def count_move(self, pod: Pod) -> None:
        if pod.run is not None:
            pod.run.moved = True

    def run(self, progress: Callable[[], None] = lambda: None) -> Outcome:
        """`progress` is called as each pod ends."""
        self._progress = progress
        self._settle()
        begin = end = self._events[0][0] if self._events and not self._adopted else self.now
        while (moment := self._next_moment(begin)) < inf:
            self.now = max(self.now, moment)
            while self._events and self._events[0][0] <= self.now:
                _, arrives, _, event = heappop(self._events)
                event()
                end = self.now if arrives else end  # a run that was stopped has left its ending
            self._settle()
        ends = (run.end for run in self._runs if run.end < inf)
        return self._outcome(begin, max(end, *ends, begin))

    def _know(self, pod: Pod) -> None:
        self._pods[pod.ask.key] = pod
        pod.job.pods[pod.name] = pod
        pod.job.unfinished += 1
        pod.job.size = max(pod.job.size, pod.job.unfinished)

    def _next_moment(self, begin: float) -> float:
        deadline = self.engine.next_deadline()
        if self._events:
            return min(self._events[0][0], inf if deadline is None else deadline)
        # With nothing left to arrive or end, a timer may still start a preemption; not for ever.
        quiet_since = self._runs[-1].start if self._runs else begin
        if deadline and deadline >= quiet_since + _PATIENCE:  # for maintenance, a cap or a budget
            s = self.scheduler
            dates = (*s.timeline.windows.starts_and_ends[1], *s.cluster.ends.times().tolist())
            spent = filter(None, (lane.queue.spent for lane in s.pending.order.lanes()))
            dates += tuple(each.returns for each in spent)
            quiet_since = min(max(dates, default=0.0), quiet_since + 366 * _PATIENCE)
        return deadline if deadline and deadline < quiet_since + _PATIENCE else inf

    def _settle(self) -> None:
        while True:
            while self.engine.run(self.now, 10_000):
                pass
            decisions = self.engine.drain()
            if not decisions:
                return
            for decision in decisions:
                self._obey(decision)

    def _obey(self, decision: Decision) -> None:
        if isinstance(decision, Bound | Evict) and decision.key not in self._pods:
            return  # its job was suspended by an earlier decision of the same batch
        if isinstance(decision, Bound):
            run = self._start(self._pods[decision.key], decision.binding.node.name, self.now)
            run.devices = names_in(decision.binding)
        elif isinstance(decision, Evict) and decision.cause is EvictionCause.RUNTIME_CAP:
            self.cut_short(self._pods[decision.key])
        elif isinstance(decision, Evict):
            if decision.cause is EvictionCause.MOVED:
                self.count_move(self._pods[decision.key])
            self._evict(self._pods[decision.key])
        elif isinstance(decision, WorkloadDecision):
            self.on_workload(decision.message)
        elif isinstance(decision, Released):
            self._refused[decision.key] = decision.message
        elif isinstance(decision, Rejected) and decision.subject is not Subject.NODE:
            self._refused[decision.id] = self._refused.get(decision.application, decision.cause)

    def _arrive(self, pod: Pod) -> None:
        if not pod.job.submitted and pod.job.application is not None:
            pod.job.submitted = True
            self.send(pod.job.application)
        if pod.ask.key in self._pods:
            self.send(pod.ask)

    def _start(self, pod: Pod, node: str, moment: float) -> Run:
        known = self.scheduler.partition.asks.get(pod.ask.key)
        pod.run = Run(pod, node, moment, (known.shape if known else pod.ask.shape).requests)
        self._runs.append(pod.run)
        if pod.runtime < inf:
            self.at(moment + pod.runtime, partial(self._finish, pod.run), ending=True)
        return pod.run

    def _stop(self, pod: Pod) -> Run:
        run, pod.run = pod.run, None
        assert run is not None
        run.end = self.now
        self.on_stop(pod.ask.key)
        self.send(cmd.ReleaseAsk(pod.ask.key))
        return run

    def _finish(self, run: Run) -> None:
        pod = run.pod
        if pod.run is not run:
            return  # It was evicted.
        self._stop(pod)
        pod.job.unfinished -= 1
        if not pod.job.unfinished and pod.job.application is not None:
            self.send(cmd.RemoveApplication(pod.job.application.application))
        self.on_finish(pod)
        self._progress()

    def _evict(self, pod: Pod) -> None:
        """It stops at once, and starts again from nothing, in its old place in line."""
        if pod.run is None:
            return
        self._stop(pod).evicted = True
        pod.ask = structs.replace(pod.ask, node="", bind_time=0.0, nominated_node="")
        job = pod.job.application
        if job is not None and job.gang is not None:  # members that have finished do not return
            gang = structs.replace(job.gang, min_members=pod.job.unfinished)
            self.send(cmd.UpdateApplication(job.application, gang=gang))
        self.at(self.now, partial(self._arrive, pod))

    def _usage(self, end: float) -> Usage:
        """What a snapshot's pods had used before the replay is no part of it."""
        usage: Usage = {}
        nodes = self.scheduler.partition.nodes_by_name
        for run in self._runs:
            seconds = min(run.end, end) - max(run.start, self._origin)
            if run.pod.ask.application and run.node in nodes and seconds > 0:
                used = usage.setdefault(nodes[run.node].instance_type, {})
                for name, amount in run.requests:
                    used[name] = used.get(name, 0) + amount * seconds
        return usage

    def _outcome(self, begin: float, end: float) -> Outcome:
        usage = self._usage(end)
        capacities = {node.name: node.capacity for node in self.scheduler.partition.nodes.values()}
        never_ran = dict(self._left_waiting())
        return Outcome(self._origin, begin, end, capacities, self._runs, never_ran, usage)

    def _left_waiting(self) -> Iterator[tuple[str, str]]:
        s = self.scheduler
        for key, pod in self._pods.items():
            ask = s.partition.asks.get(key)
            if key in self._refused:
                yield pod.name, self._refused[key]
            elif ask is not None and ask.state is AskState.WAITING:
                blocker = s.pending.reporter.blocker_of(ask)
                cause = sentence(s.cluster.nodes, ask, blocker) if blocker else ""
                yield pod.name, cause or "it was still waiting"
