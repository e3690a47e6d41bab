"""The way to the API server, and one exchange on a connection.

aiohttp connects, tunnels and parses. Its `ClientSession` is left out: cookies, redirects and the
rest are not needed here, and took a third of the shim's CPU in a burst of binds.
"""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import aiohttp
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, StreamWriter
from aiohttp.streams import EofStream
from yarl import URL

from moorage_shim.kube.credentials import Credentials
from moorage_shim.kube.kubeconfig import Config
from moorage_shim.kube.pool import Pool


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
        self._loop = asyncio.get_running_loop()
        #: Where every request goes, and the headers that all of them have.
        self._origin = origin = aiohttp.ClientRequest(
            "GET",
            url,
            headers={"User-Agent": "moorage", "Accept-Encoding": "identity"},
            loop=self._loop,
            proxy=URL(proxy) if proxy and not socks else None,
            server_hostname=config.cluster.tls_server_name or None,
        )
        self._pool = Pool(partial(self._connector.connect, origin, [], aiohttp.ClientTimeout()))
        origin.headers.extend(credentials.impersonation)
        is_tunnelled = origin.is_ssl() or not origin.proxy
        self._prefix = (url.raw_path if is_tunnelled else str(origin.url)).rstrip("/")

    async def close(self) -> None:
        await self._pool.close()
        await self._connector.close()

    def release(self, reply: Reply) -> None:
        protocol = reply.connection.protocol
        if protocol is None or protocol.should_close or self._connector.closed:
            reply.connection.close()
        else:
            self._pool.put(reply.connection)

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
        connection = await self._pool.take()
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
