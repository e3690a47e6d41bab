"""Requests to the API server."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlencode

import aiohttp
import anyio
import msgspec
from yarl import URL

from moorage_shim.backoff import Backoff
from moorage_shim.kube.connections import Connections, Reply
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
# The API server itself gives a request up after 60 s, and says so.
REQUEST_SECONDS = 65.0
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

    @classmethod
    def from_kubeconfig(cls, path: Path | None, gate: WriteGate | None = None) -> "KubeClient":
        return cls(load_config(path), gate)

    async def __aenter__(self) -> "KubeClient":
        self._connections = Connections(self.config, self._credentials)
        return self

    async def __aexit__(self, *_: object) -> None:
        with anyio.CancelScope(shield=True):
            await self._connections.close()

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
        data = b"" if body is None else body if isinstance(body, bytes) else _encode(body)
        headers = {"Content-Type": content_type, "Content-Length": str(len(data)), "Accept": accept}
        try:
            reply = await self._send(method, path, query, headers, data, REQUEST_SECONDS)
            return await self._read(reply)
        except self._connections.failures as error:
            raise self._unreachable(error) from None

    @asynccontextmanager
    async def stream(
        self, path: str, query: Query, seconds: float
    ) -> AsyncIterator[aiohttp.StreamReader]:
        """A long GET, given up as dead once nothing has come for `seconds`."""
        try:
            reply = await self._send("GET", path, query, {"Accept": JSON}, b"", seconds)
            try:
                yield reply.body
            finally:
                self._connections.release(reply)
        except self._connections.failures as error:
            raise self._unreachable(error) from None

    async def _send(
        self,
        method: str,
        path: str,
        query: Query | None,
        headers: dict[str, str],
        data: bytes,
        seconds: float,
    ) -> Reply:
        """Retry only what the server certainly did not act on: a 429, and a first 401."""
        target = f"{path}?{urlencode(query)}" if query else path
        # Again at the last moment: connecting, or waiting out a 429, can outlast the lease.
        check = None if method == "GET" else self.gate.check
        attempt, backoff = 0, Backoff(FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS)
        while True:
            attempt += 1
            if authorization := await self._credentials.authorization():
                headers["Authorization"] = authorization
            reply = await self._connections.send(
                method, target, headers, data, check=check, silence=seconds
            )
            if reply.status < 300:
                return reply
            error = api_error(await self._read(reply), reply.status)
            if reply.status == 429 and attempt < ATTEMPTS:
                asked = reply.headers.get("Retry-After", "")
                pause = float(asked) if asked.isdecimal() else backoff.pause()
                await anyio.sleep(min(pause, MAX_RETRY_SECONDS))
            elif reply.status == 401 and attempt == 1:
                self._credentials.refused(authorization)
            else:
                raise error

    async def _read(self, reply: Reply) -> bytes:
        try:
            return await reply.body.read()
        finally:
            self._connections.release(reply)

    def _unreachable(self, error: Exception) -> UnreachableError:
        # Some of aiohttp's errors carry the request's headers, so none is quoted whole.
        inner = getattr(error, "certificate_error", None) or getattr(error, "os_error", error)
        cause = getattr(inner, "strerror", None) or type(inner).__name__
        if isinstance(error, aiohttp.ClientHttpProxyError):
            cause = f"HTTP {error.status}"
        way = " through its proxy-url" if self.config.cluster.proxy_url else ""
        return UnreachableError(f"cannot reach the API server at {self.server_name}{way}: {cause}")
