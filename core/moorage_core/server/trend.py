"""A day of totals, for the page's small charts and YuniKorn's history routes."""

import time
from collections import deque

import anyio
from msgspec import Struct

from moorage_core.engine import Engine
from moorage_core.engine.scheduler import Scheduler
from moorage_core.query.census import take_census
from moorage_core.query.history import History
from moorage_core.server.pacing import paced

SAMPLES_PER_MINUTE = 4
MAX_SAMPLES = 24 * 60 * SAMPLES_PER_MINUTE


class Totals(Struct, frozen=True, gc=False):
    applications: int  # as YuniKorn counts them
    running_pods: int
    pending_pods: int


class Trend:
    def __init__(self, engine: Engine, history: History) -> None:
        self.samples: deque[tuple[float, dict[str, Totals]]] = deque(maxlen=MAX_SAMPLES)
        """The time, and the totals of each partition."""
        self._engine = engine
        self._history = history
        self._signature: object = None

    async def run(self) -> None:
        while True:
            await self.sample()
            await anyio.sleep(60 / SAMPLES_PER_MINUTE)

    async def sample(self) -> None:
        schedulers = list(self._engine.partitions.values())
        signature = (self._history.next, [_size(s) for s in schedulers])
        if signature == self._signature:
            # An idle cluster costs nothing, however many pods it has.
            self.samples.append((time.time(), self.samples[-1][1]))
            return
        totals = {}
        for s in schedulers:
            tally = (await paced(take_census(s)))[s.partition.root]
            totals[s.name] = Totals(
                tally.counted_applications, tally.running_pods, tally.pending_pods
            )
        self._signature = signature
        self.samples.append((time.time(), totals))


def _size(s: Scheduler) -> tuple[int, int]:
    return len(s.partition.asks), s.partition.root.waiting_asks
