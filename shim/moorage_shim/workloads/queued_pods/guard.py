"""Which queue a pod must go through. It is a plain pod only if nothing above it names one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from moorage_shim.kube.meta import Meta
from moorage_shim.kube.objects import Pod
from moorage_shim.plugin import Host
from moorage_shim.workloads.api import names
from moorage_shim.workloads.api.names import QUEUE_LABEL
from moorage_shim.workloads.api.workload import Workload
from moorage_shim.workloads.kinds import JOB_KINDS, POD_KINDS, POD_OWNERS
from moorage_shim.workloads.kinds.base import Owner, QueuedJob
from moorage_shim.workloads.kinds.pod import GroupOfPods, SinglePod, group_name
from moorage_shim.workloads.kinds.pod_job import PodJob, PodOwner
from moorage_shim.workloads.members import Members
from moorage_shim.workloads.queued_pods.ancestors import Ancestor, Chain
from moorage_shim.workloads.settings import Settings
from moorage_shim.workloads.view import View

_INHERITED = (QUEUE_LABEL, names.PRIORITY_CLASS_LABEL)
_OWN_SIGNS = frozenset({QUEUE_LABEL, names.MANAGED, *(kind.NAME_LABEL for kind in POD_OWNERS)})
_JOBS = {kind.API: kind for kind in JOB_KINDS}
_OWNERS = {kind.API: kind for kind in POD_OWNERS}
_KINDS = {kind.API: kind for kind in (*JOB_KINDS, *POD_KINDS)}


class Slot(NamedTuple):
    """The Workload that Moorage makes for a pod."""

    #: None for a pod that was already started when it was first seen.
    kind: type[PodJob] | None
    workload: str
    #: Those that it takes over from its owner.
    labels: Mapping[str, str] = {}
    owner_uid: str = ""


class PartOf(NamedTuple):
    """The pod is part of something that has, or will get, a Workload of its own."""

    owner: Owner


class Unknown:
    """An owner or the namespace has yet to be seen."""


Verdict = Slot | PartOf | Unknown | None


@dataclass(frozen=True, slots=True)
class Guard:
    host: Host
    settings: Settings
    view: View
    members: Members
    workloads: Mapping[str, Workload]
    #: By the UID of a pod, the name of the Workload that it owns.
    owned: Mapping[str, str]

    def verdict(self, pod: Pod, chain: Chain) -> Verdict:
        """None for a plain pod."""
        if chain.unseen:
            return Unknown()
        if (found := self._queueing(pod, chain)) is None:
            return None
        if pod.metadata.namespace not in self.view.namespaces:
            return Unknown()
        return found if self._is_selected(pod.metadata.namespace) else None

    def may_be_asked(self, pod: Meta) -> bool:
        """Whether anything but its controller could put the pod in a queue."""
        return (
            not _OWN_SIGNS.isdisjoint(pod.labels)
            or self.settings.manage_unlabelled_jobs
            or f"{pod.namespace}/{names.DEFAULT_QUEUE}" in self.view.local_queues
        )

    def takes(self, kind: type[PodOwner], owner: Meta, workload: str) -> bool:
        """Whether a group of this owner is queued. While it holds quota, it stays in its queue."""
        held = self.workloads.get(f"{owner.namespace}/{workload}")
        if held and held.status.reservation:
            return True
        parent = owner.controller
        if parent and self.members.owned_by(owner.namespace, parent.kind, parent.uid):
            return False
        if any(one.NAME_LABEL in owner.labels for one in POD_OWNERS if one is not kind):
            return False
        opts_in = self.view.queue_of(owner) or self.settings.manage_unlabelled_jobs
        return bool(opts_in) and self.settings.queues(kind) and self._is_selected(owner.namespace)

    def workload_name(self, kind: type[PodOwner], owner: Meta, group: str) -> str:
        choices = kind.workload_names(owner, group)
        existing = (name for name in choices if f"{owner.namespace}/{name}" in self.workloads)
        return next(existing, choices[0])

    def _queueing(self, pod: Pod, chain: Chain) -> Slot | PartOf | None:
        meta = pod.metadata
        if (pod.spec.node_name or pod.finished) and meta.uid in self.owned:
            return Slot(SinglePod, self.owned[meta.uid])
        labelled = [one for one in chain.found if self._names_queue(one)]
        if any(_cleans_up_after(one, meta) for one in labelled):
            chain = Chain([], [])
        for above in chain.references:
            if self.members.owned_by(meta.namespace, above.kind, above.uid):
                is_asked = labelled or meta.labels.get(QUEUE_LABEL)
                return PartOf(Owner(meta.namespace, above.kind, above.uid)) if is_asked else None
        for one in reversed(chain.found):
            if one.api in _JOBS and one in labelled and _queues_whole(one):
                return PartOf(Owner(meta.namespace, _JOBS[one.api].KIND, one.meta.uid))
            if (kind := _OWNERS.get(one.api)) and (group := kind.group_of(meta)) is not None:
                name = self.workload_name(kind, one.meta, group)
                if self.takes(kind, one.meta, name):
                    return Slot(kind.JOB, name, owner_uid=one.meta.uid)
        given = labelled[-1].meta.labels if labelled else {}
        labels = {key: given[key] for key in _INHERITED if key in given}
        if not (labels or meta.labels.get(QUEUE_LABEL)):
            queue = self.view.queue_of(meta)
            if not ((queue or self.settings.manage_unlabelled_jobs) and self._is_offered(pod)):
                return None
            labels = {QUEUE_LABEL: queue} if queue else {}
        if group := group_name(meta):
            return Slot(GroupOfPods, group, labels)
        name = names.workload_name_for(SinglePod.KIND, SinglePod.API, meta.name, meta.uid)
        return Slot(SinglePod, self.owned.get(meta.uid, name), labels)

    def _names_queue(self, one: Ancestor) -> bool:
        if not (one.meta.labels.get(QUEUE_LABEL) and (kind := _KINDS.get(one.api))):
            return False
        return self.settings.queues(kind)

    def _is_offered(self, pod: Pod) -> bool:
        """Whether a pod that names no queue is Moorage's to put in one."""
        ours = pod.spec.scheduler_name in self.host.scheduler_names and not pod.spec.node_name
        return (ours or names.MANAGED in pod.metadata.labels) and self.settings.queues(SinglePod)

    def _is_selected(self, namespace: str) -> bool:
        return self.settings.selects(self.view.namespace_labels(namespace))


def _cleans_up_after(job: Ancestor, pod: Meta) -> bool:
    """As KubeRay's pod for Redis does. The job's Workload is over by then, so it queues alone."""
    deleted = job.meta.deletion_timestamp if job.api in _JOBS else None
    return deleted is not None and deleted <= (pod.creation_timestamp or "")


def _queues_whole(job: Ancestor) -> bool:
    """If it gets no Workload, its pods are queued one by one."""
    return not isinstance(job.watched, QueuedJob) or job.watched.needs_quota()
