"""Writes to a pod that are repeated until the pod shows them, or they no longer matter."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

import structlog

from moorage_shim.binder.backlog import Backlog, Traffic
from moorage_shim.kube.errors import KubeError, NotFoundError, WritesStoppedError
from moorage_shim.kube.objects import Pod

W = TypeVar("W")

WRITERS = 8
FIRST_RETRY_SECONDS = 0.1
MAX_RETRY_SECONDS = 30.0

log = structlog.get_logger()


class PodWrites(Generic[W]):
    """Holds one wish for each pod. `write` gets the pod as last seen, and skips what is done."""

    def __init__(
        self, pods: dict[str, Pod], write: Callable[[Pod, W], Awaitable[None]], traffic: Traffic
    ) -> None:
        self.wishes: dict[str, W] = {}
        self._pods = pods
        self._write = write
        self._backlog: Backlog[str, float] = Backlog(self._attempt, traffic, WRITERS)

    def want(self, uid: str, wish: W) -> None:
        if self.wishes.get(uid) != wish:
            self.wishes[uid] = wish
            self._backlog.put(uid, FIRST_RETRY_SECONDS)

    def forget(self, uid: str) -> None:
        if self.wishes.pop(uid, None) is not None:
            self._backlog.discard(uid)

    def recheck(self, uid: str) -> None:
        """The pod has changed, and a wish may have looked fulfilled only in its older version."""
        if uid in self.wishes:
            self._backlog.put(uid, FIRST_RETRY_SECONDS)

    def resume(self) -> None:
        """Try again what was refused while this shim could not write."""
        for uid in self.wishes:
            self._backlog.put(uid, FIRST_RETRY_SECONDS)

    async def run(self) -> None:
        await self._backlog.run()

    async def _attempt(self, uid: str, pause: float) -> None:
        pod, wish = self._pods.get(uid), self.wishes.get(uid)
        if pod is None or wish is None:
            return
        try:
            await self._write(pod, wish)
        except (NotFoundError, WritesStoppedError):
            return
        except KubeError as error:
            if pause == MAX_RETRY_SECONDS:
                log.warning("cannot write to a pod", pod=pod.metadata.key, cause=str(error))
            longer = min(2 * pause, MAX_RETRY_SECONDS)
            asyncio.get_running_loop().call_later(pause, self._backlog.put, uid, longer)
