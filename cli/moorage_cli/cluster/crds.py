"""Puts Moorage's custom resource definitions into a throwaway cluster."""

import anyio

from moorage_cli.cluster.api import Api, ApiError, Object
from moorage_shim.workloads.crds import definitions


async def install(api: Api, *others: Object) -> None:
    """Create those that are missing, and wait until the server serves them all."""
    wanted = [*definitions(), *others]
    for definition in wanted:
        try:
            await api.create(definition)
        except ApiError as error:
            if error.status != 409:
                raise
    groups = {definition["spec"]["group"] for definition in wanted}
    with anyio.fail_after(60):
        while not groups <= {kind.api_version.partition("/")[0] for kind in await api.kinds()}:
            await anyio.sleep(0.05)
        for definition in wanted:
            while not await _can_be_watched(api, definition["spec"]):
                await anyio.sleep(0.05)


async def _can_be_watched(api: Api, spec: Object) -> bool:
    """The first request for a kind starts its cache, and a watch is refused until that is full."""
    version, plural = f"{spec['group']}/{spec['versions'][-1]['name']}", spec["names"]["plural"]
    if plural not in {kind.plural for kind in await api.kinds_of(version)}:
        return False
    try:
        await api.request("GET", f"/apis/{version}/{plural}", params={"resourceVersion": "0"})
    except ApiError as error:
        if error.status != 429:
            raise
        return False
    return True
