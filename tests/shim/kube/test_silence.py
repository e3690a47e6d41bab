"""Connections that die without a word. All waits are cut to a second or less."""

import asyncio
import time

import pytest

from moorage_shim import shim
from moorage_shim.kube import client, pool, watch
from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.errors import UnreachableError
from moorage_shim.kube.objects import PODS, Pod
from moorage_shim.kube.watch import Watch
from moorage_shim.settings import Settings
from tests.e2e.shim.helpers import fetch
from tests.support import bound, eventually, never, node, pod


@pytest.fixture
def hurry(monkeypatch):
    monkeypatch.setattr(watch, "WATCH_SECONDS", (1, 1))
    monkeypatch.setattr(watch, "SHORTEST_WATCH_SECONDS", 1)
    monkeypatch.setattr(watch, "OVERDUE_SECONDS", 0.5)
    monkeypatch.setattr(watch, "MAX_RETRY_SECONDS", 0.2)
    monkeypatch.setattr(client, "REQUEST_SECONDS", 1)
    monkeypatch.setattr(pool, "IDLE_SECONDS", 0.5)


def through(plane, relay):
    path = plane.write_kubeconfig("relayed", {"token": plane.token}, f"https://{relay.address}")
    return KubeClient.from_kubeconfig(path)


def test_the_real_waits_add_up_to_less_than_90_s():
    overdue = watch.OVERDUE_SECONDS
    assert pool.IDLE_SECONDS + client.REQUEST_SECONDS < 90
    assert watch.SHORTEST_WATCH_SECONDS + overdue > pool.IDLE_SECONDS
    reopened = max(watch.WATCH_SECONDS) + overdue + watch.MAX_RETRY_SECONDS
    assert reopened + watch.SHORTEST_WATCH_SECONDS < shim.BLIND_SECONDS < 90


async def test_a_watch_that_falls_silent_is_opened_again(
    control_plane, api, relay, background, hurry
):
    async with through(control_plane, relay) as kube:
        pods = Watch(kube, PODS, Pod, lambda *_: None)
        background(pods.run())
        await eventually(lambda: pods.live_since < time.monotonic())
        relay.forget_connections()
        await api.create(pod("new"))
        await eventually(lambda: pods.objects, timeout=10)


async def test_after_one_request_has_hung_no_other_dead_connection_is_tried(
    shared_control_plane, relay, hurry
):
    async with through(shared_control_plane, relay) as kube:
        await asyncio.gather(*(kube.request("GET", "/version") for _ in range(4)))
        relay.forget_connections()
        with pytest.raises(UnreachableError, match="Timeout"):
            await kube.request("GET", "/version")
        assert await kube.request("GET", "/version")


@pytest.mark.parametrize("elect", [True, False], ids=["leader", "alone"])
async def test_a_shim_that_cannot_see_pods_stops_scheduling_until_it_can(
    api, moorage, proxy, background, hurry, monkeypatch, elect
):
    monkeypatch.setattr(client, "REQUEST_SECONDS", 65)
    monkeypatch.setattr(shim, "BLIND_SECONDS", 2.5)
    await api.create(node("a"))
    core = await moorage.core()
    options = {"kubeconfig": proxy.kubeconfig, "leader_elect": elect, "lease_seconds": 3}
    background(shim.serve(Settings(core=core.grpc_address, **options)))

    async def says_ready(value):
        return f"\nmoorage_ready {value}" in (await fetch(core.http_address, "/metrics"))[1]

    async def holder():
        lease = await api.get("Lease", "moorage")
        return lease and lease["spec"].get("holderIdentity")

    async def nobody_leads():
        return not await holder()

    await eventually(lambda: says_ready(1))
    assert bool(await holder()) == elect
    silence = proxy.hold("/pods\\?.*watch=1")
    await eventually(lambda: says_ready(0), timeout=15)
    await eventually(nobody_leads, timeout=15)
    await never(holder, 0.5)
    await api.create(pod("new"))
    silence.lift()
    await bound(api, "new")
