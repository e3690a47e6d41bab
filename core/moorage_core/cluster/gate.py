"""The one check that an application may be scheduled at all.

Nothing that puts work into the order looks at `active`. Each turn asks here before anything is
reserved or preempted, `try_node` asks as it books quota, and `allocate` as it publishes.
"""

from moorage_core.config import RECOVERY_QUEUE
from moorage_core.model import Application, Blocker, WaitReason


def refuses(app: Application) -> Blocker | None:
    if not app.active or app.removed:
        return Blocker(WaitReason.INACTIVE, app, detail="its application is not active")
    if app.queue.config is None and app.queue.path == RECOVERY_QUEUE:
        detail = "no queue takes its application now, so only its running pods carry on"
        return Blocker(WaitReason.INACTIVE, app, detail=detail)
    if app.queue.settings.paused and not _has_begun(app):
        return Blocker(WaitReason.QUEUE_HELD, None, detail=f"queue {app.queue.path} is paused")
    return None


def _has_begun(app: Application) -> bool:
    """A gang that has room carries on, or a pause would leave half of it running."""
    asks = app.asks.values() if app.managed and app.allocated else ()
    return any(ask.binding and not (ask.evicted or ask.terminating) for ask in asks)
