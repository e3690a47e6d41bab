"""The status of ClusterQueues and LocalQueues: counts kept by +1 and -1, and the core's usage."""

from collections import Counter
from contextlib import suppress
from copy import copy
from typing import NamedTuple

from moorage_api.quantity import QuantityError, format_quantity, parse_quantity
from moorage_api.v1.workloads_pb2 import QueueUsage
from moorage_shim.workloads import fair_sharing, queue_health
from moorage_shim.workloads.api.conditions import Type
from moorage_shim.workloads.api.queues import (
    NOT_STOPPED,
    ClusterQueue,
    FlavorUsage,
    LocalQueue,
    QueueStatus,
    ResourceQuota,
    ResourceUsage,
)
from moorage_shim.workloads.api.workload import Workload
from moorage_shim.workloads.run_limits import unreadable_limit
from moorage_shim.workloads.stray_keys import stray_keys
from moorage_shim.workloads.view import Cause, View, local_queue_key

PENDING, RESERVING, ADMITTED = "pending", "reserving", "admitted"


Tally = Counter[str]
"""Workloads by state."""
_PENDING, _RESERVING, _ADMITTED = Tally([PENDING]), Tally([RESERVING]), Tally([RESERVING, ADMITTED])


class Share(NamedTuple):
    """What one Workload adds to its queues, which are given by key."""

    queues: tuple[str, ...]
    tally: Tally


def share_of(workload: Workload, view: View) -> Share | None:
    status = workload.status
    if not workload.is_active or status.true(Type.FINISHED):
        return None
    queues = (view.cluster_queue_name(workload), local_queue_key(workload))
    if not status.reservation:
        local = view.local_queue(workload)
        queued = local and local.spec.stop_policy == NOT_STOPPED and not status.true(Type.SUSPENDED)
        return Share(queues, _PENDING) if queued else None
    return Share(queues, _ADMITTED if status.true(Type.ADMITTED) else _RESERVING)


class Tallies:
    """By queue key. Only a LocalQueue's key has a slash, so the two kinds cannot collide."""

    def __init__(self) -> None:
        self._shares: dict[str, Share] = {}
        self._totals: dict[str, Tally] = {}

    def of(self, queue: str) -> Tally:
        return self._totals.get(queue) or Tally()

    def put(self, workload: str, new: Share | None) -> set[str]:
        """Returns the queues whose totals changed."""
        old = self._shares.pop(workload, None)
        if new:
            self._shares[workload] = new
        if old == new:
            return set()
        if old:
            for queue in old.queues:
                if left := self._totals.pop(queue) - old.tally:
                    self._totals[queue] = left
        if new:
            for queue in new.queues:
                self._totals[queue] = self.of(queue) + new.tally
        return {queue for share in (old, new) if share for queue in share.queues}


def cluster_queue_status(
    queue: ClusterQueue, tally: Tally, usage: QueueUsage | None, view: View, now: float
) -> QueueStatus:
    """Until the core has told the usage, what is stored stays."""
    status = _counted(queue, tally, queue_health.cluster_queue_problem(queue, view), now)
    if usage is not None:
        _show_usage(status, queue, usage, with_borrowed=True)
    unsupported = queue_health.unsupported_in_cluster_queue(queue, view)
    status.report_unsupported(unsupported + unreadable_limit(queue.metadata), now)
    return status


def local_queue_status(
    queue: LocalQueue, tally: Tally, usage: QueueUsage | None, view: View, now: float
) -> QueueStatus:
    status = _counted(queue, tally, queue_health.local_queue_problem(queue, view), now)
    if usage is not None:
        target = view.cluster_queues.get(queue.spec.cluster_queue) or ClusterQueue()
        _show_usage(status, target, usage, with_borrowed=False)
    # Kueue's CRD prunes the old spelling, so its absence alone must not cause a write.
    if status.flavors_usage != queue.status.flavors_usage:
        status.local_usage_v1beta1 = status.flavors_usage
    unsupported = fair_sharing.unreadable_weight(queue.spec.fair_sharing)
    status.report_unsupported(unsupported + stray_keys(queue), now)
    return status


def _counted(
    queue: ClusterQueue | LocalQueue, tally: Tally, problem: Cause | None, now: float
) -> QueueStatus:
    status = copy(queue.status)
    reason, message = problem or Cause("Ready", "The queue can admit Workloads")
    status.set(Type.ACTIVE, problem is None, reason, message, now, queue.metadata.generation)
    status.pending_workloads = tally[PENDING]
    status.reserving_workloads = tally[RESERVING]
    status.admitted_workloads = tally[ADMITTED]
    return status


def _show_usage(
    status: QueueStatus, queue: ClusterQueue, usage: QueueUsage, *, with_borrowed: bool
) -> None:
    reserved = {(r.flavor, r.resource): r.exact_reserved or r.reserved for r in usage.resources}
    admitted = {(r.flavor, r.resource): r.exact_admitted or r.admitted for r in usage.resources}
    status.flavors_reservation = _usage(queue, reserved, with_borrowed=with_borrowed)
    status.flavors_usage = _usage(queue, admitted, with_borrowed=with_borrowed)
    status.fair_sharing = fair_sharing.status_of(usage, status.fair_sharing)


def _usage(
    queue: ClusterQueue, totals: dict[tuple[str, str], float], *, with_borrowed: bool
) -> tuple[FlavorUsage, ...]:
    def usage(flavor: str, quota: ResourceQuota) -> ResourceUsage:
        name = quota.name
        borrowed: float = 0
        total = totals.get((flavor, name), 0)
        with suppress(QuantityError):
            if queue.spec.cohort:
                borrowed = max(total - parse_quantity(name, quota.nominal_quota), 0)
        shown = format_quantity(name, borrowed) if with_borrowed else None
        return ResourceUsage(name, format_quantity(name, total), shown)

    return tuple(
        FlavorUsage(
            flavor.name,
            tuple(
                usage(flavor.name, one) for one in sorted(flavor.resources, key=lambda q: q.name)
            ),
        )
        for flavor in queue.spec.quotas
    )
