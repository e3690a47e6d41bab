"""Starts a replay from a snapshot, and plays the owners of its Workloads."""

from collections.abc import Iterator
from copy import deepcopy
from math import inf

from moorage_api.errors import MoorageError
from moorage_api.v1 import workloads_pb2 as pb
from moorage_cli.simulate.replay import Job, Pod, Replay
from moorage_cli.simulate.snapshot_file import Snapshot
from moorage_core.engine import commands as cmd
from moorage_core.engine.views import workloads
from moorage_core.model import Labels, ShapeSpec, amounts_of
from moorage_core.policy.quota.flavors import constrained_by
from moorage_core.server.duplex import BadItem
from moorage_core.server.stream.decode import Decoder


class Cluster:
    """A pod runs until its declared limit, else for `assumed` seconds, else for ever."""

    def __init__(self, replay: Replay, assumed: float | None) -> None:
        self._replay = replay
        self._assumed = assumed or inf
        self._jobs: dict[str, Job] = {}
        self._workloads: dict[str, pb.Workload] = {}
        replay.on_workload = self._decided
        replay.on_job_idle = self._job_is_idle

    def load(self, snapshot: Snapshot) -> None:
        replay, decoder = self._replay, Decoder(cmd.DEFAULT_PARTITION)
        asks: dict[str, cmd.PutAsk] = {}
        replay.send(cmd.BeginSnapshot())
        for number, message in enumerate(snapshot.commands, 1):
            try:
                command = None if message.HasField("set_config") else decoder.decode(message, False)
            except BadItem as error:
                raise MoorageError(f"command {number} of the snapshot: {error}") from None
            if isinstance(command, cmd.PutAsk):
                asks[command.key] = command
            elif isinstance(command, cmd.ReleaseAsk):
                asks.pop(command.key, None)
            elif isinstance(command, cmd.WorkloadCommand):
                self._note(command.message)
            if command is not None:
                replay.send(command)
        for ask in asks.values():
            replay.adopt(self._pod(ask))
        for name, workload in self._workloads.items():
            if workload.HasField("admission") and workload.active and not workload.finished:
                (self._give_up if workload.evicted else self._start)(name, workload)
        replay.send(cmd.EndSnapshot())

    def never_admitted(self) -> Iterator[tuple[str, str]]:
        """The pods that waiting Workloads would have had, each with the cause."""
        for name, each in self._replay.scheduler.admission.workloads.items():
            if workloads.unadmitted(self._replay.scheduler, each.app) and not self._has_pods(name):
                blocker = workloads.blocker_of(each)
                again = " again" if name in self._jobs else ""
                cause = f"its Workload was not admitted{again}"
                cause += f": {blocker.detail}" if blocker else ""
                for pod_set, count in zip(each.spec.pod_sets, each.counts(), strict=True):
                    for index in range(count):
                        yield f"{each.title}-{pod_set.name}-{index}", cause

    def _has_pods(self, name: str) -> bool:
        return name in self._jobs and self._jobs[name].unfinished > 0

    def _note(self, message: pb.WorkloadCommand) -> None:
        if message.HasField("put_workload"):
            # A copy: the engine keeps the original, and the next replay starts from it too.
            self._workloads[message.application] = deepcopy(message.put_workload)

    def _pod(self, ask: cmd.PutAsk) -> Pod:
        partition = self._replay.scheduler.partition
        app, known = partition.applications.get(ask.application), partition.asks.get(ask.key)
        job = Job(None, app.queue.path if app else "", ask.application)
        if app is not None and app.steward is not None:  # only a gang's pods wait together
            job = self._jobs.setdefault(app.id, job)
        if ask.terminating:
            runtime = self._replay.now - (ask.bind_time or self._replay.now)
        elif app is None:
            runtime = inf
        else:
            runtime = (known.max_runtime if known else app.max_runtime) or self._assumed
        name = f"{ask.labels.namespace}/{ask.name}" if ask.name else ask.key
        return Pod(name, ask, runtime, job)

    def _decided(self, decision: pb.WorkloadDecision) -> None:
        name = decision.application
        workload = self._workloads.get(name)
        if workload is None:
            return
        if decision.HasField("admitted"):
            workload.admission.CopyFrom(decision.admitted.admission)
            workload.answered, workload.evicted = decision.admitted.revision, False
            self._start(name, workload)
        elif decision.HasField("preempted"):
            self._give_up(name, workload)

    def _start(self, name: str, workload: pb.Workload) -> None:
        """Its pods come, unless they are there, and need no time to become ready."""
        workload.pods_ready = True
        self._put(name, workload)
        if not self._has_pods(name):
            self._replay.expect([self._pod(ask) for ask in self._asks_of(name, workload)])

    def _give_up(self, name: str, workload: pb.Workload) -> None:
        if name in self._jobs:
            self._replay.suspend(self._jobs[name])
        workload.ClearField("admission")
        self._put(name, workload)

    def _job_is_idle(self, job: Job) -> None:
        if (workload := self._workloads.get(job.name)) is not None:
            workload.finished = True
            self._put(job.name, workload)

    def _put(self, name: str, workload: pb.Workload) -> None:
        workload.revision += 1
        message = pb.WorkloadCommand(application=name, put_workload=workload)
        self._replay.send(cmd.WorkloadCommand(message))

    def _asks_of(self, name: str, workload: pb.Workload) -> Iterator[cmd.PutAsk]:
        known = self._replay.scheduler.admission.queues.flavors
        given = {each.name: each for each in workload.admission.pod_sets}
        for each in workload.pod_sets:
            if (assigned := given.get(each.name)) is None:
                continue
            flavors = [known[f] for f in sorted(set(assigned.flavors.values())) if f in known]
            requests = amounts_of({**each.requests, "pods": 1})
            shape = ShapeSpec(requests, constrained_by(flavors, each.constraints))
            for index in range(min(assigned.count, each.count - each.reclaimable)):
                yield cmd.PutAsk(
                    f"{name}/{each.name}/{index}/{workload.revision}",
                    name,
                    shape,
                    created=workload.queue_time or self._replay.now,
                    labels=Labels.of(workload.namespace, each.labels),
                    name=f"{workload.name}-{each.name}-{index}",
                    pod_set=each.name,
                )
