"""Charging pods, one by one, to the queues of the queue file and to their user."""

from __future__ import annotations

from typing import TYPE_CHECKING

from moorage_core.model import Application, AppState, Ask, Blocker, Resource, WaitReason
from moorage_core.model.resource import add

if TYPE_CHECKING:
    from moorage_core.engine.scheduler import Scheduler


class QueueAccount:
    """The `Account` of an ordinary application."""

    __slots__ = ("_app", "_charges", "_s", "user")

    def __init__(self, s: Scheduler, app: Application) -> None:
        self._s = s
        self._app = app
        self._charges = 0
        self.user = s.limits.account(app)

    def refuses(self, ask: Ask) -> Blocker | None:
        app, requests = self._app, ask.shape.requests
        for queue in app.queue.lineage:
            if not app.started and 0 < queue.max_applications <= queue.running_applications:
                return Blocker(
                    WaitReason.APPLICATION_LIMIT,
                    (queue, WaitReason.APPLICATION_LIMIT),
                    queue.path,
                    used=queue.running_applications,
                    limit=queue.max_applications,
                )
            if limits := queue.max:
                for name, amount in requests:
                    used = queue.ledger.used.get(name, 0)
                    if queue.promised and not self._preempts(ask):
                        used += queue.promised.get(name, 0)
                    if name in limits and used + amount > limits[name]:
                        limit = limits[name]
                        return Blocker(
                            WaitReason.QUOTA, queue, queue.path, name, amount, used, limit
                        )
        return self.user.refuses(requests, not app.started) if self.user.limited else None

    def charge(self, ask: Ask) -> None:
        app, requests = self._app, ask.shape.requests
        for queue in app.queue.lineage:
            used = queue.ledger.used
            for name, amount in requests:
                used[name] = used.get(name, 0) + amount
        if ask.hold or ask.terminating:
            self._count_part(ask, 1)
        self.user.charge(requests)
        self._charges += 1
        if not app.started:
            self.settle()

    def refund(self, ask: Ask) -> None:
        app, requests, wake = self._app, ask.shape.requests, self._s.order.wake
        for queue in app.queue.lineage:
            add(queue.ledger.used, requests, -1)
            wake(queue)
        if ask.hold or ask.terminating:
            self._count_part(ask, -1)
        self.user.refund(requests)
        self._wake_user()
        self._charges -= 1
        if not self._charges:
            self.settle()

    def settle(self) -> None:
        """An application counts as running from its first placement until it has nothing left."""
        app = self._app
        started = bool(self._charges) or app.state is AppState.RUNNING
        if started == app.started:
            return
        app.started = started
        for queue in app.queue.lineage:
            queue.running_applications += 1 if started else -1
            if not started:
                self._s.order.wake((queue, WaitReason.APPLICATION_LIMIT))
        if started:
            self.user.started()
        else:
            self.user.stopped()
            self._wake_user()

    def charged(self) -> tuple[Resource, Resource, Resource]:
        used: Resource = {}
        held: Resource = {}
        terminating: Resource = {}
        for ask in self._app.asks.values():
            if ask.binding is not None:
                add(used, ask.shape.requests)
                if ask.hold or ask.terminating:
                    add(held if ask.hold else terminating, ask.shape.requests)
        return used, held, terminating

    def close(self) -> None:
        self.settle()
        self._s.limits.close(self.user)

    def _preempts(self, ask: Ask) -> bool:
        """Preemptors are planned to fit together, so none need wait for another's victims."""
        held = self._s.reservations.held
        own = held.get(ask) or held.get(getattr(self._app.steward, "job", ask))
        return own is not None and own.firm

    def _count_part(self, ask: Ask, times: int) -> None:
        for queue in self._app.queue.lineage:
            part = queue.ledger.held if ask.hold else queue.ledger.terminating
            add(part, ask.shape.requests, times)

    def _wake_user(self) -> None:
        if self.user.limited:
            for tracker in self.user.trackers:
                self._s.order.wake(tracker)
