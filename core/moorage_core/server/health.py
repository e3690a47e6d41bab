"""Checks the engine's invariants in slices: each minute, and on request."""

import asyncio
import time

import structlog

from moorage_core.engine import Engine
from moorage_core.server.pacing import paced

log = structlog.get_logger(__name__)

PERIOD_SECONDS = 60.0
NEGLIGIBLE_SECONDS = 0.1


class Health:
    def __init__(self, engine: Engine) -> None:
        self.fault = ""  # what the last check found wrong
        self._engine, self._is_costly = engine, False

    async def run(self) -> None:
        while True:
            await asyncio.sleep(PERIOD_SECONDS)
            await self._check()

    async def check(self) -> str:
        """The fault, if any. Where a check takes long, the last one's answer is given."""
        if not self._is_costly:
            await self._check()
        return self.fault

    async def _check(self) -> None:
        started, fault, self._is_costly = time.monotonic(), "", True
        try:
            await paced(self._engine.check_in_slices())
        except Exception as error:  # Broken state can trip the check in any way.
            fault = f"{type(error).__name__}: {error}"[:2000]
        if fault and fault != self.fault:
            log.error("invariant broken", cause=fault)
        self.fault, self._is_costly = fault, time.monotonic() - started > NEGLIGIBLE_SECONDS
