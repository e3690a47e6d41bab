"""What must hold of Workloads after every command. The engine's own checks cover the ledgers."""

from __future__ import annotations

from typing import TYPE_CHECKING

from moorage_core.cluster import gate
from moorage_core.engine.admission.workload import Workload
from moorage_core.engine.invariants import require as require

if TYPE_CHECKING:
    from moorage_core.engine.admission.front import Admission


def check_admission(admission: Admission) -> None:
    s = admission.s
    for workload in admission.workloads.values():
        _check_workload(admission, workload)
    for queue in admission.queues.cluster_queues.values():
        charged = {each.id: each for each in queue.workloads if each.admission is not None}
        waiting = {each for each in queue.workloads if each.group is not None}
        require(queue.tenants == charged, "a ClusterQueue miscounts its admissions", queue)
        require(set(queue.line) == waiting and queue.line.is_sound(), "a line is wrong", queue)
        require(s.partition.queues.get(queue.queue.path) is queue.queue, "a queue is gone", queue)
    for queue, claim in admission.planner.claims.items():
        waits = claim.workload.group is not None and claim.workload.queue is queue
        require(waits, "quota is claimed by a Workload that does not wait", claim.workload)


def _check_workload(admission: Admission, workload: Workload) -> None:
    spec, app, charged = workload.spec, workload.app, workload.admission is not None
    live = spec.active and not spec.finished
    require(admission.s.partition.applications.get(app.id) is app, "no application", workload)
    require(app.queue is workload.queue.queue, "a Workload is in two queues", workload)
    require(live or not charged, "an inactive Workload has quota", workload)
    require(charged or not workload.usage, "a Workload is charged with no admission", workload)
    should_wait = not charged and gate.refuses(app) is None
    require(should_wait == (workload.group is not None), "a Workload is out of line", workload)
    require(live or workload.group is None, "an inactive Workload is in line", workload)
    holds = any(ask.hold for ask in app.asks.values())
    require(charged or app.locked or not holds, "room is held with no admission", workload)
    unready = charged and not spec.pods_ready
    require(unready == (workload in admission.not_ready), "readiness is miscounted", workload)
