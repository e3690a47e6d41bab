"""Makes the Workload of a `PodJob`, starts its pods on admission, and deletes them on eviction."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from moorage_shim.binder.pod_status import Cause, patch_status
from moorage_shim.kube.errors import ForbiddenError, InvalidError, NotFoundError
from moorage_shim.kube.objects import PODS, Pod
from moorage_shim.plugin import Host
from moorage_shim.workloads import freshness, job_workload, templates, writes
from moorage_shim.workloads.api import names
from moorage_shim.workloads.api.conditions import Type
from moorage_shim.workloads.api.workload import Json, PodSet, Workload, WorkloadSpec
from moorage_shim.workloads.facts import Facts
from moorage_shim.workloads.kinds.base import JobError, Part
from moorage_shim.workloads.kinds.pod import SUCCESSES, GroupOfPods
from moorage_shim.workloads.kinds.pod_job import OwnedPods, PodJob
from moorage_shim.workloads.pods import Member
from moorage_shim.workloads.settings import Settings
from moorage_shim.workloads.view import View
from moorage_shim.workloads.writer import Writer
from moorage_shim.workloads.writes import Write

T = TypeVar("T")

AT_ONCE = 16
#: How long an evicted group's Workload, with its backoff, is kept for replacement pods.
REPLACEMENT_SECONDS = 3600.0
MARK = "TerminationTarget"
_OF_THE_POD_ALONE = ("nodeName", "schedulingGates", "ephemeralContainers")


def seconds_kept(job: PodJob, workload: Workload, facts: Facts) -> float:
    """For a Workload that has no pods. New ones must not get round a deactivation or a backoff."""
    eviction = workload.status.true(Type.EVICTED)
    if not (isinstance(job, GroupOfPods) and eviction) or workload.status.true(Type.FINISHED):
        return 0
    if job.members or job.strangers:
        return 0
    is_paused = not workload.spec.active or workload.status.true(Type.SUSPENDED)
    return math.inf if is_paused else max(eviction.since + REPLACEMENT_SECONDS - facts.now, 0)


def record_successes(job: PodJob, workload: Workload) -> Write | None:
    meta = workload.metadata
    if not isinstance(job, GroupOfPods) or job.outcome():
        return None
    if job.successes in ("", meta.annotations.get(SUCCESSES)):
        return None
    change = {"metadata": {"annotations": {SUCCESSES: job.successes}}}
    return writes.merge(names.WORKLOADS, meta, change)


def upkeep(job: PodJob, workload: Workload, facts: Facts) -> Write | None:
    """A spent Workload loses its finalizer first: deleting one that has it deletes the pods."""
    meta = workload.metadata
    if meta.deletion_timestamp:
        return None
    if job.is_spent() and not (facts.pods.any_running() or seconds_kept(job, workload, facts)):
        unchanged = {"preconditions": {"uid": meta.uid, "resourceVersion": meta.resource_version}}
        delete = writes.delete(names.WORKLOADS, meta)._replace(body=unchanged)
        return writes.drop_finalizer(names.WORKLOADS, meta) or delete
    change: Json = {}
    if names.IN_USE_FINALIZER not in meta.finalizers and not workload.status.true(Type.FINISHED):
        change["finalizers"] = [*meta.finalizers, names.IN_USE_FINALIZER]
    # Kueue has each pod own it, so it would be collected while their replacements run.
    owners = [one for one in meta.owner_references if one.controller or one.kind != "Pod"]
    if len(owners) < len(meta.owner_references):
        change["ownerReferences"] = msgspec.to_builtins(owners)
    return writes.merge(names.WORKLOADS, meta, {"metadata": change}) if change else None


@dataclass(frozen=True, slots=True)
class PodControl:
    host: Host
    settings: Settings
    view: View
    writer: Writer

    async def creation(self, job: PodJob) -> Write:
        if samples := job.samples():
            pod_sets = tuple([await self._pod_set(*one) for one in samples])
            job = replace(job, workload=Workload(spec=WorkloadSpec(pod_sets)))
        write = job_workload.create(job, self.view, self.settings.labels_to_copy)
        assert isinstance(write.body, dict)
        job.shape_workload(write.body["metadata"])
        return write

    async def steer(self, job: PodJob, workload: Workload, facts: Facts) -> bool:
        """False: ask again later."""
        cause, victims = _victims(job, workload, facts)
        if victims:
            # A write to a pod has no precondition on the Workload.
            key = workload.metadata.key
            if not await freshness.is_current(self.host.client, names.WORKLOADS, key, workload):
                return False
            await _each(lambda pod: self._delete(pod, cause), victims)
            return True
        status = workload.status
        if workload.metadata.deletion_timestamp or (job.holds_quota and status.true(Type.EVICTED)):
            return True
        surplus = job.surplus()
        excess = Cause("ExcessPodDeleted", f"Pod group {job.name} has enough such pods")
        await _each(lambda pod: self._delete(pod, excess), surplus)
        for pod in job.strangers:
            message = f"Workload {job.name} has no pod set of its shape, or is in another queue"
            self._record(pod, Cause("NotInWorkload", message), warning=True)
        if job.holds_quota and status.true(Type.ADMITTED) and not status.true(Type.FINISHED):
            spared = {pod.metadata.uid for pod in surplus}
            waiting = [
                one
                for one in job.live()
                if not (job.has_started(one.pod) or self.writer.is_stale(one.pod))
                and one.pod.metadata.uid not in spared
            ]
            await _each(lambda one: self._start(job, workload, one), waiting)
        return True

    async def _pod_set(self, sample: Member, count: int) -> PodSet:
        """The watch keeps too little of a pod to make a template."""
        pod = await self.host.client.get(PODS.path_of(sample.pod.metadata), dict)
        meta = sample.pod.metadata
        template = {
            "metadata": {"labels": meta.labels, "annotations": meta.annotations},
            "spec": {k: v for k, v in pod["spec"].items() if k not in _OF_THE_POD_ALONE},
        }
        return PodSet(sample.pod_set, count, template=msgspec.Raw(msgspec.json.encode(template)))

    async def _start(self, job: PodJob, workload: Workload, member: Member) -> None:
        (pod, name), admission = member, workload.status.reservation
        assert admission
        part = Part(name, 0, {}, "")
        try:
            assignment = {one.name: one for one in admission.pod_set_assignments}[name]
            running = templates.injected(part, workload, assignment, self.view.flavors)
        except KeyError as missing:
            message = f"Its admission needs the flavor or pod set {missing}, which does not exist"
            raise JobError("CannotStart", message) from None
        metadata, given = running["metadata"], job.metadata.labels
        metadata["labels"] |= {names.MANAGED: "true", names.QUEUE_LABEL: workload.spec.queue_name}
        if priority_class := given.get(names.PRIORITY_CLASS_LABEL):
            metadata["labels"][names.PRIORITY_CLASS_LABEL] = priority_class
        spec = _placement(pod, running["spec"], templates.restored(part, workload)["spec"])
        await self.writer.send(
            writes.merge(PODS, pod.metadata, {"metadata": metadata, "spec": spec})
        )
        self._record(pod, Cause("Started", f"Admitted by ClusterQueue {admission.cluster_queue}"))

    async def _delete(self, pod: Pod, cause: Cause) -> None:
        with suppress(NotFoundError):
            with suppress(ForbiddenError, InvalidError):
                status = {"conditions": [cause.condition(MARK, "True")]}
                await patch_status(self.host.client, pod, status, if_unchanged=False)
            await self.host.client.delete(PODS.path_of(pod.metadata), pod.metadata.uid)
            self._record(pod, cause)

    def _record(self, pod: Pod, cause: Cause, *, warning: bool = False) -> None:
        self.host.events.record("v1", "Pod", pod.metadata, *cause, warning=warning)


def awaits_deletions(job: PodJob, workload: Workload, facts: Facts) -> bool:
    """Whether a Workload that is being deleted has pods to take with it."""
    return bool(workload.metadata.deletion_timestamp and _victims(job, workload, facts)[1])


def _victims(job: PodJob, workload: Workload, facts: Facts) -> tuple[Cause, list[Pod]]:
    """A pod that has not been started waits out an eviction."""
    status, deleted = workload.status, workload.metadata.deletion_timestamp
    eviction = status.true(Type.EVICTED) if job.holds_quota else None
    victims = [pod for pod, _ in job.live() if job.runs(pod)]
    if status.true(Type.FINISHED) or (job.holds_quota and not (eviction or deleted)):
        return Cause("", ""), []
    if job.holds_quota:
        victims += [one.pod for one in facts.pods.members.values()]
    if deleted and not isinstance(job, OwnedPods):
        victims += [
            pod
            for pod, _ in job.members
            if (pod.finished or not pod.spec.node_name)
            and (pod.metadata.creation_timestamp or "") <= deleted
        ]
    cause = Cause("NotAdmitted", f"Workload {job.name} has not been admitted")
    if deleted:
        cause = Cause("WorkloadDeleted", f"Workload {job.name} is being deleted")
    elif eviction:
        cause = Cause(f"WorkloadEvictedDueTo{eviction.reason}", eviction.message)
    left = {pod.metadata.uid: pod for pod in victims if not pod.metadata.deletion_timestamp}
    return cause, list(left.values())


def _placement(pod: Pod, running: Json, written: Json) -> Json:
    """Only a gated pod's selector can be changed. The core keeps the rest on their flavors."""
    own = msgspec.json.decode(pod.spec.tolerations) if pod.spec.tolerations else []
    known = own + written.get("tolerations", [])
    spec: Json = {}
    if added := [one for one in running.get("tolerations", ()) if one not in known]:
        spec["tolerations"] = own + added
    if gates := pod.spec.scheduling_gates:
        others = [{"name": one.name} for one in gates if one.name not in names.KUEUES_GATES]
        selector = running.get("nodeSelector", {}).items() - written.get("nodeSelector", {}).items()
        spec |= {"schedulingGates": others or None, "nodeSelector": dict(selector)}
    return spec


async def _each(act: Callable[[T], Awaitable[None]], items: list[T]) -> None:
    """One pod's failure keeps nothing from the others."""
    errors = []
    for start in range(0, len(items), AT_ONCE):
        batch = map(act, items[start : start + AT_ONCE])
        errors += [one for one in await asyncio.gather(*batch, return_exceptions=True) if one]
    if errors:
        raise errors[0]
