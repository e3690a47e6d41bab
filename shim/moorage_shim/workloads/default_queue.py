"""Gives the queue label to new jobs that name no queue, where a LocalQueue is named `default`.

The webhook does so as a job is created. This catches those that it does not see.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from anyio import Event

from moorage_shim.kube.meta import format_time
from moorage_shim.kube.watch import Watch
from moorage_shim.plugin import Host
from moorage_shim.work_queue import WorkQueue
from moorage_shim.workloads import writes
from moorage_shim.workloads.api.names import DEFAULT_QUEUE, QUEUE_LABEL
from moorage_shim.workloads.kinds import JOB_KINDS
from moorage_shim.workloads.kinds.base import QueuedJob
from moorage_shim.workloads.settings import Settings
from moorage_shim.workloads.view import View

WORKERS = 4


class DefaultQueue:
    """`may_queue` says whether a job would get a Workload if it had the label."""

    def __init__(
        self, host: Host, settings: Settings, view: View, may_queue: Callable[[QueuedJob], bool]
    ) -> None:
        self._host, self._view, self._may_queue = host, view, may_queue
        self._since = format_time(time.time())
        #: Until it is set, the jobs with no label need not be watched.
        self.exists = Event()
        self.queue: WorkQueue[tuple[str, str]] = WorkQueue(self._label, WORKERS)
        self.watches: dict[str, Watch[Any]] = {
            kind.KIND: Watch(
                host.client,
                kind.API,
                kind,
                partial(self._on_job, kind.KIND),
                label_selector=f"!{QUEUE_LABEL}",
                optional=True,
            )
            for kind in filter(settings.queues, JOB_KINDS)
        }

    def wake(self, prefix: str) -> None:
        """For the jobs whose keys start so."""
        if not self.exists.is_set() and any(
            queue.metadata.name == DEFAULT_QUEUE for queue in self._view.local_queues.values()
        ):
            self.exists.set()
        for kind, watch in self.watches.items():
            for key, job in watch.objects.items():
                if key.startswith(prefix):
                    self._on_job(kind, None, job)

    def _on_job(self, kind: str, old: QueuedJob | None, new: QueuedJob | None) -> None:
        if new and self._takes(new):
            self.queue.add((kind, new.metadata.key))

    def _takes(self, job: QueuedJob) -> bool:
        """The label would stop a job that has been running, and start one that its user stopped."""
        meta = job.metadata
        is_new = job.is_suspended() or (meta.creation_timestamp or "") >= self._since
        if not (is_new and meta.generation <= 1) or job.outcome() or meta.deletion_timestamp:
            return False
        served = self._host.serves(meta.namespace)
        return served and self._view.queue_of(meta) == DEFAULT_QUEUE and self._may_queue(job)

    async def _label(self, key: tuple[str, str]) -> None:
        job = self.watches[key[0]].objects.get(key[1])
        if job and self._takes(job):
            change = {"metadata": {"labels": {QUEUE_LABEL: DEFAULT_QUEUE}}}
            await writes.merge(job.API, job.metadata, change).send(self._host.client)
