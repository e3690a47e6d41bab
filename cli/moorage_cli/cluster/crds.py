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
    plurals = {definition["spec"]["names"]["plural"] for definition in wanted}
    with anyio.fail_after(60):
        while not plurals <= {kind.plural for kind in await api.kinds()}:
            await anyio.sleep(0.05)
        for definition in wanted:
            while not await _can_be_watched(api, definition["spec"]):
                await anyio.sleep(0.05)


async def _can_be_watched(api: Api, spec: Object) -> bool:
    """The first request for a kind starts its cache, and a watch is refused until that is full."""
    path = f"/apis/{spec['group']}/{spec['versions'][-1]['name']}/{spec['names']['plural']}"
    try:
        await api.request("GET", path, params={"resourceVersion": "0"})
    except ApiError as error:
        if error.status != 429:
            raise
        return False
    return True
