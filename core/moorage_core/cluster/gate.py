"""The one check that an application may be scheduled at all.

Nothing that puts work into the order looks at `active`. The cycle asks here before it lets
anything reserve or preempt, `try_node` asks as it books quota, and `allocate` as it publishes.
"""

from moorage_core.model import Application, Blocker, WaitReason


def refuses(app: Application) -> Blocker | None:
    if app.active and not app.removed:
        return None
    return Blocker(WaitReason.INACTIVE, app, detail="its application is not active")
