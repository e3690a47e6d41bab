"""The shim's plug-in for whole jobs: watches Kueue's objects and wakes the reconcilers.

No handler here decides anything. Each only says which Workloads a change may concern; all of them
then take the same pass, in `workload_reconciler`, and reach the core through the same message.
"""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import anyio
import structlog
from anyio import Event

from moorage_api.v1.workloads_pb2 import AdmissionSettings, WorkloadCommand, WorkloadDecision
from moorage_shim.backoff import Backoff
from moorage_shim.held import HeldError
from moorage_shim.kube.errors import KubeError
from moorage_shim.kube.meta import Kind, Object
from moorage_shim.kube.objects import Pod
from moorage_shim.kube.watch import Watch
from moorage_shim.plugin import Host, Membership, Payer
from moorage_shim.work_queue import WorkQueue
from moorage_shim.workloads import freshness
from moorage_shim.workloads.api import names
from moorage_shim.workloads.api.checks import AdmissionCheck, ProvisioningConfig
from moorage_shim.workloads.api.policies import LimitRange, RuntimeClass
from moorage_shim.workloads.api.queues import (
    ClusterQueue,
    Cohort,
    Flavor,
    LocalQueue,
    PriorityClass,
    Topology,
)
from moorage_shim.workloads.api.workload import Workload
from moorage_shim.workloads.costing import Costing
from moorage_shim.workloads.default_queue import DefaultQueue
from moorage_shim.workloads.job_index import JobIndex
from moorage_shim.workloads.kinds import JOB_KINDS, POD_OWNERS, is_of_job
from moorage_shim.workloads.kinds.base import Owner, QueuedJob
from moorage_shim.workloads.kinds.pod_job import PodOwner
from moorage_shim.workloads.members import Members
from moorage_shim.workloads.provisioning.controller import Provisioning
from moorage_shim.workloads.queue_reconciler import STATUS_DELAY_SECONDS, QueueReconciler
from moorage_shim.workloads.queued_pods.ancestors import Source
from moorage_shim.workloads.queued_pods.index import HELD, PodIndex
from moorage_shim.workloads.settings import Settings
from moorage_shim.workloads.view import View
from moorage_shim.workloads.workload_reconciler import WorkloadReconciler
from moorage_shim.workloads.writer import Writer

T = TypeVar("T", bound=Object)

PATIENCE_SECONDS = 3.0

log = structlog.get_logger()


