"""Keeps readers from slowing the scheduler, with which they share one thread.

A reader works for a millisecond, then lets the engine run. If the engine took its turn, it has
work to do, and the reader then stays away long enough to use only a small share of the thread.
"""

import asyncio
import time
from typing import TypeVar

from moorage_core.engine.views.slices import Sliced

Result = TypeVar("Result")

SLICE_SECONDS = 0.001
BUSY_PAUSE_SECONDS = 0.009


class Pace:
    def __init__(self) -> None:
        self._deadline = time.perf_counter() + SLICE_SECONDS

    def due(self) -> bool:
        return time.perf_counter() >= self._deadline

    async def pause(self) -> None:
        left = time.perf_counter()
        await asyncio.sleep(0)
        if time.perf_counter() - left >= SLICE_SECONDS / 2:
            await asyncio.sleep(BUSY_PAUSE_SECONDS)
        self._deadline = time.perf_counter() + SLICE_SECONDS


async def paced(view: Sliced[Result]) -> Result:
    """Runs a view to its end, a slice at a time."""
    pace = Pace()
    try:
        while True:
            next(view)
            if pace.due():
                await pace.pause()
    except StopIteration as end:
        result: Result = end.value
        return result
