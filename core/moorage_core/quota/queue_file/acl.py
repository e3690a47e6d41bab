"""Who may submit to a queue."""

from collections.abc import Collection

from moorage_core.config import Acl
from moorage_core.model import Queue


def allows(acl: Acl, user: str, groups: Collection[str]) -> bool:
    return acl.everyone or user in acl.users or not acl.groups.isdisjoint(groups)


def may_submit(queue: Queue, user: str, groups: Collection[str]) -> bool:
    """Access granted above reaches down, and a child cannot narrow it. Admins may submit."""
    return any(
        allows(acl, user, groups)
        for level in queue.lineage
        if level.config
        for acl in (level.config.submit_acl, level.config.admin_acl)
    )
