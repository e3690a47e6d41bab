"""Runs `check_invariants` on request."""

import time

import structlog

from moorage_core.engine import Engine

log = structlog.get_logger(__name__)

MAX_SHARE = 0.02
"""Of the thread's time. The check needs the state to hold still, so scheduling waits for it."""
NEGLIGIBLE_SECONDS = 0.01


class Health:
    def __init__(self, engine: Engine) -> None:
        self.fault = ""
        """What the last check found wrong."""
        self._engine = engine
        self._valid_until = 0.0

    def check(self) -> str:
        """The fault, if any. Where a check is costly, a recent answer is given again."""
        if time.monotonic() < self._valid_until:
            return self.fault
        started = time.thread_time()
        fault = self._find_fault()
        if fault and fault != self.fault:
            log.error("invariant broken", cause=fault)
        self.fault = fault
        if (cost := time.thread_time() - started) > NEGLIGIBLE_SECONDS:
            self._valid_until = time.monotonic() + cost / MAX_SHARE
        return fault

    def _find_fault(self) -> str:
        try:
            self._engine.check_invariants()
        except Exception as error:  # Broken state can trip the check in any way.
            return f"{type(error).__name__}: {error}"[:2000]
        return ""
