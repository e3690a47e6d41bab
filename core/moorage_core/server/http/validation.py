"""Checks queue files for callers that need no token."""

import asyncio
import time

from moorage_core.config import ConfigError, parse_config

MAX_SHARE = 0.25
"""Of the process's time. A check runs in a thread, but competes with the engine for the GIL."""


class Validator:
    def __init__(self) -> None:
        self._turn = asyncio.Lock()

    async def fault_in(self, content: bytes) -> str:
        """Why the file would be refused; empty if it would not. One file is checked at a time."""
        await self._turn.acquire()
        loop, started = asyncio.get_running_loop(), time.monotonic()

        def rest(_: object) -> None:
            loop.call_later((time.monotonic() - started) * (1 / MAX_SHARE - 1), self._turn.release)

        # A caller that hangs up cannot stop the thread, so the thread's end gives the turn back.
        check = loop.run_in_executor(None, _fault_in, content)
        check.add_done_callback(rest)
        return await asyncio.shield(check)


def _fault_in(content: bytes) -> str:
    try:
        parse_config(content)
    except ConfigError as error:
        return str(error)
    return ""
