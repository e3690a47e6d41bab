import asyncio

import pytest

from moorage_cli.cluster.objects import pod
from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.meta import Object
from moorage_shim.kube.objects import NAMESPACES, PODS
from tests.shim.kube.test_credentials import edited, reads


@pytest.fixture
async def relayed(control_plane, relay):
    path = edited(control_plane, proxy_url=f"http://{relay.address}")
    async with KubeClient.from_kubeconfig(path) as client:
        yield client


async def test_requests_in_a_row_share_one_connection(relayed, relay):
    for _ in range(3):
        assert await reads(relayed)
    assert relay.connections == 1


async def test_a_connection_whose_reply_was_left_unread_is_not_used_again(api, relayed, relay):
    await api.create(pod("first"))
    async with relayed.stream(PODS.path(), {"watch": "1", "resourceVersion": "0"}, 10) as body:
        assert b"ADDED" in await body.readany()
    await api.create(pod("news"))
    async with asyncio.timeout(10):
        assert await reads(relayed)
    assert relay.connections == 2


async def test_a_name_cannot_add_a_header(relayed):
    with pytest.raises(ValueError, match="header"):
        await relayed.get(NAMESPACES.path("", "default HTTP/1.1\r\nImpersonate-User: x"), Object)
    assert await reads(relayed)
