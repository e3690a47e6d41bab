"""Pods arrive, change and go."""

from contextlib import nullcontext
from functools import partial

from msgspec.structs import replace as replaced

from moorage_core.actions.allocate import Allocate
from moorage_core.actions.caps import Caps
from moorage_core.actions.preempt import Preempt
from moorage_core.cluster.cluster import Cluster
from moorage_core.engine import commands as cmd
from moorage_core.engine.job_runs import JobRuns
from moorage_core.engine.placeholders import Placeholders
from moorage_core.engine.states import States
from moorage_core.jobs.job import HOLD_SECONDS
from moorage_core.jobs.jobs import Jobs
from moorage_core.model import Application, AppState, Ask, AskState, Binding, Node, Shape
from moorage_core.model.application import limit_of
from moorage_core.model.blocker import BACKOFF, REPLACING
from moorage_core.model.decisions import ReleaseCause, Released
from moorage_core.model.errors import Refusal
from moorage_core.pending.pending import Pending
from moorage_core.placement.timeline import Timeline

_WAITING, _BOUND = AskState.WAITING, AskState.BOUND
_ACCEPTED, _RUNNING = AppState.ACCEPTED, AppState.RUNNING
_FAILED = (AppState.FAILING, AppState.FAILED)


class Pods:
    def __init__(
        self,
        cluster: Cluster,
        timeline: Timeline,
        jobs: Jobs,
        pending: Pending,
        allocate: Allocate,
        preempt: Preempt,
        states: States,
        caps: Caps,
        runs: JobRuns,
    ) -> None:
        self._cluster, self._partition, self._clock = cluster, cluster.partition, cluster.clock
        self._timeline, self._jobs, self._pending = timeline, jobs, pending
        self._allocate, self._preempt, self._states = allocate, preempt, states
        self._caps, self._runs = caps, runs
        self._placeholders: dict[Application, Placeholders] = {}
        self.stranded: dict[Ask, tuple[str, float]] = {}
        """Pods on nodes that are not known: the node's name and the bind time of each."""
        self._stranded_on: dict[str, dict[Ask, None]] = {}

    # Commands

    def put(self, command: cmd.PutAsk) -> None:
        cluster, now = self._cluster, self._clock.now
        app = self._partition.applications.get(command.application)
        ask = self._partition.asks.get(command.key)
        if app is None or ask is not None or command.node or not command.key:
            self._check(command, app, ask)
        elif app.state in _FAILED:
            raise Refusal(f"application {app.id!r} has failed")
        shape = cluster.shapes.get(command.shape)
        if command.movable:
            cluster.running.may_move = True
        if ask is not None and ask.app is app:
            self._update(ask, command, shape)
            return
        if ask is not None:
            self.drop(ask)
        if command.placeholder and app is not None and not app.managed:
            self.expect_placeholders(app, cmd.PlaceholderSpec((), HOLD_SECONDS))
        ask = Ask(command.key, app, shape, next(cluster.serials), created=command.created or now)
        _describe(ask, command)
        cluster.add(ask)
        if app is not None:
            if ask.created < app.created:
                app.created = ask.created
                self._pending.order.redated(app)
            if app.state is not _RUNNING:
                self._states.asked(app)
        self._enter(ask, command)
        if command.nominated_node and ask.lane is not None:
            self._preempt.restore_nomination(ask, command.nominated_node)

    def release(self, command: cmd.ReleaseAsk) -> None:
        if command.key:
            ask = self._partition.asks.get(command.key)
            asks = [] if ask is None else [ask]
        else:
            app = self._partition.applications.get(command.application)
            asks = list(app.asks.values()) if app else []
        for ask in asks:
            if not ask.hold and (ask.app is None or command.application in ("", ask.app.id)):
                confirmed = command.confirm and ask.state is _BOUND
                cause = ReleaseCause.REQUESTED if confirmed else None
                self.drop(ask, cause, replace=command.replace)

    def bind_failed(self, command: cmd.BindFailed) -> None:
        ask = self._partition.asks.get(command.key)
        if ask is None or ask.hold or ask.state not in (_BOUND, AskState.STRANDED):
            return
        if ask.app is None:
            self.drop(ask)
            return
        self._leave(ask, ran=False)
        ask.running = ask.evicted = False
        job = self._jobs.of.get(ask.app)
        if job is not None:
            job.bind_failed(ask)
        if command.retry_after > 0:
            self._pending.add(ask, BACKOFF)
            self._clock.set(ask, self._clock.now + command.retry_after, partial(self._again, ask))
        else:
            self._wait(ask)

    # What other commands and the steps do to pods

    def follow_started(self) -> None:
        """Pods have been bound, so their applications may now be running."""
        started = self._cluster.changes.started
        for ask in started:
            app, whole = ask.app, True
            if app is None or ask.hold or ask.state is not _BOUND:
                continue
            if app.managed:
                if job := self._jobs.of.get(app):
                    job.bound(ask)
                else:
                    whole = self._placeholders[app].bound(ask)
            if whole and app.state is _ACCEPTED:
                self._states.set(app, _RUNNING)
            if ask.max_runtime:
                self._caps.follow_pod(ask)
        started.clear()

    def drop(
        self, ask: Ask, cause: ReleaseCause | None = None, message: str = "", replace: bool = False
    ) -> None:
        """Forget the pod. With a `cause`, its client is told."""
        cluster, app = self._cluster, ask.app
        if ask.state is AskState.GONE:
            return
        job = self._jobs.of.get(app) if app is not None and app.managed else None
        if cluster.meter.stored:
            self._runs.pod_ends(ask)
        self._leave(ask, ran=True)
        if job is not None:
            job.released(ask, replace)
        cluster.remove(ask)
        if app is None:
            return
        if cause is not None:
            cluster.emit(Released(cluster.name, ask.key, app.id, cause, message))
        if app.managed and job is None:
            self._placeholders[app].released(ask)
        if not app.asks:
            self._states.emptied(app)

    def strand(self, ask: Ask, node_name: str, bind_time: float = 0.0) -> None:
        """Keep a pod whose node is not known, charged to nothing."""
        if ask.binding is not None:
            bind_time = ask.binding.bind_time
            self._cluster.unbind(ask)
        ask.state = AskState.STRANDED
        self.stranded[ask] = (node_name, bind_time)
        self._stranded_on.setdefault(node_name, {})[ask] = None
        if ask.app is not None and (job := self._jobs.of.get(ask.app)):
            job.bound(ask, bind_time)

    def node_arrived(self, node: Node) -> None:
        for ask in list(self._stranded_on.get(node.name, ())):
            bind_time = self.stranded[ask][1]
            self._leave(ask, ran=False)
            self._adopt(ask, node, bind_time)

    def recount(self, ask: Ask) -> None:
        """What its devices count as may have changed. A hold stays until its pod outgrows it."""
        cluster, shapes = self._cluster, self._cluster.shapes
        if ask.state is _WAITING:
            self._leave(ask, ran=False)
            shapes.give(ask, shapes.get(ask.shape.spec))
            self._wait(ask)
        elif ask.binding is None:
            shapes.give(ask, shapes.get(ask.shape.spec))
        elif not ask.hold and (shape := shapes.for_placed(ask)) is not ask.shape:
            with cluster.recharging(ask):
                shapes.give(ask, shape)

    def review_holds(self, node: Node, moved: bool = False) -> None:
        """Those that the node no longer suits, or has room for, are placed again."""
        for hold in [ask for ask in reversed(node.asks.values()) if ask.hold]:
            overfull = any(node.free.get(name, 0) < 0 for name, _ in hold.shape.requests)
            nodes = self._cluster.nodes
            suits = (nodes.static(hold.shape) & ~nodes.windows.closed_to(hold)) >> node.index & 1
            gone = node.removed or (moved and hold.rank >= 0)
            if hold.app and hold.binding and (gone or overfull or not suits):
                self._jobs.of[hold.app].lose_hold(hold)
        for ask in list(node.asks.values()) if moved else ():
            if ask.rank >= 0 and ask.app and (job := self._jobs.of.get(ask.app)):
                job.review()

    def expect_placeholders(self, app: Application, spec: cmd.PlaceholderSpec) -> None:
        self._allocate.retract()
        parts = (self._cluster, self._pending, self._allocate, self._states)
        self._placeholders[app] = Placeholders(*parts, self.drop, app, spec)

    def forget_placeholders(self, app: Application) -> None:
        if placeholders := self._placeholders.pop(app, None):
            placeholders.close()

    def _check(self, command: cmd.PutAsk, app: Application | None, ask: Ask | None) -> None:
        if not command.key:
            raise Refusal("an ask needs a key")
        if app is None and command.application:
            raise Refusal(f"there is no application {command.application!r}")
        if app is None and not (command.node or command.blocked):
            raise Refusal("an ask needs an application, or the node that it runs on")
        if ask is not None and (ask.app is not app or ask.hold):
            unplaced = command.blocked and not command.node and ask.state is not _BOUND
            if not (ask.state is AskState.BLOCKED or unplaced):
                raise Refusal(f"the key {command.key!r} belongs to another application")
        known = not command.node or command.node in self._partition.nodes_by_name
        if command.known_node_only and not known:
            raise Refusal(f"there is no node {command.node!r}")

    def _update(self, ask: Ask, command: cmd.PutAsk, shape: Shape) -> None:
        cluster, binding = self._cluster, ask.binding
        job = self._jobs.of.get(ask.app) if ask.app else None
        if _raises_fixed_limit(ask, command):
            command = replaced(command, max_runtime=ask.declared)
        wanted = Ask(ask.key, ask.app, shape)
        _describe(wanted, command)
        changed = _description(wanted) != _description(ask)
        if binding is not None and ask.state is _BOUND:
            stays = command.node in ("", binding.node.name)
        elif ask.state is AskState.STRANDED:
            stays = command.node in ("", self.stranded[ask][0])
        else:
            stays = not (command.node or changed or bool(command.blocked) != bool(ask.blocked))
        if stays:
            ask.running, ask.blocked = ask.running or bool(command.node), command.blocked
        if stays and not changed:
            return
        if job is not None and (not stays or ask.pod_set != command.pod_set):
            job.forget(ask)
        if not stays:
            self._leave(ask, ran=ask.running)
            if shape.rules.device_claims:  # its client may clear an allocation that is in its way
                ask.told = None
        with cluster.recharging(ask) if ask.binding else nullcontext():
            cluster.shapes.give(ask, shape)
            ask.as_given = None
            _describe(ask, command)
        if not stays:
            self._enter(ask, command)
        elif ask.binding is not None:
            cluster.confirm(ask)
            if shape.rules.device_claims:
                self.recount(ask)
            self._node_filled(ask.binding.node)
        elif job is not None:
            job.bound(ask)

    def _enter(self, ask: Ask, command: cmd.PutAsk) -> None:
        """If the client says that the pod is on a node, it counts, whatever the limits say."""
        if not command.node:
            if command.blocked:
                ask.state = AskState.BLOCKED
            else:
                self._wait(ask)
            return
        ask.running, bind_time = True, command.bind_time or self._clock.now
        if ask.app is not None:
            ask.metered = max(ask.metered, ask.app.usage.settled)
        if node := self._partition.nodes_by_name.get(command.node):
            self._adopt(ask, node, bind_time)
        else:
            self.strand(ask, command.node, bind_time)

    def _adopt(self, ask: Ask, node: Node, bind_time: float) -> None:
        self._cluster.bind(ask, Binding(node, bind_time, node.instance_type))
        self._cluster.confirm(ask)
        if ask.shape.rules.device_claims:
            self.recount(ask)
        self._node_filled(node)

    def _node_filled(self, node: Node) -> None:
        """What was placed or held there, and not yet published, gives way to what runs."""
        if min(node.free.values(), default=0) < 0:
            self._allocate.node_changed(node)
            self.follow_started()  # the pod may be the one that a hold was for
            self.review_holds(node)
        if self._timeline.of:
            self._timeline.node_changed(node)

    def _wait(self, ask: Ask) -> None:
        app = ask.app
        assert app is not None
        kept = app.managed and app in self._placeholders and self._placeholders[app].keeps(ask)
        self._pending.add(ask, REPLACING if kept else None)

    def _again(self, ask: Ask) -> None:
        self._pending.remove(ask)
        self._wait(ask)

    def _leave(self, ask: Ask, ran: bool) -> None:
        """Take the pod out of wherever it is."""
        if ask.binding is not None:
            if ask is self._allocate.placed:
                self._allocate.placed = None
            self._cluster.unbind(ask, ran)
        elif ask.state is AskState.STRANDED:
            name, _ = self.stranded.pop(ask)
            del self._stranded_on[name][ask]
            if not self._stranded_on[name]:
                del self._stranded_on[name]
        elif ask.state is _WAITING:
            self._pending.remove(ask)
            if ask.app in self._placeholders:
                self._placeholders[ask.app].withdrawn(ask)
        ask.state = _WAITING


