"""Writes that can wait: merged by key, and sent when binds leave the API server alone."""

import asyncio
import math
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

import anyio

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

QUIET_SECONDS = 0.02
PATIENCE_SECONDS = 0.5
SLOWDOWN = 4


class Traffic:
    """Whether binds are queueing for the API server."""

    def __init__(self) -> None:
        self._busy_until = 0.0
        self._quickest = math.inf
        self._usual = 0.0

    def congested(self) -> None:
        """Called whenever a bind has to wait its turn."""
        self._busy_until = time.monotonic() + 10 * QUIET_SECONDS

    def took(self, seconds: float) -> None:
        """Binds that stay much slower than the recent best show an API server with no time over."""
        self._quickest = min(seconds, 1.001 * self._quickest)
        self._usual += (seconds - self._usual) / 16
        if self._usual > SLOWDOWN * self._quickest:
            self.congested()

    async def lull(self) -> None:
        """Wait for the binds, but not for ever: a cluster that never rests still gets a trickle."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while (left := min(self._busy_until, deadline) - time.monotonic()) > 0:
            await anyio.sleep(max(left, QUIET_SECONDS))


class Backlog(Generic[K, V]):
    """A queue in which a key keeps its place and only its latest value is written.

    Past `limit` keys the oldest is dropped. Without one, the caller's keys must be bounded.
    """

    def __init__(
        self,
        write: Callable[[K, V], Awaitable[None]],
        traffic: Traffic,
        writers: int,
        limit: int | None = None,
    ) -> None:
        self._write = write
        self._traffic = traffic
        self._writers = writers
        self._limit = limit
        self._queued: OrderedDict[K, V] = OrderedDict()
        # A key is never written twice at once, or the older value could land last.
        self._writing: dict[K, list[V]] = {}
        self._filled = asyncio.Event()

    def put(self, key: K, value: V) -> None:
        if key in self._writing:
            self._writing[key] = [value]
            return
        self._queued[key] = value
        if self._limit is not None and len(self._queued) > self._limit:
            self._queued.popitem(last=False)
        self._filled.set()

    def discard(self, key: K) -> None:
        self._queued.pop(key, None)
        if key in self._writing:
            self._writing[key] = []

    async def run(self) -> None:
        async with anyio.create_task_group() as group:
            for _ in range(self._writers):
                group.start_soon(self._work)

    async def _work(self) -> None:
        while True:
            await self._filled.wait()
            await self._traffic.lull()
            if not self._queued:
                self._filled.clear()
                continue
            key, value = self._queued.popitem(last=False)
            self._writing[key] = []
            try:
                await self._write(key, value)
            finally:
                for newer in self._writing.pop(key):
                    self.put(key, newer)
