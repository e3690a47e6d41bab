"""The loop's promises, checked by the order of events and by counting, never by timing."""

import asyncio

from grpc_health.v1 import health_pb2, health_pb2_grpc

from moorage_api import channel
from moorage_api.client import connect
from moorage_api.v1 import scheduler_pb2 as pb
from moorage_core.server import outbox
from moorage_core.server.core import Settings, serve
from tests.core.server.clients import client_of, until

BURST = 50_000


def asks(count):
    yield pb.Command(define_shape={"id": 1, "requests": {"cpu": 1}})
    for n in range(count):
        yield pb.Command(put_ask={"key": f"pod-{n}", "application": "app", "shape": 1})


async def test_a_burst_delays_neither_a_release_nor_a_health_check():
    async with (
        serve(Settings()) as core,
        client_of(core) as client,
        channel.open_channel(core.grpc_address) as probes,
    ):

        async def check_health():
            await health_pb2_grpc.HealthStub(probes).Check(health_pb2.HealthCheckRequest())

        await check_health()
        await client.send(set_scheduling={"enabled": False})
        await client.set_up(cpu=BURST)
        known = core.engine.partitions["default"].partition.asks
        await client.session.send_batch(pb.CommandBatch(commands=asks(BURST)))
        await until(lambda: known)
        await check_health()
        assert len(known) < BURST

        await client.send(set_scheduling={"enabled": True})
        await until(lambda: known["pod-0"].binding)
        await client.session.release("pod-0")
        await check_health()
        await client.sync()
        assert "pod-0" not in known
        assert known[f"pod-{BURST - 1}"].binding is None


async def test_a_backlog_that_cannot_fit_takes_no_steps_at_rest(monkeypatch):
    async with serve(Settings()) as core, client_of(core) as client:
        await client.set_up(cpu=0)
        await client.session.send(asks(100))
        await until(lambda: client.of("waiting"))
        await core.loop.settle()
        runs, run = [], core.engine.run
        monkeypatch.setattr(core.engine, "run", lambda *args: runs.append(args) or run(*args))
        await asyncio.sleep(0.3)
        assert len(runs) <= 2  # A timer of the engine's own may fall due.


async def test_a_timer_wakes_the_resting_engine():
    async with serve(Settings()) as core, client_of(core) as client:
        await client.set_up()
        await client.session.ask("pod", "app", {"cpu": 1})
        await until(lambda: client.bound)
        await client.send(bind_failed={"key": "pod", "retry_after": 0.1})
        first, second = await until(lambda: client.of("binding")[1:] and client.of("binding"))
        assert second.bind_time >= first.bind_time + 0.1


async def test_a_client_that_does_not_read_is_pushed_back_and_loses_nothing(monkeypatch):
    monkeypatch.setattr(outbox, "PUSH_BACK_AT", 100)
    # gRPC's own buffers must not grow to hold all the answers.
    monkeypatch.setattr(channel, "_OPTIONS", (*channel._OPTIONS, ("grpc.http2.bdp_probe", 0)))
    count, name = 10_000, "x" * 2000
    refusals = (pb.Command(put_ask={"key": name, "shape": 9}) for _ in range(count))
    async with serve(Settings()) as core, connect(core.grpc_address) as session:
        heard = []
        core.loop.subscribe(lambda decisions, now: heard.append(len(decisions)))
        sending = asyncio.create_task(session.send(refusals))
        await until(lambda: heard)
        before = None
        while before != len(heard):
            before = len(heard)
            await asyncio.sleep(0.3)
        assert sum(heard) < count
        received = 0
        while received < count:
            received += len((await session.receive()).decisions)
        await sending
        assert received == count
