"""What stalled and hostile clients can cost a listener."""

import asyncio
import contextlib
import socket

import aiohttp
import pytest
from aiohttp import web

from moorage_api import http_server
from moorage_api.address import Address
from tests.support import eventually

UPLOAD = b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 900000\r\n\r\n"
HEADERS = b"GET / HTTP/1.1\r\nHost: x\r\nX: "


def application():
    async def size(request):
        await asyncio.sleep(float(request.query.get("sleep", 0)))
        return web.Response(text=str(len(await request.read())))

    app = web.Application()
    app.router.add_route("*", "/", size)
    return app


class Clients:
    def __init__(self, address, http):
        self.address, self.http, self.stalled = address, http, []

    async def stall(self, data):
        reader, writer = await asyncio.open_connection(*self.address)
        writer.write(data)
        self.stalled.append((reader, writer))
        await self.post(b"")  # By its answer, the server has seen the above.

    async def post(self, data):
        async with self.http.post("/", data=data) as reply:
            return int(await reply.text())

    def still_open(self):
        return [not (reader.at_eof() or reader.exception()) for reader, _ in self.stalled]


@pytest.fixture
async def clients():
    async with (
        http_server.serve_http(application(), Address("127.0.0.1", 0)) as address,
        aiohttp.ClientSession(f"http://{address}") as http,
    ):
        made = Clients(address, http)
        yield made
        for _, writer in made.stalled:
            writer.close()


@pytest.mark.parametrize("start", [UPLOAD, HEADERS], ids=["body", "headers"])
async def test_stalled_requests_share_one_budget_and_lock_nobody_out(clients, monkeypatch, start):
    monkeypatch.setattr(http_server, "MAX_HELD_BYTES", 20_000)
    for _ in range(10):
        await clients.stall(start + b"x" * 6000)
    await eventually(lambda: sum(clients.still_open()) == 3)
    for _ in range(10):  # An answered request counts no more.
        assert await clients.post(b"x" * 4000) == 4000


async def test_the_connection_silent_for_longest_makes_way(clients, monkeypatch):
    monkeypatch.setattr(http_server, "MAX_CONNECTIONS", 4)
    for _ in range(5):
        await clients.stall(b"")
    await eventually(lambda: clients.still_open() == [False, False, True, True, True])


@pytest.mark.parametrize("start", [UPLOAD, HEADERS], ids=["body", "headers"])
async def test_a_request_that_trickles_in_is_cut_off(clients, monkeypatch, start):
    monkeypatch.setattr(http_server, "REQUEST_SECONDS", 0.1)
    reader, writer = await asyncio.open_connection(*clients.address)
    writer.write(start)

    def cut_off():
        writer.write(b"x")
        return reader.at_eof() or reader.exception()

    await eventually(cut_off)
    writer.close()


async def test_a_long_answer_is_not_cut_off(clients, monkeypatch):
    monkeypatch.setattr(http_server, "REQUEST_SECONDS", 0.1)
    assert (await clients.http.get("/?sleep=0.3")).status == 200


@pytest.mark.parametrize("has_ipv6", [True, False])
async def test_the_wildcard_address_serves_every_family_that_there_is(monkeypatch, has_ipv6):
    hosts = ["127.0.0.1"]
    if not has_ipv6:
        monkeypatch.setattr(socket, "has_dualstack_ipv6", lambda: False)
    else:
        with contextlib.suppress(OSError), socket.create_server(("::1", 0), family=socket.AF_INET6):
            hosts.append("[::1]")
    async with (
        http_server.serve_http(application(), Address("::", 0)) as address,
        aiohttp.ClientSession() as http,
    ):
        for host in hosts:
            assert (await http.get(f"http://{host}:{address.port}/")).status == 200
