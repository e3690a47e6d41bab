"""Keeps readers from slowing the scheduler, with which they share one thread.

A reader works for a millisecond, then lets the engine run. If the engine took its turn, it has
work to do, and readers then take turns so that together they use about a tenth of the thread.
"""

import asyncio
import time
from typing import ClassVar, TypeVar

from moorage_core.query.slices import Sliced

Result = TypeVar("Result")

SLICE_SECONDS = 0.001
BUSY_PAUSE_SECONDS = 0.009
BACKGROUND_PAUSE_SECONDS = 0.25


class Pace:
    # There is one thread, so all readers share these: their total time, and the last turn given.
    _spent: ClassVar[float] = 0.0
    _last_turn: ClassVar[float] = 0.0
    readers: ClassVar[int] = 0  # views under way that somebody waits for

    def __init__(self) -> None:
        self._started = time.perf_counter()

    def due(self) -> bool:
        return time.perf_counter() - self._started >= SLICE_SECONDS

    async def pause(self, background: bool = False) -> None:
        """In the background it gives way to other views, and pays for a long slice in full."""
        left = time.perf_counter()
        slices = max((left - self._started) / SLICE_SECONDS, 1) if background else 1
        Pace._spent = spent = Pace._spent + min(left - self._started, 2 * SLICE_SECONDS)
        await asyncio.sleep(0)
        now = time.perf_counter()
        if now - left - (Pace._spent - spent) > SLICE_SECONDS:
            Pace._last_turn = max(Pace._last_turn, now) + BUSY_PAUSE_SECONDS
            await asyncio.sleep(Pace._last_turn - now + (slices - 1) * BUSY_PAUSE_SECONDS)
        if background and Pace.readers:
            await asyncio.sleep(BACKGROUND_PAUSE_SECONDS)
        self._started = time.perf_counter()


async def paced(view: Sliced[Result], background: bool = False) -> Result:
    """Runs a view to its end, a slice at a time."""
    pace = Pace()
    Pace.readers += not background
    try:
        while True:
            next(view)
            if pace.due():
                await pace.pause(background)
    except StopIteration as end:
        result: Result = end.value
        return result
    finally:
        Pace.readers -= not background
