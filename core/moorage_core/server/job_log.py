"""One line in the log for each job that finishes."""

from math import inf

import structlog

from moorage_api.quantity import CPU
from moorage_core.engine import Engine
from moorage_core.model import AppState
from moorage_core.model.decisions import ApplicationChanged
from moorage_core.model.resource import gpus_of
from moorage_core.model.usage import queue_name
from moorage_core.query.names import owner_of
from moorage_core.query.states import state_of

log = structlog.get_logger(__name__)

_ENDS = (AppState.COMPLETED, AppState.FAILED)


def log_if_finished(engine: Engine, news: ApplicationChanged) -> None:
    """A standby logs none, and nor does a snapshot for those whose pods had ended before it."""
    s = engine.partitions.get(news.partition) if news.state in _ENDS else None
    if s is None or not s.scheduling or news.application in s.record.runs.unseen:
        return
    known = s.partition.applications.get(news.application)
    if (app := known or s.partition.finished.get(news.application)) is None:
        return
    usage, (kind, name) = app.usage.copy(), owner_of(app)
    for ask in app.asks.values():
        usage.count(ask, news.time)
    log.info(
        "job finished",
        partition=news.partition,
        application=app.id,
        kind=kind,
        name=name,
        queue=queue_name(news.queue),
        user=app.user,
        state=state_of(s, app).value,
        submitted=app.created,
        started=usage.started if usage.started < inf else None,
        finished=news.time,
        gpu_seconds=sum(gpus_of(each.items()) for each in usage.by_type.values()),
        resource_seconds={
            kind: {name: n / 1000 if name == CPU else n for name, n in amounts.items()}
            for kind, amounts in usage.by_type.items()
        },
    )
