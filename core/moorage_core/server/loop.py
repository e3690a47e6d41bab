"""Runs the engine on the event loop, in slices short enough that nothing else has to wait.

Streams apply their commands themselves, through `feed`, and read their next message only when
that returns. So no queue of commands can grow: gRPC's flow control pushes back on the sender.
Whoever else runs on the event loop, such as a query, sees the engine between two steps.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterable
from typing import TypeVar

from moorage_core.engine import Engine
from moorage_core.engine.commands import Command
from moorage_core.model.decisions import Decision

T = TypeVar("T")
Subscriber = Callable[[list[Decision], float], None]

SLICE_SECONDS = 0.002
STEPS_PER_LOOK = 16
"""Steps between two looks at the clock."""
MAX_DEFERRAL_SECONDS = 0.05
"""How long scheduling stands back for a message, so that its asks compete with each other."""
MAX_SETTLE_SECONDS = 10.0


class EngineLoop:
    def __init__(self, engine: Engine, clock: Callable[[], float] = time.time) -> None:
        self.engine = engine
        self._clock = clock
        self._subscribers: list[Subscriber] = []
        self._work = asyncio.Event()
        self._resting = asyncio.Event()
        self._feeding = 0

    def subscribe(self, subscriber: Subscriber) -> None:
        """It is given every decision, in order, with the time. It must not block."""
        self._subscribers.append(subscriber)

    def apply(self, command: Command) -> None:
        now = self._clock()
        self.engine.apply(command, now)
        self._publish(now)
        self._wake()

    def flush(self) -> None:
        """Hands out the decisions so far, so that an answer added next comes after them."""
        self._publish(self._clock())

    def announce(self, decision: Decision) -> None:
        """Hands out a decision of the server's own, such as a refusal, in its turn."""
        self.flush()
        for subscriber in self._subscribers:
            subscriber([decision], self._clock())

    async def settle(self, seconds: float = MAX_SETTLE_SECONDS) -> None:
        """Returns when the engine has nothing to do, or has been kept busy for that long."""
        if not self._resting.is_set():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._resting.wait()

    async def feed(
        self, items: Iterable[T], handle: Callable[[T, float], None], check: Callable[[], None]
    ) -> None:
        """Has `handle` apply each item in order, and lets others run between slices.

        `check` is called before each slice, and raises if the sender has lost its place since.
        """
        remaining = iter(items)
        self._feeding += 1
        try:
            while True:
                check()
                if self._feed_slice(remaining, handle):
                    return
                await asyncio.sleep(0)
        finally:
            self._feeding -= 1

    def _feed_slice(self, items: Iterable[T], handle: Callable[[T, float], None]) -> bool:
        now, timer = self._clock(), time.perf_counter
        end = timer() + SLICE_SECONDS
        try:
            for item in items:
                handle(item, now)
                if timer() > end:
                    return False
            return True
        finally:
            self._publish(now)
            self._wake()

    def _wake(self) -> None:
        self._resting.clear()
        self._work.set()

    async def run(self) -> None:
        """Schedules for ever. With nothing to do, it sleeps until a command or a timer."""
        while True:
            deferred_until = time.perf_counter() + MAX_DEFERRAL_SECONDS
            while self._feeding and time.perf_counter() < deferred_until:
                await asyncio.sleep(0)
            self._work.clear()
            if self._schedule_slice():
                await asyncio.sleep(0)
            else:
                await self._rest()

    def _schedule_slice(self) -> bool:
        """Whether there is more to do."""
        now, end = self._clock(), time.perf_counter() + SLICE_SECONDS
        while (busy := self.engine.run(now, STEPS_PER_LOOK)) and time.perf_counter() < end:
            pass
        self._publish(now)
        return busy

    async def _rest(self) -> None:
        deadline, alarm = self.engine.next_deadline(), None
        if deadline is not None:
            # uvloop's timers count milliseconds: a shorter wait would spin.
            delay = max(0.001, deadline - self._clock())
            alarm = asyncio.get_running_loop().call_later(delay, self._wake)
        try:
            self._resting.set()
            await self._work.wait()
        finally:
            if alarm is not None:
                alarm.cancel()

    def _publish(self, now: float) -> None:
        if decisions := self.engine.drain():
            for subscriber in self._subscribers:
                subscriber(decisions, now)
