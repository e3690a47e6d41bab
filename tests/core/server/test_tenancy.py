import grpc
import pytest
from structlog.testing import capture_logs

from moorage_api.channel import CoreError
from moorage_api.v1 import scheduler_pb2 as pb
from moorage_core.server.core import Settings, serve
from tests.core.server.clients import client_of, queue_file, until

BOTH = ("east", "west")


def capped(cpu, partitions=BOTH):
    return queue_file({"name": "q", "resources": {"max": {"cpu": cpu}}}, partitions=partitions)


def cap_of(core, partition):
    return core.engine.partitions[partition].partition.queues["root.q"].max["cpu"] // 1000


@pytest.fixture
def settings(tmp_path):
    path = tmp_path / "queues.yaml"
    path.write_text(capped(1))
    return Settings(config=path)


async def test_a_cluster_cannot_open_another_clusters_partition(settings):
    async with serve(settings) as core, client_of(core, "a", "east") as owner:
        await owner.set_up()
        with pytest.raises(CoreError, match="belongs to another cluster") as refusal:
            async with client_of(core, "b", "east"):
                pass
        assert refusal.value.code is grpc.StatusCode.PERMISSION_DENIED
        await owner.session.ask("pod", "app", {"cpu": 1})
        await until(lambda: owner.bound)


async def test_an_unknown_partition_is_refused(settings):
    async with serve(settings) as core:
        with pytest.raises(CoreError, match="unknown partition 'north'"):
            async with client_of(core, "a", "north"):
                pass


async def test_clusters_hear_only_their_own_decisions(settings):
    async with (
        serve(settings) as core,
        client_of(core, "a", "east") as east,
        client_of(core, "b", "west") as west,
    ):
        for name, client in (("e", east), ("w", west)):
            await client.set_up()
            await client.session.ask(name, "app", {"cpu": 1})
        await until(lambda: east.bound and west.bound)
        assert (list(east.bound), list(west.bound)) == (["e"], ["w"])


async def test_a_clusters_queue_file_leaves_other_partitions_alone(settings):
    async with (
        serve(settings) as core,
        client_of(core, "a", "east") as east,
        client_of(core, "b", "west"),
    ):
        for text, cpu in ((capped(5), 5), (capped(6, ["east"]), 6)):
            await east.send(set_config={"text": text})
            await east.sync()
            assert (cap_of(core, "east"), cap_of(core, "west")) == (cpu, 1)
            assert not core.engine.partitions["west"].partition.draining


async def test_the_cores_file_governs_wherever_no_client_sent_one(settings):
    async with serve(settings) as core, client_of(core, "a", "east") as east:
        await east.send(set_config={"text": capped(5)})
        await east.sync()
        settings.config.write_text(capped(2))
        await until(lambda: cap_of(core, "west") == 2)
        assert cap_of(core, "east") == 5
        await east.send(set_config={"text": ""})
        await east.sync()
        assert cap_of(core, "east") == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [("partitons: []", "partitons"), (capped(5, ["west"]), "no partition 'east'")],
)
async def test_a_bad_queue_file_is_reported_and_the_old_one_stays(settings, text, cause):
    async with serve(settings) as core, client_of(core, "a", "east") as east:
        await east.send(set_config={"text": text, "source": "configmap"})
        await east.sync()
        assert cause in east.refused["configmap"]
        assert cap_of(core, "east") == 1


async def test_a_cluster_can_open_a_partition_that_its_own_queue_file_leaves_out(settings):
    async with serve(settings) as core, client_of(core, "a", "east") as east:
        await east.send(set_config={"text": capped(5, ["east"])})
        await east.sync()
        async with client_of(core, "a", "west"):
            assert (cap_of(core, "east"), cap_of(core, "west")) == (5, 1)


async def test_a_bad_version_of_the_cores_file_reaches_the_observers_and_no_client(settings):
    async with serve(settings) as core, client_of(core, "a", "east") as east:
        heard = []
        core.loop.subscribe(lambda decisions, now: heard.extend(decisions))
        settings.config.write_text("partitons: []")
        assert "partitons" in (await until(lambda: heard))[0].cause
        await east.set_up()
        await east.sync()
        assert (east.refused, cap_of(core, "east")) == ({}, 1)


async def test_each_change_of_a_clusters_queue_file_is_logged_once(settings):
    async with serve(settings) as core, client_of(core, "a", "east") as client:
        with capture_logs() as logs:
            for text in ("", capped(2), capped(2), capped(3), ""):
                await client.send(set_config=pb.SetConfig(text=text))
            await client.sync()
    assert [each["event"] for each in logs if each.get("cluster") == "a"] == [
        "queue file reloaded",
        "queue file reloaded",
        "queue file withdrawn; the core's own applies",
    ]
