"""Which jobs Moorage manages, and which Workload belongs to each."""

from collections.abc import Callable

from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.errors import NotFoundError
from moorage_shim.kube.meta import Meta, Object
from moorage_shim.workloads.api.names import JOB_UID_LABEL, QUEUE_LABEL
from moorage_shim.workloads.api.workload import Workload
from moorage_shim.workloads.job_workload import workload_name
from moorage_shim.workloads.kinds import built_in_owner
from moorage_shim.workloads.kinds.base import QueuedJob
from moorage_shim.workloads.members import Members
from moorage_shim.workloads.settings import Settings
from moorage_shim.workloads.view import View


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
        self._by_uid: dict[str, QueuedJob] = {}
        self._by_new_key: dict[str, QueuedJob] = {}

    def on_job(self, old: QueuedJob | None, new: QueuedJob | None) -> None:
        if new:
            self._by_uid[new.metadata.uid] = self._by_new_key[_new_key(new)] = new
        elif old:
            del self._by_uid[old.metadata.uid]
            self._by_new_key.pop(_new_key(old), None)

    def key_of(self, job: QueuedJob) -> str:
        """Of the Workload that it has, under whatever name, or else of the one that it will get."""
        workload = self._workload_of(job)
        return workload.metadata.key if workload else _new_key(job)

    def keys(self) -> list[str]:
        """Of the jobs that have no Workload."""
        return [key for key, job in self._by_new_key.items() if not self._workload_of(job)]

    def awaiting(self, key: str) -> QueuedJob | None:
        """The job that should get a Workload of this key."""
        job = self._by_new_key.get(key)
        if job and not self._workload_of(job):
            return job if self._is_managed(job.metadata) else None
        return None

    def owner_of(self, workload: Workload) -> QueuedJob | None:
        owner = workload.metadata.controller
        return self._by_uid.get(owner.uid) if owner else None

    async def has_lost_its_job(self, workload: Workload) -> bool:
        """Asks the API server, since the watch on jobs may only be behind."""
        meta = workload.metadata
        if JOB_UID_LABEL not in meta.labels or not (found := built_in_owner(meta)):
            return False
        kind, owner = found
        try:
            job = await self._client.get(kind.API.path(meta.namespace, owner.name), Object)
        except NotFoundError:
            return True
        return job.metadata.uid != owner.uid or not self._opts_in(job.metadata)

    def _workload_of(self, job: QueuedJob) -> Workload | None:
        return self._members.owned_by(job.metadata.namespace, job.KIND, job.metadata.uid)

    def _opts_in(self, job: Meta) -> bool:
        return bool(job.labels.get(QUEUE_LABEL)) or self._settings.manage_unlabelled_jobs

    def _is_managed(self, job: Meta) -> bool:
        """A job that is part of a larger one runs on its parent's quota."""
        parent, labels = job.controller, self._view.namespace_labels(job.namespace)
        if parent and self._members.owned_by(job.namespace, parent.kind, parent.uid):
            return False
        selected = labels is not None and self._settings.job_namespaces.matches(labels)
        return selected and self._opts_in(job) and not built_in_owner(job)


def _new_key(job: QueuedJob) -> str:
    return f"{job.metadata.namespace}/{workload_name(job)}"
