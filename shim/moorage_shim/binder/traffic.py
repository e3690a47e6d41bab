"""Lets the writes that can wait stand back while binds or admissions need the API server."""

import time

import anyio
from anyio.lowlevel import checkpoint

QUIET_SECONDS = 0.02
PATIENCE_SECONDS = 2.0


class Traffic:
    """Whether binds or admissions are queueing for the API server."""

    def __init__(self) -> None:
        self._busy_until = self._backed_up_until = 0.0

    def congested(self, is_backed_up: bool = True) -> None:
        """Called whenever one of them comes with others. `is_backed_up`: it must wait for them."""
        self._busy_until = time.monotonic() + 10 * QUIET_SECONDS
        if is_backed_up:
            self._backed_up_until = self._busy_until

    @property
    def is_backed_up(self) -> bool:
        return time.monotonic() < self._backed_up_until

    async def lull(self) -> None:
        """Wait for them, but not for ever: a cluster that never rests still gets a trickle."""
        await checkpoint()
        deadline = time.monotonic() + PATIENCE_SECONDS
        while (left := min(self._busy_until, deadline) - time.monotonic()) > 0:
            await anyio.sleep(max(left, QUIET_SECONDS))
