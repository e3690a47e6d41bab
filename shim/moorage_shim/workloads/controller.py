"""The shim's plug-in for whole jobs: watches Kueue's objects and wakes the reconcilers.

No handler here decides anything. Each only says which Workloads a change may concern; all of them
then take the same pass, in `workload_reconciler`, and reach the core through the same message.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import anyio

from moorage_api.v1.workloads_pb2 import AdmissionSettings, WorkloadCommand, WorkloadDecision
from moorage_shim.kube.meta import Kind, Object
from moorage_shim.kube.objects import Pod
from moorage_shim.kube.watch import Watch
from moorage_shim.plugin import Host, Membership
from moorage_shim.workloads import freshness
from moorage_shim.workloads.api import names
from moorage_shim.workloads.api.policies import LimitRange, RuntimeClass
from moorage_shim.workloads.api.queues import (
    ClusterQueue,
    Cohort,
    Flavor,
    LocalQueue,
    PriorityClass,
)
from moorage_shim.workloads.api.workload import Workload
from moorage_shim.workloads.job_index import JobIndex
from moorage_shim.workloads.kinds import JOB_KINDS
from moorage_shim.workloads.kinds.base import QueuedJob
from moorage_shim.workloads.members import Members
from moorage_shim.workloads.queue_reconciler import STATUS_DELAY_SECONDS, QueueReconciler
from moorage_shim.workloads.settings import Settings
from moorage_shim.workloads.view import View
from moorage_shim.workloads.work import Writer
from moorage_shim.workloads.workload_reconciler import WorkloadReconciler

T = TypeVar("T", bound=Object)


class WorkloadController:
    def __init__(self, host: Host, settings: Settings) -> None:
        self._host, self._settings = host, settings
        self._watches: list[Watch[Any]] = []
        self._synced = False
        self._complete = anyio.Event()
        self._writer, self._members = Writer(host.client), Members()
        self._workloads = self._watch(names.WORKLOADS, Workload, self._on_workload)
        self._view = view = self._watch_the_rest()
        self._jobs = JobIndex(
            host.client, settings, view, self._members, lambda: self._workloads.served
        )
        self._queues = QueueReconciler(host, view, self._writer)
        self._reconciler = WorkloadReconciler(
            host,
            settings,
            view,
            self._workloads.objects,
            self._jobs,
            self._members,
            self._writer,
            self._queues.count,
        )

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            for watch in self._watches:
                tasks.start_soon(watch.run)
            # Only the first snapshot shows that the pods are known too. Before it, an evicted
            # job whose pods are still terminating would seem to have none.
            await self._complete.wait()
            self.on_leading()
            for queue in (self._reconciler.queue, self._queues.statuses, self._queues.flavors):
                tasks.start_soon(queue.run)

    async def synced(self) -> None:
        for watch in self._watches:
            await watch.synced.wait()
        self._synced = True

    async def catch_up(self) -> None:
        await freshness.catch_up(self._host.client, self._workloads.objects)

    def snapshot(self) -> list[WorkloadCommand]:
        self._complete.set()
        readiness = self._settings.readiness
        settings = AdmissionSettings(
            block_admission=bool(readiness and readiness.block_admission),
            hold_timeout=self._settings.hold_timeout,
            eviction_deadline=self._settings.eviction_deadline,
        )
        return [
            WorkloadCommand(settings=settings),
            *self._queues.snapshot(),
            *self._reconciler.snapshot(),
        ]

    def on_decision(self, decision: WorkloadDecision) -> None:
        self._reconciler.on_decision(decision)

    def on_leading(self) -> None:
        self._wake_all()
        self._queues.review()

    def on_namespace(self, name: str) -> None:
        self._wake_namespace(name)

    def member_of(self, pod: Pod) -> Membership | None:
        return self._members.member_of(pod)

    def on_pod(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        for workload in self._members.on_pod(pod.metadata.uid, new) if pod else ():
            self._reconciler.queue.add(workload.metadata.key)
        if new and not old:
            self._warn_of_other_scheduler(new)

    def _warn_of_other_scheduler(self, pod: Pod) -> None:
        """Kueue's manifests name no scheduler. Only the pod shows whether the webhook set one."""
        meta, name = pod.metadata, pod.spec.scheduler_name
        if pod.spec.node_name or name in self._host.scheduler_names:
            return
        if self._host.serves(meta.namespace) and self.member_of(pod):
            message = (
                f"Moorage admitted its job, but it names the scheduler {name}, which does not see "
                "the room held for it. Set schedulerName, or use Moorage's webhook"
            )
            self._host.events.record("v1", "Pod", meta, "OtherScheduler", message, warning=True)

    def _watch_the_rest(self) -> View:
        selector = "" if self._settings.manage_unlabelled_jobs else names.QUEUE_LABEL
        for kind in JOB_KINDS:
            if not self._settings.job_kinds or kind.KIND.lower() in self._settings.job_kinds:
                self._watch(kind.API, kind, self._on_job, selector)
        self._watch(names.LIMIT_RANGES, LimitRange, self._on_limit_range)

        def watch(kind: Kind, shape: type[T], changed: Callable[[str], None]) -> dict[str, T]:
            return self._watch(kind, shape, self._unless_only_status(changed)).objects

        return View(
            namespaces=self._host.namespaces,
            flavors=watch(names.FLAVORS, Flavor, self._on_flavor),
            cohorts=watch(names.COHORTS, Cohort, self._on_cohort),
            cluster_queues=watch(names.CLUSTER_QUEUES, ClusterQueue, self._on_cluster_queue),
            local_queues=watch(names.LOCAL_QUEUES, LocalQueue, self._on_local_queue),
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
            if not (item and self._synced):
                return
            if isinstance(item, ClusterQueue | LocalQueue):
                self._queues.statuses.add_after(item.metadata.key, STATUS_DELAY_SECONDS)
                if old and new and _all_but_status(old) == _all_but_status(new):
                    return
            changed(item.metadata.key)

        return on_change

    def _on_workload(self, old: Workload | None, new: Workload | None) -> None:
        self._members.on_workload(old, new)
        if not (self._synced and (workload := new or old)):
            return
        if new:
            self._reconciler.publish(new)
        else:
            self._reconciler.forget(workload.metadata.key)
            if job := self._jobs.owner_of(workload):
                self._reconciler.queue.add(self._jobs.key_of(job))
        if not (old and new) and self._members.has_pods(workload):
            self._host.requeue_pods(workload.metadata.namespace)
        self._reconciler.queue.add(workload.metadata.key)

    def _on_job(self, old: QueuedJob | None, new: QueuedJob | None) -> None:
        self._jobs.on_job(old, new)
        if job := new or old:
            self._reconciler.queue.add(self._jobs.key_of(job))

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

    def _on_cohort(self, name: str) -> None:
        self._queues.publish_cohort(name)
        self._review_cluster_queues()

    def _review_cluster_queues(self) -> None:
        for name in self._view.cluster_queues:
            self._queues.publish_cluster_queue(name)
        self.on_leading()

    def _on_cluster_queue(self, name: str) -> None:
        self._queues.publish_cluster_queue(name)
        self._queues.review()
        for key, workload in self._workloads.objects.items():
            if self._view.cluster_queue_name(workload) == name:
                self._reconciler.queue.add(key)

    def _on_local_queue(self, key: str) -> None:
        self._wake_namespace(key.partition("/")[0])

    def _wake_namespace(self, name: str) -> None:
        self._wake(f"{name}/")

    def _wake_all(self, _changed: str = "") -> None:
        self._wake("")

    def _wake(self, prefix: str) -> None:
        for key in (*self._workloads.objects, *self._jobs.keys()) if self._synced else ():
            if key.startswith(prefix):
                self._reconciler.queue.add(key)


def _all_but_status(queue: Object) -> tuple[object, ...]:
    meta = queue.metadata
    return meta.generation, meta.deletion_timestamp, meta.labels, meta.annotations
