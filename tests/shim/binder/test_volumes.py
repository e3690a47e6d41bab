"""Binding claims on a real API server, with the test as the volume controller and the driver."""

import asyncio

import pytest

from moorage_api.v1.constraints_pb2 import VolumeChoice
from moorage_shim.binder.pre_bind import PreBind
from moorage_shim.binder.traffic import Traffic
from moorage_shim.binder.volumes import VolumeStep
from moorage_shim.cluster import Cluster
from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.meta import Meta
from moorage_shim.translate.storage import CLAIMS, VOLUMES
from tests.core.filters.manifests import HOST, SELECTED_NODE, claim, volume
from tests.support import eventually, never

CLAIM, VOLUME = "PersistentVolumeClaim", "PersistentVolume"


@pytest.fixture
async def bind(api, proxy, background):
    """Creates a claim for each keyword, and starts binding it to that volume for node a."""

    async def start(**volumes):
        choices = []
        for name, chosen in volumes.items():
            uid = (await api.create(claim(name)))["metadata"]["uid"]
            choices.append(
                VolumeChoice(namespace="default", claim=name, claim_uid=uid, volume=chosen)
            )
        await eventually(lambda: all(f"default/{name}" in cluster.claims for name in volumes))
        await eventually(lambda: set(volumes.values()) <= {"", *cluster.volumes})
        outcome = asyncio.Future()
        node = Meta(name="a", labels={HOST: "a"})
        steps = [VolumeStep(client, cluster, each, node) for each in choices]
        binder.start(choices[0].claim, steps, outcome.set_result)
        return outcome

    async with KubeClient.from_kubeconfig(proxy.kubeconfig) as client:
        cluster = Cluster(client)
        binder = PreBind(cluster, Traffic())
        background(binder.run())
        for watch in cluster.watches():
            if watch.kind in (CLAIMS, VOLUMES):
                background(watch.run())
        yield start


async def holder(api, name):
    return (await api.get(VOLUME, name))["spec"].get("claimRef", {}).get("name")


async def selected(api, name):
    return (await api.get(CLAIM, name))["metadata"].get("annotations", {}).get(SELECTED_NODE)


async def complete(api, name, volume_name):
    bound = claim(name, volumeName=volume_name)
    await api.patch(CLAIM, name, {"metadata": bound["metadata"], "spec": bound["spec"]})


async def test_it_returns_only_when_every_claim_is_bound(api, bind):
    await api.create_all([volume("disk", host="a"), volume("made", host="a")])
    binding = await bind(data="disk", logs="")
    assert await eventually(lambda: holder(api, "disk")) == "data"
    assert await eventually(lambda: selected(api, "logs")) == "a"
    await complete(api, "data", "disk")
    await never(binding.done, 0.3)
    await complete(api, "logs", "made")
    assert await binding == ""


async def test_claims_that_wait_cost_one_write_each_and_no_read(api, bind, proxy):
    bindings = [await bind(**{f"data-{i}": ""}) for i in range(3)]
    await eventually(lambda: selected(api, "data-2"))
    await complete(api, "data-0", "late")
    await never(bindings[0].done, 0.3)
    await api.create(volume("late", host="a"))
    assert await bindings[0] == ""
    assert len(proxy.seen("/persistentvolume(claim)?s/")) == len(proxy.seen("PATCH")) == 3


async def test_a_write_that_fails_for_a_moment_is_repeated(api, bind, proxy):
    proxy.fail("PATCH", 503, times=1)
    binding = await bind(data="")
    assert await eventually(lambda: selected(api, "data")) == "a"
    assert not binding.done()


async def test_a_volume_that_another_claim_took_is_left_alone_and_the_rest_undone(api, bind):
    theirs = {"namespace": "default", "name": "theirs"}
    await api.create_all([volume("free"), volume("taken", claimRef=theirs)])
    assert "taken went to claim default/theirs" in await (
        await bind(first="free", second="", third="taken")
    )
    assert await holder(api, "taken") == "theirs"
    assert await holder(api, "free") is None
    assert await selected(api, "second") is None


async def test_a_driver_that_gives_up_fails_the_binding(api, bind):
    binding = await bind(data="")
    await eventually(lambda: selected(api, "data"))
    await api.patch(CLAIM, "data", {"metadata": {"annotations": {SELECTED_NODE: None}}})
    assert "provisioning failed for claim default/data" in await binding


async def test_a_claim_that_is_not_bound_in_time_is_released_from_the_node(api, bind, monkeypatch):
    monkeypatch.setattr("moorage_shim.binder.pre_bind.TIMEOUT_SECONDS", 0.5)
    assert "has waited 0.5 s for the volume of claim data" in await (await bind(data=""))
    assert await selected(api, "data") is None


async def test_a_volume_that_the_controller_has_bound_is_not_taken_back(api, bind):
    await api.create(volume("disk"))
    binding = await bind(data="disk", logs="")
    await eventually(lambda: selected(api, "logs"))
    await api.patch(VOLUME, "disk", {"status": {"phase": "Bound"}}, subresource="status")
    await api.patch(CLAIM, "logs", {"metadata": {"annotations": {SELECTED_NODE: "b"}}})
    assert "being provisioned for node b" in await binding
    assert await holder(api, "disk") == "data"
    assert await selected(api, "logs") == "b"


async def test_a_volume_provisioned_out_of_the_nodes_reach_fails_the_binding(api, bind):
    await api.create(volume("made", host="b"))
    binding = await bind(data="")
    await complete(api, "data", "made")
    assert "made is out of reach of a" in await binding
