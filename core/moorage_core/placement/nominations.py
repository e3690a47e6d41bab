"""The quota that preemptors wait for, in running totals: a large cohort has hundreds of them."""

from dataclasses import dataclass, field
from typing import NamedTuple

from moorage_core.cluster.changes import Changes
from moorage_core.cluster.reservation import Reservation
from moorage_core.model import Account, Application, Queue, Resource
from moorage_core.model.resource import add
from moorage_core.quota.kueue.account import account_of


class _Standing(NamedTuple):
    """All that says whether a head takes its quota before a Workload that has to borrow."""

    borrowing: int
    priority: int
    is_preemptors: bool
    is_pooled: bool  # no lending limit lies between its queue and the root


@dataclass(slots=True)
class _Cohort:
    heads: dict[Reservation, _Standing] = field(default_factory=dict)
    totals: dict[_Standing, Resource] = field(default_factory=dict)
    _freed: tuple[int, Resource] | None = None

    def freed(self, version: int) -> Resource:
        """At most what the heads' victims will give up, in that version of the cluster."""
        if self._freed is None or self._freed[0] != version:
            self._freed = version, {}
            for victim in victims_of(list(self.heads)):
                add(self._freed[1], account_of(victim).usage.items())
        return self._freed[1]

    def post(self, standing: _Standing, quota: Resource, times: int) -> None:
        self._freed = None
        add(total := self.totals.setdefault(standing, {}), quota.items(), times)
        if not total:
            del self.totals[standing]


class Nominations:
    def __init__(self, changes: Changes) -> None:
        self._changes = changes
        self.by_account: dict[Account, tuple[int, Resource]] = {}  # how many, and their quota
        self.heads: dict[Queue, Reservation] = {}  # those for admission, by ClusterQueue
        self._queue_of: dict[Reservation, Queue] = {}  # a new cohort gives its owner another
        self._cohorts: dict[Queue, _Cohort] = {}  # by the root of each tree

    def add(self, nomination: Reservation) -> None:
        if nomination.is_head:
            self._add_head(nomination)
        else:
            self._count(nomination, 1)

    def remove(self, nomination: Reservation) -> None:
        if not nomination.is_head:
            self._count(nomination, -1)
            return
        queue = self._queue_of.pop(nomination)
        cohort = self._cohorts[root := queue.lineage[-2]]
        cohort.post(cohort.heads.pop(nomination), nomination.quota, -1)
        del self.heads[queue]
        if not cohort.heads:
            del self._cohorts[root]

    def recount(self) -> None:
        """Lending limits may have changed."""
        for head in list(self.heads.values()):
            self.remove(head)
            self.add(head)

    def heads_in(self, root: Queue) -> list[Reservation]:
        """The oldest first."""
        return list(self._cohorts[root].heads) if root in self._cohorts else []

    def ahead_of(self, app: Application, key: str) -> float:
        """At least so much of its cohort's unused quota is nominated, if it has to borrow."""
        root, account = app.queue.lineage[-2], account_of(app)
        if (cohort := self._cohorts.get(root)) is None:
            return 0
        total, fairly = -cohort.freed(self._changes.version).get(key, 0), account.node.shares_fairly
        if own := self.heads.get(app.queue):  # it may have overtaken that one
            total -= own.quota.get(key, 0)
        for head, quota in cohort.totals.items():
            is_ahead = head.borrowing < 1 + (head.priority > account.priority)
            if head.is_pooled and (head.is_preemptors if fairly else is_ahead):
                total += quota.get(key, 0)
        return total

    def _add_head(self, head: Reservation) -> None:
        queue = self._queue_of[head] = head.app.queue
        is_pooled = not any(each.kept for each in queue.lineage)
        cohort = self._cohorts.setdefault(queue.lineage[-2], _Cohort())
        standing = _Standing(head.borrowing, head.priority, head.is_preemptors, is_pooled)
        self.heads[queue], cohort.heads[head] = head, standing
        cohort.post(standing, head.quota, 1)

    def _count(self, nomination: Reservation, times: int) -> None:
        account = nomination.app.account
        count, total = self.by_account.pop(account, (0, {}))
        add(total, nomination.quota.items(), times)
        if count + times:
            self.by_account[account] = (count + times, total)


def victims_of(heads: list[Reservation]) -> list[Application]:
    """Those that have yet to give their quota up. Each head counts on the earlier ones' too."""
    newest = next((each.victims for each in reversed(heads) if each.victims), [])
    return list(filter(is_giving_up, newest))


def is_giving_up(app: Application) -> bool:
    return not app.removed and (account := account_of(app)).evicted and not account.overdue
