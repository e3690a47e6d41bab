"""One pass over a Workload and its job: tell the core what changed, then make the next write."""

import asyncio
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace

import structlog

from moorage_api.v1.workloads_pb2 import WorkloadCommand, WorkloadDecision
from moorage_shim.binder.evictions import CAP_NEAR
from moorage_shim.kube.errors import ForbiddenError, InvalidError
from moorage_shim.kube.meta import Meta
from moorage_shim.plugin import Host, Payer
from moorage_shim.work_queue import WorkQueue
from moorage_shim.workloads import (
    children,
    deadlines,
    freshness,
    job_control,
    job_workload,
    steps,
)
from moorage_shim.workloads.api.conditions import Type
from moorage_shim.workloads.api.names import API_VERSION, WORKLOADS
from moorage_shim.workloads.api.workload import Workload
from moorage_shim.workloads.costing import Costing
from moorage_shim.workloads.exchange import Exchange
from moorage_shim.workloads.facts import MISCONFIGURED, Facts
from moorage_shim.workloads.job_index import JobIndex
from moorage_shim.workloads.kinds import built_in_owner
from moorage_shim.workloads.kinds.base import JobError, QueuedJob
from moorage_shim.workloads.kinds.pod_job import PodJob
from moorage_shim.workloads.members import Members, application_id
from moorage_shim.workloads.queue_status import Share, share_of
from moorage_shim.workloads.queued_pods import control
from moorage_shim.workloads.queued_pods.control import PodControl
from moorage_shim.workloads.queued_pods.index import PodIndex
from moorage_shim.workloads.readings import Readings
from moorage_shim.workloads.settings import EVICTION_DEADLINE, Settings
from moorage_shim.workloads.view import Cause
from moorage_shim.workloads.workload_messages import bare_message
from moorage_shim.workloads.writer import Writer
from moorage_shim.workloads.writes import Note, Write

WORKERS = 32
REASON_WRITERS = 2
RECHECK_SECONDS = 2.0

log = structlog.get_logger()


