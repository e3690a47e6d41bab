"""Sends the reconcilers' writes."""

from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.decoding import decoder
from moorage_shim.kube.meta import Object
from moorage_shim.workloads.writes import Write


class Writer:
    """Sends writes, and knows which watched objects are older than its own last write to them.

    Without that, a job that has just been started would still look suspended, and an eviction
    would give its quota away.
    """

    def __init__(self, client: KubeClient) -> None:
        self._client = client
        self._replaced: dict[str, str] = {}

    def is_stale(self, item: Object | None) -> bool:
        meta = item.metadata if item else None
        return meta is not None and self._replaced.get(meta.uid) == meta.resource_version

    def forget(self, old: Object | None) -> None:
        """The watch has moved past this version."""
        if old:
            self._replaced.pop(old.metadata.uid, None)

    async def send(self, write: Write) -> bool:
        """Returns whether it changed anything."""
        old, changed = write.based_on, False
        if old:
            self._replaced[old.uid] = old.resource_version
        try:
            reply = await write.send(self._client)
            changed = not old or _version_in(reply) != old.resource_version
            return changed
        finally:
            if old and not changed:
                self._replaced.pop(old.uid, None)


def _version_in(reply: bytes) -> str:
    return decoder(Object)(reply).metadata.resource_version
