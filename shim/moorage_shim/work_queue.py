"""The queue behind every reconciler: one pass at a time for each key, again after a failure."""

import asyncio
import math
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import anyio
import structlog
from anyio.lowlevel import checkpoint

from moorage_shim.backoff import Backoff
from moorage_shim.kube.errors import ConflictError, KubeError, NotFoundError, WritesStoppedError

K = TypeVar("K", bound=Hashable)

FIRST_RETRY_SECONDS = 0.1
MAX_RETRY_SECONDS = 30.0
# Failures that are over sooner than this are not worth a line each.
REPORT_AFTER_SECONDS = 1.0

log = structlog.get_logger()


@dataclass
class _Line(Generic[K]):
    workers: int
    before_each: Callable[[], Awaitable[None]]
    keys: OrderedDict[K, None] = field(default_factory=OrderedDict)
    #: At least one for each key, so that a key wakes one worker and not all.
    turns: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(0))

    def put(self, key: K) -> None:
        if key not in self.keys:
            self.keys[key] = None
            self.turns.release()


class WorkQueue(Generic[K]):
    """Only keys are queued, so `reconcile` reads the state as it is when its turn comes.

    A key that is added again keeps its place; if its pass is under way, another follows it. A pass
    that raises is repeated after a back-off, and holds up no other key. Each worker awaits
    `before_each` before it takes a key, which lets one queue yield to more urgent work. If there
    are `background_workers`, only they do, and they take only the keys of `add_in_background`.
    """

    def __init__(
        self,
        reconcile: Callable[[K], Awaitable[None]],
        workers: int,
        *,
        before_each: Callable[[], Awaitable[None]] = checkpoint,
        background_workers: int = 0,
    ) -> None:
        self._reconcile = reconcile
        self._line = _Line[K](workers, checkpoint if background_workers else before_each)
        self._background = _Line[K](background_workers, before_each)
        #: The passes under way, and whether another is due after each.
        self._running: dict[K, bool] = {}
        self._timers: dict[K, asyncio.TimerHandle] = {}
        self._backoffs: dict[K, Backoff] = {}

    @property
    def is_backed_up(self) -> bool:
        """Whether every worker is busy, and more keys wait."""
        return bool(self._line.keys) and len(self._running) >= self._line.workers

    def add(self, key: K) -> None:
        self._cancel_timer(key)
        if key in self._running:
            self._running[key] = True
        else:
            self._line.put(key)

    def add_in_background(self, key: K) -> None:
        """It gets that pass whatever others it has meanwhile."""
        self._background.put(key)

    def is_in_background(self, key: K) -> bool:
        return key in self._background.keys

    def add_after(self, key: K, seconds: float) -> None:
        """Of several timers for one key, the earliest is kept."""
        loop, timer = asyncio.get_running_loop(), self._timers.get(key)
        if seconds == math.inf or (timer and timer.when() <= loop.time() + seconds):
            return
        self._cancel_timer(key)
        self._timers[key] = loop.call_later(seconds, self.add, key)

    def discard(self, key: K) -> None:
        """Drop the key's turn, its timer and its failures. A pass under way runs to its end."""
        self._cancel_timer(key)
        self._line.keys.pop(key, None)
        self._background.keys.pop(key, None)
        self._backoffs.pop(key, None)
        if key in self._running:
            self._running[key] = False

    async def run(self) -> None:
        try:
            async with anyio.create_task_group() as group:
                for line in (self._line, self._background):
                    for _ in range(line.workers):
                        group.start_soon(self._work, line)
        finally:
            for timer in self._timers.values():
                timer.cancel()

    def _cancel_timer(self, key: K) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()

    async def _work(self, line: _Line[K]) -> None:
        while True:
            await line.turns.acquire()
            await line.before_each()
            if not line.keys:
                continue
            key, _ = line.keys.popitem(last=False)
            if key in self._running:  # in a pass from the other line
                self.add(key)
                continue
            self._running[key] = False
            try:
                await self._attempt(key)
            finally:
                if self._running.pop(key):
                    self.add(key)

    async def _attempt(self, key: K) -> None:
        try:
            await self._reconcile(key)
        except WritesStoppedError:
            pass  # Everything is looked at again on becoming the leader.
        except Exception as error:
            self._retry(key, error)
            return
        self._backoffs.pop(key, None)

    def _retry(self, key: K, error: Exception) -> None:
        backoff = self._backoffs.setdefault(key, Backoff(FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS))
        self.add_after(key, seconds := backoff.pause())
        if not isinstance(error, KubeError):
            log.error("cannot reconcile", object=key, exc_info=error)
        # After a conflict or a 404, the watch is about to bring what has changed.
        elif seconds > REPORT_AFTER_SECONDS and not isinstance(
            error, ConflictError | NotFoundError
        ):
            log.warning("write failed", object=key, cause=str(error))
