import asyncio

import anyio

from moorage_shim.binder.backlog import Backlog, Traffic
from tests.support import eventually


async def test_only_the_latest_value_is_written_and_the_oldest_key_goes_when_full():
    written = []

    async def write(key, value):
        written.append((key, value))

    backlog = Backlog(write, Traffic(), writers=1, limit=2)
    for key, value in (("a", 1), ("b", 1), ("c", 1), ("b", 2)):
        backlog.put(key, value)
    async with anyio.create_task_group() as group:
        group.start_soon(backlog.run)
        await eventually(lambda: len(written) == 2)
        group.cancel_scope.cancel()
    assert written == [("b", 2), ("c", 1)]


async def test_a_newer_value_waits_for_the_write_of_the_older():
    started, finish = [], asyncio.Event()

    async def write(key, value):
        started.append(value)
        await finish.wait()

    backlog = Backlog(write, Traffic(), writers=3)
    async with anyio.create_task_group() as group:
        group.start_soon(backlog.run)
        backlog.put("a", "old")
        await eventually(lambda: started)
        backlog.put("a", "new")
        backlog.put("b", "other")
        await eventually(lambda: "other" in started)
        assert started == ["old", "other"]
        finish.set()
        await eventually(lambda: started[-1] == "new")
        group.cancel_scope.cancel()


def test_writes_stand_back_while_binds_stay_slow_but_not_for_one_slow_bind():
    traffic, congestions = Traffic(), []
    traffic.congested = lambda: congestions.append(None)
    for seconds in [0.002] * 50 + [0.05]:
        traffic.took(seconds)
    assert not congestions
    for _ in range(5):
        traffic.took(0.05)
    assert congestions
