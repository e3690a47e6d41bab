"""The moments at which a Workload's status must change by itself.

All come from times stored in the status, so a restart moves none of them.
"""

import math

from moorage_shim.kube.meta import parse_time
from moorage_shim.workloads.api.conditions import Reason, Type
from moorage_shim.workloads.api.workload import Workload, WorkloadStatus
from moorage_shim.workloads.run_limits import execution_seconds_left
from moorage_shim.workloads.settings import Readiness

NEVER = math.inf


def readiness_deadline(status: WorkloadStatus, readiness: Readiness | None) -> float:
    admitted, pods = status.true(Type.ADMITTED), status.get(Type.PODS_READY)
    if not readiness or not admitted or status.true(Type.PODS_READY):
        return NEVER
    if pods and pods.reason == Reason.WAIT_FOR_RECOVERY:
        return pods.since + (readiness.recovery_timeout or NEVER)
    return admitted.since + readiness.timeout


def execution_deadline(workload: Workload) -> float:
    admitted = workload.status.true(Type.ADMITTED)
    return admitted.since + (execution_seconds_left(workload) or NEVER) if admitted else NEVER


def backoff_end(status: WorkloadStatus) -> float:
    """0 if it is not backing off."""
    return parse_time(status.requeue_state.requeue_at) if status.requeue_state else 0


def next_deadline(workload: Workload, readiness: Readiness | None, now: float) -> float:
    status = workload.status
    if status.true(Type.FINISHED):
        return NEVER
    moments = (
        readiness_deadline(status, readiness),
        execution_deadline(workload),
        backoff_end(status),
    )
    return min((moment for moment in moments if moment > now), default=NEVER)
