import asyncio

import pytest

from moorage_cli.cluster.objects import pod
from moorage_shim.kube import pool
from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.errors import UnreachableError
from moorage_shim.kube.meta import Object
from moorage_shim.kube.objects import NAMESPACES, PODS
from tests.shim.kube.test_credentials import edited, reads
from tests.support.waiting import eventually


@pytest.fixture
async def relayed(control_plane, relay):
    path = edited(control_plane, proxy_url=f"http://{relay.address}")
    async with KubeClient.from_kubeconfig(path) as client:
        yield client


async def test_requests_in_a_row_share_one_connection(relayed, relay):
    for _ in range(3):
        assert await reads(relayed)
    assert relay.connections == 1


async def test_a_burst_opens_few_connections_at_once_and_may_be_cancelled(api, relayed, relay):
    relay.is_passing.clear()
    requests = [asyncio.create_task(reads(relayed)) for _ in range(20)]
    await eventually(lambda: relay.connections)
    await api.create(pod("meanwhile"))
    assert relay.connections == pool.HANDSHAKES
    for each in requests[:10]:
        each.cancel()
    relay.is_passing.set()
    assert all(await asyncio.gather(*requests[10:]))


async def test_a_request_that_waits_to_connect_takes_a_connection_that_comes_free(relayed, relay):
    assert await reads(relayed)
    relay.is_passing.clear()
    assert all(await asyncio.gather(*(reads(relayed) for _ in range(20))))
    assert relay.connections == 1 + pool.HANDSHAKES
    relay.is_passing.set()


async def test_all_that_wait_to_connect_give_up_in_time(relayed, relay, monkeypatch):
    relay.is_passing.clear()
    with monkeypatch.context() as patched:
        patched.setattr(pool, "CONNECT_SECONDS", 0.2)
        requests = (relayed.request("GET", "/version") for _ in range(20))
        errors = await asyncio.gather(*requests, return_exceptions=True)
        await asyncio.sleep(0.3)  # the handshakes outlive them, and would fail the next request
    assert {type(each) for each in errors} == {UnreachableError}
    relay.is_passing.set()
    assert await reads(relayed)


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
