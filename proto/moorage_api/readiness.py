"""How a server tells `moorage run` that it has started.

A failure before this point is the user's to fix, and ends `run`; one after it causes a restart.
"""

import contextlib
import os

READY_FD = "MOORAGE_READY_FD"


def announce_ready() -> None:
    """Safe to call more than once, and with no supervisor."""
    if descriptor := os.environ.pop(READY_FD, None):
        with contextlib.suppress(OSError):
            os.write(int(descriptor), b"\n")
            os.close(int(descriptor))
