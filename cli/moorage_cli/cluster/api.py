"""A small Kubernetes client over plain dictionaries, for driving a throwaway cluster.

It shares no code with the shim's client, so that a test's view of the cluster is independent
of the program under test.
"""

import ssl
from collections.abc import AsyncIterator, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import aiohttp
import anyio
import msgspec

from moorage_api.errors import MoorageError

Object = dict[str, Any]
BOUND = "spec.nodeName!="  # A field selector for pods.
_CONCURRENT_WRITES = 16


class ApiError(MoorageError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"the API server answered {status}: {message}")
        self.status = status


@dataclass(frozen=True)
class Kind:
    api_version: str
    name: str
    plural: str
    namespaced: bool
    verbs: tuple[str, ...]

    def path(self, namespace: str | None = None, name: str = "") -> str:
        scope = f"/namespaces/{namespace}" if self.namespaced and namespace else ""
        return f"{_prefix(self.api_version)}{scope}/{self.plural}/{name}".rstrip("/")


def _prefix(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"


class Api:
    """Kinds are named as in manifests ("Pod"), or with a version ("batch/v1/Job")."""

    def __init__(self, url: str, token: str, ca_file: Path) -> None:
        self._url = url
        self._token = token
        self._tls = ssl.create_default_context(cafile=ca_file)
        self._kinds: dict[str, Kind] = {}

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(
            self._url,
            headers={"Authorization": f"Bearer {self._token}"},
            connector=aiohttp.TCPConnector(ssl=self._tls),
            timeout=aiohttp.ClientTimeout(total=None),
            read_bufsize=2**22,  # A watch event is one line.
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        params: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Object:
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Content-Type": content_type, **(headers or {})}
        call = self._session.request(method, path, json=body, params=params, headers=headers)
        async with call as response:
            await _raise_for_status(response)
            result: Object = await response.json()
            return result

    async def create(self, manifest: Object, *, user: str = "") -> Object:
        """Create it, in `default` if it names no namespace, and as `user` if one is given."""
        kind = await self.kind(f"{manifest['apiVersion']}/{manifest['kind']}")
        path = kind.path(manifest["metadata"].get("namespace", "default"))
        headers = {"Impersonate-User": user} if user else None
        return await self.request("POST", path, manifest, headers=headers)

    async def create_all(self, manifests: Iterable[Object]) -> None:
        """Create them concurrently, so in no particular order."""
        remaining = iter(manifests)

        async def create_remaining() -> None:
            for manifest in remaining:
                await self.create(manifest)

        async with anyio.create_task_group() as writers:
            for _ in range(_CONCURRENT_WRITES):
                writers.start_soon(create_remaining)

    async def get(self, kind: str, name: str, namespace: str = "default") -> Object | None:
        """The object, or None if there is none."""
        try:
            return await self.request("GET", (await self.kind(kind)).path(namespace, name))
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def list_all(self, kind: str, namespace: str | None = None, **query: str) -> list[Object]:
        path = (await self.kind(kind)).path(namespace)
        items: list[Object] = (await self.request("GET", path, params=query))["items"]
        return items

    async def patch(
        self, kind: str, name: str, patch: Object, namespace: str = "default", subresource: str = ""
    ) -> Object:
        """Apply a JSON merge patch."""
        path = f"{(await self.kind(kind)).path(namespace, name)}/{subresource}".rstrip("/")
        return await self.request("PATCH", path, patch)

    async def delete(
        self, kind: str, name: str, namespace: str = "default", *, grace: int | None = 0
    ) -> None:
        """Delete at once; with `grace=None`, a bound pod terminates until a kubelet removes it."""
        options = {"gracePeriodSeconds": grace, "propagationPolicy": "Background"}
        await self.request("DELETE", (await self.kind(kind)).path(namespace, name), options)

    async def watch(self, kind: str, **query: str) -> AsyncIterator[tuple[str, Object]]:
        """Yield ("ADDED", object) for all that exist, then each change, until the server ends."""
        path = (await self.kind(kind)).path()
        async with self._session.get(path, params={"watch": "1", **query}) as response:
            await _raise_for_status(response)
            async for line in response.content:
                event = msgspec.json.decode(line)
                if event["type"] == "ERROR":
                    return
                yield event["type"], event["object"]

    async def placements(self) -> dict[str, str]:
        """The node of each bound pod, by the pod's name."""
        pods = await self.list_all("Pod", fieldSelector=BOUND)
        return {pod["metadata"]["name"]: pod["spec"]["nodeName"] for pod in pods}

    async def kind(self, name: str) -> Kind:
        if name not in self._kinds:
            api_version = name.rpartition("/")[0] or "v1"
            self._remember(await self.kinds_of(api_version))
        if name not in self._kinds and "/" not in name:
            self._remember(await self.kinds())
        if name not in self._kinds:
            raise MoorageError(f"the API server has no kind {name}")
        return self._kinds[name]

    async def kinds(self) -> list[Kind]:
        """Every kind that the server has, in the most preferred version that has it."""
        groups = (await self.request("GET", "/apis"))["groups"]
        found: dict[tuple[str, str], Kind] = {}
        for version in ("v1", *(v["groupVersion"] for group in groups for v in group["versions"])):
            for kind in await self.kinds_of(version):
                found.setdefault((version.partition("/")[0], kind.name), kind)
        return list(found.values())

    async def kinds_of(self, api_version: str) -> list[Kind]:
        try:
            resources = (await self.request("GET", _prefix(api_version)))["resources"]
        except ApiError as error:
            if error.status == 404:  # Its CRD is being added or removed.
                return []
            raise
        return [
            Kind(api_version, item["kind"], item["name"], item["namespaced"], tuple(item["verbs"]))
            for item in resources
            if "/" not in item["name"]
        ]

    def _remember(self, kinds: list[Kind]) -> None:
        for kind in kinds:
            self._kinds[f"{kind.api_version}/{kind.name}"] = kind
            self._kinds.setdefault(kind.name, kind)


async def _raise_for_status(response: aiohttp.ClientResponse) -> None:
    if response.ok:
        return
    is_status = response.content_type == "application/json"
    message = (await response.json()).get("message", "") if is_status else await response.text()
    raise ApiError(response.status, message)
