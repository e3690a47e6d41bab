"""Starts a replay from a snapshot."""

from copy import deepcopy
from math import inf

from moorage_api.errors import MoorageError
from moorage_api.v1.devices_pb2 import DeviceAllocation, DeviceObject
from moorage_cli.simulate.replay import Job, Pod, Replay
from moorage_cli.simulate.snapshot_file import Snapshot
from moorage_cli.simulate.workloads import Workloads
from moorage_core.engine import commands as cmd
from moorage_core.server.duplex import BadItem
from moorage_core.server.stream.decode import Decoder


class Cluster:
    """A pod runs until its declared limit, else for `assumed` seconds, else for ever."""

    def __init__(self, replay: Replay, workloads: Workloads, assumed: float | None) -> None:
        self._replay = replay
        self._workloads = workloads
        self._assumed = assumed or inf
        self._gangs: dict[str, Job | None] = {}
        self._asks: dict[str, cmd.PutAsk] = {}
        self._allocations: dict[str, DeviceAllocation] = {}
        self._claims_of: dict[str, set[str]] = {}
        replay.on_stop = self._deallocate

    def load(self, snapshot: Snapshot) -> None:
        """Nothing is scheduled until `start`, so its queues can still be changed."""
        decoder = Decoder(cmd.DEFAULT_PARTITION)
        self._replay.send(cmd.BeginSnapshot())
        for number, message in enumerate(snapshot.commands, 1):
            try:
                command = None if message.HasField("set_config") else decoder.decode(message, False)
            except BadItem as error:
                raise MoorageError(f"command {number} of the snapshot: {error}") from None
            if isinstance(command, cmd.PutAsk):
                self._asks[command.key] = command
            elif isinstance(command, cmd.ReleaseAsk):
                self._asks.pop(command.key, None)
            elif isinstance(command, cmd.AddApplication) and command.gang:
                self._gangs[command.application] = None
            elif isinstance(command, cmd.PutDeviceObject):
                self._note(command.message.allocation)
            if isinstance(command, cmd.WorkloadCommand):
                self._workloads.send(command.message)
            elif command is not None:
                self._replay.send(command)

    def start(self) -> None:
        for ask in self._asks.values():
            self._replay.adopt(self._pod(ask))
        self._workloads.resume(self._assumed)
        self._replay.send(cmd.EndSnapshot())

    def _note(self, allocation: DeviceAllocation) -> None:
        self._allocations[allocation.key] = deepcopy(allocation)
        for pod in allocation.reserved_for:
            self._claims_of.setdefault(pod, set()).add(allocation.key)

    def _deallocate(self, pod: str) -> None:
        """As the controller does: a claim's devices are free once its last pod has gone."""
        for key in sorted(self._claims_of.pop(pod, ())):
            allocation = self._allocations[key]
            allocation.reserved_for[:] = [each for each in allocation.reserved_for if each != pod]
            change = DeviceObject(allocation=allocation, removed=not allocation.reserved_for)
            self._replay.send(cmd.PutDeviceObject(change))

    def _pod(self, ask: cmd.PutAsk) -> Pod:
        partition = self._replay.scheduler.partition
        app, known = partition.applications.get(ask.application), partition.asks.get(ask.key)
        job = self._workloads.job(ask.application)
        job = job or Job(None, app.queue.path if app else "", ask.application)
        if ask.application in self._gangs:  # only a gang's pods wait together
            job = self._gangs[ask.application] = self._gangs[ask.application] or job
        if ask.terminating:
            runtime = self._replay.now - (ask.bind_time or self._replay.now)
        elif app is None:
            runtime = inf
        else:
            runtime = (known.max_runtime if known else app.max_runtime) or self._assumed
        name = f"{ask.labels.namespace}/{ask.name}" if ask.name else ask.key
        return Pod(name, ask, runtime, job)