def _describe(ask: Ask, command: cmd.PutAsk) -> None:
    ask.priority = command.priority
    ask.labels = command.labels
    ask.name = command.name
    ask.pod_set = command.pod_set
    ask.terminating = command.terminating
    ask.may_preempt = command.may_preempt
    ask.spare = command.spare
    ask.movable = command.movable
    ask.grace = command.grace
    ask.originator = command.originator
    ask.placeholder = command.placeholder
    ask.blocked = command.blocked
    ask.index = command.rank
    limit, app = command.max_runtime, ask.app
    ask.declared = limit = limit if limit > 0 else 0.0
    if app is not None:
        settings = app.queue.settings
        if app.max_runtime or settings.default_max_runtime or settings.runtime_cap:
            limit = limit_of(app, ask.shape, limit)
    ask.max_runtime = limit


def _raises_fixed_limit(ask: Ask, command: cmd.PutAsk) -> bool:
    """Its place in a balanced queue came from its limit, so it cannot raise that once it runs."""
    is_fixed = ask.binding and ask.max_runtime and ask.app and ask.app.queue.settings.is_balanced
    return bool(is_fixed) and not 0 < command.max_runtime < ask.max_runtime


def _description(ask: Ask) -> tuple[object, ...]:
    flags = (ask.terminating, ask.may_preempt, ask.spare, ask.originator, ask.placeholder)
    limits = (ask.movable, ask.max_runtime, ask.declared, ask.grace)
    return ask.shape, ask.priority, ask.labels, ask.name, ask.pod_set, ask.index, limits, flags
