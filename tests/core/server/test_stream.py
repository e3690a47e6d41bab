import math

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from moorage_api.channel import CoreError, open_channel
from moorage_api.client import Fenced, connect, validate_config
from moorage_api.errors import MoorageError
from moorage_api.v1 import scheduler_pb2 as pb
from moorage_api.v1.scheduler_pb2_grpc import SchedulerStub
from moorage_core.server.core import Settings, serve
from tests.core.server.clients import client_of, queue_file, until

ONE_CPU = {"cpu": 1}


async def test_a_binding_carries_node_time_and_instance_type():
    async with serve(Settings(instance_type_label="size")) as core, client_of(core) as client:
        await client.send(
            add_node=pb.Node(uid="u1", name="n0", capacity={"cpu": 9000}, labels={"size": "xl"})
        )
        await client.set_up(cpu=1)
        await client.session.ask("pod", "app", {"cpu": 8})
        (binding,) = await until(lambda: client.of("binding"))
        assert (binding.key, binding.application) == ("pod", "app")
        assert (binding.node, binding.node_uid, binding.instance_type) == ("n0", "u1", "xl")
        assert binding.bind_time > 0


async def test_nothing_is_scheduled_before_the_snapshot_is_complete():
    async with serve(Settings()) as core, client_of(core) as client:
        await client.session.add_node("n1", ONE_CPU)
        await client.session.add_application("app", user="ann", tags={"namespace": "q"})
        await client.session.ask("waiting", "app", ONE_CPU)
        await client.sync()
        await core.loop.settle()
        await client.session.ask("running", "app", ONE_CPU, node="n1")
        await client.session.complete_snapshot()
        (waiting,) = await until(lambda: client.of("waiting"))
        assert (waiting.keys, waiting.reason) == (["waiting"], pb.WAIT_REASON_NO_NODE)
        assert client.bound == {}
        await client.session.release("running")
        await until(lambda: client.bound == {"waiting": "n1"})


async def test_a_newer_connection_fences_the_older_and_starts_afresh():
    async with serve(Settings()) as core, client_of(core) as older:
        await older.set_up()
        await older.session.ask("old", "app", {"cpu": 4})
        await until(lambda: older.bound)
        async with client_of(core) as newer:
            assert isinstance(await until(lambda: older.error), Fenced)
            with pytest.raises(CoreError):
                await older.session.add_node("ghost", ONE_CPU)
            await newer.set_up()
            await newer.session.ask("new", "app", {"cpu": 4})
            await until(lambda: newer.bound == {"new": "n1"})
            assert newer.refused == {}
            assert list(core.engine.partitions["default"].partition.nodes) == ["n1"]


async def test_the_rest_of_a_fenced_batch_is_not_applied():
    nodes = [pb.Command(add_node={"name": f"old-{n}"}) for n in range(50_000)]
    async with serve(Settings()) as core, client_of(core) as older:
        await older.session.send_batch(pb.CommandBatch(commands=nodes))
        await until(lambda: core.engine.partitions["default"].partition.nodes)
        async with client_of(core):
            await until(lambda: older.error)
            assert not core.engine.partitions["default"].partition.nodes


async def test_each_bad_item_is_refused_alone():
    async with serve(Settings()) as core, client_of(core) as client:
        await client.set_up()
        commands = [
            pb.Command(add_node={"name": "n1"}),
            pb.Command(add_node={"name": "minus", "capacity": {"cpu": -1}}),
            pb.Command(add_node={"name": "huge", "labels": {"a": "x" * (5 << 20)}}),
            pb.Command(add_application={"id": "app", "user": "ann", "tags": {"namespace": "q"}}),
            pb.Command(define_shape={"id": 1, "requests": {"cpu": 1}}),
            pb.Command(define_shape={"id": 2, "requests": {"memory": -5}}),
            pb.Command(put_ask={"key": "negative", "application": "app", "shape": 2}),
            pb.Command(put_ask={"key": "shapeless", "application": "app", "shape": 3}),
            pb.Command(put_ask={"key": "orphan", "application": "ghost", "shape": 1}),
            pb.Command(put_ask={"key": "nan", "shape": 1, "created": math.nan}),
            pb.Command(),
            pb.Command(put_ask={"key": "good", "application": "app", "shape": 1}),
        ]
        await client.session.send_batch(pb.CommandBatch(commands=commands))
        await until(lambda: client.bound == {"good": "n1"})
        causes = {
            "n1": "already",
            "minus": "negative",
            "huge": "the limit for one item",
            "app": "already",
            "2": "memory is negative",
            "negative": "memory is negative",
            "shapeless": "shape 3 is not defined",
            "orphan": "ghost",
            "nan": "not a time",
            "": "empty",
        }
        assert list(client.refused) == list(causes)
        for id, cause in causes.items():
            assert cause in client.refused[id]
        core.engine.check_invariants()


