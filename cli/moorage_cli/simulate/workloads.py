"""Plays the shim and the job controllers for Workloads, through commands and decisions alone."""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from moorage_api.v1 import workloads_pb2 as pb
from moorage_api.v1.topology_pb2 import Topology
from moorage_cli.simulate.replay import Job, Pod, Replay
from moorage_core.engine import commands as cmd
from moorage_core.model import Labels, ShapeSpec, amounts_of
from moorage_core.quota.kueue.flavors import constrained_by
from moorage_shim.workloads.settings import Settings

MAX_MEMBERS = 100_000


@dataclass(slots=True)
class Member:
    """A pod that a Workload has yet to run to its end. It exists only during an admission."""

    name: str
    pod_set: str
    created: float
    runtime: float
    movable: bool | None = None


@dataclass(slots=True)
class Submission:
    name: str
    workload: pb.Workload
    members: list[Member]


@dataclass(slots=True)
class _Stored:
    workload: pb.Workload
    job: Job
    members: dict[str, Member] = field(default_factory=dict)
    waits_for: str = ""
    has_run: bool = False
    unsent: bool = False


class Workloads:
    def __init__(self, replay: Replay, policy: str | None) -> None:
        self.flavors: dict[str, pb.Flavor] = {}
        self.topologies: dict[str, Topology] = {}
        self._replay = replay
        self._policy = policy
        self._settings = pb.AdmissionSettings()
        self._queues: dict[str, pb.ClusterQueue] = {}
        self._stored: dict[str, _Stored] = {}
        replay.on_workload = self._decided
        replay.on_finish = self._pod_finished

    def send(self, message: pb.WorkloadCommand) -> None:
        """Passes on an object of a file or a snapshot."""
        message = deepcopy(message)  # The next replay starts from the original too.
        match message.WhichOneof("command"):
            case "put_flavor":
                self.flavors[message.put_flavor.name] = message.put_flavor
            case "put_topology":
                self.topologies[message.put_topology.name] = message.put_topology
            case "put_cluster_queue":
                queue = self._queues[message.put_cluster_queue.name] = message.put_cluster_queue
                if self._policy:
                    queue.strict_fifo = self._policy == "strict"
                    queue.best_effort = self._policy == "best-effort"
                    queue.balanced = self._policy == "balanced"
            case "settings":
                message.settings.usage_report_interval = 0
                self._settings = message.settings
            case "put_workload":
                self._store(message.application, deepcopy(message.put_workload))
            case "remove_workload":
                self._stored.pop(message.remove_workload, None)
        self._replay.send(cmd.WorkloadCommand(message))

    def configure(self, settings: Settings) -> None:
        """In the place of a snapshot's fair sharing. Its other settings stay."""
        changed = pb.AdmissionSettings(
            excluded_resource_prefixes=settings.excluded_resource_prefixes,
            fair_strategies=settings.fair_strategies,
            admission_fair_sharing=settings.admission_fair_sharing,
        )
        self._settings.ClearField("fair_strategies")
        self._settings.ClearField("admission_fair_sharing")
        changed.MergeFrom(self._settings)
        self.send(pb.WorkloadCommand(settings=changed))

    def job(self, name: str) -> Job | None:
        return self._stored[name].job if name in self._stored else None

    def resume(self, assumed_runtime: float) -> None:
        """Carries on where a snapshot found the Workloads. Call it once its pods are known."""
        for stored in self._stored.values():
            workload = stored.workload
            if workload.finished:
                continue
            stored.members = {m.name: m for m in self._members_of(workload, assumed_runtime)}
            if workload.HasField("admission") and workload.active:
                (self._give_up if workload.evicted else self._start)(stored)

    def expect(self, submissions: Iterable[Submission]) -> None:
        for each in submissions:
            self._exclude(each.workload)
            self._replay.at(each.workload.queue_time, partial(self._submit, each))

    def never_admitted(self) -> Iterator[tuple[str, str]]:
        """The pods that waiting Workloads would have had, each with the cause."""
        for name, stored in self._stored.items():
            workload = stored.workload
            if stored.job.unfinished or (workload.active and workload.HasField("admission")):
                continue
            why = self._replay.refusal(name) or workload.blocked or stored.waits_for
            why = why if workload.active else "it is deactivated"
            cause = f"its Workload was not admitted{' again' if stored.has_run else ''}"
            for member in stored.members:
                yield member, f"{cause}: {why}" if why else cause

    def _exclude(self, workload: pb.Workload) -> None:
        """As the shim does: an excluded resource takes no quota, unless its queue covers it."""
        prefixes = tuple(self._settings.excluded_resource_prefixes)
        if prefixes and (queue := self._queues.get(workload.cluster_queue)):
            covered = {name for each in queue.resource_groups for name in each.covered_resources}
            for pods in workload.pod_sets:
                for name in set(pods.requests) - covered:
                    if name.startswith(prefixes):
                        pods.excluded_requests[name] = pods.requests.pop(name)

    def _store(self, name: str, workload: pb.Workload) -> _Stored:
        queue = workload.admission.cluster_queue or workload.cluster_queue
        self._stored[name] = _Stored(workload, Job(None, queue, name))
        return self._stored[name]

    def _submit(self, submission: Submission) -> None:
        stored = self._store(submission.name, submission.workload)
        stored.members = {member.name: member for member in submission.members}
        self._put(stored)

    def _members_of(self, workload: pb.Workload, assumed_runtime: float) -> Iterator[Member]:
        queue = self._queues.get(workload.cluster_queue, pb.ClusterQueue())
        runtime = workload.max_runtime or queue.default_max_runtime or assumed_runtime
        created = workload.queue_time or self._replay.now
        for each in workload.pod_sets:
            for index in range(min(each.count - each.reclaimable, MAX_MEMBERS)):
                name = f"{workload.namespace}/{workload.name}-{each.name}-{index}"
                yield Member(name, each.name, created, runtime)

    def _decided(self, decision: pb.WorkloadDecision) -> None:
        if (stored := self._stored.get(decision.application)) is None:
            return
        match decision.WhichOneof("decision"):
            case "admitted":
                stored.workload.admission.CopyFrom(decision.admitted.admission)
                stored.workload.answered, stored.waits_for = decision.admitted.revision, ""
                self._start(stored)
            case "reassigned" if stored.workload.HasField("admission"):
                moved = {each.name: each.topology for each in decision.reassigned.pod_sets}
                for each in stored.workload.admission.pod_sets:
                    if each.name in moved and moved[each.name].domains:
                        each.topology.CopyFrom(moved[each.name])
                self._put(stored)
            case "waiting":
                stored.waits_for = decision.waiting.message
            case "preempted" if decision.preempted.cause == pb.PREEMPTION_CAUSE_RUNTIME_CAP:
                for pod in list(stored.job.pods.values()):
                    self._replay.cut_short(pod)
                if decision.application in self._stored:  # some of its pods never ran
                    stored.workload.active = False
                    self._give_up(stored)
            case "preempted":
                if decision.preempted.cause == pb.PREEMPTION_CAUSE_MOVED:
                    for pod in stored.job.pods.values():
                        self._replay.count_move(pod)
                stored.workload.evicted, stored.workload.evicted_time = True, self._replay.now
                self._put(stored)
                self._give_up(stored)

    def _start(self, stored: _Stored) -> None:
        """Its pods come, unless they are there, and need no time to become ready."""
        stored.workload.pods_ready = stored.has_run = True
        self._put(stored)
        if not stored.job.unfinished:
            self._replay.expect(list(self._pods_of(stored)))

    def _give_up(self, stored: _Stored) -> None:
        """The pods go, and then the admission. It queues again in its old place."""
        self._replay.suspend(stored.job)
        stored.has_run = True
        for name in ("admission", "evicted", "evicted_time", "pods_ready"):
            stored.workload.ClearField(name)
        self._put(stored)

    def _pod_finished(self, pod: Pod) -> None:
        if (stored := self._stored.get(pod.job.name)) is None or stored.job is not pod.job:
            return
        if not pod.job.unfinished:
            stored.workload.finished = True
            self._put(stored)
            self.send(pb.WorkloadCommand(application=pod.job.name, remove_workload=pod.job.name))
        elif not pod.ask.terminating:
            stored.members.pop(pod.name, None)
            for each in stored.workload.pod_sets:
                if each.name == pod.ask.pod_set and each.reclaimable < each.count:
                    each.reclaimable += 1  # Its quota is free, and it does not run again.
                    stored.unsent = True
            self._replay.at(self._replay.now, partial(self._put_if_unsent, stored))

    def _put_if_unsent(self, stored: _Stored) -> None:
        """Pods that end together cost one put."""
        if stored.unsent:
            self._put(stored)

    def _put(self, stored: _Stored) -> None:
        stored.unsent = False
        stored.workload.revision += 1
        message = pb.WorkloadCommand(application=stored.job.name, put_workload=stored.workload)
        self._replay.send(cmd.WorkloadCommand(message))

    def _pods_of(self, stored: _Stored) -> Iterator[Pod]:
        workload, job = stored.workload, stored.job
        given = {each.name: each for each in workload.admission.pod_sets}
        for each in workload.pod_sets:
            if (assigned := given.get(each.name)) is None:
                continue
            names = sorted(self.flavors.keys() & assigned.flavors.values())
            constraints = constrained_by([self.flavors[name] for name in names], each.constraints)
            requests = amounts_of({**each.requests, **each.excluded_requests, "pods": 1})
            shape, labels = (
                ShapeSpec(requests, constraints),
                Labels.of(workload.namespace, each.labels),
            )
            members = (one for one in stored.members.values() if one.pod_set == each.name)
            for member in islice(
                members, max(min(assigned.count, each.count - each.reclaimable), 0)
            ):
                ask = cmd.PutAsk(
                    f"{job.name}/{member.name}/{workload.revision}",
                    job.name,
                    shape,
                    priority=workload.priority,
                    created=member.created,
                    labels=labels,
                    pod_set=each.name,
                    movable=member.movable,
                )
                yield Pod(member.name, ask, member.runtime, job)
