"""Applications come, change and go."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

from moorage_core.actions.allocate import Allocate
from moorage_core.actions.caps import Caps
from moorage_core.cluster.cluster import Cluster
from moorage_core.config import RECOVERY_QUEUE
from moorage_core.engine import commands as cmd
from moorage_core.engine.placeholders import check_queue
from moorage_core.engine.pods import Pods
from moorage_core.engine.states import States
from moorage_core.jobs.gang import Gang, check_gang
from moorage_core.jobs.jobs import Jobs
from moorage_core.model import Account, Application, AppState, AskState, GangSpec, Outcome, Queue
from moorage_core.model.decisions import ReleaseCause
from moorage_core.model.errors import Refusal
from moorage_core.pending.pending import Pending
from moorage_core.quota.policies import Policies
from moorage_core.quota.queue_file.account import QueueAccount

FINISHED_KEPT = 5_000
_COMPLETED = AppState.COMPLETED


@dataclass(slots=True, eq=False)
class Applications:
    _cluster: Cluster
    _policies: Policies
    _jobs: Jobs
    _pending: Pending
    _allocate: Allocate
    _states: States
    _pods: Pods
    _caps: Caps
    _before_snapshot: dict[str, Application] = field(default_factory=dict)

    # Commands

    def add(self, command: cmd.AddApplication) -> None:
        cluster, queue_file = self._cluster, self._policies.queue_file
        if self._cluster.partition.draining:
            raise Refusal(f"partition {cluster.name!r} has left the queue file")
        if not command.application:
            raise Refusal("an application needs an id")
        if command.application in self._cluster.partition.applications:
            raise Refusal(f"application {command.application!r} is known already")
        check_gang(cluster, command.gang)
        path = queue_file.path_for(command.queue, command.user, command.groups, command.tags)
        queue = queue_file.tree.leaf_at(path)
        queue_file.tree.apply_tags(queue, command.tags)
        if command.placeholders is not None and (cause := check_queue(queue, command.placeholders)):
            cluster.queues.prune(queue)
            raise Refusal(cause)
        app = Application(command.application, queue, command.user, command.groups, command.tags)
        app.created, app.max_runtime = command.created, command.max_runtime
        app.active, app.expires, app.asked_queue = command.active, command.expires, command.queue
        app.counts_as, app.kind, app.name = command.counts_as, command.kind, command.name
        self.register(app)
        if command.placeholders is not None:
            self._pods.expect_placeholders(app, command.placeholders)
        elif command.gang is not None:
            self._form_gang(app, command.gang)

    def update(self, command: cmd.UpdateApplication) -> None:
        app = self._cluster.partition.applications.get(command.application)
        if app is None:
            raise Refusal(f"there is no application {command.application!r}")
        if app.queue.external:
            raise Refusal(f"application {app.id!r} changes only through its Workload")
        check_gang(self._cluster, command.gang)
        app.max_runtime = command.max_runtime
        if command.tags:
            app.tags = command.tags
            self._policies.queue_file.tree.apply_tags(app.queue, command.tags)
        job = self._jobs.of.get(app)
        if self.set_active(app, command.active) and isinstance(job, Gang):
            job.set_active(command.active)
        if isinstance(job, Gang):
            job.respecify(command.gang or GangSpec())
        elif command.gang is not None and not app.managed and app.state is not AppState.FAILED:
            self._allocate.retract()
            self._form_gang(app, command.gang)
            self._caps.follow(app)

    def withdraw(self, command: cmd.RemoveApplication) -> None:
        app = self._cluster.partition.applications.get(command.application)
        if app is None:
            ended = self._cluster.partition.finished.get(command.application)
            if ended is not None and command.outcome:
                ended.outcome = command.outcome
        elif not app.queue.external:  # else it goes with its Workload
            app.outcome = command.outcome
            self.remove(app)

    # What other commands do to applications

    def register(self, app: Application, account: Account | None = None) -> None:
        """Take in an application whose queue has been chosen."""
        cluster = self._cluster
        app.tiebreak = app.id if app.created else ""
        app.created, app.serial = app.created or cluster.clock.now, next(cluster.serials)
        if (earlier := self._before_snapshot.pop(app.id, None)) is not None:
            app.usage, app.history = earlier.usage, earlier.history
        elif (earlier := self._cluster.partition.finished.pop(app.id, None)) is not None:
            app.usage = earlier.usage
        self._cluster.partition.applications[app.id] = app.queue.applications[app.id] = app
        app.account = account or self._policies.queue_file.open_account(app)
        self._states.announce(app)

    def set_active(self, app: Application, active: bool) -> bool:
        """Whether that is a change."""
        if app.active == active:
            return False
        app.active = active
        self._pending.retry(app)
        return True

    def move(self, app: Application, queue: Queue) -> None:
        """It must be charged nothing."""
        self._pending.count(app, -1)
        self._cluster.queues.move(app, queue)
        self._pending.count(app, 1)

    def leave_recovery_queue(self) -> None:
        """An application whose queue is back counts against that queue's limits again."""
        recovery, queue_file = (
            self._cluster.partition.queues.get(RECOVERY_QUEUE),
            self._policies.queue_file,
        )
        for app in list(recovery.applications.values()) if recovery else ():
            try:
                path = queue_file.path_for(app.asked_queue, app.user, app.groups, app.tags)
            except Refusal:
                continue
            if path != RECOVERY_QUEUE:
                self._recharge_in(app, queue_file.tree.leaf_at(path))

    def remove(self, app: Application, state: AppState = _COMPLETED, message: str = "") -> None:
        cluster = self._cluster
        del self._cluster.partition.applications[app.id]
        app.removed = True
        self._close_job(app)
        for ask in list(app.asks.values()):
            # YuniKorn's clients hear only of what they were given.
            told = ask.state is AskState.BOUND or not cluster.yunikorn
            cause = ReleaseCause.APPLICATION_REMOVED if told else None
            self._pods.drop(ask, cause, "its application was removed")
        cluster.clock.cancel(app)
        self._states.set(app, state if app.state is not AppState.FAILED else app.state, message)
        del app.queue.applications[app.id]
        self._policies.of(app.queue).close_account(app)
        self._remember(app)

    # Snapshots

    def inherit(self, earlier: "Applications") -> None:
        """Keep usage across a snapshot. Running pods are counted up to now, and go on from here."""
        now, old = self._cluster.clock.now, earlier._cluster.partition
        self._cluster.partition.finished = old.finished
        for app in old.applications.values():
            for ask in app.asks.values():
                app.usage.count(ask, now)
            app.usage.settled = now
            app.asks, app.allocated = {}, {}
        self._before_snapshot = earlier._before_snapshot | old.applications

    def end_snapshot(self) -> None:
        for app in self._before_snapshot.values():
            if app.state is not _COMPLETED:
                app.outcome = Outcome.FAILED if app.state is AppState.FAILED else Outcome.UNKNOWN
                app.history.append((self._cluster.clock.now, _COMPLETED))
            app.state, app.removed = _COMPLETED, True
            self._remember(app)
        self._before_snapshot = {}

    def _form_gang(self, app: Application, spec: GangSpec) -> None:
        fail = partial(self._fail, app)
        self._jobs.of[app] = Gang(self._cluster, app, self._jobs.changed, spec, fail)

    def _close_job(self, app: Application) -> None:
        if app.managed:
            self._pods.forget_placeholders(app)
            self._pending.withdraw(app)
            if job := self._jobs.of.pop(app, None):
                job.close()

    def _fail(self, app: Application, message: str) -> None:
        self._states.set(app, AppState.FAILED, message)
        self._close_job(app)
        for ask in list(app.asks.values()):
            self._pods.drop(ask, ReleaseCause.TIMEOUT, message)

    def _recharge_in(self, app: Application, queue: Queue) -> None:
        queue_file, uses = self._policies.queue_file, app.state is AppState.RUNNING
        queue_file.tree.apply_tags(queue, app.tags)
        lanes = self._pending.order.lanes_of(app)
        for lane in lanes:
            self._pending.order.remove(lane)
        with ExitStack() as stack:
            for ask in [ask for ask in app.asks.values() if ask.binding is not None]:
                stack.enter_context(self._cluster.recharging(ask))
            assert isinstance(app.account, QueueAccount)
            app.account.use(-uses)
            self.move(app, queue)
            queue_file.close_account(app)
            app.account = queue_file.open_account(app)
            app.account.use(uses)
        for lane in lanes:
            self._pending.order.add(lane)
        self._pending.retry(app)
        self._states.announce(app)

    def _remember(self, app: Application) -> None:
        # Its account and queue would keep a whole replaced scheduler alive.
        del app.account
        app.queue = Queue(app.queue.name, app.queue.path, settings=app.queue.settings)
        finished = self._cluster.partition.finished
        finished[app.id] = app
        if len(finished) > FINISHED_KEPT:
            finished.popitem(last=False)
