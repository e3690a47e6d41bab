"""Whether the API server answers, which the core passes on to people who read its state."""

import math
import time
from collections.abc import Callable
from typing import Any, NoReturn

import anyio

from moorage_api.v1 import scheduler_pb2 as pb
from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.errors import KubeError
from moorage_shim.kube.watch import Watch

QUIET_SECONDS = 3.0
ANSWER_SECONDS = 10.0


class Contact:
    """A quiet watch looks like a dead one for a minute, so the server is asked meanwhile."""

    def __init__(self, client: KubeClient, pods: Watch[Any], blindness: Callable[[], str]) -> None:
        self._client, self._pods, self._blindness = client, pods, blindness
        self._fault = ""
        self._current_at = time.monotonic()

    def report(self) -> pb.Contact:
        fault = self._fault or self._blindness()
        return pb.Contact(fault=fault, seconds=time.monotonic() - self._current_at if fault else 0)

    async def run(self) -> NoReturn:
        while True:
            await anyio.sleep(QUIET_SECONDS)
            is_quiet = time.monotonic() - self._pods.heard_at > QUIET_SECONDS
            fault = await self._probe() if is_quiet else ""
            # The server may be back some seconds before the watch is.
            if fault or self._pods.live_since < math.inf:
                self._fault = fault
                self._current_at = self._current_at if fault else time.monotonic()

    async def _probe(self) -> str:
        try:
            with anyio.fail_after(ANSWER_SECONDS):
                await self._client.request("GET", "/version")
        except TimeoutError:
            return f"the API server at {self._client.server_name} does not answer"
        except KubeError as error:
            return str(error)
        return ""
