"""A gang keeps its pods out of the order until all of its minimum has room."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING

from moorage_core.cluster import gate
from moorage_core.engine.gang_attempt import place_or_park
from moorage_core.engine.gang_search import room_for
from moorage_core.engine.holds import HOLD_SECONDS
from moorage_core.model import (
    Application,
    AppState,
    Ask,
    AskState,
    Blocker,
    GangSpec,
    Shape,
    Steward,
    WaitReason,
)
from moorage_core.model.decisions import ReleaseCause
from moorage_core.model.errors import Refusal
from moorage_core.pending.lanes import Job, age
from moorage_core.pending.order import blocked_entry

if TYPE_CHECKING:
    from moorage_core.engine.scheduler import Scheduler

MAX_MEMBERS = 100_000


def check_gang(s: Scheduler, spec: GangSpec | None) -> None:
    if spec is None:
        return
    if spec.min_members + sum(each.count for each in spec.pod_sets) > MAX_MEMBERS:
        raise Refusal(f"a gang has at most {MAX_MEMBERS} members")
    if len({each.name for each in spec.pod_sets}) < len(spec.pod_sets):
        raise Refusal("two pod sets of the gang have the same name")
    for each in spec.pod_sets:
        s.shapes.release(s.shapes.acquire(each.shape))


class Gang(Steward):
    def __init__(self, s: Scheduler, app: Application, spec: GangSpec) -> None:
        self._s = s
        self.app = app
        self.spec = GangSpec()
        self.started = False
        self._ran = False  # since it last started
        self.job: Job | None = None
        self._kept: dict[str, Ask] = {}
        self._shapes: list[Shape] = []  # of the pod sets
        self._running: dict[str, set[Ask]] = {}  # members on nodes, by pod set
        self._members: list[Ask] | None = None
        self._priority: int | None = None
        for ask in app.asks.values():  # the gang may be declared after its pods came
            if ask.lane is not None:
                s.reservations.drop(ask, requeue=False)
                s.order.remove_ask(ask)
                self.keeps(ask)
            elif ask.state is AskState.BOUND and not ask.evicted:
                self._running.setdefault(self._set_of(ask, spec), set()).add(ask)
                self._ran = True
        self.respecify(spec)

    def minimum(self, pod_set: str) -> int:
        """How many pods of the set the gang cannot do without."""
        if not self.spec.pod_sets:
            return self.spec.min_members
        return next((each.count for each in self.spec.pod_sets if each.name == pod_set), 0)

    def respecify(self, spec: GangSpec | None) -> None:
        """No spec lets its pods go one by one."""
        spec = spec or GangSpec()
        if spec == self.spec and (self.job or self.started):
            return
        s, old = self._s, self._shapes
        self.spec, self._shapes = spec, [s.shapes.acquire(each.shape) for each in spec.pod_sets]
        self._withdraw_job()
        for shape in old:
            s.shapes.release(shape)
        self._changed()

    def members(self) -> list[Ask]:
        """What must be placed for the gang to start: its waiting pods, and holds for the rest."""
        if self._members is None:
            kept = sorted(self._kept.values(), key=age)
            members = [] if self.spec.pod_sets else kept[: self._missing("")]
            for pod_set, shape in zip(self.spec.pod_sets, self._shapes, strict=True):
                missing = self._missing(pod_set.name)
                pods = [ask for ask in kept if ask.pod_set == pod_set.name][:missing]
                members += pods
                for index in range(len(pods), missing):
                    hold = self._s.holds.draft(self.app, pod_set.name, shape, pod_set.labels, index)
                    hold.priority = self._priority or 0
                    hold.may_preempt = any(ask.may_preempt for ask in kept[:1])
                    members.append(hold)
            for index, ask in enumerate(members):
                ask.index = ask.index if ask.hold else index
            self._members = members
        return self._members

    # What the engine tells a steward

    def keeps(self, ask: Ask) -> bool:
        if self._lapsed():
            self._form_again()
        if self.started:
            return False
        self._kept[ask.key] = ask
        if self._priority is None or ask.priority > self._priority:
            self._priority = ask.priority
        self._changed()
        return True

    def withdrawn(self, ask: Ask) -> None:
        if self._kept.pop(ask.key, None):
            self._changed()

    def blocker(self, ask: Ask) -> Blocker | None:
        if self.job is None:
            detail = f"its gang starts when {self.spec.min_members} pods exist"
            return Blocker(WaitReason.GANG, self, detail=detail)
        entry = blocked_entry(self.job)
        return entry.blocker if entry else None

    def bound(self, ask: Ask) -> bool:
        if not ask.evicted:
            self._ran = True
            self._running.setdefault(self._set_of(ask, self.spec), set()).add(ask)
            self._changed()
        return True

    def evicted(self, ask: Ask) -> None:
        self._running.get(self._set_of(ask, self.spec), set()).discard(ask)
        if self.started and not any(self._running.values()):
            self._form_again()
        else:
            self._changed()

    def release(self, ask: Ask, replace: bool) -> None:
        pod_set = self._set_of(ask, self.spec)
        running = self._running.get(pod_set, set())
        if ask not in running:
            return
        running.remove(ask)
        self._changed()
        wanted = replace and self.started and not gate.refuses(self.app)
        if (replace or gate.refuses(self.app)) and not any(self._running.values()):
            self._ran = False  # it was cut short, whereas a gang that has done its work may go on
        held = len(self._s.holds.of(self.app, ask.pod_set))
        if wanted and len(running) + held < self.minimum(pod_set):
            self._s.holds.keep_room_of(ask)
            self._s.holds.expire(self.app, self._s.now + self._hold_seconds())

    def released(self, ask: Ask) -> None:
        # A hold also goes when its pod takes it, and when it has expired unused.
        if (not ask.hold or gate.refuses(self.app)) and self._lapsed():
            self._form_again()

    def holds_expired(self) -> None:
        if self._lapsed():  # a pod may be in line already
            self._form_again()

    def close(self) -> None:
        self._withdraw_job()
        self._s.timers.cancel(self)
        for shape in self._shapes:
            self._s.shapes.release(shape)

    # Starting

    def _attempt(self) -> Iterator[None]:
        s, job, members = self._s, self.job, self.members()
        assert job is not None
        if any(self._running.values()):
            self._resume(members)
            return
        blocker = yield from place_or_park(s, job, members)
        if blocker is None:
            self._start()
            s.holds.expire(self.app, s.now + self._hold_seconds())
        elif blocker.reason is WaitReason.NO_NODE and self.spec.timeout:
            self._start_clock(members)

    def _start_clock(self, members: list[Ask]) -> None:
        """YuniKorn's starts with the first placeholder, so a full cluster fails no gang."""
        s, kinds = self._s, {ask.shape: ask for ask in members}.values()
        if s.timers.due(self) is None and any(room_for(s, ask, lenient=True) for ask in kinds):
            s.timers.set(self, s.now + self.spec.timeout, self._time_out)

    def _resume(self, members: list[Ask]) -> None:
        """Some members run already, after a restart: the rest go before anything else."""
        s = self._s
        bindings = [ask.binding for asks in self._running.values() for ask in asks]
        began = min((binding.bind_time for binding in bindings if binding), default=s.now)
        ends = began + self._hold_seconds()
        for ask in members:
            if not ask.hold:
                del self._kept[ask.key]
                s.asks.enqueue(ask, urgent=True)
            if ends > s.now:  # a pod that waits gets one too, or it would take another's
                s.holds.line_up(
                    s.holds.draft(self.app, ask.pod_set, ask.shape, ask.labels, ask.index)
                )
        self._start()
        s.holds.expire(self.app, ends)

    def _start(self) -> None:
        self.started, self._members = True, None
        self._withdraw_job()
        self._s.timers.cancel(self)
        while self._kept:
            self._s.asks.enqueue(self._kept.popitem()[1])

    def _time_out(self) -> None:
        s, app = self._s, self.app
        message = f"the gang found no room in {self.spec.timeout:g} s"
        if gate.refuses(app):  # its time starts afresh when it next finds no room
            return
        if self.spec.soft:
            self.respecify(None)
            return
        self.started = True
        self._withdraw_job()
        s.applications.set_state(app, AppState.FAILED, message)
        for ask in list(app.asks.values()):
            s.asks.drop(ask, ReleaseCause.TIMEOUT, message)

    def _form_again(self) -> None:
        """Nothing of it runs any more, so the pods that come next must start together too."""
        s = self._s
        if self.app.state is AppState.FAILED:
            return
        self.started = self._ran = False
        s.holds.drop_all(self.app)
        for ask in list(self.app.asks.values()):
            if ask.state is AskState.PLACED:
                s.binder.retract(ask)
            elif ask.lane is not None:
                s.reservations.drop(ask, requeue=False)
                s.order.remove_ask(ask)
                self.keeps(ask)

    def _changed(self) -> None:
        """Keep the gang's place in the order true to its pods."""
        if self.started or self.app.locked:
            return
        s, self._members = self._s, None
        resuming = any(self._running.values())
        if not resuming and len(self._kept) < self.spec.min_members:
            if self.job is not None:
                s.reporter.fresh.extend(self._kept.values())
            self._withdraw_job()
            return
        priority, job = self._priority or 0, self.job
        if job is not None and (job.priority, job.urgent) == (priority, resuming):
            s.order.regroup(job, job.home)
            job.home = self
            s.order.regroup(job, self)
            s.order.retry(job)
            return
        self._withdraw_job()
        self.job = Job(
            self.app,
            priority,
            self._group(),
            attempt=self._attempt,
            members=self.members,
            kept=self._kept,
            urgent=resuming,
        )
        s.order.add(self.job)

    def _group(self) -> Hashable:
        """Gangs that ask for just the same share a bucket."""
        spec = self.spec
        if spec.timeout or len(self._kept) != spec.min_members:  # a bucket tries only its head
            return self
        return tuple(Counter((ask.shape, ask.may_preempt) for ask in self.members()).items())

    def _withdraw_job(self) -> None:
        if self.job is not None:
            job, self.job = self.job, None
            self._s.reservations.drop(job)
            self._s.order.remove(job)

    def _missing(self, pod_set: str) -> int:
        return max(self.minimum(pod_set) - len(self._running.get(pod_set, ())), 0)

    def _lapsed(self) -> bool:
        """Nothing of it runs, and it no longer holds all of its room."""
        if not self.started or self._ran or not (self.spec.pod_sets or self.spec.min_members):
            return False
        holds, placed = self._s.holds, self._s.cycle.placed
        taking = placed is not None and placed.app is self.app and placed.binding is not None
        short = sum(each.count - len(holds.of(self.app, each.name)) for each in self.spec.pod_sets)
        return short > taking or not holds.are_all_placed(self.app)

    def _hold_seconds(self) -> float:
        return self.spec.timeout or HOLD_SECONDS

    @staticmethod
    def _set_of(ask: Ask, spec: GangSpec) -> str:
        return ask.pod_set if spec.pod_sets else ""
