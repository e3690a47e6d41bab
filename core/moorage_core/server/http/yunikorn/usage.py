"""What each user and group uses in each queue, beside the limits there."""

from collections import defaultdict
from dataclasses import dataclass, field

from moorage_core.engine.scheduler import Scheduler
from moorage_core.model import Resource
from moorage_core.model.resource import add
from moorage_core.query.lookup import by_resource
from moorage_core.query.slices import Sliced
from moorage_core.quota.queue_file.limits import Kind, Limits
from moorage_core.server.http.yunikorn.fields import Fields, if_set, resource


@dataclass(slots=True)
class _Share:
    """One user's or group's part of one queue."""

    used: Resource = field(default_factory=dict)
    running: dict[str, str] = field(default_factory=dict)  # The group of each application.
    children: dict[str, "_Share"] = field(default_factory=dict)

    def down_to(self, path: str) -> list["_Share"]:
        """Itself, as the root's, and the share of each queue on the way to `path`."""
        shares, names = [self], path.split(".")
        for depth in range(2, len(names) + 1):
            shares.append(shares[-1].children.setdefault(".".join(names[:depth]), _Share()))
        return shares


def usage_by_name(s: Scheduler, kind: Kind) -> Sliced[dict[str, Fields]]:
    """For all who have an application, or whom a limit names. A Workload has no group."""
    limits = s.policies.queue_file.limits
    roots: dict[str, _Share] = defaultdict(_Share)
    for name, path, _ in limits.named(kind):
        if kind == "group" or name != "*":
            roots[name].down_to(path)
    for account in list(limits.accounts):
        if name := account.user if kind == "user" else account.group:
            for share in roots[name].down_to(account.queue.path):
                add(share.used, account.used.items())
                if account.running:
                    share.running[account.id] = account.group
        yield
    for workload in s.jobs.workloads(s.jobs.of) if kind == "user" else ():
        app, used = workload.app, by_resource(workload.account.usage)
        for share in roots[app.user].down_to(app.queue.path) if app.user and app.active else ():
            add(share.used, used.items())
            if used:
                share.running[app.id] = ""
        yield
    result = {}
    for name, root in sorted(roots.items()):
        queues = _tree(limits, kind, name, "root", root)
        if kind == "user":
            groups = if_set(**root.running)
            result[name] = if_set(userName=name, groups=groups, queues=queues)
        else:
            result[name] = if_set(groupName=name, applications=list(root.running), queues=queues)
        yield
    return result


def _tree(limits: Limits, kind: Kind, name: str, path: str, share: _Share) -> Fields:
    limit = limits.limit_of(kind, name, path)
    return if_set(
        queuePath=path,
        resourceUsage=resource(share.used),
        runningApplications=list(share.running),
        maxResources=limit and resource(limit.max_resources),
        maxApplications=limit and limit.max_applications,
        children=[_tree(limits, kind, name, *child) for child in share.children.items()],
    )