class WorkloadReconciler:
    """Work is keyed by the Workload's `namespace/name`, also before a job has its Workload."""

    def __init__(
        self,
        host: Host,
        settings: Settings,
        costing: Costing,
        workloads: Mapping[str, Workload],
        jobs: JobIndex,
        pods: PodIndex,
        members: Members,
        writer: Writer,
        count: Callable[[str, Share | None], None],
    ) -> None:
        self._host, self._settings, self._view = host, settings, costing.view
        self._workloads, self._jobs, self._members = workloads, jobs, members
        self._writer, self._count = writer, count
        self._readings = Readings(costing, host.serves)
        self._pods, self._pod_control = pods, PodControl(host, settings, costing.view, writer)
        self._exchanges: dict[str, Exchange] = {}
        self._keys: dict[str, str] = {}
        self._admitting = 0  # writes under way
        #: Jobs that came while nobody was leading, and have yet to get their Workloads.
        self._backlog: set[str] = set()
        self._one_at_a_time = asyncio.Lock()
        self.queue = WorkQueue(
            self._reconcile,
            WORKERS,
            before_each=host.traffic.lull,
            background_workers=REASON_WRITERS,
        )
        #: While it is set, the core is still told of changes, but nothing is written.
        self.paused = False

    def take_up_backlog(self) -> None:
        """Their Workloads are made one by one, or a newer job could get to free quota first."""
        for key in self.without_workload():
            self._backlog.add(key)
            self.queue.discard(key)
            self.queue.add(key)

    def without_workload(self) -> list[str]:
        """The keys that such jobs will get, the oldest first."""
        jobs = {key: self._awaiting(key) for key in self._pods.without_workload()}
        jobs = {key: self._awaiting(key) for key in self._jobs.without_workload()} | jobs
        ages = {key: job.metadata.creation_timestamp or "" for key, job in jobs.items() if job}
        return sorted(ages, key=ages.__getitem__)

    def _awaiting(self, key: str) -> QueuedJob | None:
        return self._jobs.awaiting(key) or self._pods.awaiting(key)

    def review(self, key: str) -> None:
        """Something in the view has changed."""
        self._readings.forget(key)
        self.queue.add(key)

    def void_offers(self) -> None:
        for exchange in self._exchanges.values():
            exchange.renew()

    def snapshot(self) -> Iterator[WorkloadCommand]:
        for workload in list(self._workloads.values()):
            self._exchange(workload).reconnect()
            if put := self._observe(workload)[1]:
                yield put

    def on_decision(self, decision: WorkloadDecision) -> None:
        key = self._keys.get(decision.application)
        if key and decision.HasField("cap_near"):
            workload, note = self._workloads[key], Note(CAP_NEAR, decision.cap_near.message, True)
            self._record(note, workload, self.publish(workload).job)
        elif key:
            self._exchanges[key].hear(decision)
            if decision.HasField("waiting"):
                self.queue.add_in_background(key)
            else:
                self.queue.add(key)

    def on_rejection(self, application: str, cause: str) -> bool:
        if key := self._keys.get(application):
            self._exchanges[key].refuse(f"It cannot be scheduled: {cause}", time.time())
            self.publish(self._workloads[key])
            self.queue.add(key)
        return key is not None

    def publish(self, workload: Workload) -> Facts:
        known, put = self._observe(workload)
        if put:
            self._host.send(f"workload/{put.application}", put)
        return known

    def payer(self, workload: Workload, pod_set: str) -> Payer | None:
        exchange = self._exchanges.get(workload.metadata.key)
        if exchange is None or (state := exchange.admitted) is None:
            return None
        flavors = (dict(each.flavors) for each in state.admission.pod_sets if each.name == pod_set)
        queue = state.admission.cluster_queue or state.cluster_queue  # evicted before a restart
        return Payer(queue, state.user, next(flavors, {}), workload.metadata.key) if queue else None

    def forget(self, key: str) -> None:
        self._count(key, None)
        self._readings.forget(key)
        self.queue.discard(key)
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
        """It runs inside the watch and the snapshot, where one failure would stop all the rest."""
        meta, exchange, now = workload.metadata, self._exchange(workload), time.time()
        known = Facts(
            now,
            self._settings.readiness,
            self._jobs.owner_of(workload) or self._pods.job_of(workload),
            self._members.pods_of(workload),
            self._settings.eviction_deadline or EVICTION_DEADLINE,
        )
        try:
            known, state = self._readings.of(workload, known)
        except Exception as error:
            log.exception("cannot read a Workload or its job", object=meta.key)
            exchange.refuse(f"It cannot be read: {type(error).__name__}", now)
        if now < exchange.refusal_ends:
            known = replace(known, obstacle=Cause(MISCONFIGURED, exchange.refusal))
            state = bare_message(
                workload, self._view.cluster_queue_name(workload), exchange.refusal
            )
        self._count(meta.key, share_of(workload, self._view))
        return known, exchange.update(state, meta.resource_version)

    async def _reconcile(self, key: str) -> None:
        in_line = self._backlog and key not in self._workloads
        try:
            async with self._one_at_a_time if in_line else nullcontext():
                await self._take_step(key)
        finally:
            self._backlog.discard(key)

    async def _take_step(self, key: str) -> None:
        workload = self._workloads.get(key)
        known = self.publish(workload) if workload else None
        job = known.job if known else self._awaiting(key)
        may_write = self._host.client.gate.is_open and not self.paused
        if not (may_write and self._host.serves(key.partition("/")[0])):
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
        if isinstance(job, PodJob):
            await self._send(await self._pod_control.creation(job), None, job)
            return
        if await self._jobs.has_queued_ancestor(job.metadata):
            return
        if stop := job_control.stop(job, None, "It has not been admitted"):
            await self._send_to_job(key, stop, None, job)
            if key in self._backlog:  # It cannot queue until it is seen to be suspended.
                await freshness.until(lambda: not self._writer.is_stale(job))
        write = job_workload.create(job, self._view, self._settings.labels_to_copy)
        await self._send(write, None, job)

    async def _advance(self, workload: Workload, known: Facts) -> None:
        meta, job, exchange = workload.metadata, known.job, self._exchange(workload)
        deadline = deadlines.next_deadline(workload, known)
        if exchange.refusal_ends > known.now:
            deadline = min(deadline, exchange.refusal_ends)
        self.queue.add_after(meta.key, deadline - known.now)
        lacks_job = not (job or workload.status.true(Type.FINISHED))
        if lacks_job and (write := await self._jobs.mend(workload)):
            await self._send(write, workload, None)
        elif write := self._next_write(workload, known):
            if job and write.based_on is job.metadata:
                await self._send_to_job(meta.key, write, workload, job)
                return
            if job and write.releases and not await self._is_current(job):
                self.queue.add_after(meta.key, RECHECK_SECONDS)
                return
            admits = exchange.writing(meta.resource_version)
            if admits and self._admitting:
                self._host.traffic.congested()
            self._admitting += admits
            try:
                if not await self._send(write, workload, job) and admits:
                    raise InvalidError(422, "", "the API server did not store the admission")
            except (InvalidError, ForbiddenError) as error:
                exchange.write_refused(str(error), time.time())
                raise
            finally:
                self._admitting -= admits
        elif isinstance(job, PodJob):
            self.queue.add_after(meta.key, control.seconds_kept(job, workload, known) or math.inf)
            if not await self._pod_control.steer(job, workload, known):
                self.queue.add_after(meta.key, RECHECK_SECONDS)
        elif not job:
            self._warn_of_name_clash(workload)

    def _next_write(self, workload: Workload, known: Facts) -> Write | None:
        job, verdicts = known.job, self._exchange(workload).verdicts
        if self.queue.is_in_background(workload.metadata.key):
            verdicts.waiting = None  # It may well be admitted before that is written.
        if not isinstance(job, PodJob) or verdicts.admission:
            return steps.next_write(workload, known, verdicts, self._view)
        if control.awaits_deletions(job, workload, known):
            return None
        return (
            control.record_successes(job, workload)
            or steps.next_write(workload, known, verdicts, self._view)
            or control.upkeep(job, workload, known)
        )

    def _warn_of_name_clash(self, workload: Workload) -> None:
        message = f"A Workload named {workload.metadata.name} exists, and is not a pod group's"
        for pod in self._pods.waiting_under(workload.metadata.key):
            subject = "v1", "Pod", pod.metadata
            self._host.events.record(*subject, "WorkloadNameConflict", message, warning=True)

    async def _is_current(self, job: QueuedJob) -> bool:
        """A write to the Workload has no precondition on the job, which may have been started."""
        if isinstance(job, PodJob):  # The core binds no pod of an evicted Workload.
            return True
        return await freshness.is_current(self._host.client, job.API, job.metadata.key, job)

    async def _send_to_job(
        self, key: str, write: Write, workload: Workload | None, job: QueuedJob
    ) -> None:
        client, may_go = self._host.client, True
        if not job.is_suspended():
            # A write to the job has no precondition on the Workload, and a wrong stop kills pods.
            may_go = await freshness.is_current(client, WORKLOADS, key, workload)
        elif workload and write.restores:
            may_go = await children.restore(client, job, workload)
        if may_go:
            await self._send(write, None, job)
        else:
            self.queue.add_after(key, RECHECK_SECONDS)

    async def _send(self, write: Write, workload: Workload | None, job: QueuedJob | None) -> bool:
        changed = await self._writer.send(write)
        for note in write.notes:
            self._record(note, workload, job)
        return changed

    def _record(self, note: Note, workload: Workload | None, job: QueuedJob | None) -> None:
        """On the job as well, since that is what its user describes."""
        subjects = [(API_VERSION, "Workload", workload.metadata)] if workload else []
        if job:
            subjects.append((job.API.api_version, job.KIND, job.metadata))
        elif workload and (found := built_in_owner(workload.metadata)):
            owner = found[1]
            meta = Meta(name=owner.name, namespace=workload.metadata.namespace, uid=owner.uid)
            subjects.append((owner.api_version, owner.kind, meta))
        for subject in subjects:
            self._host.events.record(*subject, note.reason, note.message, warning=note.warning)
