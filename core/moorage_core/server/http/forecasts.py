"""One forecast of starts for all who look at the page. On a large cluster it takes seconds."""

import asyncio
import time
from dataclasses import dataclass

from moorage_core.engine.scheduler import Scheduler
from moorage_core.query.starts import Forecast, whole_forecast
from moorage_core.server.pacing import paced

PATIENCE_SECONDS = 0.3
REST = 4  # after a slow forecast, so many times as long as it took


@dataclass(slots=True)
class _Latest:
    scheduler: Scheduler
    forecast: Forecast
    task: asyncio.Task[None] | None = None
    due: float = 0.0


class Forecasts:
    def __init__(self) -> None:
        self._latest: dict[str, _Latest] = {}

    async def of(self, s: Scheduler) -> Forecast:
        """A new one if that is quickly made. Otherwise the last one, while the next is made."""
        latest = self._latest.get(s.name)
        if latest is None or latest.scheduler is not s:
            latest = self._latest[s.name] = _Latest(s, Forecast({}, []))
        if latest.task is None or (latest.task.done() and time.monotonic() >= latest.due):
            latest.task = asyncio.create_task(_renew(latest))
        if not latest.due:
            await asyncio.wait([latest.task], timeout=PATIENCE_SECONDS)
        return latest.forecast


async def _renew(latest: _Latest) -> None:
    began = time.monotonic()
    latest.forecast = await paced(whole_forecast(latest.scheduler, time.time()))
    took = time.monotonic() - began
    latest.due = began + (1 + REST) * took if took > PATIENCE_SECONDS else 0.0
