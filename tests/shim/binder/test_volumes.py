"""Binding claims on a real API server, with the test as the volume controller and the driver."""

import asyncio

import pytest

from moorage_api.v1.constraints_pb2 import VolumeChoice
from moorage_shim.binder.volumes import VolumeBindingError, bind_volumes
from moorage_shim.kube.client import KubeClient
from tests.core.fit.manifests import HOST, SELECTED_NODE, claim, volume
from tests.support import eventually, never

CLAIM, VOLUME = "PersistentVolumeClaim", "PersistentVolume"


@pytest.fixture
async def bind(control_plane, api):
    """Creates a claim for each keyword, and starts binding it to that volume for node a."""
    tasks = []

    async def start(seconds=120, **volumes):
        choices = []
        for name, chosen in volumes.items():
            uid = (await api.get(CLAIM, name) or await api.create(claim(name)))["metadata"]["uid"]
            choices.append(
                VolumeChoice(namespace="default", claim=name, claim_uid=uid, volume=chosen)
            )
        tasks.append(asyncio.create_task(bind_volumes(client, "a", choices, {HOST: "a"}, seconds)))
        return tasks[-1]

    async with KubeClient.from_kubeconfig(control_plane.kubeconfig) as client:
        yield start
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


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
    await binding


async def test_a_volume_that_another_claim_took_is_left_alone_and_the_rest_undone(api, bind):
    theirs = {"namespace": "default", "name": "theirs"}
    await api.create_all([volume("free"), volume("taken", claimRef=theirs)])
    with pytest.raises(VolumeBindingError, match="taken went to claim default/theirs"):
        await (await bind(first="free", second="", third="taken"))
    assert await holder(api, "taken") == "theirs"
    assert await holder(api, "free") is None
    assert await selected(api, "second") is None


async def test_a_driver_that_gives_up_fails_the_binding(api, bind):
    binding = await bind(data="")
    await eventually(lambda: selected(api, "data"))
    await api.patch(CLAIM, "data", {"metadata": {"annotations": {SELECTED_NODE: None}}})
    with pytest.raises(VolumeBindingError, match="provisioning failed for claim default/data"):
        await binding


async def test_a_claim_that_is_not_bound_in_time_is_released_from_the_node(api, bind):
    with pytest.raises(VolumeBindingError, match=r"default/data was not bound within 0\.5 s"):
        await (await bind(seconds=0.5, data=""))
    assert await selected(api, "data") is None


async def test_a_volume_that_the_controller_has_bound_is_not_taken_back(api, bind):
    await api.create(volume("disk"))
    binding = await bind(data="disk", logs="")
    await eventually(lambda: selected(api, "logs"))
    await api.patch(VOLUME, "disk", {"status": {"phase": "Bound"}}, subresource="status")
    await api.patch(CLAIM, "logs", {"metadata": {"annotations": {SELECTED_NODE: "b"}}})
    with pytest.raises(VolumeBindingError, match="being provisioned for node b"):
        await binding
    assert await holder(api, "disk") == "data"
    assert await selected(api, "logs") == "b"


async def test_a_volume_provisioned_out_of_the_nodes_reach_fails_the_binding(api, bind):
    await api.create(volume("made", host="b"))
    binding = await bind(data="")
    await complete(api, "data", "made")
    with pytest.raises(VolumeBindingError, match="made is out of reach of a"):
        await binding
