"""The binding rule: an ask has a node, a bind time and an instance type together, or none.

`try_node` charges the node and the queues and sets the binding. `allocate` publishes it one step
later, unless a command in between has taken away the ask, its application or its node. Usage is
counted only for what was published.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from moorage_core.cluster import gate
from moorage_core.engine.room import end_of
from moorage_core.model import AppState, Ask, AskState, Binding, Blocker, Node, WaitReason
from moorage_core.model.decisions import Bound
from moorage_core.model.resource import add, covers

if TYPE_CHECKING:
    from moorage_core.engine.scheduler import Scheduler

_OVERTAKEN = Blocker(WaitReason.NO_NODE, None, detail="the ask or the node has changed")


class Binder:
    def __init__(self, s: Scheduler) -> None:
        self._s = s

    def try_node(self, ask: Ask, node: Node) -> Blocker | None:
        """Check everything, then change everything, with no command in between."""
        s, app = self._s, ask.app
        assert app is not None
        if ask.state is not AskState.WAITING or node.removed:
            return _OVERTAKEN
        if not covers(node.free, ask.shape.requests):
            return _OVERTAKEN
        if blocker := gate.refuses(app) or app.account.refuses(ask):
            return blocker
        ask.state = AskState.PLACED
        self.charge(ask, Binding(node, s.now, node.instance_type))
        s.asks.stop_waiting(ask)
        return None

    def may_publish(self, ask: Ask) -> bool:
        binding = ask.binding
        if ask.state is not AskState.PLACED or binding is None or ask.app is None:
            return False
        return not binding.node.removed and gate.refuses(ask.app) is None

    def allocate(self, ask: Ask) -> bool:
        """Publish what `try_node` chose, or unwind it."""
        if not self.may_publish(ask):
            if ask.state is AskState.PLACED:
                self.retract(ask)
            return False
        s, binding, app = self._s, ask.binding, ask.app
        assert binding is not None and app is not None
        ask.state, ask.told = AskState.BOUND, None
        ask.metered = binding.bind_time
        if ask.hold:
            s.holds.placed(ask)
            return True
        volumes = binding.assigned
        s.emit(Bound(s.name, ask.key, app.id, binding, s.now - ask.created, volumes))
        if app.state is not AppState.RUNNING or app.steward is not None:
            self._started(ask)
        return True

    def retract(self, ask: Ask) -> None:
        """Undo a placement that was never published. The ask waits again."""
        self.unwind(ask)
        self._s.asks.wait(ask)

    def node_changed(self, node: Node) -> None:
        """Unpublished placements were judged against the node as it was."""
        for ask in [ask for ask in node.asks.values() if ask.state is AskState.PLACED]:
            self.retract(ask)

    def adopt(self, ask: Ask, binding: Binding) -> None:
        """Count an ask that is on its node already."""
        ask.state = AskState.BOUND
        ask.metered = max(ask.metered, binding.bind_time)
        self.charge(ask, binding)
        if ask.app is not None and not ask.hold:
            self._started(ask)
        if not ask.hold and min(binding.node.free.values(), default=0) < 0:
            self.node_changed(binding.node)
        if binding.node in self._s.room.claims:
            self._s.reservations.node_changed(binding.node)

    def unwind(self, ask: Ask, ran: bool = True) -> None:
        """Clear the binding and give everything back. The caller says where the ask goes next."""
        if ran:
            self._meter(ask)
        assert ask.binding is not None
        s, node, end = self._s, ask.binding.node, end_of(ask)
        self.refund(ask)
        ask.state = AskState.WAITING
        if s.reservations.by_slot:
            s.reservations.returned(ask)
        if s.reservations.by_slot and not s.room.muted and s.room.ending:
            s.reservations.freed(node, end)
        elif not s.room.muted:
            s.room.epoch += 1

    @contextmanager
    def recharging(self, ask: Ask) -> Iterator[None]:
        """Change a bound ask's size, labels or flags inside this."""
        s, binding, shape = self._s, ask.binding, ask.shape
        assert binding is not None
        self._meter(ask)
        was_grown = binding.node in s.room.grown
        self.refund(ask)
        try:
            yield
        finally:
            self.charge(ask, binding)
            s.room.epoch += 1
            if ask.shape.requests == shape.requests and not was_grown:
                s.room.grown.pop(binding.node, None)

    def charge(self, ask: Ask, binding: Binding) -> None:
        ask.binding = binding
        self._s.room.take(ask, binding.node)
        if (app := ask.app) is not None:
            allocated = app.allocated
            for name, amount in ask.shape.requests:
                allocated[name] = allocated.get(name, 0) + amount
            app.account.charge(ask)
            self._s.order.usage_changed(app)

    def refund(self, ask: Ask) -> None:
        assert ask.binding is not None
        self._s.room.give_back(ask, ask.binding.node)
        if (app := ask.app) is not None:
            add(app.allocated, ask.shape.requests, -1)
            app.account.refund(ask)
            self._s.order.usage_changed(app)
        ask.binding = None

    def _meter(self, ask: Ask) -> None:
        if ask.app is not None and ask.state is AskState.BOUND:
            now = self._s.now
            ask.app.usage.count(ask, now)
            self._s.partition.usage.count(ask, now)
            ask.metered = max(ask.metered, now)

    def _started(self, ask: Ask) -> None:
        app = ask.app
        assert app is not None
        whole = app.steward is None or app.steward.bound(ask)
        if whole and app.state is AppState.ACCEPTED:
            self._s.applications.set_state(app, AppState.RUNNING)
            if len(app.asks) > 1:  # `maxapplications` is behind the others now
                for lane in self._s.order.lanes_of(app):
                    self._s.order.regroup(lane, lane.home)
