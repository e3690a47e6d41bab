"""One partition's pods on its nodes. Every binding is made and cleared here."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

from msgspec.structs import replace

from moorage_core.cluster.budgets import Budgets
from moorage_core.cluster.changes import Changes
from moorage_core.cluster.clock import Clock
from moorage_core.cluster.meter import Meter
from moorage_core.cluster.nodes import Nodes
from moorage_core.cluster.queues import Queues
from moorage_core.cluster.running import Running
from moorage_core.cluster.shapes import Shapes
from moorage_core.cluster.tables import Table
from moorage_core.cluster.totals import Totals
from moorage_core.config import PartitionConfig
from moorage_core.filters import Filters
from moorage_core.model import NO_LABELS, AppState, Ask, AskState, Binding, Partition, Queue
from moorage_core.model.application import RUN_LIMIT
from moorage_core.model.decisions import Bound, Decision
from moorage_core.model.resource import add

# Looking a member up on its enum is slow, and these are on the path of every pod.
_PLACED, _BOUND, _WAITING = AskState.PLACED, AskState.BOUND, AskState.WAITING
_RUNNING = AppState.RUNNING
_RUNS_BEFORE_SETTLING = 4096


class Cluster:
    def __init__(self, config: PartitionConfig, emit: Callable[[Decision], None]) -> None:
        self.name = config.name
        self.config = config
        self.emit = emit
        self.yunikorn = False  # its client speaks si.v1
        self.partition = Partition(config.name, Queue("root", "root", is_leaf=False))
        self.clock = Clock()
        self.changes = Changes()
        self.serials = count(1)
        self.filters = Filters()
        self.shapes = Shapes(self.filters)
        self.nodes = Nodes(self.partition.nodes_by_name, self.filters, self.clock)
        self.queues = Queues(self.partition)
        self.budgets = Budgets()
        self.running = Running(self.nodes.by_index)
        self.ends: Table[Ask] = Table()  # of the placed pods that declare a run-time limit, by node
        self.leaving: dict[Ask, None] = {}
        self.meter, self.totals = Meter(), Totals()
        self.complete = True  # false while a snapshot is not

    # Asks

    def add(self, ask: Ask) -> None:
        shape = ask.shape
        shape.users += 1
        if shape.wants_accelerator and not (ask.hold or shape.spec.required_node):
            self.nodes.see(shape)
        self.partition.asks[ask.key] = ask
        if ask.app is not None:
            ask.app.asks[ask.key] = ask

    def remove(self, ask: Ask) -> None:
        if ask.binding is not None:
            self.unbind(ask)
        ask.state = AskState.GONE
        del self.partition.asks[ask.key]
        if ask.app is not None:
            del ask.app.asks[ask.key]
        self.shapes.release(ask.shape)

    # Bindings

    def bind(self, ask: Ask, binding: Binding) -> None:
        """Charge the node and the quota, whatever the limits say. Nobody has heard of it yet."""
        ask.state = _PLACED
        self.put_on(ask, binding)
        self.record(ask)

    def publish(self, ask: Ask) -> None:
        """Tell the client. Usage counts from here."""
        self.confirm(ask)
        binding, app = ask.binding, ask.app
        assert binding is not None and app is not None
        if not ask.hold:
            waited = self.clock.now - ask.created
            self.emit(Bound(self.name, ask.key, app.id, binding, waited))

    def confirm(self, ask: Ask) -> None:
        """Its client knows where it is."""
        assert ask.binding is not None
        ask.state, ask.told = _BOUND, None
        if ask.metered < ask.binding.bind_time:
            ask.metered = ask.binding.bind_time
        app = ask.app
        if app is not None and (app.managed or app.state is not _RUNNING or ask.max_runtime):
            self.changes.started.append(ask)
        if ask.running or app is None or app.managed:
            self.meter.start(ask, self.clock.now)
        else:
            self.meter.begun.append(ask)
        if ask.terminating or ask.evicted:
            self.expect_to_leave(ask)

    def unbind(self, ask: Ask, ran: bool = True) -> None:
        """Clear the binding and give everything back. The caller says where the ask goes next."""
        assert ask.binding is not None
        node = ask.binding.node
        if ran:
            self._meter(ask)
            if len(self.meter.runs) > _RUNS_BEFORE_SETTLING:
                self.settle_usage(self.clock.now)
            self.meter.stop(ask, self.clock.now)
        else:
            self.meter.cancel(ask)
        if ask.leaving:
            self.write_off(ask)
        for reservation in self.nodes.reserved.get(node, ()):
            reservation.borrowers.pop(ask, None)
        self._give_back(ask)
        ask.binding, ask.state = None, _WAITING
        if ask.max_runtime:
            ask.stops_at = 0.0
            self.clock.cancel((ask, RUN_LIMIT))

    @contextmanager
    def recharging(self, ask: Ask) -> Iterator[None]:
        """Change a bound ask's size, labels, flags or queue inside this."""
        binding, requests, grown = ask.binding, ask.shape.requests, self.changes.grown
        assert binding is not None
        self._meter(ask)
        self.meter.start(ask)
        was_grown = binding.node in grown
        self._give_back(ask)
        try:
            yield
        finally:
            self.put_on(ask, binding)
            self.record(ask)
            if (load := self.meter.changed(ask)) is not None:
                self.settle_usage(self.clock.now)
                self.meter.replace(ask, load)
            if ask.shape.requests == requests and not was_grown and not ask.max_runtime:
                del grown[binding.node]

    def settle_usage(self, now: float) -> None:
        """Bring the totals up to now, unless a store does that."""
        meter = self.meter
        if meter.stored or not self.complete:
            meter.shed()
        elif now > meter.until:
            used = meter.between(meter.until, now)
            self.totals = self.totals.later(meter, now, used, self.partition.capacity)
            meter.advance(now, ())

    # Pods that are on their way out

    def expect_to_leave(self, ask: Ask) -> None:
        """Preemptors count on its room, until its grace period and the deadline have passed."""
        if not ask.leaving:
            self._set_leaving(ask, True)
            self.leaving[ask] = None
            deadline = self.clock.now + ask.grace + self.config.victim_deadline
            self.clock.set((Cluster, ask), deadline, lambda: self.write_off(ask))

    def write_off(self, ask: Ask) -> None:
        self._set_leaving(ask, False)
        del self.leaving[ask]
        self.clock.cancel((Cluster, ask))
        self.changes.sources[ask] = None

    def _set_leaving(self, ask: Ask, leaving: bool) -> None:
        assert ask.binding is not None
        if ask.app is not None:
            ask.app.account.refund(ask)
        ask.leaving = leaving
        if ask.app is not None:
            ask.app.account.charge(ask)
        self.nodes.changed(ask.binding.node)
        self.running.changed.add(ask.binding.node.index)
        self.changes.version += 1

    # The two halves of a binding. A transaction makes only the first until it commits.

    def put_on(self, ask: Ask, binding: Binding) -> None:
        """Charge the node, the filters and the quota."""
        node, shape, app = binding.node, ask.shape, ask.app
        if ask.labels is not NO_LABELS or shape.rules.source:  # else no filter can see it
            assigned = self.filters.add_pod(ask, node)
            binding = replace(binding, assigned=assigned) if assigned else binding
        ask.binding = binding
        free = node.free
        for name, amount in shape.requests:
            free[name] = free.get(name, 0) - amount
        node.asks[ask.key] = ask
        self.nodes.changed(node)
        if app is not None:
            allocated = app.allocated
            for name, amount in shape.charges:
                allocated[name] = allocated.get(name, 0) + amount
            app.account.charge(ask)

    def take_off(self, ask: Ask, report: bool = False) -> None:
        """The inverse of `put_on`, except that the ask keeps its binding."""
        assert ask.binding is not None
        node, shape, app = ask.binding.node, ask.shape, ask.app
        if ask.labels is not NO_LABELS or shape.rules.source:
            self.filters.remove_pod(ask, node)
        for name, amount in shape.requests:
            node.free[name] += amount
        del node.asks[ask.key]
        self.nodes.changed(node)
        if app is not None:
            add(app.allocated, shape.charges, -1)
            lifted = app.account.refund(ask)
            for source in lifted if report else ():
                self.changes.sources[source] = None

    def record(self, ask: Ask, present: bool = True) -> None:
        """Tell the indexes and the layers above, which must not hear of what is only tried."""
        assert ask.binding is not None
        node, app, changes = ask.binding.node, ask.app, self.changes
        changes.version += 1
        self.running.changed.add(node.index)
        if app is not None:
            changes.accounts[app.account] = None
        if app is None or ask.shape.spec.required_node:
            self.nodes.allocatable.changed[node] = None
        if ask.max_runtime and present:
            self.ends.put(ask, ask.shape.requests, ask.end, node.index)
            if app is not None and not app.queue.external:  # a Workload's quota ends as one
                self.queues.expect_end(ask, ask.end, app.queue, ask.shape.charges)
        elif ask.max_runtime:
            self.ends.discard(ask)
            self.queues.ends.discard(ask)

    def _give_back(self, ask: Ask) -> None:
        assert ask.binding is not None
        self.take_off(ask, report=True)
        self.record(ask, present=False)
        self.changes.grown[ask.binding.node] = None
        if ask.stays:
            self.changes.raised[ask.binding.node] = None

    def _meter(self, ask: Ask) -> None:
        if ask.app is not None and ask.state is _BOUND:
            now = self.clock.now
            ask.app.usage.count(ask, now)
            ask.metered = max(ask.metered, now)
