import asyncio
import threading

from moorage_core.server.http import validation
from tests.support import eventually, never


async def test_callers_that_hang_up_cannot_start_checks_side_by_side(monkeypatch):
    started, finish = [], threading.Event()
    monkeypatch.setattr(
        validation, "parse_config", lambda body: (started.append(body), finish.wait())
    )
    monkeypatch.setattr(validation, "MAX_SHARE", 1)
    validator = validation.Validator()
    first = asyncio.create_task(validator.fault_in(b"first"))
    try:
        await eventually(lambda: started)
        first.cancel()
        second = asyncio.create_task(validator.fault_in(b"second"))
        await never(lambda: len(started) > 1, 0.2)
    finally:
        finish.set()
    assert (await second, started) == ("", [b"first", b"second"])
