"""What a standby does between winning the lease and scheduling."""

import contextlib
import time

import anyio
import structlog

from moorage_shim.cluster import Cluster
from moorage_shim.devices.api import CLAIMS, ResourceClaim, decode_claim
from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.errors import KubeError
from moorage_shim.kube.meta import Meta
from moorage_shim.kube.objects import PODS
from moorage_shim.kube.watch import identify, pages

LEADER_LABEL = "moorage.io/leader"
UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
# A watch that has just been opened is still replaying what it missed.
REPLAY_SECONDS = 0.3
POLL_SECONDS = 0.02

log = structlog.get_logger()


async def catch_up(client: KubeClient, cluster: Cluster) -> None:
    """Return once the watch has shown the last leader's bindings and allocations."""
    while True:
        with contextlib.suppress(KubeError):
            unseen = await _settled_unseen(client, cluster)
            if await _knows_allocations(client, cluster):
                break
        await anyio.sleep(REPLAY_SECONDS)
    while True:
        unseen = [uid for uid in unseen if (p := cluster.pods.get(uid)) and not p.spec.node_name]
        if not unseen and time.monotonic() > cluster.pod_watch.live_since + REPLAY_SECONDS:
            return
        await anyio.sleep(POLL_SECONDS)


async def _settled_unseen(client: KubeClient, cluster: Cluster) -> list[str]:
    """The pods that look pending here, and that the API server says are not."""
    pending = {p.metadata.key: uid for uid, p in cluster.pods.items() if not p.spec.node_name}
    if pending:
        query = {"fieldSelector": f"spec.nodeName=,{UNFINISHED}"}
        async for page in pages(client, PODS.path(), query):
            for item in page.items or ():
                pending.pop(identify(item)[0], None)
    return list(pending.values())


async def _knows_allocations(client: KubeClient, cluster: Cluster) -> bool:
    """Nobody allocates meanwhile, so a watch that is behind catches up."""
    watch = cluster.resource_claims.watch
    if watch.served:
        async for page in pages(client, CLAIMS.path(), {}):
            for claim in map(decode_claim, page.items or ()):
                seen = watch.objects.get(claim.metadata.key) or ResourceClaim()
                if claim.status.allocation not in (None, seen.status.allocation):
                    return False
    return True


async def label_leader(client: KubeClient, own: Meta) -> None:
    """Move the label by which a Service finds the leader's pod."""

    async def label(key: str, value: str | None) -> None:
        patch = {"metadata": {"labels": {LEADER_LABEL: value}}}
        await client.patch(PODS.path(*key.split("/")), patch)

    while True:
        with contextlib.suppress(KubeError):
            await label(own.key, "true")
            async for page in pages(
                client, PODS.path(own.namespace), {"labelSelector": LEADER_LABEL}
            ):
                for item in page.items or ():
                    if (key := identify(item)[0]) != own.key:
                        await label(key, None)
            return
        log.warning("cannot label the leader's pod; trying again", pod=own.key)
        await anyio.sleep(10)
