"""The one switch that every write passes."""

import math
import time

from moorage_shim.kube.errors import WritesStoppedError


def lease_clock() -> float:
    """Seconds on a clock that, on Linux, also runs while the machine is suspended."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class WriteGate:
    """Lets writes through until a deadline.

    A deadline rather than a flag: a process that was paused finds the gate shut as it wakes,
    before any task has had the chance to notice that the lease is lost.
    """

    def __init__(self, *, is_open: bool = True) -> None:
        self._deadline = math.inf if is_open else -math.inf
        self._final = False

    @property
    def is_open(self) -> bool:
        return lease_clock() < self._deadline

    def open_until(self, deadline: float) -> None:
        """Allow writes until `deadline` on the `lease_clock`."""
        if not self._final:
            self._deadline = deadline

    def close(self) -> None:
        self._deadline = -math.inf

    def shut_for_good(self) -> None:
        """For shutdown: a renewal that is still on its way must not open the gate again."""
        self._final = True
        self.close()

    def check(self) -> None:
        if not self.is_open:
            raise WritesStoppedError("this shim may not write: it is a standby or a shadow")
