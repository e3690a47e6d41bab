import asyncio

import pytest

from tests.shim.proxy import proxy
from tests.shim.relay import relay

__all__ = ["proxy", "relay"]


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
