"""Room that a gang keeps for members that have no pod yet. A hold is an unpublished ask."""

from __future__ import annotations

from itertools import islice
from typing import TYPE_CHECKING

from moorage_core.cluster import gate
from moorage_core.model import Application, Ask, AskState, Binding, Labels, Node, Shape
from moorage_core.pending.lanes import PodLane

if TYPE_CHECKING:
    from moorage_core.engine.scheduler import Scheduler

HOLD_SECONDS = 900.0  # as long as YuniKorn's placeholders last
_HOLDS_TRIED = 8


class Holds:
    def __init__(self, s: Scheduler) -> None:
        self._s = s
        self._holds: dict[Application, dict[str, dict[Ask, None]]] = {}  # by pod set

    def of(self, app: Application, pod_set: str) -> dict[Ask, None]:
        return self._holds.get(app, {}).get(pod_set, {})

    def are_all_placed(self, app: Application) -> bool:
        """False as well if it has none."""
        lanes = self._s.order.lanes_of(app)
        waiting = any(isinstance(lane, PodLane) and lane.head().hold for lane in lanes)
        return app in self._holds and not waiting

    def draft(
        self, app: Application, pod_set: str, shape: Shape, labels: Labels, index: int = 0
    ) -> Ask:
        """A member to place. The engine does not know of it until `enter`."""
        serial = next(self._s.serials)
        hold = Ask(f"hold:{app.id}:{pod_set}:{serial}", app, shape, serial, created=app.created)
        hold.hold, hold.pod_set, hold.labels, hold.index = True, pod_set, labels, index
        hold.max_runtime = app.max_runtime or app.queue.settings.default_max_runtime
        return hold

    def enter(self, hold: Ask) -> None:
        app = hold.app
        assert app is not None
        hold.shape.users += 1
        hold.state = AskState.WAITING
        self._s.partition.asks[hold.key] = app.asks[hold.key] = hold
        self._holds.setdefault(app, {}).setdefault(hold.pod_set, {})[hold] = None

    def line_up(self, hold: Ask) -> None:
        """Have a drafted hold placed by itself, ahead of every queue."""
        self.enter(hold)
        self._s.asks.wait(hold)

    def placed(self, hold: Ask) -> None:
        assert hold.app is not None
        for lane in self._s.order.lanes_of(hold.app):  # its pod may be waiting already
            self._s.order.retry(lane)

    def forget(self, hold: Ask) -> None:
        assert hold.app is not None
        sets = self._holds[hold.app]
        del sets[hold.pod_set][hold]
        if not sets[hold.pod_set]:
            del sets[hold.pod_set]
        if not sets:
            del self._holds[hold.app]

    def expire(self, app: Application, when: float) -> None:
        self._s.timers.set((self, app), when, lambda: self._expired(app))

    def _expired(self, app: Application) -> None:
        self.drop_all(app)
        if app.steward is not None:
            app.steward.holds_expired()

    def drop_all(self, app: Application) -> None:
        self._s.timers.cancel((self, app))
        for holds in list(self._holds.get(app, {}).values()):
            for hold in list(holds):
                self._s.asks.drop(hold)

    def keep_room_of(self, ask: Ask) -> None:
        """Hold room for the replacement of a member that is about to lose its binding."""
        s = self._s
        assert ask.app is not None
        hold = self.draft(ask.app, ask.pod_set, ask.shape, ask.labels, ask.index)
        hold.priority = ask.priority
        node = ask.binding.node if ask.binding else None
        if node is None or node.removed or not s.room.static(ask.shape) >> node.index & 1:
            self.line_up(hold)
        else:
            self.enter(hold)
            s.binder.adopt(hold, Binding(node, s.now, node.instance_type))

    def move(self, hold: Ask) -> None:
        """Its node will not do any more."""
        self._s.binder.retract(hold)

    def node_changed(self, node: Node) -> None:
        if self._holds:
            for ask in [ask for ask in node.asks.values() if ask.hold]:
                if not self._s.room.static(ask.shape) >> node.index & 1:
                    self.move(ask)

    def superseded_by(self, ask: Ask) -> None:
        """A member runs already, so one hold of its pod set is not needed."""
        assert ask.app is not None
        if holds := self.of(ask.app, ask.pod_set):
            waiting = (hold for hold in holds if hold.binding is None)
            self._s.asks.drop(next(waiting, next(iter(holds))))

    def vacate_for(self, ask: Ask) -> Node | None:
        """Drop a hold of the ask's pod set if the ask can then be placed, and say where."""
        assert ask.app is not None
        holds = self.of(ask.app, ask.pod_set)
        if ask.hold or not holds:
            return None
        tried = list(islice((hold for hold in holds if hold.binding is not None), _HOLDS_TRIED))
        if not tried:  # the pod itself can wait as well as a hold can
            self._s.asks.drop(next(iter(holds)))
            return None
        for hold, anywhere in [*((hold, False) for hold in tried), (tried[0], True)]:
            if node := self._node_without(hold, ask, anywhere):
                self._s.asks.drop(hold)
                return node
        return None

    def _node_without(self, hold: Ask, ask: Ask, anywhere: bool) -> Node | None:
        s, binding, app = self._s, hold.binding, ask.app
        assert binding is not None and app is not None
        with s.trial():
            s.binder.refund(hold)
            try:
                if gate.refuses(app) or app.account.refuses(ask):
                    return None
                if anywhere:
                    return s.room.choose(ask)
                return binding.node if s.room.admits(ask, binding.node) else None
            finally:
                s.binder.charge(hold, binding)
