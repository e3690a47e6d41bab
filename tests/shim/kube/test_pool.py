import asyncio

import pytest

from moorage_shim.kube import pool
from moorage_shim.kube.pool import HANDSHAKES, Pool


class Connection:
    closed = False

    def close(self):
        self.closed = True


class Server:
    """Each handshake ends when the test says so."""

    def __init__(self):
        self.handshakes = []

    async def connect(self):
        self.handshakes.append(asyncio.get_running_loop().create_future())
        return await self.handshakes[-1]


async def settle():
    for _ in range(10):
        await asyncio.sleep(0)


async def asking(count):
    server = Server()
    connections = Pool(server.connect)
    requests = [asyncio.create_task(connections.take()) for _ in range(count)]
    await settle()
    return server, connections, requests


async def test_a_burst_begins_few_handshakes_and_takes_used_connections_in_turn(monkeypatch):
    monkeypatch.setattr(pool, "CLOSE_SECONDS", 0)
    server, connections, requests = await asking(3 * HANDSHAKES)
    used = Connection()
    for request in requests:
        connections.put(used)
        assert await request is used
    assert len(server.handshakes) == HANDSHAKES
    await connections.close()


async def test_watches_that_keep_their_connections_all_get_one():
    server, _, requests = await asking(3 * HANDSHAKES)
    for number, request in enumerate(requests):
        server.handshakes[number].set_result(opened := Connection())
        assert await request is opened
    assert len(server.handshakes) == len(requests)


async def test_every_request_hears_that_the_server_cannot_be_reached():
    async def refuse():
        raise ConnectionRefusedError

    connections = Pool(refuse)
    requests = (connections.take() for _ in range(3 * HANDSHAKES))
    errors = await asyncio.gather(*requests, return_exceptions=True)
    assert {type(error) for error in errors} == {ConnectionRefusedError}


async def test_a_request_that_waits_for_its_turn_is_given_up_in_time(monkeypatch):
    monkeypatch.setattr(pool, "CONNECT_SECONDS", 0.01)
    _, connections, requests = await asking(3 * HANDSHAKES)
    for request in requests:
        with pytest.raises(TimeoutError):
            await request
    await connections.close()


async def test_a_handshake_outlives_its_request_and_a_shutdown_waits_for_it(monkeypatch):
    monkeypatch.setattr(pool, "CLOSE_SECONDS", 60)
    server, connections, [request] = await asking(1)
    request.cancel()
    closing = asyncio.create_task(connections.close())
    await settle()
    server.handshakes[0].set_result(opened := Connection())
    await closing
    assert opened.closed


async def test_a_request_that_is_cancelled_as_it_is_served_passes_its_connection_on():
    server, connections, [first, second] = await asking(2)
    first.cancel()
    connections.put(used := Connection())
    assert await second is used
    for handshake in server.handshakes:
        handshake.set_result(Connection())
    await connections.close()
