"""User and group limits: who is charged for an application, and what stops it.

Each application has an account. Only where the queue file sets a limit is there a running total,
so an application that nobody limits pays for one dictionary update. Reports add up the accounts.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from moorage_core.config import Limit
from moorage_core.config.values import WILDCARD
from moorage_core.model import Application, Blocker, Queue, Resource, WaitReason
from moorage_core.model.resource import add

Kind = Literal["user", "group"]


@dataclass(slots=True, eq=False)
class Tracker:
    """What one user or group has in one queue and all below it, against the limit there."""

    kind: Kind
    name: str
    queue: str
    limit: Limit
    used: Resource = field(default_factory=dict)
    running: int = 0
    accounts: int = 0

    def refuses(self, amounts: Iterable[tuple[str, float]], starting: bool) -> Blocker | None:
        most = self.limit.max_applications
        if starting and 0 < most <= self.running:
            return self._blocker("", 1, self.running, most)
        most_of = self.limit.max_resources
        for name, amount in amounts:
            if name in most_of and self.used.get(name, 0) + amount > most_of[name]:
                return self._blocker(name, amount, self.used.get(name, 0), most_of[name])
        return None

    def _blocker(self, resource: str, requested: float, used: float, limit: float) -> Blocker:
        whose = f"{self.kind} {self.name}"
        return Blocker(
            WaitReason.USER_LIMIT, self, self.queue, resource, requested, used, limit, whose
        )


@dataclass(slots=True, eq=False)
class UserAccount:
    """One application's usage, which counts for its user and for at most one group."""

    id: str
    queue: Queue
    user: str
    groups: tuple[str, ...]
    group: str = ""
    trackers: tuple[Tracker, ...] = ()
    limited: bool = False
    used: Resource = field(default_factory=dict)
    running: bool = False

    def refuses(self, amounts: Iterable[tuple[str, float]], starting: bool) -> Blocker | None:
        for tracker in self.trackers:
            if blocker := tracker.refuses(amounts, starting):
                return blocker
        return None

    def post(self, amounts: Collection[tuple[str, float]], times: int) -> None:
        add(self.used, amounts, times)
        for tracker in self.trackers:
            add(tracker.used, amounts, times)

    def set_running(self, running: bool) -> None:
        for tracker in self.trackers:
            tracker.running += running - self.running
        self.running = running


class Limits:
    """The limits of one partition. Another partition has its own, even for the same paths."""

    def __init__(self) -> None:
        self.accounts: dict[UserAccount, None] = {}
        self._trackers: dict[tuple[Kind, str, str], Tracker] = {}
        # By queue path, then by name, in the order of the file.
        self._caps: dict[Kind, dict[str, dict[str, Limit]]] = {"user": {}, "group": {}}

    def configure(self, root: Queue) -> None:
        """Take the tree's limits and count everything again, since a group may have changed.

        The trackers are new, so the caller must requeue whatever waited on the old ones.
        """
        self._caps = {"user": {}, "group": {}}
        for queue in root.walk():
            for limit in queue.config.limits if queue.config else ():
                for kind, caps in self._caps.items():
                    names = limit.users if kind == "user" else limit.groups
                    caps.setdefault(queue.path, {}).update(dict.fromkeys(names, limit))
        self._trackers = {}
        for account in self.accounts:
            self._link(account)

    def account(self, app: Application) -> UserAccount:
        account = UserAccount(app.counts_as or app.id, app.queue, app.user, app.groups)
        self.accounts[account] = None
        self._link(account)
        return account

    def close(self, account: UserAccount) -> None:
        """Whatever the account still holds is given back, so nothing can leak."""
        if account not in self.accounts:
            return
        del self.accounts[account]
        account.post(tuple(account.used.items()), -1)
        account.set_running(False)
        for tracker in account.trackers:
            tracker.accounts -= 1
            if not tracker.accounts:
                del self._trackers[tracker.kind, tracker.name, tracker.queue]

    def limit_of(self, kind: Kind, name: str, path: str) -> Limit | None:
        """The limit in one queue. Each user gets a wildcard's limit; other groups share theirs."""
        caps = self._caps[kind].get(path, {})
        return caps.get(name) or (caps.get(WILDCARD) if kind == "user" else None)

    def named(self, kind: Kind) -> Iterator[tuple[str, str, Limit]]:
        """Each (name, queue path, limit) in the queue file."""
        for path, caps in self._caps[kind].items():
            for name, limit in caps.items():
                yield name, path, limit

    def check(self) -> list[str]:
        """How the totals differ from the accounts."""
        totals = {t: Tracker(t.kind, t.name, t.queue, t.limit) for t in self._trackers.values()}
        for account in self.accounts:
            for tracker in account.trackers:
                _enter(account, totals[tracker])
        return [
            f"{kept} should be {true}"
            for kept, true in totals.items()
            if (kept.used, kept.running, kept.accounts) != (true.used, true.running, true.accounts)
        ]

    def _link(self, account: UserAccount) -> None:
        if not self._caps["user"]:
            account.group, account.trackers, account.limited = "", (), False
            return
        account.group = self._group_of(account)
        owners: tuple[tuple[Kind, str], ...] = (("user", account.user), ("group", account.group))
        trackers = []
        for queue in account.queue.lineage:
            for kind, name in owners:
                if limit := self.limit_of(kind, name, queue.path):
                    fresh = Tracker(kind, name, queue.path, limit)
                    trackers.append(self._trackers.setdefault((kind, name, queue.path), fresh))
                    _enter(account, trackers[-1])
        account.trackers, account.limited = tuple(trackers), bool(trackers)

    def _group_of(self, account: UserAccount) -> str:
        """The first of its groups that a limit names, from the leaf up. "*" comes last in each."""
        for queue in account.queue.lineage if account.groups else ():
            for name in self._caps["group"].get(queue.path, ()):
                if name == WILDCARD or name in account.groups:
                    return name
        return ""


def _enter(account: UserAccount, tracker: Tracker) -> None:
    add(tracker.used, account.used.items())
    tracker.running += account.running
    tracker.accounts += 1
