"""One partition's state, and the parts that work on it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

from moorage_core.cluster.shapes import Shapes
from moorage_core.cluster.timers import Timers
from moorage_core.config import PartitionConfig
from moorage_core.engine import commands as cmd
from moorage_core.engine.admission import Admission
from moorage_core.engine.applications import Applications
from moorage_core.engine.asks import Asks
from moorage_core.engine.binding import Binder
from moorage_core.engine.cycle import Cycle
from moorage_core.engine.dispatch import handlers, rejection
from moorage_core.engine.estimates import Estimates
from moorage_core.engine.evictions import Evictions
from moorage_core.engine.holds import Holds
from moorage_core.engine.lock import ApplicationLock
from moorage_core.engine.nodes import Nodes
from moorage_core.engine.preemption import Preemption
from moorage_core.engine.reservations import Reservations
from moorage_core.engine.room import Room
from moorage_core.filters import Filters
from moorage_core.model import Partition, Queue
from moorage_core.model.decisions import Decision
from moorage_core.model.errors import Refusal
from moorage_core.pending.order import Order
from moorage_core.pending.reporter import Reporter
from moorage_core.pending.requeue import Sleep
from moorage_core.quota.queue_file.limits import Limits
from moorage_core.quota.queue_file.tree import QueueTree


class Scheduler:
    def __init__(
        self, config: PartitionConfig, emit: Callable[[Decision], None], instance_type_label: str
    ) -> None:
        self.name = config.name
        self.config = config
        self.emit = emit
        self.instance_type_label = instance_type_label
        self.now = 0.0
        self.yunikorn = False  # its client speaks si.v1
        self.scheduling = True  # the snapshot is complete, and the client is not a standby
        self._complete = self._enabled = True
        self.serials = count(1)

        self.partition = Partition(config.name, Queue("root", "root", is_leaf=False))
        self.timers = Timers()
        self.fit = Filters()
        self.limits = Limits()
        self.sleep = Sleep(self)
        self.order = Order(self.partition, self.sleep)
        self.room = Room(self.fit)
        self.shapes = Shapes(self)
        self.queues = QueueTree(self)
        self.nodes = Nodes(self)
        self.applications = Applications(self)
        self.asks = Asks(self)
        self.binder = Binder(self)
        self.holds = Holds(self)
        self.reservations = Reservations(self)
        self.evictions = Evictions(self)
        self.estimates = Estimates(self)
        self.reporter = Reporter(self)
        self.lock = ApplicationLock(self)
        self.cycle = Cycle(self)
        self.queues.configure(config.root)
        self.room.order.configure(config.node_sort == "binpacking", config.node_weights)
        self.preemption = Preemption(self)
        self.admission = Admission(self)
        self._handlers = handlers(self)

    def apply(self, command: cmd.Command) -> None:
        if self.lock.holder is not None and self.lock.defers(command):
            return
        try:
            self._handlers[type(command)](command)
        except Refusal as refusal:
            for decision in rejection(command, str(refusal)):
                self.emit(decision)

    def configure(self, config: PartitionConfig) -> None:
        self.cycle.finish()  # a gang must not straddle two sets of limits
        self.config = config
        self.partition.draining = False
        self.queues.configure(config.root)
        self.room.order.configure(config.node_sort == "binpacking", config.node_weights)
        self.evictions.brakes.configure(config)
        self.reservations.reconsider()
        self.preemption.configure(config)

    def enable(self, enabled: bool) -> None:
        if not enabled:
            self.cycle.finish()
        self._enabled = enabled
        self.scheduling = self._complete and enabled

    def end_snapshot(self) -> None:
        self._complete = True
        self.scheduling = self._enabled
        self.applications.end_snapshot()

    def successor(self, yunikorn: bool) -> Scheduler:
        """An empty scheduler that awaits a snapshot, and keeps what no snapshot can tell it."""
        fresh = Scheduler(self.config, self.emit, self.instance_type_label)
        fresh.now, fresh.yunikorn = self.now, yunikorn
        fresh.scheduling = fresh._complete = False
        fresh.partition.draining = self.partition.draining
        fresh.evictions.brakes = self.evictions.brakes
        fresh.applications.inherit(self.applications)
        return fresh

    @contextmanager
    def trial(self) -> Iterator[None]:
        """Wake nobody for changes that are undone again."""
        self.order.muted += 1
        self.room.muted += 1
        try:
            with self.muted_filters():
                yield
        finally:
            self.order.muted -= 1
            self.room.muted -= 1

    @contextmanager
    def muted_filters(self) -> Iterator[None]:
        self.fit.begin_transaction()
        try:
            yield
        finally:
            self.fit.end_transaction()
