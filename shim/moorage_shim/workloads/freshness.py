"""Checks the watches against the API server, where being behind would do harm.

The last leader's writes can outrun a watch, and so can a write whose reply was lost.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress

import anyio

from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.errors import NotFoundError
from moorage_shim.kube.meta import Kind, Object
from moorage_shim.kube.watch import identify, pages
from moorage_shim.workloads.api.names import WORKLOADS
from moorage_shim.workloads.api.workload import Workload

POLL_SECONDS = 0.1
#: An unreadable Workload never arrives, so the wait for one has to end.
CATCH_UP_SECONDS = 10.0


async def is_current(client: KubeClient, kind: Kind, key: str, seen: Object | None) -> bool:
    namespace, _, name = key.partition("/")
    versions = await _versions(
        client, kind.path(namespace), {"fieldSelector": f"metadata.name={name}"}
    )
    return versions.get(key) == _version(seen)


async def catch_up(client: KubeClient, watched: Mapping[str, Workload]) -> None:
    """Return once each Workload has been seen at a version that was the latest since the call."""
    behind: set[str] | None = None
    with suppress(NotFoundError):
        while True:
            versions = await _versions(client, WORKLOADS.path(), {})
            if behind is None:
                behind, deadline = set(versions), anyio.current_time() + CATCH_UP_SECONDS
            behind = {
                k for k in behind & versions.keys() if versions[k] != _version(watched.get(k))
            }
            if not behind or anyio.current_time() > deadline:
                return
            await anyio.sleep(POLL_SECONDS)


async def until(is_seen: Callable[[], bool]) -> None:
    with anyio.move_on_after(CATCH_UP_SECONDS):
        while not is_seen():
            await anyio.sleep(POLL_SECONDS / 10)


async def _versions(client: KubeClient, path: str, query: dict[str, str]) -> dict[str, str]:
    listing = pages(client, path, query)
    return dict([identify(item) async for page in listing for item in page.items or ()])


def _version(item: Object | None) -> str | None:
    return item.metadata.resource_version if item else None
