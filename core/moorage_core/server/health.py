"""Checks the engine's invariants: in parts in the background, and whole on request."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

import structlog

from moorage_core.engine import Engine
from moorage_core.server.pacing import paced

log = structlog.get_logger(__name__)

MAX_SHARE = 0.02
"""Of the thread's time. A whole check needs the state to hold still, so scheduling waits for it."""
NEGLIGIBLE_SECONDS = 0.01
BACKGROUND_SECONDS = 60.0


class Health:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._faults = {"whole": "", "parts": ""}
        self._valid_until = 0.0

    @property
    def fault(self) -> str:
        """What the last checks found wrong."""
        return self._faults["whole"] or self._faults["parts"]

    def check(self) -> str:
        """The fault, if any. Where a check is costly, a recent answer is given again."""
        if time.monotonic() >= self._valid_until:
            started, self._faults["parts"] = time.thread_time(), ""
            with self._noting("whole"):
                self._engine.check_invariants()
            if (cost := time.thread_time() - started) > NEGLIGIBLE_SECONDS:
                self._valid_until = time.monotonic() + cost / MAX_SHARE
        return self.fault

    async def run(self) -> None:
        while True:
            await asyncio.sleep(BACKGROUND_SECONDS)
            with self._noting("parts"):
                await paced(self._engine.check_in_parts())

    @contextmanager
    def _noting(self, kind: str) -> Iterator[None]:
        fault = ""
        try:
            yield
        except Exception as error:  # Broken state can trip the check in any way.
            fault = f"{type(error).__name__}: {error}"[:2000]
        if fault and fault != self.fault:
            log.error("invariant broken", cause=fault)
        self._faults[kind] = fault
