import asyncio

from moorage_core.query.starts import Forecast
from moorage_core.server.http import forecasts
from tests.core.engine.rig import Rig
from tests.support import eventually


async def test_nobody_waits_for_a_slow_forecast_and_all_share_it(monkeypatch):
    made, finished, ready = [], asyncio.Event(), Forecast({}, [])

    async def slowly(view, background):
        made.append(view)
        await finished.wait()
        return ready

    monkeypatch.setattr(forecasts, "paced", slowly)
    monkeypatch.setattr(forecasts, "REST", 1000)
    shared, s = forecasts.Forecasts(), Rig().s
    assert all(each is forecasts.NONE_YET for each in await asyncio.gather(*map(shared.of, [s, s])))
    finished.set()

    async def has_come():
        return await shared.of(s) is ready

    await eventually(has_come)
    assert len(made) == 1
