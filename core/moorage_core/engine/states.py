"""An application's state, which its client is told of."""

from collections.abc import Callable

from moorage_core.cluster.cluster import Cluster
from moorage_core.jobs.jobs import Jobs
from moorage_core.model import Application, AppState
from moorage_core.model.decisions import ApplicationChanged
from moorage_core.quota.queue_file.account import QueueAccount

COMPLETING_SECONDS = 30.0  # as in YuniKorn
HISTORY_KEPT = 20

# Looking a member up on its enum is slow, and these are on the path of every application.
_NEW, _ACCEPTED = AppState.NEW, AppState.ACCEPTED
_RUNNING, _COMPLETING = AppState.RUNNING, AppState.COMPLETING


class States:
    def __init__(
        self, cluster: Cluster, jobs: Jobs, remove: Callable[[Application, AppState, str], None]
    ) -> None:
        self._cluster, self._clock, self._jobs = cluster, cluster.clock, jobs
        self.remove = remove  # ends an application in that state, with that message

    def set(self, app: Application, state: AppState, message: str = "") -> None:
        before, account = app.state, app.account
        if before is state:
            return
        if before is _COMPLETING:
            self._clock.cancel(app)
        app.state = state
        # It keeps its place under `maxapplications` between one pod and the next.
        if (state is _RUNNING or before is _RUNNING) and isinstance(account, QueueAccount):
            for source in account.use(1 if state is _RUNNING else -1):
                self._cluster.changes.sources[source] = None
        self.announce(app, message)

    def asked(self, app: Application) -> None:
        if app.state is _NEW:
            self.set(app, _ACCEPTED)
        elif app.state is _COMPLETING:
            # YuniKorn's clients expect Running. Ours get no place under `maxapplications` for free.
            self.set(app, _RUNNING if app.expires else _ACCEPTED)

    def emptied(self, app: Application) -> None:
        """Its last pod has gone. A removed Workload has stayed only for its pods."""
        workload = self._jobs.workload_of(app) if app.managed else None
        if workload is not None and workload.removed:
            self.remove(app, AppState.COMPLETED, "")
        elif app.state in (_ACCEPTED, _RUNNING) and not app.removed:
            self.set(app, _COMPLETING)
            if app.expires:
                when = self._clock.now + COMPLETING_SECONDS
                self._clock.set(app, when, lambda: self.remove(app, AppState.COMPLETED, ""))

    def announce(self, app: Application, message: str = "") -> None:
        cluster, now = self._cluster, self._clock.now
        app.history.append((now, app.state))
        if len(app.history) > HISTORY_KEPT:
            del app.history[0]
        news = ApplicationChanged(cluster.name, app.id, app.queue.path, app.state, now, message)
        cluster.emit(news)
