"""The HTTP listener of the core, the shim and the webhook, which any pod can reach.

Limits are kept on connections, not on handlers, so they also hold for a request whose headers never
end. At a limit the worst offender is dropped and the newcomer is served: if newcomers were turned
away, a few stalled uploads would lock out probes and admission reviews.
"""

import asyncio
import os
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import cast

import anyio
from aiohttp import web
from aiohttp.typedefs import Handler

from moorage_api.address import Address
from moorage_api.errors import MoorageError

MAX_CONNECTIONS = 1024
MAX_HELD_BYTES = 32 << 20
"""Of all requests together, from a request's first byte until it is answered."""
REQUEST_SECONDS = 30.0
"""For a request to arrive and, if it has a body, to be answered. No webhook is given longer."""
IDLE_SECONDS = 120.0
"""Longer than the 90 s for which the API server keeps a connection, so that it closes first."""


@asynccontextmanager
async def serve_http(
    app: web.Application,
    address: Address,
    tls: ssl.SSLContext | None = None,
    shutdown_seconds: float = 0.1,
) -> AsyncIterator[Address]:
    """Listens inside the block, which is given the address with the port that was chosen."""
    app.middlewares.insert(0, _release_when_answered)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=shutdown_seconds)
    await runner.setup()
    try:
        manager, connections = cast(web.Server, runner.server), _Connections()
        listener = _listen(address)
        server = await asyncio.get_running_loop().create_server(
            lambda: _Connection(manager, connections),
            sock=listener,
            backlog=MAX_CONNECTIONS,
            ssl=tls,
            ssl_handshake_timeout=REQUEST_SECONDS if tls else None,
        )
        try:
            yield address._replace(port=listener.getsockname()[1])
        finally:
            server.close()
    finally:
        with anyio.CancelScope(shield=True):
            await runner.cleanup()


def _listen(address: Address) -> socket.socket:
    """`[::]` is every address of either family, as it is to gRPC and to Kubernetes' own servers."""
    both = address.host == "::" and socket.has_dualstack_ipv6()
    host = "0.0.0.0" if address.host == "::" and not both else address.host
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, address.port), family=family, dualstack_ipv6=both)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise MoorageError(f"cannot serve HTTP on {address}: {cause}") from None


class _Connections:
    """The bytes that each connection holds. The one that has been silent for longest is first."""

    def __init__(self) -> None:
        self._held: dict[_Connection, int] = {}
        self._total = 0

    def heard(self, connection: "_Connection", size: int) -> None:
        self._held[connection] = self._held.pop(connection, 0) + size
        self._total += size
        if len(self._held) > MAX_CONNECTIONS:
            next(iter(self._held)).drop()
        while self._total > MAX_HELD_BYTES:
            max(self._held, key=self._held.__getitem__).drop()

    def release(self, connection: "_Connection") -> None:
        if connection in self._held:
            self._total -= self._held[connection]
            self._held[connection] = 0

    def forget(self, connection: "_Connection") -> None:
        self._total -= self._held.pop(connection, 0)


class _Connection(web.RequestHandler):
    def __init__(self, manager: web.Server, connections: _Connections) -> None:
        loop = asyncio.get_running_loop()
        super().__init__(manager, loop=loop, keepalive_timeout=IDLE_SECONDS, access_log=None)  # type: ignore[arg-type]
        self._connections = connections
        self._deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._connections.heard(self, 0)

    def data_received(self, data: bytes) -> None:
        if self._deadline is None:
            self._deadline = asyncio.get_running_loop().call_later(REQUEST_SECONDS, self.drop)
        super().data_received(data)
        self._connections.heard(self, len(data))

    def connection_lost(self, exc: BaseException | None) -> None:
        self.release()
        self._connections.forget(self)
        super().connection_lost(exc)

    def release(self) -> None:
        """What has come so far is no longer held."""
        self._connections.release(self)
        if self._deadline is not None:
            self._deadline.cancel()
            self._deadline = None

    def drop(self) -> None:
        self._connections.forget(self)
        if self.transport is not None:
            self.transport.abort()


@web.middleware
async def _release_when_answered(request: web.Request, handler: Handler) -> web.StreamResponse:
    connection = cast(_Connection, request.protocol)
    if not request.body_exists:
        connection.release()  # It holds next to nothing, and its answer may be an endless stream.
        return await handler(request)
    try:
        return await handler(request)
    finally:
        connection.release()
