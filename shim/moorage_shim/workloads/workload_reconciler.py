"""One pass over a Workload and its job: tell the core what changed, then make the next write."""

import time
from collections.abc import Callable, Iterator, Mapping

from moorage_api.v1.workloads_pb2 import WorkloadCommand, WorkloadDecision
from moorage_shim.kube.errors import ForbiddenError, InvalidError
from moorage_shim.plugin import Host
from moorage_shim.work_queue import WorkQueue
from moorage_shim.workloads import (
    deadlines,
    facts,
    freshness,
    job_control,
    job_workload,
    steps,
    writes,
)
from moorage_shim.workloads.api.conditions import Type
from moorage_shim.workloads.api.names import API_VERSION, WORKLOADS
from moorage_shim.workloads.api.workload import Workload
from moorage_shim.workloads.costing import Costing
from moorage_shim.workloads.exchange import Exchange
from moorage_shim.workloads.facts import ON_HOLD, Facts
from moorage_shim.workloads.job_index import JobIndex
from moorage_shim.workloads.job_workload import JobError
from moorage_shim.workloads.kinds.base import QueuedJob
from moorage_shim.workloads.members import Members, application_id
from moorage_shim.workloads.queue_status import Share, share_of
from moorage_shim.workloads.settings import Settings
from moorage_shim.workloads.view import Cause, View
from moorage_shim.workloads.work import Writer
from moorage_shim.workloads.workload_messages import workload_message
from moorage_shim.workloads.writes import Note, Write

WORKERS = 8
RECHECK_SECONDS = 2.0


