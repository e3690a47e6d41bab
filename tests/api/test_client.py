import asyncio
from contextlib import asynccontextmanager

import pytest

from moorage_api.client import connect
from moorage_core.server.core import Settings, serve

PODS = ["pod-0", "pod-1", "pod-2"]


@asynccontextmanager
async def session_with_asks():
    """The snapshot is left open, so that its end has all the pods bound in one batch."""
    async with (
        asyncio.timeout(60),
        serve(Settings()) as core,
        connect(core.grpc_address) as session,
    ):
        await session.add_node("n1", {"cpu": 4})
        await session.add_application("app", user="ann", tags={"namespace": "q"})
        for pod in PODS:
            await session.ask(pod, "app", {"cpu": 1})
        yield session


async def test_a_read_that_times_out_leaves_the_stream_open():
    async with session_with_asks() as session:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(session.bindings()), 0.05)
        await session.complete_snapshot()
        bindings = session.bindings()
        assert [(await anext(bindings)).key for _ in PODS] == PODS


async def test_a_new_loop_starts_where_the_last_one_stopped():
    async with session_with_asks() as session:
        await session.complete_snapshot()
        assert [(await anext(session.bindings())).key for _ in PODS] == PODS


async def test_receive_gives_the_rest_of_a_batch_that_a_loop_began():
    async with session_with_asks() as session:
        await session.complete_snapshot()
        keys = [(await anext(session.bindings())).key]
        while len(keys) < len(PODS):
            batch = await session.receive()
            keys += [each.binding.key for each in batch.decisions if each.HasField("binding")]
        assert keys == PODS
