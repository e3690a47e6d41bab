import grpc
import pytest

from moorage_api.channel import CoreError
from moorage_api.si import si_pb2 as si
from moorage_core.server.core import Settings, serve
from tests.core.server.clients import client_of, queue_file, until
from tests.core.server.si.manager import manager_of, registered, size


async def test_a_bad_config_fails_registration_and_keeps_what_ran():
    async with registered() as rm:
        await rm.node("n1", 1)
        with pytest.raises(grpc.aio.AioRpcError, match="partitons") as refusal:
            await rm.register("partitons: []")
        assert refusal.value.code() is grpc.StatusCode.INVALID_ARGUMENT
        assert list(rm.partition.nodes) == ["n1"]


async def test_a_manager_that_has_not_registered_is_told_so():
    async with serve(Settings()) as core, manager_of(core, register=False) as rm:
        await rm.send("Node")
        assert (await until(lambda: rm.error)).details() == "rmID 'rm' is not registered"


async def test_registering_again_forgets_everything_so_that_the_manager_can_recover():
    async with registered() as rm:
        await rm.node("n1", 2)
        await rm.app("a")
        await rm.ask("a", "kept", "lost")
        await rm.register(queue_file())
        rm.running.clear()
        await rm.node("n1", 2)
        await rm.app("a")
        await rm.ask("a", "kept", nodeID="n1")
        await rm.ask("a", "next", "too-many")
        assert (rm.rejected, rm.running) == ({}, {"kept": "n1", "next": "n1"})


async def test_with_no_config_the_cores_own_file_applies(tmp_path):
    (path := tmp_path / "queues.yaml").write_text(queue_file({"name": "own"}))
    async with serve(Settings(config=path)) as core, manager_of(core, config="") as rm:
        await rm.app("a", "root.own")
        assert rm.accepted == {"a"}


async def test_a_manager_cannot_touch_another_clusters_partition():
    async with serve(Settings()) as core, client_of(core, "kubernetes") as owner:
        await owner.set_up()
        await owner.sync()
        with pytest.raises(grpc.aio.AioRpcError, match="belongs to another cluster"):
            async with manager_of(core):
                pass
        for config in ("", queue_file(partitions=["mine"])):
            async with manager_of(core, config) as rm:
                await rm.node("n1", action="DECOMISSION")
                assert "partition 'default'" in rm.rejected["n1"]
                assert list(rm.partition.nodes) == ["n1"]
        await owner.session.ask("pod", "app", {"cpu": 1})
        await until(lambda: owner.bound)
        assert owner.refused == {}


async def test_a_stream_client_cannot_take_a_managers_partition():
    async with registered() as rm:
        with pytest.raises(CoreError, match="belongs to another cluster"):
            async with client_of(rm.core, "kubernetes"):
                pass


async def test_an_unknown_partition_is_refused_on_all_three_streams():
    async with registered() as rm:
        await rm.app("a")
        elsewhere = {"partitionName": "nowhere"}
        for action in ("CREATE", "UPDATE", "DECOMISSION"):
            await rm.node(action, 1, action, attributes={"si/node-partition": "nowhere"})
        await rm.app("added", **elsewhere)
        await rm.do("Application", remove=[{"applicationID": "removed", **elsewhere}])
        await rm.ask("a", "asked", **elsewhere)
        await rm.release("a", "released", **elsewhere)
        refused = ["CREATE", "UPDATE", "DECOMISSION", "added", "removed", "asked", "released"]
        assert rm.rejected == dict.fromkeys(refused, "unknown partition 'nowhere'")


@pytest.mark.parametrize("name", ["", "default", "Default", "[rm]default"])
async def test_a_partition_is_found_under_each_of_its_spellings(name):
    async with registered() as rm:
        await rm.app("a", partitionName=name)
        assert rm.accepted == {"a"}


async def test_answers_wait_for_the_next_stream():
    async with registered() as rm:
        await rm.app("a")
        ask = si.Allocation(allocationKey="p", applicationID="a", resourcePerAlloc=size(1))
        request = si.AllocationRequest(rmID="rm", allocations=[ask])
        assert [answer async for answer in rm.stub.UpdateAllocation(iter([request]))] == []
        await rm.node("n1", 1)
        await rm.do("Allocation")
        assert rm.running == {"p": "n1"}
