"""One try at admitting a Workload: on quota and room, on a later flavor, or by preemption."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.engine.admission.planning import Claim, Plan
from moorage_core.engine.admission.room import Need, Seat
from moorage_core.engine.admission.what_if import WhatIf
from moorage_core.engine.admission.workload import Wait
from moorage_core.engine.gang_search import place_together
from moorage_core.engine.gangs import MAX_MEMBERS
from moorage_core.model import Ask
from moorage_core.quota.kueue.assignment import Assignment, Choice, Mode
from moorage_core.quota.kueue.victims import ANY_NODES, Victim

if TYPE_CHECKING:
    from moorage_core.engine.admission.front import Admission

ASSIGNMENTS_TRIED = 32
_NOT_READY = Wait(
    pb.WORKLOAD_WAIT_REASON_PODS_READY, "the pods of an admitted Workload are not ready yet"
)


@dataclass(slots=True)
class Preemption:
    """The Workload will fit once these victims, and the pods that are leaving, have gone."""

    assignment: Assignment
    victims: list[Victim]
    seats: list[Seat]


Outcome = Assignment | Preemption | Wait
"""An `Assignment` has its room held, and is ready to be booked."""


class Attempt:
    def __init__(self, admission: Admission, plan: Plan, claim: Claim | None) -> None:
        self._admission, self._s = admission, admission.s
        self._plan, self._workload, self._claim = plan, plan.workload, claim
        self._needs_room = not plan.workload.queue.spec.quota_only
        self._no_room: Wait | None = None
        self.needs: list[Need] = []  # the caller closes them
        self.lacks_room = False

    def run(self) -> Generator[None, None, Outcome]:
        plan = self._plan
        if self._needs_room and sum(plan.counts) > MAX_MEMBERS:
            message = f"room can be held for at most {MAX_MEMBERS} pods"
            return Wait(pb.WORKLOAD_WAIT_REASON_ROOM, message)
        outcome = yield from self._with_counts(plan.counts, may_preempt=True)
        if outcome is None and self._no_room and (fewer := plan.fewer(self._would_fit)):
            outcome = yield from self._with_counts(fewer, may_preempt=False)
        return outcome or self._no_room or plan.wait()

    def _with_counts(
        self, counts: list[int], may_preempt: bool
    ) -> Generator[None, None, Outcome | None]:
        cramped = []
        for assignment, need in self._assignments(counts):
            if assignment.mode is not Mode.FIT:
                if may_preempt and (preemption := self._preempt(assignment, need)):
                    return preemption
            elif not self._admission.planner.may_book(self._workload, assignment):
                continue
            elif self._admission.waits_for_pods:
                return _NOT_READY
            elif not self._needs_room or (yield from self._hold(need)):
                return assignment
            else:
                self.lacks_room, self._no_room = True, self._no_room or need.wait()
                cramped.append((assignment, need))
        for assignment, need in cramped if may_preempt else ():
            if preemption := self._preempt(assignment, need):
                return preemption
        return None

    def _assignments(self, counts: list[int]) -> Iterator[tuple[Assignment, Need]]:
        """The preferred one first. Each further one gives up a flavor of one that did not do."""
        plan = self._plan
        pending = deque([frozenset[Choice]()])
        seen = set(pending)
        for _ in range(ASSIGNMENTS_TRIED):
            if not pending:
                return
            skipped = pending.popleft()
            first = not skipped and counts == plan.counts
            assignment = plan.best if first else plan.assign(counts, skipped)
            if assignment.mode < Mode.PREEMPT:
                continue
            need = Need(
                self._s, self._workload, assignment.pod_sets, self._admission.queues.flavors
            )
            self.needs.append(need)
            yield assignment, need
            culprit = need.too_many() if self._needs_room else None
            for each in assignment.pod_sets:
                for flavor in sorted(set(each.flavors.values())):
                    more = skipped | {(each.name, flavor)}
                    if more not in seen and (culprit is None or culprit.pod_set == each.name):
                        seen.add(more)
                        pending.append(more)

    def _hold(self, need: Need) -> Generator[None, None, bool]:
        if need.too_many():
            return False
        return (yield from place_together(self._s, self._workload.app, need.drafts())) is None

    def _would_fit(self, counts: list[int]) -> bool:
        for assignment, need in self._assignments(counts):
            what_if = WhatIf(self._s, need)
            with what_if.running():
                if assignment.mode is Mode.FIT and what_if.has_room():
                    return True
        return False

    def _preempt(self, assignment: Assignment, need: Need) -> Preemption | None:
        what_if = WhatIf(self._s, need, self._leaving)
        nodes = what_if if self._needs_room else ANY_NODES
        short = assignment.short or assignment.usage.keys()
        with what_if.running():
            if self._claim and assignment.mode is Mode.FIT and nodes.has_room():
                victims: list[Victim] | None = []
            else:
                victims = self._plan.preemptor.victims(assignment.usage, short, nodes)
        self.lacks_room |= what_if.refused
        return None if victims is None else Preemption(assignment, victims, what_if.seats)

    def _leaving(self) -> Iterator[Ask]:
        """Pods whose room comes free with no further eviction, unless they have taken too long."""
        claim = self._claim
        if claim is not None and claim.deadline <= self._s.now:
            return
        yield from self._s.room.leaving
        for victim in claim.victims if claim else ():
            if victim.admission is None:
                yield from victim.app.asks.values()
