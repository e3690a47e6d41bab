"""Kept-alive connections to the API server, and one exchange on them.

aiohttp connects, tunnels and parses. Its `ClientSession` is left out: cookies, redirects and the
rest are not needed here, and took a third of the shim's CPU in a burst of binds.
"""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import aiohttp
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, StreamWriter
from aiohttp.streams import EofStream
from yarl import URL

from moorage_shim.kube.credentials import Credentials
from moorage_shim.kube.kubeconfig import Config

CONNECT_SECONDS = 10.0
# Shorter than any wait for an answer. So by the time that one connection is found to have died
# silently, no idle one that died with it is left to be tried next.
IDLE_SECONDS = 15.0


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: aiohttp.StreamReader
    #: For `release`.
    connection: Connection


class Connections:
    def __init__(self, config: Config, credentials: Credentials) -> None:
        url, proxy = URL(config.cluster.server), config.cluster.proxy_url
        socks = proxy.startswith("socks5")
        #: What a request raises if it gets no answer.
        self.failures: tuple[type[Exception], ...]
        self.failures = aiohttp.ClientError, HttpProcessingError, EofStream, OSError
        # Callers bound their own concurrency; a limit here would queue binds behind watches.
        options: dict[str, Any] = {"ssl": credentials.tls, "limit": 0}
        if socks:
            from aiohttp_socks import (
                ProxyConnectionError,
                ProxyConnector,
                ProxyError,
                ProxyTimeoutError,
            )

            self.failures += ProxyError, ProxyConnectionError, ProxyTimeoutError
        self._connector = (
            ProxyConnector.from_url(proxy, **options) if socks else aiohttp.TCPConnector(**options)
        )
        #: Each with the time at which it expires. The last one used is used next: a connection
        #: keeps the buffers of its largest reply, so a list's pages must not make the rounds.
        self._idle: list[tuple[Connection, float]] = []
        self._loop = asyncio.get_running_loop()
        self._limits = aiohttp.ClientTimeout(connect=CONNECT_SECONDS, sock_connect=CONNECT_SECONDS)
        #: Where every request goes, and the headers that all of them have.
        self._origin = origin = aiohttp.ClientRequest(
            "GET",
            url,
            headers={"User-Agent": "moorage", "Accept-Encoding": "identity"},
            loop=self._loop,
            proxy=URL(proxy) if proxy and not socks else None,
            server_hostname=config.cluster.tls_server_name or None,
        )
        origin.headers.extend(credentials.impersonation)
        is_tunnelled = origin.is_ssl() or not origin.proxy
        self._prefix = (url.raw_path if is_tunnelled else str(origin.url)).rstrip("/")

    async def close(self) -> None:
        while self._idle:
            self._idle.pop()[0].close()
        await self._connector.close()

    def release(self, reply: Reply) -> None:
        protocol = reply.connection.protocol
        if protocol is None or protocol.should_close or self._connector.closed:
            reply.connection.close()
        else:
            self._idle.append((reply.connection, self._loop.time() + IDLE_SECONDS))

    async def send(
        self,
        method: str,
        target: str,
        headers: Mapping[str, str],
        body: bytes,
        *,
        check: Callable[[], None] | None,
        silence: float | None,
    ) -> Reply:
        """`check` may stop it at the last moment. It fails if nothing comes for `silence` s."""
        connection = self._reuse() or await self._connector.connect(self._origin, [], self._limits)
        try:
            protocol, sent = connection.protocol, self._origin.headers.copy()
            assert protocol is not None
            sent.update(headers)
            protocol.set_response_params(
                read_until_eof=True, read_timeout=silence, read_bufsize=1 << 18
            )
            protocol.start_timeout()
            if check:
                check()
            writer = StreamWriter(protocol, self._loop)
            await writer.write_headers(f"{method} {self._prefix}{target} HTTP/1.1", sent)
            await writer.write(body, drain=False)
            message, content = await protocol.read()
        except BaseException:
            connection.close()
            raise
        return Reply(message.code, message.headers, content, connection)

    def _reuse(self) -> Connection | None:
        while self._idle:
            connection, expiry = self._idle.pop()
            if not connection.closed and self._loop.time() < expiry:
                return connection
            connection.close()
        return None
