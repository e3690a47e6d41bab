"""The engine's front door: it routes commands to partitions and gathers their decisions."""

from collections import deque
from collections.abc import Callable, Generator

from moorage_core.config import Config
from moorage_core.engine import commands as cmd
from moorage_core.engine.commands import rejection
from moorage_core.engine.invariants import check_invariants
from moorage_core.engine.scheduler import Scheduler
from moorage_core.model.decisions import ConfigApplied, Decision

INSTANCE_TYPE_LABEL = "node.kubernetes.io/instance-type"


class Engine:
    """The same commands at the same times give the same decisions."""

    def __init__(self, config: Config, instance_type_label: str = INSTANCE_TYPE_LABEL) -> None:
        self.config = config
        self.instance_type_label = instance_type_label
        self.partitions: dict[str, Scheduler] = {}
        # Sees each command before it is carried out, for the history of events.
        self.tap: Callable[[cmd.Command, float], None] | None = None
        self._decisions: list[Decision] = []
        self._configure(config)

    def apply(self, command: cmd.Command, now: float) -> None:
        """Bad input becomes a `Rejected` decision, and changes nothing."""
        if self.tap is not None:
            self.tap(command, now)
        scheduler = self.partitions.get(command.partition)
        if type(command) is cmd.SetConfig:
            for each in self.partitions.values():
                each.clock.now = now
            self._configure(command.config)
            checksum = command.config.checksum
            self._decisions += (ConfigApplied(name, checksum) for name in self.partitions)
        elif scheduler is None:
            cause = f"there is no partition {command.partition!r}"
            self._decisions += rejection(command, cause)
        elif type(command) is cmd.BeginSnapshot:
            scheduler.clock.now = now
            self.partitions[command.partition] = scheduler.successor(command.yunikorn)
        else:
            scheduler.clock.now = now
            scheduler.apply(command)

    def run(self, now: float, limit: int) -> bool:
        """Take up to `limit` steps in each partition. False means that all are now at rest."""
        busy = False
        for scheduler in self.partitions.values():
            scheduler.clock.now = now
            busy |= scheduler.run(limit)
        return busy

    def next_deadline(self) -> float | None:
        """When an engine at rest next has something to do by itself."""
        running = (each for each in self.partitions.values() if each.scheduling)
        return min((each.clock.heap[0][0] for each in running if each.clock.heap), default=None)

    def drain(self) -> list[Decision]:
        decisions = self._decisions.copy()
        self._decisions.clear()
        return decisions

    def check_invariants(self) -> None:
        """Recompute every total from the bindings. Raises AssertionError on a difference."""
        deque(self.check_in_slices(), 0)

    def check_in_slices(self) -> Generator[None, None, None]:
        """Commands and steps may fall at each yield."""
        for name, scheduler in list(self.partitions.items()):
            for _ in check_invariants(scheduler):
                yield
                if self.partitions.get(name) is not scheduler:  # a snapshot has replaced it
                    break

    def _configure(self, config: Config) -> None:
        self.config = config
        wanted = {partition.name: partition for partition in config.partitions}
        for name, partition in wanted.items():
            if name in self.partitions:
                self.partitions[name].configure(partition)
            else:
                emit = self._decisions.append
                self.partitions[name] = Scheduler(partition, emit, self.instance_type_label)
        for name in [name for name in self.partitions if name not in wanted]:
            left = self.partitions[name].partition
            left.draining = True
            if not left.nodes and not left.applications:
                del self.partitions[name]
