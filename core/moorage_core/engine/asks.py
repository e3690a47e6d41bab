"""Asks arrive, change and go."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING

from moorage_core.engine import commands as cmd
from moorage_core.engine.holds import HOLD_SECONDS
from moorage_core.engine.placeholders import Placeholders
from moorage_core.model import Application, AppState, Ask, AskState, Binding, Node, Shape
from moorage_core.model.decisions import ReleaseCause, Released
from moorage_core.model.errors import Refusal

if TYPE_CHECKING:
    from moorage_core.engine.scheduler import Scheduler

_WAITING = AskState.WAITING


class Asks:
    def __init__(self, s: Scheduler) -> None:
        self._s = s
        self._partition = s.partition
        # Pods on nodes that are not known: the node's name and the bind time of each.
        self.stranded: dict[Ask, tuple[str, float]] = {}
        self._stranded_on: dict[str, dict[Ask, None]] = {}
        self.backing_off: dict[Ask, None] = {}

    # Commands

    def put(self, command: cmd.PutAsk) -> None:
        s = self._s
        app = self._partition.applications.get(command.application)
        ask = self._partition.asks.get(command.key)
        if app is None or ask is not None or command.node or not command.key:
            self._check(command, app, ask)
        elif app.state in (AppState.FAILING, AppState.FAILED):
            raise Refusal(f"application {app.id!r} has failed")
        shape = s.shapes.acquire(command.shape)
        if ask is not None:
            self._update(ask, command, shape)
            return
        if command.placeholder and app is not None and app.steward is None:
            app.steward = Placeholders(s, app, cmd.PlaceholderSpec((), HOLD_SECONDS))
        ask = Ask(command.key, app, shape, next(s.serials), created=command.created or s.now)
        _describe(ask, command)
        self._partition.asks[ask.key] = ask
        if app is not None:
            app.asks[ask.key] = ask
            if ask.created < app.created:
                app.created = ask.created
                s.order.redated(app)
            if app.state is not AppState.RUNNING:
                s.applications.asked(app)
        if command.node:
            self._run_on(ask, command.node, command.bind_time or s.now)
            return
        self.wait(ask)
        if command.nominated_node:
            s.reservations.restore_nomination(ask, command.nominated_node)

    def release(self, command: cmd.ReleaseAsk) -> None:
        if command.key:
            ask = self._partition.asks.get(command.key)
            asks = [] if ask is None or ask.hold else [ask]
        else:
            app = self._partition.applications.get(command.application)
            asks = list(app.asks.values()) if app else []
        for ask in asks:
            if ask.app is None or command.application in ("", ask.app.id):
                confirmed = command.confirm and ask.state is AskState.BOUND
                cause = ReleaseCause.REQUESTED if confirmed else None
                self.drop(ask, cause, replace=command.replace)

    def bind_failed(self, command: cmd.BindFailed) -> None:
        s = self._s
        ask = self._partition.asks.get(command.key)
        if ask is None or ask.hold or ask.state not in (AskState.BOUND, AskState.STRANDED):
            return
        if ask.app is None:
            self.drop(ask)
            return
        if ask.app.steward is not None:
            ask.app.steward.release(ask, True)
        self._leave(ask, ran=False)
        ask.running = ask.evicted = False
        self._count_waiting(ask, 1)
        if command.retry_after > 0:
            self.backing_off[ask] = None
            s.timers.set(ask, s.now + command.retry_after, lambda: self._end_backoff(ask))
        else:
            self._line_up(ask)

    # What other parts of the engine do to asks

    def wait(self, ask: Ask) -> None:
        """An ask that has no binding starts to wait."""
        self._count_waiting(ask, 1)
        self._line_up(ask)

    def enqueue(self, ask: Ask, apart: Hashable = None, urgent: bool = False) -> None:
        """Put a waiting ask into the order, or into another lane of it."""
        if ask.lane is not None:
            self._s.order.remove_ask(ask)
        self._s.order.add_ask(ask, apart, urgent)
        self._s.reporter.fresh.append(ask)

    def stop_waiting(self, ask: Ask) -> None:
        s, app = self._s, ask.app
        assert app is not None
        self._count_waiting(ask, -1)
        if s.reservations.held:
            s.reservations.drop(ask, requeue=False)
        if ask.lane is not None:
            s.order.remove_ask(ask)
        elif ask in self.backing_off:
            del self.backing_off[ask]
            s.timers.cancel(ask)
        elif app.steward is not None:
            app.steward.withdrawn(ask)

    def drop(
        self, ask: Ask, cause: ReleaseCause | None = None, message: str = "", replace: bool = False
    ) -> None:
        """Forget the ask. With a `cause`, its client is told."""
        s, app = self._s, ask.app
        if ask.state is AskState.GONE:
            return
        steward = app.steward if app else None
        if steward is not None:
            steward.release(ask, replace)
        self._leave(ask, ran=True)
        ask.state = AskState.GONE
        del self._partition.asks[ask.key]
        s.shapes.release(ask.shape)
        if app is None:
            return
        del app.asks[ask.key]
        if ask.hold:
            s.holds.forget(ask)
        elif cause is not None:
            s.emit(Released(s.name, ask.key, app.id, cause, message))
        if steward is not None:
            steward.released(ask)
        if not app.asks:
            s.applications.emptied(app)

    def strand(self, ask: Ask, node_name: str, bind_time: float = 0.0) -> None:
        """Keep a pod whose node is not known, charged to nothing."""
        if ask.binding is not None:
            bind_time = ask.binding.bind_time
            self._s.binder.unwind(ask)
        ask.state = AskState.STRANDED
        self.stranded[ask] = (node_name, bind_time)
        self._stranded_on.setdefault(node_name, {})[ask] = None

    def node_arrived(self, node: Node) -> None:
        for ask in list(self._stranded_on.get(node.name, ())):
            bind_time = self.stranded[ask][1]
            self._leave(ask, ran=False)
            self._s.binder.adopt(ask, Binding(node, bind_time, node.instance_type))

    def waiting_in(self, app: Application) -> int:
        return sum(ask.state is _WAITING and not ask.hold for ask in app.asks.values())

    # The details

    def _check(self, command: cmd.PutAsk, app: Application | None, ask: Ask | None) -> None:
        if not command.key:
            raise Refusal("an ask needs a key")
        if app is None and command.application:
            raise Refusal(f"there is no application {command.application!r}")
        if app is None and not command.node:
            raise Refusal("an ask needs an application, or the node that it runs on")
        if ask is not None and (ask.app is not app or ask.hold):
            raise Refusal(f"the key {command.key!r} belongs to another application")
        known = not command.node or command.node in self._partition.nodes_by_name
        if command.known_node_only and not known:
            raise Refusal(f"there is no node {command.node!r}")

    def _update(self, ask: Ask, command: cmd.PutAsk, shape: Shape) -> None:
        s, binding, old_shape = self._s, ask.binding, ask.shape
        wanted = Ask(ask.key, ask.app, shape)
        _describe(wanted, command)
        changed = _description(wanted) != _description(ask)
        if binding is not None and ask.state is AskState.BOUND:
            stays = command.node in ("", binding.node.name)
        else:
            stays = not command.node
        if stays and not changed:
            ask.running |= bool(command.node)
        elif stays and ask.state is AskState.BOUND:
            with s.binder.recharging(ask):
                ask.shape = shape
                ask.running |= bool(command.node)
                _describe(ask, command)
        elif stays and ask.state is AskState.STRANDED:
            ask.shape = shape
            _describe(ask, command)
        else:
            self._leave(ask, ran=ask.running)
            ask.shape = shape
            _describe(ask, command)
            if command.node:
                self._run_on(ask, command.node, command.bind_time or s.now)
            else:
                self.wait(ask)
        s.shapes.release(old_shape)

    def _run_on(self, ask: Ask, node_name: str, bind_time: float) -> None:
        """The client says that the pod is on this node: it counts, whatever the limits say."""
        ask.running = True
        if ask.app is not None:
            ask.metered = max(ask.metered, ask.app.usage.settled)
            self._s.holds.superseded_by(ask)
        node = self._partition.nodes_by_name.get(node_name)
        if node is None:
            self.strand(ask, node_name, bind_time)
        else:
            self._s.binder.adopt(ask, Binding(node, bind_time, node.instance_type))

    def _leave(self, ask: Ask, ran: bool) -> None:
        """Take the ask out of wherever it is."""
        if ask.binding is not None:
            self._s.binder.unwind(ask, ran)
        elif ask.state is AskState.STRANDED:
            name, _ = self.stranded.pop(ask)
            del self._stranded_on[name][ask]
            if not self._stranded_on[name]:
                del self._stranded_on[name]
        else:
            self.stop_waiting(ask)
        ask.state = _WAITING

    def _line_up(self, ask: Ask) -> None:
        assert ask.app is not None
        s, steward = self._s, ask.app.steward
        if steward is None and ask.shape not in s.sleep.rows:
            s.order.add_untried(ask, ask.app)
            if ask.app.queue.settings.wait_policy == "strict":  # it may never be tried
                s.reporter.fresh.append(ask)
        elif steward is not None and not ask.hold and steward.keeps(ask):
            s.reporter.fresh.append(ask)
        elif ask.lane is None:
            self.enqueue(ask, urgent=ask.hold)

    def _end_backoff(self, ask: Ask) -> None:
        del self.backing_off[ask]
        self._line_up(ask)

    def _count_waiting(self, ask: Ask, step: int) -> None:
        if not ask.hold and ask.app is not None:
            for queue in ask.app.queue.lineage:
                queue.waiting_asks += step


def _describe(ask: Ask, command: cmd.PutAsk) -> None:
    ask.priority = command.priority
    ask.labels = command.labels
    ask.name = command.name
    ask.pod_set = command.pod_set
    ask.terminating = command.terminating
    ask.may_preempt = command.may_preempt
    ask.spare = command.spare
    ask.grace = command.grace
    ask.originator = command.originator
    ask.placeholder = command.placeholder
    limit, app = command.max_runtime, ask.app
    if not limit > 0:
        limit = (app.max_runtime or app.queue.settings.default_max_runtime) if app else 0.0
    ask.max_runtime = limit


def _description(ask: Ask) -> tuple[object, ...]:
    flags = (ask.terminating, ask.may_preempt, ask.spare, ask.originator, ask.placeholder)
    return (
        ask.shape,
        ask.priority,
        ask.labels,
        ask.name,
        ask.pod_set,
        ask.max_runtime,
        ask.grace,
        flags,
    )