class WorkloadController:
    """Plain pods need none of Kueue's lists, so the shim waits for them only briefly.

    Until they are complete a snapshot has no Workloads, and pods that may belong to one are kept
    back. A new snapshot then brings them all at once.
    """

    def __init__(self, host: Host, settings: Settings) -> None:
        self._host, self._settings = host, settings
        self._watches: list[Watch[Any]] = []
        self._listed, self._in_snapshot, self._caught_up = Event(), Event(), Event()
        self._left_out = self._went_ahead = False
        self._takeovers: WorkQueue[None] = WorkQueue(self._catch_up, 1)
        self._writer = Writer(host.client)
        self._job_watches = self._watch_jobs()
        self._workloads = self._watch(names.WORKLOADS, Workload, self._on_workload)
        self._view = view = self._watch_the_rest()
        costing = Costing(view, settings.excluded_resource_prefixes, host.per_term_default)
        self._members = Members(costing.charges)
        self._jobs = JobIndex(
            host.client, settings, view, self._members, lambda: self._workloads.served
        )
        self._default = DefaultQueue(host, settings, view, self._jobs.stands_alone)
        self._pods = PodIndex(
            host,
            settings,
            view,
            self._members,
            self._workloads.objects,
            self._watch_ancestors(),
            lambda key: self._reconciler.queue.add(key),
        )
        host.owners.listeners.append(self._pods.on_ancestor)
        self._queues = QueueReconciler(host, view, self._writer)
        self._provisioning = Provisioning(host, view, self._workloads.objects)
        self._reconciler = WorkloadReconciler(
            host,
            settings,
            costing,
            self._workloads.objects,
            self._jobs,
            self._pods,
            self._members,
            self._writer,
            self._queues.count,
        )

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._pods.ancestors.lookups.run)
            for watch in (*self._watches, self._provisioning.watch):
                tasks.start_soon(_follow, watch)
            for watch in self._job_watches.values():
                await watch.synced.wait()
                self._requeue(self._members.claimants())
            for watch in self._watches:
                await watch.synced.wait()
            self._listed.set()
            if self._left_out:
                self._host.reconnect()
            # Only a snapshot shows that the pods are known too. Before it, an evicted job whose
            # pods are still terminating would seem to have none.
            await self._in_snapshot.wait()
            self.on_leading()
            for queue in (
                self._pods.leftovers.queue,
                self._queues.cohorts,
                self._takeovers,
                self._reconciler.queue,
                self._queues.statuses,
                self._queues.flavors,
                self._queues.checks,
                self._queues.topologies,
                self._provisioning.checks,
                self._provisioning.queue,
            ):
                tasks.start_soon(queue.run)
            await self._default.exists.wait()
            tasks.start_soon(self._default.queue.run)
            for watch in self._default.watches.values():
                tasks.start_soon(_follow, watch)

    async def synced(self) -> None:
        if not await _briefly(self._listed):
            missing = [watch.kind.plural for watch in self._watches if not watch.synced.is_set()]
            log.warning("Workloads wait for lists; run `moorage doctor`", kinds=", ".join(missing))

    async def catch_up(self) -> None:
        self._caught_up, self._reconciler.paused = Event(), True
        self._takeovers.add(None)
        self._went_ahead = not (self._in_snapshot.is_set() and await _briefly(self._caught_up))

    async def _catch_up(self, _: None) -> None:
        caught_up = self._caught_up
        await freshness.catch_up(self._host.client, self._workloads.objects)
        if caught_up is self._caught_up:
            if self._went_ahead:  # The core has been admitting without the last admissions.
                self._reconciler.void_offers()
            self._reconciler.paused = False
            self.on_leading()
            caught_up.set()

    def snapshot(self) -> list[WorkloadCommand]:
        if not self._in_snapshot.is_set():
            self._pods.begin()
        if not self._listed.is_set():
            self._left_out = True
            return []
        self._in_snapshot.set()
        readiness = self._settings.readiness
        settings = AdmissionSettings(
            block_admission=bool(readiness and readiness.block_admission),
            hold_timeout=self._settings.hold_timeout,
            eviction_deadline=self._settings.eviction_deadline,
            excluded_resource_prefixes=self._settings.excluded_resource_prefixes,
            fair_strategies=self._settings.fair_strategies,
            admission_fair_sharing=self._settings.admission_fair_sharing,
            device_class_mappings=self._settings.device_class_mappings,
            usage_report_interval=STATUS_DELAY_SECONDS / 2,
        )
        return [
            WorkloadCommand(settings=settings),
            *self._queues.snapshot(),
            *self._reconciler.snapshot(),
        ]

    def on_decision(self, decision: WorkloadDecision) -> None:
        if decision.HasField("usage"):
            self._queues.hear(decision.usage)
        else:
            self._reconciler.on_decision(decision)

    def on_rejection(self, application: str, cause: str) -> bool:
        return self._reconciler.on_rejection(application, cause)

    def on_leading(self) -> None:
        self._reconciler.take_up_backlog()
        self._provisioning.review()
        self._pods.leftovers.wake()
        if self._in_snapshot.is_set():
            self._default.wake("")
            for key in self._keys():
                self._reconciler.queue.add(key)
        self._queues.on_leading()

    def on_namespace(self, name: str) -> None:
        self._pods.on_namespace(name)
        self._requeue(self._members.claimants_in(name))
        self._wake_namespace(name)

    def member_of(self, pod: Pod) -> Membership | None:
        owners = self._members.claims(pod.metadata.uid)
        if not self._in_snapshot.is_set():
            if any(map(self._may_have_workload, owners)):
                raise HeldError(HELD, "Workloads cannot be listed: see moorage doctor")
            self._pods.check(pod, is_member=False, has_crd=True)
            return None
        member = self._members.member_of(pod)
        self._pods.check(pod, is_member=member is not None, has_crd=self._workloads.served)
        if member or pod.spec.node_name:
            return member
        # Without the webhook, a queued job may be created running.
        if self._workloads.served and any(map(self._jobs.is_queued, owners)):
            raise HeldError(HELD, "Its job has not been admitted")
        return None

    def payer_of(self, pod: Pod) -> Payer | None:
        if not self._workloads.objects:
            return None
        workload, pod_set = self._members.claimed_by(pod)
        return self._reconciler.payer(workload, pod_set) if workload else None

    def _may_have_workload(self, owner: Owner) -> bool:
        watch = self._job_watches.get(owner.kind)
        return not (watch and watch.synced.is_set()) or self._jobs.is_queued(owner)

    def on_pod(self, old: Pod | None, new: Pod | None) -> None:
        held = old is not None and self._pods.awaits_start(old.metadata.uid)
        if held:
            self._writer.forget(old)
        workload = self._members.on_pod(old, new, held=held)
        self._pods.on_pod(old, new)
        if new and not old and self._pods.is_queued(new.metadata.uid):
            if not new.spec.scheduling_gates:
                self._warn_of_other_scheduler(new, "It names a queue", "does not wait for quota")
        elif new and not old and workload:
            self._warn_of_other_scheduler(
                new, "Moorage admitted its job", "does not see the room held for it"
            )
        if not workload:
            return
        # A built-in kind reports its own readiness, so only the end of its pods matters.
        if not new or new.metadata.deletion_timestamp or not is_of_job(workload.metadata):
            self._reconciler.queue.add(workload.metadata.key)

    def on_finished(self, pod: Pod) -> bool:
        return self._pods.on_finished(pod)

    def on_finished_gone(self, key: str) -> None:
        self._pods.on_finished_gone(key)

    def _warn_of_other_scheduler(self, pod: Pod, fact: str, fault: str) -> None:
        """Kueue's manifests name no scheduler. Only the pod shows whether the webhook set one."""
        meta, name = pod.metadata, pod.spec.scheduler_name
        if pod.spec.node_name or name in self._host.scheduler_names:
            return
        if self._host.serves(meta.namespace):
            message = (
                f"{fact}, but it names the scheduler {name}, which {fault}. "
                "Set schedulerName, or use Moorage's webhook"
            )
            self._host.events.record("v1", "Pod", meta, "OtherScheduler", message, warning=True)

    def _watch_jobs(self) -> dict[str, Watch[QueuedJob]]:
        selector = "" if self._settings.manage_unlabelled_jobs else names.QUEUE_LABEL
        return {
            kind.KIND: self._watch(kind.API, kind, self._on_job, selector)
            for kind in filter(self._settings.queues, JOB_KINDS)
        }

    def _watch_ancestors(self) -> list[Source]:
        """No label selects the owners of pods: the LocalQueue `default` may take any of them."""
        for kind in filter(self._settings.queues, POD_OWNERS):
            self._watch(kind.API, kind, self._on_pod_owner)
        watched = {watch.kind: watch.objects for watch in self._watches}
        own = [(k.KIND, k.API) for k in JOB_KINDS] + [(k.KIND, k.API) for k in POD_OWNERS]
        return [
            *(Source(name, api, watched[api]) for name, api in own if api in watched),
            *(Source(name, w.kind, w.objects) for name, w in self._host.owners.watches.items()),
        ]

    def _on_pod_owner(self, old: PodOwner | None, new: PodOwner | None) -> None:
        self._pods.on_pod_owner(old, new)

    def _watch_the_rest(self) -> View:
        self._watch(names.LIMIT_RANGES, LimitRange, self._on_limit_range)

        def watch(kind: Kind, shape: type[T], changed: Callable[[str], None]) -> dict[str, T]:
            return self._watch(kind, shape, self._unless_only_status(changed)).objects

        return View(
            namespaces=self._host.namespaces,
            claim_templates=self._host.claim_templates,
            referenced={
                api: self._watch(api, shape, self._on_referenced).objects
                for kind in JOB_KINDS
                if kind.KIND in self._job_watches
                for api, shape in kind.REFERS_TO.items()
            },
            flavors=watch(names.FLAVORS, Flavor, self._on_flavor),
            topologies=watch(names.TOPOLOGIES, Topology, self._on_topology),
            cohorts=watch(names.COHORTS, Cohort, self._on_cohort),
            cluster_queues=watch(names.CLUSTER_QUEUES, ClusterQueue, self._on_cluster_queue),
            local_queues=watch(names.LOCAL_QUEUES, LocalQueue, self._on_local_queue),
            checks=watch(names.ADMISSION_CHECKS, AdmissionCheck, self._on_check),
            provisioning_configs=watch(
                names.PROVISIONING_CONFIGS, ProvisioningConfig, self._on_check
            ),
            runtime_classes=watch(names.RUNTIME_CLASSES, RuntimeClass, self._wake_all),
            priority_classes=watch(names.PRIORITY_CLASSES, PriorityClass, self._wake_all),
            workload_priority_classes=watch(
                names.WORKLOAD_PRIORITY_CLASSES, PriorityClass, self._wake_all
            ),
        )

    def _watch(
        self,
        kind: Kind,
        shape: type[T],
        on_change: Callable[[T | None, T | None], None],
        selector: str = "",
    ) -> Watch[T]:
        def changed(old: T | None, new: T | None) -> None:
            self._writer.forget(old)
            on_change(old, new)

        client = self._host.client
        self._watches.append(
            watch := Watch(client, kind, shape, changed, label_selector=selector, optional=True)
        )
        return watch

    def _unless_only_status(
        self, changed: Callable[[str], None]
    ) -> Callable[[Object | None, Object | None], None]:
        def on_change(old: Object | None, new: Object | None) -> None:
            item = new or old
            self._view.problems.clear()
            if not (item and self._in_snapshot.is_set()):
                return
            if isinstance(item, LocalQueue):
                self._queues.publish_local_queue(item.metadata.key)
            if isinstance(item, ClusterQueue | LocalQueue | Cohort):
                statuses = (
                    self._queues.cohorts if isinstance(item, Cohort) else self._queues.statuses
                )
                statuses.add_after(item.metadata.key, STATUS_DELAY_SECONDS)
                if old and new and _all_but_status(old) == _all_but_status(new):
                    return
            changed(item.metadata.key)

        return on_change

    def _on_workload(self, old: Workload | None, new: Workload | None) -> None:
        self._members.on_workload(old, new)
        self._pods.on_workload(old, new)
        if not (self._in_snapshot.is_set() and (workload := new or old)):
            return
        if new:
            self._reconciler.publish(new)
        else:
            self._reconciler.forget(workload.metadata.key)
            if job := self._jobs.owner_of(workload):
                self._reconciler.queue.add(self._jobs.key_of(job))
        if not (old and new) or old.is_charged != new.is_charged:
            self._requeue(self._members.pods_of(workload).members)
        self._reconciler.queue.add(workload.metadata.key)
        self._provisioning.on_workload(workload.metadata.key)

    def _on_job(self, old: QueuedJob | None, new: QueuedJob | None) -> None:
        self._jobs.on_job(old, new)
        if job := new or old:
            self._pods.on_job(job.API, old, new)
            self._reconciler.queue.add(self._jobs.key_of(job))
            if not (old and new and _ties(old) == _ties(new)):
                self._requeue(self._members.claimants_of(job))

    def _on_referenced(self, old: Object | None, new: Object | None) -> None:
        self._jobs.on_referenced()
        self._wake_all()

    def _on_limit_range(self, old: LimitRange | None, new: LimitRange | None) -> None:
        if item := new or old:
            meta, by_namespace = item.metadata, self._view.limit_ranges
            ranges = by_namespace.pop(meta.namespace, {}) | {meta.name: item}
            if not new:
                del ranges[meta.name]
            if ranges:
                by_namespace[meta.namespace] = ranges
            self._wake_namespace(meta.namespace)

    def _on_flavor(self, name: str) -> None:
        self._queues.publish_flavor(name)
        self._review_cluster_queues()

    def _on_topology(self, name: str) -> None:
        self._queues.publish_topology(name)
        self._review_cluster_queues()

    def _on_cohort(self, name: str) -> None:
        self._queues.publish_cohort(name)
        self._review_cluster_queues()

    def _on_check(self, _name: str) -> None:
        self._provisioning.review()
        self._review_cluster_queues()

    def _review_cluster_queues(self) -> None:
        for name in self._view.cluster_queues:
            self._queues.publish_cluster_queue(name)
        self._wake_all()
        self._queues.review()

    def _on_cluster_queue(self, name: str) -> None:
        self._queues.publish_cluster_queue(name)
        self._queues.review()
        for key, workload in self._workloads.objects.items():
            if self._view.cluster_queue_name(workload) == name:
                self._reconciler.review(key)

    def _on_local_queue(self, key: str) -> None:
        namespace, _, name = key.partition("/")
        if name == names.DEFAULT_QUEUE:
            self._pods.on_namespace(namespace)
        self._wake_namespace(namespace)

    def _wake_namespace(self, name: str) -> None:
        self._wake(f"{name}/")

    def _wake_all(self, _changed: str = "") -> None:
        self._wake("")

    def _wake(self, prefix: str) -> None:
        if self._in_snapshot.is_set():
            self._default.wake(prefix)
            for key in self._keys():
                if key.startswith(prefix):
                    self._reconciler.review(key)

    def _keys(self) -> list[str]:
        without = *self._jobs.without_workload(), *self._pods.without_workload()
        return [*self._workloads.objects, *without]

    def _requeue(self, pods: Iterable[str]) -> None:
        for uid in list(pods):
            self._pods.review(uid)
            self._host.requeue_pod(uid)


async def _follow(watch: Watch[Any]) -> None:
    """Unlike the pods, these kinds are no reason to stop if they may not be listed."""
    backoff = Backoff(1, 30)
    while True:
        try:
            await watch.run()
        except KubeError as error:
            log.warning("Workloads wait for a list; run `moorage doctor`", cause=str(error))
            await anyio.sleep(backoff.pause())


async def _briefly(event: Event) -> bool:
    """Long enough for a sound cluster, so that held room is taken before plain pods get to it."""
    with anyio.move_on_after(PATIENCE_SECONDS):
        await event.wait()
    return event.is_set()


def _ties(job: QueuedJob) -> tuple[object, ...]:
    """What decides whose its pods are, and whether they must wait."""
    return job.metadata.labels, job.runs_through()


def _all_but_status(queue: Object) -> tuple[object, ...]:
    meta = queue.metadata
    return meta.uid, meta.generation, meta.deletion_timestamp, meta.labels, meta.annotations
