"""The limit that every eviction in a partition passes, whatever rule chose its victims."""

import math
from collections import deque

from moorage_core.config import PartitionConfig

WINDOW = 60.0


class RateLimit:
    """A switch that pauses all evictions, and a cap on how many start in any minute."""

    def __init__(self, config: PartitionConfig) -> None:
        self._recent: deque[tuple[float, int]] = deque()
        self._count = 0
        self.configure(config)

    def configure(self, config: PartitionConfig) -> None:
        """A reload keeps the count, or reloading would be a way round the cap."""
        self.paused = config.evictions_paused
        self.cap = config.max_evictions_per_minute

    def allows(self, evictions: int, now: float) -> bool:
        return self.ready_at(evictions, now) <= now

    def ready_at(self, evictions: int, now: float) -> float:
        """When that many may start together; infinite while paused.

        A set larger than the cap, such as one big gang, goes alone after a minute with no
        eviction. Otherwise it could never be preempted.
        """
        if self.paused:
            return math.inf
        over, ready = self._count + evictions - self.cap, now
        for time, count in self._recent:
            if over <= 0:
                break
            over, ready = over - count, max(now, time + WINDOW)
        return ready

    def record(self, evictions: int, now: float) -> None:
        while self._recent and self._recent[0][0] + WINDOW <= now:
            self._count -= self._recent.popleft()[1]
        if evictions:
            self._recent.append((now, evictions))
            self._count += evictions
