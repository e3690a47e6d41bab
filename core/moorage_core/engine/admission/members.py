"""A Workload's pods wait for its admission, and start only if all of them have room."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.engine.admission.room import Foothold, Need
from moorage_core.engine.gang_search import place_together
from moorage_core.model import Ask, AskState, Blocker, Steward, WaitReason
from moorage_core.pending.order import blocked_entry

if TYPE_CHECKING:
    from moorage_core.engine.admission.front import Admission
    from moorage_core.engine.admission.workload import Workload


class Members(Steward):
    def __init__(self, admission: Admission, workload: Workload) -> None:
        self._admission, self._s = admission, admission.s
        self._workload, self._app = workload, workload.app
        self._kept: dict[str, Ask] = {}
        self._gathering: Foothold | None = None  # while it is admitted and looks for room again

    def restore(self) -> None:
        """The admission was not decided here, as after a restart, so no room is held for it."""
        if self._is_gang:
            self._gather(urgent=True)

    def review(self) -> None:
        """The admission, or how the queue treats it, has changed."""
        s, account = self._s, self._workload.account
        if not self._admitted or not self._is_gang:
            self._stop_gathering()
        if self._workload.admission is None or not self._is_gang:
            s.holds.drop_all(self._app)
        for each in self._workload.spec.pod_sets:
            holds = list(s.holds.of(self._app, each.name))
            for hold in holds[max(account.granted(each.name) - account.running(each.name), 0) :]:
                s.asks.drop(hold)
        if not self._admitted:
            self._recall()
        elif self._gathering is None and self._kept and not self._keep_back():
            self._let_go()
        s.applications.retry(self._app)

    # What the engine tells a steward

    def keeps(self, ask: Ask) -> bool:
        if self._admitted and self._gathering is None and not self._keep_back():
            return False
        self._kept[ask.key] = ask
        return True

    def withdrawn(self, ask: Ask) -> None:
        self._kept.pop(ask.key, None)

    def blocker(self, ask: Ask) -> Blocker | None:
        if self._gathering is not None:
            return self._gathering.job.blocker
        detail = f"its Workload {self._workload.title} is not admitted"
        return Blocker(WaitReason.GANG, self, detail=detail)

    def release(self, ask: Ask, replace: bool) -> None:
        s, workload = self._s, self._workload
        if not replace or ask.hold or ask.state is not AskState.BOUND:
            return
        if self._admitted and self._is_gang and not workload.evicted and not self._gathering:
            others = workload.account.running(ask.pod_set) - (0 if ask.terminating else 1)
            held = len(s.holds.of(self._app, ask.pod_set))
            if others + held < workload.account.granted(ask.pod_set):
                s.holds.keep_room_of(ask)
                s.holds.expire(self._app, s.now + self._admission.hold_seconds)

    def released(self, ask: Ask) -> None:
        if not ask.hold:
            self._start_over()
        if self._workload.removed and not self._app.asks:
            self._s.timers.set(self, self._s.now, lambda: self._admission.reap(self._workload))

    def holds_expired(self) -> None:
        """A pod that the holds did not help must not renew them for ever."""
        if any(blocked_entry(lane) is None for lane in self._s.order.lanes_of(self._app)):
            self._start_over()

    def close(self) -> None:
        self._stop_gathering()
        self._s.timers.cancel(self)

    # The details

    @property
    def _admitted(self) -> bool:
        """Stored too: until then the write may fail, or a deactivation may overtake it."""
        return self._workload.admission is not None and self._workload.unanswered is None

    @property
    def _is_gang(self) -> bool:
        return not self._workload.queue.spec.quota_only

    def _keep_back(self) -> bool:
        """With nothing running and not all of its room held, it must find room for all again."""
        if self._workload.account.any_running() or not self._is_gang or self._holds_all():
            return False
        self._gather(urgent=False)
        return True

    def _holds_all(self) -> bool:
        missing = any(each.count > 0 for each in self._missing())
        return not missing and self._s.holds.are_all_placed(self._app)

    def _start_over(self) -> None:
        """Pods that are in line already must not start by themselves either."""
        idle = self._admitted and self._is_gang and not self._workload.account.any_running()
        in_line = self._gathering is None and self._s.order.lanes_of(self._app)
        if idle and in_line and not self._holds_all():
            self._recall()
            if self._kept:
                self._gather(urgent=False)

    def _gather(self, urgent: bool) -> None:
        self._stop_gathering()
        self._gathering = Foothold(self._s, self._workload, self._attempt, self._kept, urgent)

    def _stop_gathering(self) -> None:
        if self._gathering is not None:
            foothold, self._gathering = self._gathering, None
            foothold.close()

    def _attempt(self) -> Iterator[None]:
        s, workload, foothold = self._s, self._workload, self._gathering
        assert foothold is not None
        ends = min(workload.admitted_time, s.now) + self._admission.hold_seconds
        begun = workload.account.any_running()
        if self._kept and not begun:
            ends = s.now + self._admission.hold_seconds
        if ends > s.now and (self._kept or not workload.evicted):
            for hold in [a for a in self._app.asks.values() if a.hold and a.binding is None]:
                s.asks.drop(hold)
            need = Need(s, workload, self._missing(), self._admission.queues.flavors)
            if begun:  # too late for all or nothing: the rest go first, one by one
                for hold in need.drafts():
                    s.holds.line_up(hold)
            elif need.too_many() or (yield from place_together(s, self._app, need.drafts())):
                foothold.park(need.wait().message, [need])
                return
            need.close()
            s.holds.expire(self._app, ends)
        self._stop_gathering()
        self._let_go()

    def _missing(self) -> Iterator[pb.PodSetAssignment]:
        account, admission = self._workload.account, self._workload.admission
        assert admission is not None
        for each in admission.pod_sets:
            present = account.running(each.name) + len(self._s.holds.of(self._app, each.name))
            count = account.granted(each.name) - present
            yield pb.PodSetAssignment(name=each.name, count=count, flavors=each.flavors)

    def _let_go(self) -> None:
        for ask in list(self._kept.values()):
            self._s.asks.enqueue(ask)
        self._kept.clear()

    def _recall(self) -> None:
        s = self._s
        for ask in [ask for ask in self._app.asks.values() if not ask.hold]:
            if ask.state is AskState.PLACED:
                s.binder.retract(ask)
            elif ask.lane is not None:
                s.reservations.drop(ask, requeue=False)
                s.order.remove_ask(ask)
                self._kept[ask.key] = ask
                s.reporter.fresh.append(ask)
