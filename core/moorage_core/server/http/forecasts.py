"""One forecast of starts for all who look at the page. On a large cluster it takes seconds."""

import asyncio
import time
from dataclasses import dataclass

from moorage_core.engine.scheduler import Scheduler
from moorage_core.query.starts import Forecast, whole_forecast
from moorage_core.server.pacing import paced

PATIENCE_SECONDS = 0.3
REST = 4  # after a slow forecast, so many times as long as it took
LONGEST_REST_SECONDS = 30.0
NONE_YET = Forecast({}, [])


@dataclass(slots=True)
class _Latest:
    scheduler: Scheduler
    forecast: Forecast
    task: asyncio.Task[None] | None = None
    began: float = 0.0
    due: float = 0.0  # 0 while they are quickly made


class Forecasts:
    def __init__(self) -> None:
        self._latest: dict[str, _Latest] = {}

    async def of(self, s: Scheduler) -> Forecast:
        """A new one if that is quickly made. Otherwise the last one, while the next is made."""
        latest = self._latest.get(s.name)
        if latest is None or latest.scheduler is not s:
            latest = self._latest[s.name] = _Latest(s, NONE_YET)
        if latest.task is None or (latest.task.done() and time.monotonic() >= latest.due):
            latest.task, latest.began = asyncio.create_task(_renew(latest)), time.monotonic()
        if not latest.due and (left := latest.began + PATIENCE_SECONDS - time.monotonic()) > 0:
            await asyncio.wait([latest.task], timeout=left)
        return latest.forecast


async def _renew(latest: _Latest) -> None:
    view = whole_forecast(latest.scheduler, time.time())
    latest.forecast = await paced(view, background=True)
    took = time.monotonic() - latest.began
    rest = min(REST * took, LONGEST_REST_SECONDS)
    latest.due = latest.began + took + rest if took > PATIENCE_SECONDS else 0.0
