"""Keeps the stand-in pods equal to what the core asks for.

Cluster Autoscaler and Karpenter both count a pod that has no node and whose `PodScheduled`
condition has the reason `Unschedulable`, whatever its scheduler. Neither counts one that is gated
or has a nominated node, and Cluster Autoscaler skips those of a priority below its cutoff.
"""

import hashlib

import msgspec

from moorage_api.v1 import scheduler_pb2 as pb
from moorage_shim.binder.pod_status import Cause, patch_status
from moorage_shim.binder.traffic import Traffic
from moorage_shim.cluster import Cluster
from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.objects import PODS, Pod
from moorage_shim.settings import Settings
from moorage_shim.stand_ins.manifest import Json, labels_of, spec_of
from moorage_shim.work_queue import WorkQueue

#: Its value is the name of the Lease, which tells installations in one namespace apart.
LABEL = "moorage.io/stand-in"
JOB_ANNOTATION = "moorage.io/stand-in-for"
WORKERS = 8
_WAITING = Cause("Unschedulable", "It stands in for a pod of a job that has quota and lacks room")


class StandIns:
    def __init__(
        self, client: KubeClient, settings: Settings, cluster: Cluster, traffic: Traffic
    ) -> None:
        self._client, self._cluster, self._own_pod = client, cluster, settings.pod_name
        self._namespace = settings.pod_namespace or settings.own_namespace
        self._installation = settings.lease_name[:63].rstrip("-.")
        #: By name: the pods that exist, and the manifests of those that should.
        self._present: dict[str, Pod] = {}
        self._wanted: dict[str, Json] = {}
        self._by_job: dict[str, list[str]] = {}
        self._surplus: set[str] = set()
        self._held_back: set[str] = set()
        #: Until the core has spoken, the last leader's pods stay as they are.
        self._informed = False
        self._additions = WorkQueue(self._add, WORKERS, before_each=traffic.lull)
        # These yield to nothing: beside a job that has started they would buy its nodes again.
        self._removals = WorkQueue(self._remove, WORKERS)
        self.queues = self._additions, self._removals

    def follow(self, decision: pb.StandIns) -> None:
        self._informed = True
        changed: list[str] = []
        if decision.complete:
            self._wanted, self._by_job, changed = {}, {}, list(self._present)
        for job in decision.jobs:
            for name in self._by_job.pop(job.application, ()):
                del self._wanted[name]
                changed.append(name)
            if wanted := self._manifests(job):
                self._by_job[job.application] = list(wanted)
                self._wanted |= wanted
                changed += wanted
        for name in changed:
            self._review(name)

    def on_pod(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        if not pod or pod.metadata.namespace != self._namespace:
            return
        name = pod.metadata.name
        if new and new.metadata.labels.get(LABEL) == self._installation:
            self._present[name] = new
        elif not self._present.pop(name, None):
            return
        if self._informed:
            self._review(name)

    def _review(self, name: str) -> None:
        pod = self._present.get(name)
        if pod and name not in self._wanted and not pod.metadata.deletion_timestamp:
            self._surplus.add(name)
            self._removals.add(name)
            return
        self._surplus.discard(name)
        self._additions.add(name)
        while self._held_back and not self._surplus:
            self._additions.add(self._held_back.pop())

    async def _remove(self, name: str) -> None:
        if name in self._surplus:
            meta = self._present[name].metadata
            await self._client.delete(PODS.path_of(meta), meta.uid)

    async def _add(self, name: str) -> None:
        if (manifest := self._wanted.get(name)) is None:
            return
        if self._surplus:  # Beside those, it would show more than the quota.
            self._held_back.add(name)
        elif (pod := self._present.get(name)) is None:
            named = manifest | {"metadata": manifest["metadata"] | {"name": name}}
            await self._client.create(PODS.path(self._namespace), named)
        elif not pod.status.condition("PodScheduled"):
            status = {"conditions": [_WAITING.condition("PodScheduled", "False")]}
            await patch_status(self._client, pod, status, if_unchanged=False)

    def _manifests(self, job: pb.StandInJob) -> dict[str, Json]:
        """A name follows from what the pod asks for, so the next leader finds it right."""
        manifests: dict[str, Json] = {}
        for pods in job.pod_sets:
            labels = labels_of(job, pods) | {LABEL: self._installation}
            spec = spec_of(job, pods) | {"priorityClassName": self._priority_class(pods.priority)}
            identity = msgspec.json.encode(
                (job.application, pods.name, labels, spec), order="sorted"
            )
            metadata = {
                "labels": labels,
                "annotations": {JOB_ANNOTATION: job.name},
                "ownerReferences": self._owners(),
            }
            prefix, manifest = hashlib.sha256(identity).hexdigest()[:12], {"metadata": metadata}
            manifest["spec"] = spec
            manifests |= {f"stand-in-{prefix}-{index}": manifest for index in range(pods.count)}
        return manifests

    def _priority_class(self, priority: int) -> str:
        """Only where it decides whether the pod is too unimportant to buy a node."""
        classes = self._cluster.priority_classes.objects.items()
        if priority >= 0 and not any(each.global_default and each.value < 0 for _, each in classes):
            return ""
        return min((name for name, each in classes if each.value == priority), default="")

    def _owners(self) -> list[Json]:
        """This replica, so that no stand-in outlives Moorage."""
        own = self._cluster.pod_watch.objects.get(f"{self._namespace}/{self._own_pod}")
        reference = {"apiVersion": "v1", "kind": "Pod", "name": self._own_pod}
        return [reference | {"uid": own.metadata.uid}] if own else []
