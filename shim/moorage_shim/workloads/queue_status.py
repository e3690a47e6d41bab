"""The counts and usage in the status of ClusterQueues and LocalQueues, kept by +1 and -1."""

from collections import Counter
from contextlib import suppress
from copy import copy
from typing import NamedTuple

from moorage_api.quantity import QuantityError, format_quantity, parse_quantity, parse_resources
from moorage_shim.workloads import queue_health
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
from moorage_shim.workloads.view import Cause, View, local_queue_key

PENDING, RESERVING, ADMITTED = "pending", "reserving", "admitted"


class Item(NamedTuple):
    """Workloads in a state or, with a flavor and resource, what they use."""

    state: str
    flavor: str = ""
    resource: str = ""


Tally = Counter[Item]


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
        return Share(queues, Tally([Item(PENDING)])) if queued else None
    states = (RESERVING, ADMITTED) if status.true(Type.ADMITTED) else (RESERVING,)
    tally = Tally(map(Item, states))
    for one in status.reservation.pod_set_assignments:
        admitted, needed = workload.admitted_count(one), workload.needed_count(one)
        with suppress(QuantityError):
            for resource, amount in parse_resources(one.resource_usage).items():
                used = amount * needed // admitted if admitted else amount
                for state in states:
                    tally[Item(state, one.flavors.get(resource, ""), resource)] += used
    return Share(queues, tally)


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


def cluster_queue_status(queue: ClusterQueue, tally: Tally, view: View, now: float) -> QueueStatus:
    status = _counted(queue.status, tally, queue_health.cluster_queue_problem(queue, view), now)
    status.flavors_reservation = _usage(queue, tally, RESERVING, with_borrowed=True)
    status.flavors_usage = _usage(queue, tally, ADMITTED, with_borrowed=True)
    unsupported = queue_health.unsupported_in_cluster_queue(queue, view)
    status.report_unsupported(unsupported + unreadable_limit(queue.metadata), now)
    return status


def local_queue_status(queue: LocalQueue, tally: Tally, view: View, now: float) -> QueueStatus:
    status = _counted(queue.status, tally, queue_health.local_queue_problem(queue, view), now)
    target = view.cluster_queues.get(queue.spec.cluster_queue) or ClusterQueue()
    status.flavors_reservation = _usage(target, tally, RESERVING, with_borrowed=False)
    status.flavors_usage = _usage(target, tally, ADMITTED, with_borrowed=False)
    # Kueue's CRD prunes the old spelling, so its absence alone must not cause a write.
    if status.flavors_usage != queue.status.flavors_usage:
        status.local_usage_v1beta1 = status.flavors_usage
    status.report_unsupported(queue_health.unsupported_in_local_queue(queue), now)
    return status


def _counted(stored: QueueStatus, tally: Tally, problem: Cause | None, now: float) -> QueueStatus:
    status = copy(stored)
    reason, message = problem or Cause("Ready", "The queue can admit Workloads")
    status.set(Type.ACTIVE, problem is None, reason, message, now)
    status.pending_workloads = tally[Item(PENDING)]
    status.reserving_workloads = tally[Item(RESERVING)]
    status.admitted_workloads = tally[Item(ADMITTED)]
    return status


def _usage(
    queue: ClusterQueue, tally: Tally, state: str, *, with_borrowed: bool
) -> tuple[FlavorUsage, ...]:
    def usage(flavor: str, quota: ResourceQuota) -> ResourceUsage:
        name, borrowed = quota.name, 0
        total = tally[Item(state, flavor, name)]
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
