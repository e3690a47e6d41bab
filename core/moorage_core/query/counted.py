"""Applications as YuniKorn counts them: those of a queue that share a `counts_as` are one."""

from moorage_core.model import Application, AppState, Partition, Queue
from moorage_core.query.slices import Sliced, batches

Counted = list[Application]

_LIVELIEST_FIRST = (AppState.RUNNING, AppState.ACCEPTED, AppState.COMPLETING)


def as_counted(
    partition: Partition, queue: Queue | None = None
) -> Sliced[tuple[dict[str, Counted], dict[str, Counted]]]:
    """The active ones and the completed ones, by ID. An active one includes its ended parts."""
    active: dict[str, Counted] = {}
    completed: dict[str, Counted] = {}
    for apps in batches((queue or partition).applications.values()):
        for app in apps:
            active.setdefault(app.counts_as or app.id, []).append(app)
        yield
    for apps in batches(partition.finished.values()):
        for app in apps:
            name = app.counts_as or app.id
            (active.get(name) or completed.setdefault(name, [])).append(app)
        yield
    return active, completed


def state_of(apps: Counted) -> AppState:
    states = {app.state for app in apps}
    return next((state for state in _LIVELIEST_FIRST if state in states), apps[0].state)
