"""How a server tells `moorage run` that it has started.

A failure before this point is the user's to fix, and ends `run`; one after it causes a restart.
"""

import contextlib
import os

READY_FD = "MOORAGE_READY_FD"
CORE_READY_FD = "MOORAGE_CORE_READY_FD"
"""The shim's end of a pipe that is closed once the core listens. Until then the port may be
another core's, whose own shim this one would fence off."""


def announce_ready() -> None:
    """Safe to call more than once, and with no supervisor."""
    if descriptor := os.environ.pop(READY_FD, None):
        with contextlib.suppress(OSError):
            os.write(int(descriptor), b"\n")
            os.close(int(descriptor))
