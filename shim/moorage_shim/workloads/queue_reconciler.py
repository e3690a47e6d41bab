"""Tells the core of flavors, cohorts and queues, and keeps the queues' statuses."""

import time
from collections.abc import Iterator

from moorage_api.v1.workloads_pb2 import QueueUsage, WorkloadCommand
from moorage_shim.plugin import Host
from moorage_shim.work_queue import WorkQueue
from moorage_shim.workloads import fair_sharing, queue_messages, queue_status, writes
from moorage_shim.workloads.api.names import (
    ADMISSION_CHECKS,
    CLUSTER_QUEUES,
    COHORTS,
    FLAVORS,
    LOCAL_QUEUES,
    TOPOLOGIES,
)
from moorage_shim.workloads.api.queues import (
    ClusterQueue,
    Cohort,
    CohortStatus,
    Flavor,
    LocalQueue,
    Topology,
)
from moorage_shim.workloads.queue_health import cluster_queue_problem
from moorage_shim.workloads.queue_status import RESERVING, Share, Tallies
from moorage_shim.workloads.stray_keys import stray_keys
from moorage_shim.workloads.view import View
from moorage_shim.workloads.writer import Writer
from moorage_shim.workloads.writes import Write

WORKERS = 2
#: A burst of admissions then costs each queue a few writes, not one for each Workload.
STATUS_DELAY_SECONDS = 0.2


