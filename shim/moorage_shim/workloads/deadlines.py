"""The moments at which a Workload's status must change by itself.

All come from times stored in the status, so a restart moves none of them.
"""

import math

from moorage_shim.workloads.api.conditions import Reason, Type, stored_time
from moorage_shim.workloads.api.workload import Workload, WorkloadStatus
from moorage_shim.workloads.facts import Facts
from moorage_shim.workloads.run_limits import execution_seconds_left
from moorage_shim.workloads.settings import Readiness

NEVER = math.inf


def readiness_deadline(status: WorkloadStatus, readiness: Readiness | None) -> float:
    admitted, pods = status.true(Type.ADMITTED), status.get(Type.PODS_READY)
    if not readiness or not admitted or status.true(Type.PODS_READY):
        return NEVER
    if pods and pods.reason in (Reason.WAIT_FOR_RECOVERY, Reason.OBSERVED_NOT_READY):
        return pods.since + (readiness.recovery_timeout or NEVER)
    return admitted.since + readiness.timeout


def execution_deadline(workload: Workload) -> float:
    admitted = workload.status.true(Type.ADMITTED)
    return admitted.since + (execution_seconds_left(workload) or NEVER) if admitted else NEVER


def backoff_end(status: WorkloadStatus) -> float:
    """0 if it is not backing off."""
    return stored_time(status.requeue_state.requeue_at) if status.requeue_state else 0


def eviction_deadline(status: WorkloadStatus, facts: Facts) -> float:
    eviction = status.true(Type.EVICTED)
    return eviction.since + facts.eviction_deadline if eviction and status.reservation else NEVER


def next_deadline(workload: Workload, facts: Facts) -> float:
    status = workload.status
    if status.true(Type.FINISHED):
        return NEVER
    moments = (
        readiness_deadline(status, facts.readiness),
        execution_deadline(workload),
        backoff_end(status),
        eviction_deadline(status, facts),
        facts.pods_awaited_until,
    )
    return min((moment for moment in moments if moment > facts.now), default=NEVER)
