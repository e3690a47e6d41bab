"""Starts a replay from a snapshot, and plays the owners of its Workloads."""

from math import inf

from moorage_api.errors import MoorageError
from moorage_api.v1 import workloads_pb2 as pb
from moorage_cli.simulate.replay import Job, Pod, Replay
from moorage_cli.simulate.snapshot_file import Snapshot
from moorage_core.engine import commands as cmd
from moorage_core.model import Labels, ShapeSpec, amounts_of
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
        replay.send(cmd.EndSnapshot())

    def _note(self, message: pb.WorkloadCommand) -> None:
        if message.HasField("put_workload"):
            self._workloads[message.application] = message.put_workload

    def _pod(self, ask: cmd.PutAsk) -> Pod:
        partition = self._replay.scheduler.partition
        app, known = partition.applications.get(ask.application), partition.asks.get(ask.key)
        if ask.application not in self._jobs:
            self._jobs[ask.application] = Job(None, app.queue.path if app else "", ask.application)
        if ask.terminating:
            runtime = self._replay.now - (ask.bind_time or self._replay.now)
        elif app is None:
            runtime = inf
        else:
            runtime = (known.max_runtime if known else ask.max_runtime) or self._assumed
        name = f"{ask.labels.namespace}/{ask.name}" if ask.name else ask.key
        return Pod(name, ask, runtime, self._jobs[ask.application])

    def _decided(self, decision: pb.WorkloadDecision) -> None:
        name = decision.application
        workload = self._workloads.get(name)
        if workload is None:
            return
        if decision.HasField("admitted"):
            workload.admission.CopyFrom(decision.admitted.admission)
            workload.answered, workload.evicted = decision.admitted.revision, False
            self._put(name, workload)
            self._replay.expect(self._pods_of(name, workload))
        elif decision.HasField("preempted"):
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

    def _pods_of(self, name: str, workload: pb.Workload) -> list[Pod]:
        counts = {each.name: each.count for each in workload.admission.pod_sets}
        return [
            self._pod(
                cmd.PutAsk(
                    f"{name}/{each.name}/{index}/{workload.revision}",
                    name,
                    ShapeSpec(amounts_of(each.requests), each.constraints.SerializeToString()),
                    created=workload.queue_time or self._replay.now,
                    labels=Labels.of(workload.namespace, each.labels),
                    name=f"{workload.name}-{each.name}-{index}",
                    pod_set=each.name,
                    max_runtime=workload.max_runtime,
                )
            )
            for each in workload.pod_sets
            for index in range(counts.get(each.name, 0))
        ]
