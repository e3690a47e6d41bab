"""Runs the reconcilers: one pass at a time for each key, again after a failure or on a timer."""

import asyncio
import math
from collections.abc import Awaitable, Callable

import msgspec
import structlog

from moorage_shim.binder.backlog import Backlog, Traffic
from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.errors import ConflictError, KubeError, NotFoundError, WritesStoppedError
from moorage_shim.kube.meta import Object
from moorage_shim.workloads.writes import Write

FIRST_RETRY_SECONDS = 0.1
MAX_RETRY_SECONDS = 30.0

log = structlog.get_logger()


class WorkQueue:
    def __init__(self, reconcile: Callable[[str], Awaitable[None]], workers: int) -> None:
        self._reconcile = reconcile
        self._backlog: Backlog[str, None] = Backlog(self._attempt, Traffic(), workers)
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._delays: dict[str, float] = {}

    def add(self, key: str) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
        self._backlog.put(key, None)

    def add_after(self, key: str, seconds: float) -> None:
        """Of several timers for one key, the earliest is kept."""
        loop, timer = asyncio.get_running_loop(), self._timers.get(key)
        if seconds == math.inf or (timer and timer.when() <= loop.time() + seconds):
            return
        if timer:
            timer.cancel()
        self._timers[key] = loop.call_later(seconds, self.add, key)

    async def run(self) -> None:
        try:
            await self._backlog.run()
        finally:
            for timer in self._timers.values():
                timer.cancel()

    async def _attempt(self, key: str, _: None) -> None:
        delay = self._delays.pop(key, FIRST_RETRY_SECONDS)
        try:
            await self._reconcile(key)
            await asyncio.sleep(0)  # A pass that writes nothing would otherwise never yield.
            return
        except WritesStoppedError:
            return  # Everything is looked at again on becoming the leader.
        except (ConflictError, NotFoundError):
            pass  # The watch is about to bring a newer version.
        except KubeError as error:
            log.warning("write failed", object=key, cause=str(error))
        except Exception:
            log.exception("cannot reconcile", object=key)  # One odd object must not stop the rest.
        self._delays[key] = min(2 * delay, MAX_RETRY_SECONDS)
        self.add_after(key, delay)


class Writer:
    """Sends writes, and knows which watched objects are older than its own last write to them.

    Without that, a job that has just been started would still look suspended, and an eviction
    would give its quota away.
    """

    def __init__(self, client: KubeClient) -> None:
        self._client = client
        self._replaced: dict[str, str] = {}

    def is_stale(self, item: Object | None) -> bool:
        meta = item.metadata if item else None
        return meta is not None and self._replaced.get(meta.uid) == meta.resource_version

    def forget(self, old: Object | None) -> None:
        """The watch has moved past this version."""
        if old:
            self._replaced.pop(old.metadata.uid, None)

    async def send(self, write: Write) -> None:
        old, changed = write.based_on, False
        if old:
            self._replaced[old.uid] = old.resource_version
        try:
            reply = await self._client.request(
                write.method, write.path, write.body, content_type=write.content_type
            )
            changed = not old or _version_in(reply) != old.resource_version
        finally:
            if old and not changed:
                self._replaced.pop(old.uid, None)


def _version_in(reply: bytes) -> str:
    return msgspec.json.decode(reply, type=Object).metadata.resource_version
