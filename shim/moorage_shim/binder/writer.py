"""Carries decisions out on the cluster."""

import anyio
import msgspec

from moorage_api.v1 import scheduler_pb2 as pb
from moorage_api.v1.workloads_pb2 import WorkloadDecision
from moorage_shim.binder.binds import Binder
from moorage_shim.binder.claims import deallocate
from moorage_shim.binder.events import MAX_MESSAGE, EventRecorder
from moorage_shim.binder.evictions import Evictor
from moorage_shim.binder.group_checks import Assumption
from moorage_shim.binder.pod_status import Cause, patch_status
from moorage_shim.binder.pod_writes import PodWrites
from moorage_shim.binder.traffic import Traffic
from moorage_shim.cluster import Cluster
from moorage_shim.devices.api import ResourceClaim
from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.objects import SUBMITTED, Pod
from moorage_shim.plugin import Plugin
from moorage_shim.settings import Settings
from moorage_shim.translate.submission import Submission
from moorage_shim.translate.yunikorn import is_placeholder


class Writer:
    def __init__(
        self,
        client: KubeClient,
        settings: Settings,
        cluster: Cluster,
        plugin: Plugin,
        events: EventRecorder,
        traffic: Traffic,
    ) -> None:
        self._client = client
        self._settings = settings
        self._cluster = cluster
        self._plugin = plugin
        self._events = events
        self.binder = Binder(client, cluster, events, traffic, self._bind_failed)
        self._conditions = PodWrites[Cause](cluster.pods, self._write_condition, traffic)
        # These must outlast a restart, so they do not wait for the binds.
        urgent = Traffic()
        self._nominations = PodWrites[str](cluster.pods, self._write_nomination, urgent)
        self._failures = PodWrites[Cause](cluster.pods, self._write_failure, urgent)
        self._submissions = PodWrites[Submission](cluster.pods, self._write_submission, urgent)
        self._deallocations = PodWrites[bool](cluster.pods, self._deallocate, urgent)
        self._evictor = evictor = Evictor(client, settings, cluster, events)
        self._while_pending = (
            self._conditions,
            self._nominations,
            self._failures,
            self._deallocations,
        )
        self._writes = *self._while_pending, self._submissions, evictor.marks, evictor.deletions
        self._scheduling = False
        cluster.pod_listeners.append(self._on_pod)

    async def run(self) -> None:
        async with anyio.create_task_group() as group:
            group.start_soon(self.binder.run)
            for writes in self._writes:
                group.start_soon(writes.run)

    def scheduling_started(self) -> None:
        if not self._scheduling:
            self._scheduling = True
            for writes in self._writes:
                writes.resume()
            self._evictor.finish_interrupted()
            for pod in self._cluster.pods.values():
                self._retire_placeholder(pod)

    def abandon(self) -> None:
        """Drop all that was decided. The next leader decides afresh, even if it is this one."""
        self._scheduling = False
        self.binder.forget_all()
        self._evictor.abandon()
        for writes in self._writes:
            writes.wishes.clear()

    def assumed_node(self, uid: str) -> str:
        return self.binder.assumed_node(uid)

    def bind_waits_for(self, uid: str) -> str:
        return self.binder.waits_for(uid)

    def bind(self, pod: Pod, binding: pb.Binding, assumed: Assumption | None = None) -> None:
        self._conditions.forget(pod.metadata.uid)
        self._deallocations.forget(pod.metadata.uid)
        self.binder.bind(pod, binding, assumed)

    def remember(self, pod: Pod, submitted: Submission) -> None:
        self._submissions.want(pod.metadata.uid, submitted)

    def wait(self, pod: Pod, reason: str, message: str) -> None:
        self._conditions.want(pod.metadata.uid, Cause(reason, message[:MAX_MESSAGE]))

    def deallocate(self, pod: Pod, lacks_node: bool) -> None:
        if self._allocated_claims(pod):
            self._deallocations.forget(pod.metadata.uid)
            self._deallocations.want(pod.metadata.uid, lacks_node)

    def nominate(self, pod: Pod, node: str) -> None:
        self._nominations.want(pod.metadata.uid, node)

    def fail(self, pod: Pod, reason: str, message: str) -> None:
        self._failures.want(pod.metadata.uid, Cause(reason, message))

    def evict(self, pod: Pod, application: str, message: str, capped: bool) -> None:
        self._evictor.evict(pod, application, message, capped)

    def warn(self, pod: Pod, reason: str, message: str) -> None:
        self._record(pod, reason, message, warning=True)

    def is_evicting(self, uid: str) -> bool:
        return uid in self._evictor.marks.wishes

    def workload(self, decision: WorkloadDecision) -> None:
        self._plugin.on_decision(decision)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old and (new is None or new.spec.node_name):
            uid = old.metadata.uid
            self.binder.forget(uid)
            for writes in self._while_pending:
                writes.forget(uid)
            if new is None:
                self._submissions.forget(uid)
                self._evictor.pod_gone(uid)
        elif old:
            for writes in self._while_pending:
                writes.recheck(old.metadata.uid)
        if new and self._scheduling:
            self._retire_placeholder(new)

    def _retire_placeholder(self, pod: Pod) -> None:
        """The core holds a gang's room itself, and takes over each placeholder's as it goes."""
        if is_placeholder(pod.metadata) and self._settings.schedules(pod):
            cause = Cause("PlaceholderReplaced", "Moorage holds the gang's room without a pod")
            self._evictor.deletions.want(pod.metadata.uid, cause)

    def _bind_failed(self, uid: str, cause: str, backoff: float) -> None:
        if cause and (pod := self._cluster.pods.get(uid)):
            self.wait(pod, "SchedulerError", cause)
        if changes := self._cluster.changes:
            changes.bind_failed(uid, backoff)

    async def _write_condition(self, pod: Pod, cause: Cause) -> None:
        stored = pod.status.condition("PodScheduled")
        if stored and (stored.reason, stored.message) == cause:
            return
        condition = cause.condition("PodScheduled", "False")
        if stored and stored.status == "False":
            del condition["lastTransitionTime"]
        await self._patch_pending(pod, {"conditions": [condition]})
        self._record(pod, "FailedScheduling", cause.message, warning=True)

    def _allocated_claims(self, pod: Pod) -> list[ResourceClaim]:
        claims = self._cluster.resource_claims
        named = (claim for _, claim in claims.of(pod, placed=True))
        return [each for each in (*named, claims.extended(pod)) if each and each.status.allocation]

    async def _deallocate(self, pod: Pod, lacks_node: bool) -> None:
        """One that nobody has reserved is cleared only if it keeps the pod off every node."""
        for claim in self._allocated_claims(pod):
            confines = claim.status.allocation and claim.status.allocation.node_selector
            is_waiting = pod.metadata.uid in self._deallocations.wishes
            if is_waiting and (claim.consumers or (lacks_node and confines)):
                await deallocate(self._client, self._cluster, pod, claim)
        self._deallocations.forget(pod.metadata.uid)

    async def _write_nomination(self, pod: Pod, node: str) -> None:
        if pod.status.nominated_node_name != node:
            await self._patch_pending(pod, {"nominatedNodeName": node or None})

    async def _write_failure(self, pod: Pod, cause: Cause) -> None:
        await self._patch_pending(pod, {"phase": "Failed", **cause._asdict()})
        self._record(pod, *cause, warning=True)

    async def _write_submission(self, pod: Pod, submitted: Submission) -> None:
        if not pod.status.condition(SUBMITTED):
            cause = Cause("Relabelled", msgspec.json.encode(submitted).decode())
            status = {"conditions": [cause.condition(SUBMITTED, "True")]}
            await patch_status(self._client, pod, status, if_unchanged=False)

    async def _patch_pending(self, pod: Pod, status: dict[str, object]) -> None:
        """The version is a precondition, so that this never lands on a pod that is bound by now."""
        await patch_status(self._client, pod, status, if_unchanged=True)

    def _record(self, pod: Pod, reason: str, message: str, *, warning: bool = False) -> None:
        self._events.record("v1", "Pod", pod.metadata, reason, message, warning=warning)
