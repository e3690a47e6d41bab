"""Passes raw connections on to one API server: directly, or as an HTTP or SOCKS proxy."""

import asyncio
import contextlib

import pytest


class Relay:
    def __init__(self, port):
        self._upstream_port = port
        self._tasks = set()
        self._generation = 0
        self.connections = 0
        self.is_passing = asyncio.Event()
        self.is_passing.set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks)

    def forget_connections(self):
        """As a firewall does: those that are open stay open, and carry nothing more."""
        self._generation += 1

    async def _serve(self, reader, writer):
        self._tasks.add(asyncio.current_task())
        self.connections += 1
        born = self._generation

        async def pump(source, sink):
            while data := await source.read(1 << 16):
                if born == self._generation:
                    sink.write(data)
            if born == self._generation:
                sink.close()

        replies, requests = await asyncio.open_connection("127.0.0.1", self._upstream_port)
        with contextlib.suppress(OSError, EOFError, asyncio.CancelledError):
            await self.is_passing.wait()
            requests.write(await _handshake(reader, writer))
            await asyncio.gather(pump(reader, requests), pump(replies, writer))
        requests.close()
        writer.close()


async def _handshake(reader, writer):
    """Agree to whatever a proxy is asked. Returns what was read and belongs to the server."""
    first = await reader.readexactly(1)
    if first == b"C":
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
    elif first == b"\x05":
        await reader.read(256)
        writer.write(b"\x05\x00")
        await reader.read(512)
        writer.write(b"\x05\x00\x00\x01" + bytes(6))
    else:
        return first
    return b""


@pytest.fixture
async def relay(shared_control_plane):
    async with Relay(shared_control_plane.port) as running:
        yield running