class QueueReconciler:
    def __init__(self, host: Host, view: View, writer: Writer) -> None:
        self._host, self._view, self._writer = host, view, writer
        self._tallies = Tallies()
        self._sent: dict[str, WorkloadCommand] = {}
        #: The core's last figures, by the field that names the queue, and that name.
        self._usage: dict[tuple[str, str], QueueUsage] = {}
        #: What each cohort was last warned of.
        self._strays: dict[str, list[str]] = {}
        self.cohorts = WorkQueue(self._reconcile_cohort, 1, before_each=host.traffic.lull)
        self.statuses = WorkQueue(self._reconcile_queue, WORKERS, before_each=host.traffic.lull)
        self.flavors = WorkQueue(self._reconcile_flavor, 1)
        self.topologies = WorkQueue(self._reconcile_topology, 1)
        self.checks = WorkQueue(self._reconcile_check, 1)

    def snapshot(self) -> Iterator[WorkloadCommand]:
        view = self._view
        yield from map(_put_topology, view.topologies.values())
        yield from map(self._put_flavor, view.flavors.values())
        yield from map(self._put_cohort, view.cohorts.values())
        self._sent = {name: self._put_queue(queue) for name, queue in view.cluster_queues.items()}
        self._sent |= {key: _put_local_queue(queue) for key, queue in view.local_queues.items()}
        self._usage = {}
        yield from self._sent.values()

    def hear(self, usage: QueueUsage) -> None:
        kind = usage.WhichOneof("queue") or ""
        known = {
            "cohort": self._view.cohorts,
            "cluster_queue": self._view.cluster_queues,
            "local_queue": self._view.local_queues,
        }
        if kind and (name := getattr(usage, kind)) in known[kind]:
            self._usage[kind, name] = usage
            statuses = self.cohorts if kind == "cohort" else self.statuses
            statuses.add_after(name, STATUS_DELAY_SECONDS)

    def publish_flavor(self, name: str) -> None:
        flavor = self._view.flavors.get(name)
        command = self._put_flavor(flavor) if flavor else WorkloadCommand(remove_flavor=name)
        self._host.send(f"flavor/{name}", command)

    def publish_topology(self, name: str) -> None:
        topology = self._view.topologies.get(name)
        command = _put_topology(topology) if topology else WorkloadCommand(remove_topology=name)
        self._host.send(f"topology/{name}", command)

    def publish_cohort(self, name: str) -> None:
        cohort = self._view.cohorts.get(name)
        command = self._put_cohort(cohort) if cohort else WorkloadCommand(remove_cohort=name)
        if not cohort:
            self._usage.pop(("cohort", name), None)
            self._strays.pop(name, None)
        self._host.send(f"cohort/{name}", command)

    def publish_cluster_queue(self, name: str) -> None:
        old = self._sent.pop(name, None)
        command = WorkloadCommand(remove_cluster_queue=name)
        if queue := self._view.cluster_queues.get(name):
            command = self._sent[name] = self._put_queue(queue)
        else:
            self._usage.pop(("cluster_queue", name), None)
        if command != old:
            self._host.send(f"clusterqueue/{name}", command)

    def publish_local_queue(self, key: str) -> None:
        """Its status counts too: that is how a standby's core learns the past usage."""
        old = self._sent.pop(key, None)
        command = WorkloadCommand(remove_local_queue=key)
        if queue := self._view.local_queues.get(key):
            command = self._sent[key] = _put_local_queue(queue)
        else:
            self._usage.pop(("local_queue", key), None)
        if command != old:
            self._host.send(f"localqueue/{key}", command)

    def count(self, workload: str, share: Share | None) -> None:
        for key in self._tallies.put(workload, share):
            self.statuses.add_after(key, STATUS_DELAY_SECONDS)

    def on_leading(self) -> None:
        self._strays.clear()  # a standby's events are dropped
        self.review()

    def review(self) -> None:
        """Look at every status again, soon."""
        for key in (*self._view.cluster_queues, *self._view.local_queues):
            self.statuses.add_after(key, STATUS_DELAY_SECONDS)
        for name in self._view.cohorts:
            self.cohorts.add_after(name, STATUS_DELAY_SECONDS)
        for name in self._view.flavors:
            self.flavors.add(name)
        for name in self._view.topologies:
            self.topologies.add(name)
        for name, check in self._view.checks.items():
            if check.metadata.deletion_timestamp:
                self.checks.add(name)

    def _put_flavor(self, flavor: Flavor) -> WorkloadCommand:
        return WorkloadCommand(put_flavor=queue_messages.flavor_message(flavor))

    def _put_cohort(self, cohort: Cohort) -> WorkloadCommand:
        return WorkloadCommand(put_cohort=queue_messages.cohort_message(cohort))

    def _put_queue(self, queue: ClusterQueue) -> WorkloadCommand:
        held = cluster_queue_problem(queue, self._view) is not None
        message = queue_messages.cluster_queue_message(queue, held=held)
        return WorkloadCommand(put_cluster_queue=message)

    async def _reconcile_queue(self, key: str) -> None:
        queue = self._view.cluster_queues.get(key) or self._view.local_queues.get(key)
        if queue and not self._writer.is_stale(queue) and (write := self._next_write(queue)):
            await self._writer.send(write)

    def _next_write(self, queue: ClusterQueue | LocalQueue) -> Write | None:
        meta, now = queue.metadata, time.time()
        tally = self._tallies.of(meta.key)
        if isinstance(queue, LocalQueue):
            if not self._host.serves(meta.namespace):
                return None
            usage = self._usage.get(("local_queue", meta.key))
            status = queue_status.local_queue_status(queue, tally, usage, self._view, now)
            return writes.status(LOCAL_QUEUES, meta, queue.status, status)
        # Without it, what runs in a deleted queue would no longer count in its cohort.
        if write := writes.add_finalizer(CLUSTER_QUEUES, meta):
            return write
        if meta.deletion_timestamp and not tally[RESERVING]:
            return writes.drop_finalizer(CLUSTER_QUEUES, meta)
        usage = self._usage.get(("cluster_queue", meta.key))
        status = queue_status.cluster_queue_status(queue, tally, usage, self._view, now)
        return writes.status(CLUSTER_QUEUES, meta, queue.status, status)

    async def _reconcile_check(self, name: str) -> None:
        check, queues = self._view.checks.get(name), self._view.cluster_queues.values()
        named = {rule.name for queue in queues for rule in queue.spec.checks}
        may_go = check and check.metadata.deletion_timestamp and name not in named
        if check and may_go and (write := writes.drop_finalizer(ADMISSION_CHECKS, check.metadata)):
            await self._writer.send(write)

    async def _reconcile_cohort(self, name: str) -> None:
        cohort, usage = self._view.cohorts.get(name), self._usage.get(("cohort", name))
        self._warn_of_strays(name, cohort)
        if not cohort or usage is None or self._writer.is_stale(cohort):
            return
        status = CohortStatus(fair_sharing.status_of(usage, None))
        if write := writes.status(COHORTS, cohort.metadata, cohort.status, status):
            await self._writer.send(write)

    def _warn_of_strays(self, name: str, cohort: Cohort | None) -> None:
        """By an event, since a Cohort has no conditions."""
        before = self._strays.pop(name, [])
        if cohort and (strays := stray_keys(cohort)):
            self._strays[name] = strays
            if strays != before:
                message, meta = f"Moorage does not support {', '.join(strays)}", cohort.metadata
                self._host.events.record(
                    COHORTS.api_version, "Cohort", meta, "UnsupportedFields", message, warning=True
                )

    async def _reconcile_topology(self, name: str) -> None:
        """It has the finalizer for as long as a flavor names it."""
        topology = self._view.topologies.get(name)
        if not topology or self._writer.is_stale(topology):
            return
        in_use = any(one.spec.topology_name == name for one in self._view.flavors.values())
        change = writes.add_finalizer if in_use else writes.drop_finalizer
        if write := change(TOPOLOGIES, topology.metadata):
            await self._writer.send(write)

    async def _reconcile_flavor(self, name: str) -> None:
        """Once deleted, it stays for as long as a ClusterQueue names it."""
        flavor, queues = self._view.flavors.get(name), self._view.cluster_queues.values()
        if not flavor or self._writer.is_stale(flavor):
            return
        named = (quota.name for queue in queues for quota in queue.spec.quotas)
        may_go = flavor.metadata.deletion_timestamp and name not in named
        change = writes.drop_finalizer if may_go else writes.add_finalizer
        if write := change(FLAVORS, flavor.metadata):
            await self._writer.send(write)


def _put_local_queue(queue: LocalQueue) -> WorkloadCommand:
    return WorkloadCommand(put_local_queue=fair_sharing.local_queue_message(queue))


def _put_topology(topology: Topology) -> WorkloadCommand:
    return WorkloadCommand(put_topology=queue_messages.topology_message(topology))
