"""Kubernetes events: the least urgent writes, so they are queued, merged and bounded."""

import time
from collections import OrderedDict
from typing import NamedTuple

import structlog

from moorage_shim.binder.traffic import Traffic
from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.errors import KubeError, NotFoundError
from moorage_shim.kube.meta import Kind, Meta, format_time
from moorage_shim.work_queue import WorkQueue

EVENTS = Kind("v1", "events")
MAX_QUEUED = 20_000
MAX_REMEMBERED = 4096
MAX_MESSAGE = 1024
WRITERS = 2

log = structlog.get_logger()


class _Subject(NamedTuple):
    """One object and one reason: of several such events, only the last one queued is written."""

    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str
    reason: str


class _Written(NamedTuple):
    message: str
    name: str
    times: int


class EventRecorder:
    """Writes events when no bind is waiting. As everywhere in Kubernetes, they are best effort."""

    def __init__(self, client: KubeClient, traffic: Traffic | None = None) -> None:
        self._client = client
        self._queue = WorkQueue(self._write, WRITERS, before_each=(traffic or Traffic()).lull)
        self._waiting: OrderedDict[_Subject, tuple[str, bool, float]] = OrderedDict()
        self._written: OrderedDict[_Subject, _Written] = OrderedDict()

    def record(
        self,
        api_version: str,
        kind: str,
        meta: Meta,
        reason: str,
        message: str,
        *,
        warning: bool = False,
    ) -> None:
        if self._client.gate.is_open:
            subject = _Subject(api_version, kind, meta.namespace, meta.name, meta.uid, reason)
            self._waiting[subject] = message[:MAX_MESSAGE], warning, time.time()
            self._queue.add(subject)
            if len(self._waiting) > MAX_QUEUED:
                self._queue.discard(self._waiting.popitem(last=False)[0])

    async def run(self) -> None:
        await self._queue.run()

    async def _write(self, subject: _Subject) -> None:
        event = self._waiting.pop(subject)
        try:
            if not await self._repeat(subject, event[0], event[2]):
                await self._create(subject, *event)
        except KubeError as error:
            log.debug("event was not written", name=subject.name, cause=str(error))
        if len(self._written) > MAX_REMEMBERED:
            self._written.popitem(last=False)

    async def _repeat(self, subject: _Subject, message: str, when: float) -> bool:
        """Count the same event up instead of adding another."""
        last = self._written.pop(subject, None)
        if last is None or last.message != message:
            return False
        change = {"count": last.times + 1, "lastTimestamp": format_time(when)}
        try:
            await self._client.patch(EVENTS.path(subject.namespace or "default", last.name), change)
        except NotFoundError:
            return False
        self._written[subject] = last._replace(times=last.times + 1)
        return True

    async def _create(self, subject: _Subject, message: str, warning: bool, when: float) -> None:
        name = f"{subject.name[:200].rstrip('.-')}.{time.time_ns():x}"
        moment = format_time(when)
        event = {
            "metadata": {"name": name},
            "involvedObject": {
                "apiVersion": subject.api_version,
                "kind": subject.kind,
                "namespace": subject.namespace,
                "name": subject.name,
                "uid": subject.uid,
            },
            "type": "Warning" if warning else "Normal",
            "reason": subject.reason,
            "message": message,
            "source": {"component": "moorage"},
            "reportingComponent": "moorage",
            "firstTimestamp": moment,
            "lastTimestamp": moment,
            "count": 1,
        }
        await self._client.create(EVENTS.path(subject.namespace or "default"), event)
        if warning:
            self._written[subject] = _Written(message, name, 1)
