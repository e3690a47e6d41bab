"""Which jobs Moorage manages, and which Workload belongs to each."""

from collections.abc import Callable
from contextlib import suppress
from urllib.parse import quote

from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.errors import NotFoundError
from moorage_shim.kube.meta import Meta, Object
from moorage_shim.owners import MAX_DEPTH
from moorage_shim.workloads import writes
from moorage_shim.workloads.api.names import JOB_UID_LABEL, QUEUE_LABEL, WORKLOADS
from moorage_shim.workloads.api.workload import Workload
from moorage_shim.workloads.job_workload import put_label_back, workload_name
from moorage_shim.workloads.kinds import built_in_owner
from moorage_shim.workloads.kinds.base import Owner, QueuedJob, names_of
from moorage_shim.workloads.members import Members
from moorage_shim.workloads.settings import Settings
from moorage_shim.workloads.view import View
from moorage_shim.workloads.writes import Write


class JobIndex:
    def __init__(
        self,
        client: KubeClient,
        settings: Settings,
        view: View,
        members: Members,
        has_workload_crd: Callable[[], bool],
    ) -> None:
        self._client, self._settings, self._view = client, settings, view
        self._members, self.has_workload_crd = members, has_workload_crd
        self._by_owner: dict[Owner, QueuedJob] = {}
        self._by_new_key: dict[str, QueuedJob] = {}

    def on_job(self, old: QueuedJob | None, new: QueuedJob | None) -> None:
        self._members.on_job(old, new)
        if new:
            new.resolve(self._view.referenced, old)
            self._by_owner.update(dict.fromkeys(_names(new), new))
            self._by_new_key[_new_key(new)] = new
        elif old:
            for name in _names(old):
                del self._by_owner[name]
            self._by_new_key.pop(_new_key(old), None)

    def on_referenced(self) -> None:
        for job in self._by_new_key.values():
            job.resolve(self._view.referenced, job)

    def is_queued(self, owner: Owner) -> bool:
        job = self._by_owner.get(owner)
        return job is not None and self._is_managed(job)

    def key_of(self, job: QueuedJob) -> str:
        """Of the Workload that it has, under whatever name, or else of the one that it will get."""
        workload = self._workload_of(job)
        return workload.metadata.key if workload else _new_key(job)

    def without_workload(self) -> list[str]:
        """The keys of such jobs, the oldest first."""
        jobs = {key: job for key, job in self._by_new_key.items() if not self._workload_of(job)}
        return sorted(jobs, key=lambda key: (jobs[key].metadata.creation_timestamp or "", key))

    def awaiting(self, key: str) -> QueuedJob | None:
        """The job that should get a Workload of this key."""
        job = self._by_new_key.get(key)
        if job and not self._workload_of(job):
            return job if self._is_managed(job) else None
        return None

    def owner_of(self, workload: Workload) -> QueuedJob | None:
        meta, owner = workload.metadata, workload.metadata.controller
        return self._by_owner.get(Owner(meta.namespace, owner.kind, owner.uid)) if owner else None

    def stands_alone(self, job: QueuedJob) -> bool:
        """Whether it is part of no other job, and would get a Workload if it named a queue."""
        return self._may_queue(job) and not built_in_owner(job.metadata)

    async def has_queued_ancestor(self, job: Meta) -> bool:
        """The watch of its parent's kind may be behind. One that has gone counts as queued."""
        for _ in range(MAX_DEPTH):
            if not (found := built_in_owner(job)):
                return False
            kind, owner = found
            try:
                path = kind.API.path(job.namespace, quote(owner.name, ""))
                job = (await self._client.get(path, Object)).metadata
            except NotFoundError:
                return True
            if job.uid != owner.uid or (self._opts_in(job) and self._settings.queues(kind)):
                return True
        return False

    async def mend(self, workload: Workload) -> Write | None:
        """For a Workload whose job is not in the watch, which may only be behind."""
        meta = workload.metadata
        if JOB_UID_LABEL not in meta.labels or not (found := built_in_owner(meta)):
            return None
        kind, owner = found
        with suppress(NotFoundError):
            path = kind.API.path(meta.namespace, quote(owner.name, ""))
            job = (await self._client.get(path, Object)).metadata
            if job.uid == owner.uid and self._opts_in(job):
                return None
            if job.uid == owner.uid and workload.status.reservation and workload.spec.queue_name:
                return put_label_back(kind, job, workload)
        return None if meta.deletion_timestamp else writes.delete(WORKLOADS, meta)

    def _workload_of(self, job: QueuedJob) -> Workload | None:
        return self._members.owned_by(job.metadata.namespace, job.KIND, job.metadata.uid)

    def _opts_in(self, job: Meta) -> bool:
        return bool(job.labels.get(QUEUE_LABEL)) or self._settings.manage_unlabelled_jobs

    def _is_managed(self, job: QueuedJob) -> bool:
        meta, parent = job.metadata, job.metadata.controller
        if parent and Owner(meta.namespace, parent.kind, parent.uid) in self._by_owner:
            return False
        return self._opts_in(meta) and self._may_queue(job)

    def _may_queue(self, job: QueuedJob) -> bool:
        """A job that is part of a larger one runs on its parent's quota."""
        meta = job.metadata
        parent, labels = meta.controller, self._view.namespace_labels(meta.namespace)
        if parent and self._members.owned_by(meta.namespace, parent.kind, parent.uid):
            return False
        return self._settings.selects(labels) and job.needs_quota()


def _names(job: QueuedJob) -> set[Owner]:
    return names_of(job.metadata.namespace, job.KIND, job.metadata)


def _new_key(job: QueuedJob) -> str:
    return f"{job.metadata.namespace}/{workload_name(job)}"
