"""What would happen to a Workload if it came now. Nothing is changed."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.engine.admission.attempt import Attempt, Outcome, Preemption
from moorage_core.engine.admission.room import Need, Seat
from moorage_core.engine.admission.rounds import BEHIND
from moorage_core.engine.admission.what_if import WhatIf
from moorage_core.engine.admission.workload import Wait, Workload
from moorage_core.model import Application, Queue
from moorage_core.quota.kueue.queues import ClusterQueue

if TYPE_CHECKING:
    from moorage_core.engine.admission.front import Admission


@dataclass(slots=True)
class Preview:
    queue: Queue | None
    seats: list[Seat] = field(default_factory=list)
    victims: list[Application] = field(default_factory=list)
    wait: Wait | None = None


class _Rehearsal(Attempt):
    seats: list[Seat] | None = None

    def _hold(self, need: Need) -> Generator[None, None, bool]:
        yield from ()
        what_if = WhatIf(self._s, need)
        with what_if.running():
            self.seats = what_if.seats if what_if.has_room() else None
        return self.seats is not None

    def outcome(self) -> Outcome:
        try:
            next(self.run())
        except StopIteration as end:
            outcome: Outcome = end.value
            return outcome
        finally:
            for need in self.needs:
                need.close()
        raise AssertionError("a rehearsal takes no steps")


def preview(admission: Admission, spec: pb.Workload) -> Preview:
    queue = admission.queues.cluster_queues.get(spec.cluster_queue)
    if queue is None:
        return Preview(None, wait=admission.queues.obstacle(ClusterQueue(spec.cluster_queue)))
    app = Application("preview", queue.queue, serial=next(admission.s.serials))
    workload = Workload("", spec.priority, admission.s.now, spec=spec, app=app, queue=queue)
    claim = admission.planner.claims.get(queue)
    blocking = list(queue.line) if queue.line.strict else [claim.workload] if claim else []
    behind = any(each.order < workload.order for each in blocking)
    if wait := admission.queues.obstacle(queue) or (BEHIND if behind else None):
        return Preview(queue.queue, wait=wait)
    rehearsal = _Rehearsal(admission, admission.planner.plan(workload), None)
    outcome = rehearsal.outcome()
    if isinstance(outcome, Wait):
        return Preview(queue.queue, wait=outcome)
    if isinstance(outcome, Preemption):
        victims = [admission.workloads[victim.tenant.id].app for victim in outcome.victims]
        return Preview(queue.queue, outcome.seats, victims)
    return Preview(queue.queue, rehearsal.seats or [])
