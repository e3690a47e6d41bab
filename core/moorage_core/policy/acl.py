"""Who may submit to a queue."""

from collections.abc import Collection

from moorage_core.config import Acl
from moorage_core.model import Queue


def allows(acl: Acl, user: str, groups: Collection[str]) -> bool:
    return acl.everyone or user in acl.users or not acl.groups.isdisjoint(groups)


def may_submit(queue: Queue, user: str, groups: Collection[str]) -> bool:
    """Access granted above reaches down, and a child cannot narrow it. Admins may submit."""
    level: Queue | None = queue
    while level is not None:
        config = level.config
        if config and (
            allows(config.submit_acl, user, groups) or allows(config.admin_acl, user, groups)
        ):
            return True
        level = level.parent
    return False