class WorkloadReconciler:
    """Work is keyed by the Workload's `namespace/name`, also before a job has its Workload."""

    def __init__(
        self,
        host: Host,
        settings: Settings,
        view: View,
        workloads: Mapping[str, Workload],
        jobs: JobIndex,
        members: Members,
        writer: Writer,
        count: Callable[[str, Share | None], None],
    ) -> None:
        self._host, self._settings, self._view = host, settings, view
        self._workloads, self._jobs, self._members = workloads, jobs, members
        self._writer, self._count = writer, count
        self._costing = Costing(view, settings.excluded_resource_prefixes, host.per_term_default)
        self._exchanges: dict[str, Exchange] = {}
        self._keys: dict[str, str] = {}
        self.queue = WorkQueue(self._reconcile, WORKERS)

    def snapshot(self) -> Iterator[WorkloadCommand]:
        for workload in list(self._workloads.values()):
            self._exchange(workload).reconnect()
            if put := self._observe(workload)[1]:
                yield put

    def on_decision(self, decision: WorkloadDecision) -> None:
        if key := self._keys.get(decision.application):
            self._exchanges[key].hear(decision)
            self.queue.add(key)

    def publish(self, workload: Workload) -> Facts:
        known, put = self._observe(workload)
        if put:
            self._host.send(f"workload/{put.application}", put)
        return known

    def forget(self, key: str) -> None:
        self._count(key, None)
        if exchange := self._exchanges.pop(key, None):
            name = exchange.application
            del self._keys[name]
            command = WorkloadCommand(application=name, remove_workload=name)
            self._host.send(f"workload/{name}", command)

    def _exchange(self, workload: Workload) -> Exchange:
        key = workload.metadata.key
        if key not in self._exchanges:
            self._exchanges[key] = Exchange(application_id(workload.metadata))
            self._keys[self._exchanges[key].application] = key
        return self._exchanges[key]

    def _observe(self, workload: Workload) -> tuple[Facts, WorkloadCommand | None]:
        meta, view, now = workload.metadata, self._view, time.time()
        exchange, job = self._exchange(workload), self._jobs.owner_of(workload)
        costs = self._costing.of(workload)
        local_stop_policy, cluster_stop_policy = facts.stop_policies(workload, view)
        known = Facts(
            now=now,
            readiness=self._settings.readiness,
            job=job,
            has_pods=self._members.has_pods(workload),
            suspended=facts.is_marked(workload, job),
            local_stop_policy=local_stop_policy,
            cluster_stop_policy=cluster_stop_policy,
            obstacle=self._own_obstacle(workload, now)
            or facts.find_obstacle(workload, job, costs, view),
            unsupported=facts.find_unsupported(workload, job, costs),
        )
        self._count(meta.key, share_of(workload, view))
        state = workload_message(workload, view.cluster_queue_name(workload), costs, known)
        return known, exchange.update(state, meta.resource_version)

    def _own_obstacle(self, workload: Workload, now: float) -> Cause | None:
        meta, exchange = workload.metadata, self._exchange(workload)
        if not self._host.serves(meta.namespace):
            return Cause(ON_HOLD, "Moorage does not serve its namespace")
        if meta.deletion_timestamp:
            return Cause(ON_HOLD, "It is being deleted")
        return exchange.refusal if now < exchange.refusal_ends else None

    async def _reconcile(self, key: str) -> None:
        workload = self._workloads.get(key)
        known = self.publish(workload) if workload else None
        job = known.job if known else self._jobs.awaiting(key)
        if not (self._host.client.gate.is_open and self._host.serves(key.partition("/")[0])):
            return
        if self._writer.is_stale(workload) or self._writer.is_stale(job):
            return
        try:
            if workload and known:
                await self._advance(workload, known)
            elif job and not job.outcome() and not job.metadata.deletion_timestamp:
                await self._enqueue(key, job)
        except JobError as error:
            self._record(Note(error.reason, str(error), warning=True), workload, job)
        except (InvalidError, ForbiddenError) as error:
            self._record(Note("WriteRefused", str(error), warning=True), workload, job)
            raise

    async def _enqueue(self, key: str, job: QueuedJob) -> None:
        if not self._jobs.has_workload_crd():
            self.queue.add_after(key, RECHECK_SECONDS)
            return
        write = job_control.stop(job, None, "It has not been admitted")
        write = write or job_workload.create(job, self._view, self._settings.labels_to_copy)
        await self._send(key, write, None, job)

    async def _advance(self, workload: Workload, known: Facts) -> None:
        meta, exchange = workload.metadata, self._exchange(workload)
        deadline = deadlines.next_deadline(workload, known.readiness, known.now)
        if exchange.refusal_ends > known.now:
            deadline = min(deadline, exchange.refusal_ends)
        self.queue.add_after(meta.key, deadline - known.now)
        over = meta.deletion_timestamp or workload.status.true(Type.FINISHED)
        if not (known.job or over) and await self._jobs.has_lost_its_job(workload):
            await self._writer.send(writes.delete(WORKLOADS, meta))
        elif write := steps.next_write(workload, known, exchange.verdicts, self._view):
            if write.based_on is meta:
                exchange.writing(meta.resource_version)
            try:
                await self._send(meta.key, write, workload, known.job)
            except (InvalidError, ForbiddenError) as error:
                exchange.refused(str(error), time.time())
                raise

    async def _send(
        self, key: str, write: Write, workload: Workload | None, job: QueuedJob | None
    ) -> None:
        on_job = job is not None and write.based_on is job.metadata
        # A write to the job has no precondition on the Workload, and a wrong stop kills pods.
        stops_it = on_job and job is not None and not job.is_suspended()
        if stops_it and not await freshness.is_current(self._host.client, key, workload):
            self.queue.add_after(key, RECHECK_SECONDS)
            return
        await self._writer.send(write)
        for note in write.notes:
            self._record(note, None if on_job else workload, job)

    def _record(self, note: Note, workload: Workload | None, job: QueuedJob | None) -> None:
        """On the job as well, since that is what its user describes."""
        subjects = [(API_VERSION, "Workload", workload.metadata)] if workload else []
        subjects += [(job.API.api_version, job.KIND, job.metadata)] if job else []
        for subject in subjects:
            self._host.events.record(*subject, note.reason, note.message, warning=note.warning)
