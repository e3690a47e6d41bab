import asyncio

import pytest

from tests.shim.proxy import proxy
from tests.shim.relay import relay
from tests.shim.scripted_core import scripted

__all__ = ["proxy", "relay", "scripted"]


@pytest.fixture
async def background():
    """Runs coroutines until the test ends."""
    tasks = []

    def start(coroutine):
        tasks.append(asyncio.create_task(coroutine))
        return tasks[-1]

    yield start
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
