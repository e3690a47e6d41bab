"""Applications: where they are queued, their states, and their end."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from moorage_core.engine import commands as cmd
from moorage_core.engine.gangs import Gang, check_gang
from moorage_core.engine.placeholders import Placeholders
from moorage_core.model import Account, Application, AppState, AskState, Queue
from moorage_core.model.decisions import ApplicationChanged, ReleaseCause
from moorage_core.model.errors import Refusal
from moorage_core.quota.queue_file.account import QueueAccount
from moorage_core.quota.queue_file.placement_rules import PlacementError, place
from moorage_core.quota.queue_file.tree import has_sizing

if TYPE_CHECKING:
    from moorage_core.engine.scheduler import Scheduler

COMPLETING_SECONDS = 30.0  # as in YuniKorn
FINISHED_KEPT = 5_000
HISTORY_KEPT = 20

# Looking a member up on its enum is slow, and these are on the path of every application.
_NEW, _ACCEPTED = AppState.NEW, AppState.ACCEPTED
_RUNNING, _COMPLETING = AppState.RUNNING, AppState.COMPLETING


class Applications:
    def __init__(self, s: Scheduler) -> None:
        self._s = s
        self._partition = s.partition
        self._before_snapshot: dict[str, Application] = {}

    def add(self, command: cmd.AddApplication) -> None:
        s = self._s
        if self._partition.draining:
            raise Refusal(f"partition {s.name!r} has left the queue file")
        if has_sizing(command.tags):  # finishing later could prune the queue chosen below
            s.cycle.finish()
        self._check_id(command.application)
        check_gang(s, command.gang)
        try:
            path = place(
                s.config.placement_rules,
                self._partition.root,
                queue=command.queue,
                user=command.user,
                groups=command.groups,
                tags=command.tags,
            )
        except PlacementError as error:
            raise Refusal(str(error)) from None
        queue = s.queues.leaf_at(path)
        s.queues.apply_tags(queue, command.tags)
        app = Application(command.application, queue, command.user, command.groups, command.tags)
        app.created, app.max_runtime = command.created, command.max_runtime
        app.active, app.expires = command.active, command.expires
        if command.placeholders is not None:
            try:
                app.steward = Placeholders(s, app, command.placeholders)
            except Refusal:
                s.queues.prune(queue)
                raise
        self.register(app, lambda: QueueAccount(s, app))
        if command.gang is not None:
            app.steward = Gang(s, app, command.gang)

    def register(self, app: Application, open_account: Callable[[], Account]) -> None:
        """Take in an application whose queue has been chosen."""
        s = self._s
        self._check_id(app.id)
        app.tiebreak = app.id if app.created else ""
        app.created, app.serial = app.created or s.now, next(s.serials)
        if (earlier := self._before_snapshot.pop(app.id, None)) is not None:
            app.usage, app.history = earlier.usage, earlier.history
        elif (earlier := self._partition.finished.pop(app.id, None)) is not None:
            app.usage = earlier.usage
        self._partition.applications[app.id] = app.queue.applications[app.id] = app
        app.account = open_account()
        self._announce(app)

    def update(self, command: cmd.UpdateApplication) -> None:
        s = self._s
        app = self._partition.applications.get(command.application)
        if app is None:
            raise Refusal(f"there is no application {command.application!r}")
        if app.queue.external:
            raise Refusal(f"application {app.id!r} changes only through its Workload")
        check_gang(s, command.gang)
        app.max_runtime = command.max_runtime
        if command.tags:
            app.tags = command.tags
            s.queues.apply_tags(app.queue, command.tags)
        self.set_active(app, command.active)
        if isinstance(app.steward, Gang):
            app.steward.respecify(command.gang)
        elif command.gang is not None and app.steward is None:
            s.cycle.finish()
            app.steward = Gang(s, app, command.gang)

    def withdraw(self, command: cmd.RemoveApplication) -> None:
        app = self._partition.applications.get(command.application)
        if app is not None and not app.queue.external:  # else it goes with its Workload
            self.remove(app.id)

    def set_active(self, app: Application, active: bool) -> None:
        if app.active != active:
            app.active = active
            if not active:
                self._s.holds.drop_all(app)
            self.retry(app)
            self._s.reporter.fresh.extend(app.asks.values())

    def retry(self, app: Application) -> None:
        """Have everything that the application waits with tried again."""
        for lane in self._s.order.lanes_of(app):
            self._s.order.regroup(lane, lane.home)
            self._s.order.retry(lane)

    def move(self, app: Application, queue: Queue) -> None:
        """Only for an application that is charged nothing, or whose account moves the charge."""
        order = self._s.order
        lanes = order.lanes_of(app)
        for lane in lanes:
            order.remove(lane)
        waiting = self._s.asks.waiting_in(app)
        for each in app.queue.lineage:
            each.waiting_asks -= waiting
        del app.queue.applications[app.id]
        app.queue, queue.applications[app.id] = queue, app
        for each in queue.lineage:
            each.waiting_asks += waiting
        for lane in lanes:
            order.add(lane)

    def remove(self, app_id: str, state: AppState = AppState.COMPLETED, message: str = "") -> None:
        s = self._s
        app = self._partition.applications.pop(app_id, None)
        if app is None:
            return
        app.removed = True
        if app.steward is not None:
            steward, app.steward = app.steward, None
            steward.close()
        for ask in list(app.asks.values()):
            # YuniKorn's clients hear only of what they were given.
            told = ask.state is AskState.BOUND or not s.yunikorn
            s.asks.drop(
                ask,
                ReleaseCause.APPLICATION_REMOVED if told else None,
                "its application was removed",
            )
        s.holds.drop_all(app)
        s.timers.cancel(app)
        self.set_state(app, state if app.state is not AppState.FAILED else app.state, message)
        app.account.close()
        del app.queue.applications[app.id]
        s.queues.prune(app.queue)
        self._remember(app)

    def set_state(self, app: Application, state: AppState, message: str = "") -> None:
        if app.state is state:
            return
        if app.state is _COMPLETING:
            self._s.timers.cancel(app)
        app.state = state
        if app.started != (state is _RUNNING) and isinstance(app.account, QueueAccount):
            app.account.settle()
        self._announce(app, message)

    def asked(self, app: Application) -> None:
        if app.state is _NEW:
            self.set_state(app, _ACCEPTED)
        elif app.state is _COMPLETING:
            # YuniKorn's clients expect Running. Ours get no place under `maxapplications` for free.
            self.set_state(app, AppState.RUNNING if app.expires else AppState.ACCEPTED)

    def emptied(self, app: Application) -> None:
        if app.state in (AppState.ACCEPTED, AppState.RUNNING) and not app.removed:
            self.set_state(app, AppState.COMPLETING)
            if app.expires:
                when = self._s.now + COMPLETING_SECONDS
                self._s.timers.set(app, when, lambda: self.remove(app.id))

    def inherit(self, earlier: Applications) -> None:
        """Keep usage across a snapshot. Running asks are counted up to now, and go on from here."""
        now, old = self._s.now, earlier._partition
        self._partition.finished, self._partition.usage = old.finished, old.usage
        for app in old.applications.values():
            for ask in app.asks.values():
                app.usage.count(ask, now)
                old.usage.count(ask, now)
            app.usage.settled = now
            app.asks, app.allocated, app.steward = {}, {}, None
        self._before_snapshot = earlier._before_snapshot | old.applications

    def end_snapshot(self) -> None:
        for app in self._before_snapshot.values():
            app.state, app.removed = AppState.COMPLETED, True
            self._remember(app)
        self._before_snapshot = {}

    def _check_id(self, app_id: str) -> None:
        if not app_id:
            raise Refusal("an application needs an id")
        if app_id in self._partition.applications:
            raise Refusal(f"application {app_id!r} is known already")

    def _announce(self, app: Application, message: str = "") -> None:
        s = self._s
        app.history.append((s.now, app.state))
        if len(app.history) > HISTORY_KEPT:
            del app.history[0]
        s.emit(ApplicationChanged(s.name, app.id, app.queue.path, app.state, s.now, message))

    def _remember(self, app: Application) -> None:
        # Its account and queue would keep a whole replaced scheduler alive.
        del app.account
        app.queue = Queue(app.queue.name, app.queue.path, settings=app.queue.settings)
        finished = self._partition.finished
        finished[app.id] = app
        if len(finished) > FINISHED_KEPT:
            finished.popitem(last=False)
