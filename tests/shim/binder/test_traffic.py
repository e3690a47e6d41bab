import asyncio

from moorage_shim.binder import traffic
from moorage_shim.binder.traffic import Traffic


async def test_a_write_stands_back_while_binds_queue_but_not_for_ever(monkeypatch):
    monkeypatch.setattr(traffic, "PATIENCE_SECONDS", 0.1)
    shared, binds = Traffic(), 0
    shared.congested()
    waiting = asyncio.create_task(shared.lull())
    while not waiting.done():
        shared.congested()
        binds += 1
        await asyncio.sleep(0)
    assert binds > 5


def test_news_for_the_core_is_gathered_only_while_every_writer_is_busy(monkeypatch):
    monkeypatch.setattr(traffic, "QUIET_SECONDS", 60)
    shared = Traffic()
    shared.congested(is_backed_up=False)
    assert not shared.is_backed_up
    shared.congested()
    assert shared.is_backed_up
