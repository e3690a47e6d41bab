"""Patches to a pod's status."""

import time
from typing import NamedTuple

from moorage_shim.kube.client import STRATEGIC_PATCH, KubeClient
from moorage_shim.kube.meta import format_time
from moorage_shim.kube.objects import PODS, Pod


class Cause(NamedTuple):
    reason: str
    message: str

    def condition(self, kind: str, status: str) -> dict[str, str]:
        now = format_time(time.time())
        return {"type": kind, "status": status, **self._asdict(), "lastTransitionTime": now}


async def patch_status(
    client: KubeClient, pod: Pod, status: object, *, if_unchanged: bool
) -> bytes:
    """It never lands on a newer pod of the same name; `if_unchanged`, not on a newer version."""
    meta = pod.metadata
    guard = {"resourceVersion": meta.resource_version} if if_unchanged else {"uid": meta.uid}
    patch = {"metadata": guard, "status": status}
    return await client.patch(f"{PODS.path_of(meta)}/status", patch, STRATEGIC_PATCH)
