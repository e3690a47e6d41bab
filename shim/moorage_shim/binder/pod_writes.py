"""Writes to a pod that are repeated until the pod shows them, or they no longer matter."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Generic, TypeVar

from moorage_shim.binder.traffic import Traffic
from moorage_shim.kube.errors import NotFoundError
from moorage_shim.kube.objects import Pod
from moorage_shim.work_queue import WorkQueue

W = TypeVar("W")

WRITERS = 8


class PodWrites(Generic[W]):
    """Holds one wish for each pod. `write` gets the pod as last seen, and skips what is done."""

    def __init__(
        self, pods: dict[str, Pod], write: Callable[[Pod, W], Awaitable[None]], traffic: Traffic
    ) -> None:
        self.wishes: dict[str, W] = {}
        self._pods = pods
        self._write = write
        self._queue = WorkQueue(self._attempt, WRITERS, before_each=traffic.lull)

    def want(self, uid: str, wish: W) -> None:
        if self.wishes.get(uid) != wish:
            self.wishes[uid] = wish
            self._queue.add(uid)

    def forget(self, uid: str) -> None:
        if self.wishes.pop(uid, None) is not None:
            self._queue.discard(uid)

    def recheck(self, uid: str) -> None:
        """The pod has changed, and a wish may have looked fulfilled only in its older version."""
        if uid in self.wishes:
            self._queue.add(uid)

    def resume(self) -> None:
        """Try again what was refused while this shim could not write."""
        for uid in self.wishes:
            self._queue.add(uid)

    async def run(self) -> None:
        await self._queue.run()

    async def _attempt(self, uid: str) -> None:
        pod, wish = self._pods.get(uid), self.wishes.get(uid)
        if pod is not None and wish is not None:
            with suppress(NotFoundError):
                await self._write(pod, wish)
