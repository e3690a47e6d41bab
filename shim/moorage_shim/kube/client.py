"""Requests to the API server, on kept-alive connections."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, TypeVar

import aiohttp
import anyio
import msgspec
from aiohttp.connector import Connection
from aiohttp_socks import ProxyConnectionError, ProxyConnector, ProxyError, ProxyTimeoutError
from yarl import URL

from moorage_shim.backoff import Backoff
from moorage_shim.kube.credentials import Credentials
from moorage_shim.kube.decoding import decoder
from moorage_shim.kube.errors import KubeError, UnreachableError, api_error
from moorage_shim.kube.gate import WriteGate
from moorage_shim.kube.kubeconfig import Config, load_config

T = TypeVar("T")
Query = Mapping[str, str]

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
JSON_PATCH = "application/json-patch+json"
APPLY_PATCH = "application/apply-patch+yaml"

ATTEMPTS = 6
FIRST_RETRY_SECONDS = 0.2
MAX_RETRY_SECONDS = 10.0
CONNECT_SECONDS = 10.0
# The API server itself gives a request up after 60 s, and says so.
REQUEST_SECONDS = 65.0
# Shorter than any wait for an answer. So by the time that one connection is found to have died
# silently, no idle one that died with it is left to be tried next.
IDLE_SECONDS = 15.0
_NO_ANSWER = (aiohttp.ClientError, OSError, ProxyError, ProxyConnectionError, ProxyTimeoutError)
_encode = msgspec.json.Encoder().encode


class KubeClient:
    """One API server. Failures are raised as the `KubeError`s of `kube.errors`.

    Use it as an async context manager. Every method but `get` and `stream` passes `gate`.
    """

    def __init__(self, config: Config, gate: WriteGate | None = None) -> None:
        self.config = config
        self.gate = gate or WriteGate()
        self.server = config.cluster.server.rstrip("/")
        #: For messages: the address without any password.
        self.server_name = str(URL(self.server).with_user(None))
        self._credentials = Credentials(config)
        self._limits = _timeout(total=REQUEST_SECONDS)

    @classmethod
    def from_kubeconfig(cls, path: Path | None, gate: WriteGate | None = None) -> "KubeClient":
        return cls(load_config(path), gate)

    async def __aenter__(self) -> "KubeClient":
        gate = self.gate

        class GatedRequest(aiohttp.ClientRequest):
            async def send(self, conn: Connection) -> aiohttp.ClientResponse:
                # Here, not earlier: connecting or waiting out a 429 can outlast the lease.
                if self.method != "GET":
                    gate.check()
                return await super().send(conn)

        # Callers bound their own concurrency; a limit here would queue binds behind watches.
        pool: dict[str, Any] = {
            "ssl": self._credentials.tls,
            "limit": 0,
            "keepalive_timeout": IDLE_SECONDS,
        }
        proxy = self.config.cluster.proxy_url
        socks = proxy.startswith("socks5")
        common = {"User-Agent": "moorage", "Accept": JSON, "Accept-Encoding": "identity"}
        self._session = aiohttp.ClientSession(
            connector=ProxyConnector.from_url(proxy, **pool)
            if socks
            else aiohttp.TCPConnector(**pool),
            proxy=proxy if proxy and not socks else None,
            cookie_jar=aiohttp.DummyCookieJar(),
            request_class=GatedRequest,
            headers=[*common.items(), *self._credentials.impersonation],
            read_bufsize=1 << 18,
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        with anyio.CancelScope(shield=True):
            await self._session.close()

    async def get(self, path: str, shape: type[T], query: Query | None = None) -> T:
        try:
            return decoder(shape)(await self.request("GET", path, query=query))
        except msgspec.DecodeError as error:
            raise KubeError(f"cannot read the answer for {path}: {error}") from None

    async def create(self, path: str, body: object) -> bytes:
        return await self.request("POST", path, body)

    async def replace(self, path: str, body: object) -> bytes:
        return await self.request("PUT", path, body)

    async def patch(self, path: str, body: object, kind: str = MERGE_PATCH) -> bytes:
        return await self.request("PATCH", path, body, content_type=kind)

    async def apply(self, path: str, body: object) -> bytes:
        """Create or update an object of Moorage's own. Unlike a POST, RBAC can limit it by name."""
        query = {"fieldManager": "moorage", "force": "true"}
        return await self.request("PATCH", path, body, query=query, content_type=APPLY_PATCH)

    async def delete(self, path: str, uid: str = "", **options: object) -> bytes:
        """Delete an object; with `uid`, never a newer one of the same name."""
        if uid:
            options["preconditions"] = {"uid": uid}
        return await self.request("DELETE", path, options)

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Query | None = None,
        content_type: str = JSON,
        accept: str = JSON,
    ) -> bytes:
        """Send `body` as JSON, unless it is bytes, and return the reply's bytes."""
        if method != "GET":
            self.gate.check()
        data = body if body is None or isinstance(body, bytes) else _encode(body)
        types = {"Content-Type": content_type, "Accept": accept}
        try:
            reply = await self._send(method, path, data, query, types, self._limits)
            try:
                return await reply.read()
            finally:
                reply.release()
        except _NO_ANSWER as error:
            raise self._unreachable(error) from None

    @asynccontextmanager
    async def stream(
        self, path: str, query: Query, seconds: float
    ) -> AsyncIterator[aiohttp.StreamReader]:
        """A long GET, given up as dead once nothing has come for `seconds`."""
        timeout = _timeout(sock_read=seconds)
        try:
            async with await self._send(
                "GET", path, None, query, {"Content-Type": JSON}, timeout
            ) as reply:
                yield reply.content
        except _NO_ANSWER as error:
            raise self._unreachable(error) from None

    async def _send(
        self,
        method: str,
        path: str,
        data: bytes | None,
        query: Query | None,
        types: Mapping[str, str],
        limits: aiohttp.ClientTimeout,
    ) -> aiohttp.ClientResponse:
        """Retry only what the server certainly did not act on: a 429, and a first 401."""
        url = URL(self.server + path, encoded=True)
        attempt, backoff = 0, Backoff(FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS)
        while True:
            attempt += 1
            headers = dict(types)
            if authorization := await self._credentials.authorization():
                headers["Authorization"] = authorization
            reply = await self._session.request(
                method,
                url,
                params=query,
                data=data,
                headers=headers,
                timeout=limits,
                allow_redirects=False,
                server_hostname=self.config.cluster.tls_server_name or None,
            )
            if reply.status < 300:
                return reply
            async with reply:
                error = api_error(await reply.read(), reply.status)
            if reply.status == 429 and attempt < ATTEMPTS:
                asked = reply.headers.get("Retry-After", "")
                seconds = float(asked) if asked.isdecimal() else backoff.pause()
                await anyio.sleep(min(seconds, MAX_RETRY_SECONDS))
            elif reply.status == 401 and attempt == 1:
                self._credentials.refused(authorization)
            else:
                raise error

    def _unreachable(self, error: Exception) -> UnreachableError:
        # Some of aiohttp's errors carry the request's headers, so none is quoted whole.
        inner = getattr(error, "certificate_error", None) or getattr(error, "os_error", error)
        cause = getattr(inner, "strerror", None) or type(inner).__name__
        if isinstance(error, aiohttp.ClientHttpProxyError):
            cause = f"HTTP {error.status}"
        way = " through its proxy-url" if self.config.cluster.proxy_url else ""
        return UnreachableError(f"cannot reach the API server at {self.server_name}{way}: {cause}")


def _timeout(total: float | None = None, sock_read: float | None = None) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(
        total=total, connect=CONNECT_SECONDS, sock_connect=CONNECT_SECONDS, sock_read=sock_read
    )
