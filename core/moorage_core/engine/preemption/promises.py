"""What preemptors were promised. The room is a firm reservation; the quota is kept here."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field

from moorage_core.engine.reservations import Holder
from moorage_core.model import Application, Ask, Node, Resource
from moorage_core.model.resource import add
from moorage_core.quota.queue_file.account import QueueAccount
from moorage_core.quota.queue_file.limits import Tracker

APPLICATIONS = ""
"""Stands for a place under `maxapplications`. No resource has this name."""


@dataclass(slots=True, eq=False)
class Promise:
    app: Application
    seats: dict[Ask, Node]
    awaited: list[Ask]  # the pods whose going it rests on
    deadline: float
    amounts: Resource = field(default_factory=dict)
    charged: tuple[Hashable, ...] = ()

    def remaining(self) -> list[Ask]:
        return [ask for ask in self.awaited if ask.binding is not None]


def trackers_of(app: Application) -> tuple[Tracker, ...]:
    account = getattr(app, "account", None)  # a job in a dry run has none
    return account.user.trackers if isinstance(account, QueueAccount) else ()


def key_of(tracker: Tracker) -> Hashable:
    """A reload replaces the trackers, and a promise must outlast it."""
    return (tracker.kind, tracker.name, tracker.queue)


def total_of(members: list[Ask]) -> Resource:
    total: Resource = {}
    for ask in members:
        add(total, ask.shape.requests)
    return total


class Promises:
    def __init__(self) -> None:
        self.made: dict[Holder, Promise] = {}
        self.totals: dict[Hashable, Resource] = {}  # by queue, and by `key_of` a tracker
        self.per_app: Counter[Application] = Counter()
        self.gangs: dict[Application, Promise] = {}

    def make(self, holder: Holder, promise: Promise) -> None:
        app = promise.app
        promise.amounts = total_of(list(promise.seats))
        if not app.started and app not in self.per_app:
            promise.amounts[APPLICATIONS] = 1
        promise.charged = (*app.queue.lineage, *map(key_of, trackers_of(app)))
        self.made[holder] = promise
        if not isinstance(holder, Ask):
            self.gangs[app] = promise
        self._count(promise, 1)

    def end(self, holder: Holder) -> Promise | None:
        promise = self.made.pop(holder, None)
        if promise is not None:
            if not isinstance(holder, Ask):
                del self.gangs[promise.app]
            self._count(promise, -1)
        return promise

    def to_others(self, key: Hashable, name: str, own: Promise | None) -> int:
        mine = own.amounts.get(name, 0) if own and key in own.charged else 0
        return self.totals.get(key, {}).get(name, 0) - mine

    def _count(self, promise: Promise, times: int) -> None:
        self.per_app[promise.app] += times
        if not self.per_app[promise.app]:
            del self.per_app[promise.app]
        for key in promise.charged:
            add(self.totals.setdefault(key, {}), promise.amounts.items(), times)
            if not self.totals[key]:
                del self.totals[key]