async def test_a_command_too_large_for_any_message_leaves_the_stream_open():
    async with serve(Settings()) as core, client_of(core) as client:
        with pytest.raises(MoorageError, match="too large"):
            await client.session.add_node("huge", ONE_CPU, {"a": "x" * (64 << 20)})
        await client.set_up()
        await client.session.ask("pod", "app", ONE_CPU)
        await until(lambda: client.bound)


@pytest.mark.parametrize(
    ("batches", "cause"),
    [
        ([pb.CommandBatch(sequence=1)], "must carry a hello"),
        ([pb.CommandBatch(sequence=1, hello={"cluster": "c" * 254})], "1 to 253 characters"),
        ([pb.CommandBatch(sequence=2, hello={"cluster": "c"})], "batch 2 came where 1 was due"),
        (
            [pb.CommandBatch(sequence=1, hello={"cluster": "c"}), pb.CommandBatch(sequence=3)],
            "batch 3 came where 2 was due",
        ),
    ],
)
async def test_a_stream_that_breaks_the_protocol_is_ended_with_the_cause(batches, cause):
    async with serve(Settings()) as core, open_channel(core.grpc_address) as channel:
        call = SchedulerStub(channel).Connect()
        for batch in batches:
            await call.write(batch)
        with pytest.raises(grpc.aio.AioRpcError, match=cause):
            while await call.read():
                pass
        assert await call.code() is grpc.StatusCode.INVALID_ARGUMENT


async def test_a_client_that_closes_its_side_still_gets_its_bindings():
    commands = [
        pb.Command(add_node={"name": "n1", "capacity": ONE_CPU}),
        pb.Command(add_application={"id": "app", "user": "ann", "tags": {"namespace": "q"}}),
        pb.Command(define_shape={"id": 1, "requests": ONE_CPU}),
        pb.Command(put_ask={"key": "pod", "application": "app", "shape": 1}),
        pb.Command(snapshot_complete={}),
    ]
    batch = pb.CommandBatch(sequence=1, hello={"cluster": "c"}, commands=commands)
    async with serve(Settings()) as core, open_channel(core.grpc_address) as channel:
        answers = [answer async for answer in SchedulerStub(channel).Connect(iter([batch]))]
    assert "pod" in [each.binding.key for answer in answers for each in answer.decisions]
    assert answers[-1].applied == 1


async def test_health_and_reflection_name_every_service():
    async with serve(Settings()) as core, open_channel(core.grpc_address) as channel:
        reflection = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo
        questions = [
            reflection_pb2.ServerReflectionRequest(list_services=""),
            reflection_pb2.ServerReflectionRequest(file_containing_symbol="si.v1.Scheduler"),
        ]
        listing, file = [answer async for answer in reflection(iter(questions))]
        assert file.file_descriptor_response.file_descriptor_proto
        listed = {service.name for service in listing.list_services_response.service}
        assert listed >= {"moorage.v1.Scheduler", "si.v1.Scheduler", "grpc.health.v1.Health"}
        for service in ("", "moorage.v1.Scheduler", "si.v1.Scheduler"):
            request = health_pb2.HealthCheckRequest(service=service)
            reply = await health_pb2_grpc.HealthStub(channel).Check(request)
            assert reply.status == health_pb2.HealthCheckResponse.SERVING


async def test_a_queue_file_can_be_checked_without_applying_it():
    async with serve(Settings()) as core:
        assert await validate_config(core.grpc_address, queue_file(partitions=["other"])) == ""
        assert "partitons" in await validate_config(core.grpc_address, "partitons: []")
        assert list(core.engine.partitions) == ["default"]


async def test_a_core_that_has_gone_gets_one_clear_line():
    async with serve(Settings()) as core:
        pass
    with pytest.raises(CoreError, match=f"^cannot reach the core at {core.grpc_address}: [^\n]*$"):
        async with connect(core.grpc_address):
            pass
