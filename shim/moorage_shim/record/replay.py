"""What happened to pods between the record's end and this process's first list.

A list cannot show a pod that has been deleted. But the API server keeps its latest events, so the
record says which version of the pods it reaches, and a new shim watches once from there.
"""

import time
from collections import deque
from collections.abc import Callable

import anyio
import structlog

from moorage_shim.kube.errors import KubeError
from moorage_shim.kube.objects import Pod
from moorage_shim.kube.watch import Watch

ATTEMPTS, RETRY_SECONDS = 4, 0.5
"""Another API server may remember more."""
_VERSIONS_KEPT = 64

log = structlog.get_logger()


class Replay:
    def __init__(self, watch: Watch[Pod], show: Callable[[Pod, bool], None]) -> None:
        self._watch, self._show = watch, show
        self._versions: deque[tuple[float, str]] = deque(maxlen=_VERSIONS_KEPT)
        self.is_over = False
        #: If it failed: pods may have gone unseen up to this time.
        self.unseen_until = 0.0

    def note(self, now: float) -> None:
        self._versions.append((now, self._watch.version))

    def version_at(self, until: float, stored: str) -> str:
        """One from which a watch shows all that happened after `until`. `stored` is an older one.

        A new record takes the first that there is.
        """
        known = [(noted, version) for noted, version in self._versions if version]
        before = [version for noted, version in known if noted <= until]
        return before[-1] if before else stored or next((version for _, version in known), "")

    async def run(self, version: str) -> None:
        """Call it once the watch has listed."""
        listed, cause = time.time(), ""
        for _ in range(ATTEMPTS if version else 0):
            try:
                await self._watch.replay(version, self._show)
                break
            except KubeError as error:
                cause = str(error)
                await anyio.sleep(RETRY_SECONDS)
        else:
            self.unseen_until = listed
            if cause:
                log.info("the usage of pods that went while no shim ran is estimated", cause=cause)
        self.is_over = True
