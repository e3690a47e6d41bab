"""Stands in for every node's kubelet: bound pods start, finish and terminate, but nothing runs."""

import contextlib
import datetime
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Coroutine
from dataclasses import dataclass, field

import aiohttp
import anyio
from anyio.abc import TaskGroup

from moorage_cli.cluster.api import BOUND, Api, ApiError, Object

RUN_SECONDS = "moorage.io/stand-in-run-seconds"
"""A pod with this annotation succeeds after so many seconds. Others run until they are deleted."""

_RETRY_SECONDS = 0.2
_FINISHED = ("Succeeded", "Failed")
_Step = Callable[[Object], Coroutine[None, None, None]]


@dataclass
class _Progress:
    steps: set[_Step] = field(default_factory=set)
    has_finished: bool = False
    reporting: anyio.Lock = field(default_factory=anyio.Lock)  # so a start never follows the end


class Kubelet:
    """The attributes may be changed while it runs."""

    def __init__(self, api: Api, *, termination_seconds: float = 0) -> None:
        self.termination_seconds = termination_seconds
        self.becomes_ready: Callable[[Object], bool] = lambda pod: True
        self._api = api
        self._may_terminate = anyio.Event()
        self._may_terminate.set()
        self._pods: defaultdict[str, _Progress] = defaultdict(_Progress)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator["Kubelet"]:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self.run)
            yield self
            tasks.cancel_scope.cancel()

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            while True:
                with contextlib.suppress(aiohttp.ClientError, ApiError):
                    async for change, pod in self._api.watch("Pod", fieldSelector=BOUND):
                        self._observe(change, pod, tasks)
                await anyio.sleep(_RETRY_SECONDS)

    def hold_terminations(self) -> None:
        """Keep deleted pods terminating until `release_terminations`."""
        if self._may_terminate.is_set():
            self._may_terminate = anyio.Event()

    def release_terminations(self) -> None:
        self._may_terminate.set()

    async def finish(self, pod: Object, *, succeeded: bool = True) -> None:
        phase = "Succeeded" if succeeded else "Failed"
        progress = self._pods[pod["metadata"]["uid"]]
        async with progress.reporting:
            progress.has_finished = True
            await self._report(pod, {"phase": phase, "conditions": _readiness(ready=False)})

    async def set_ready(self, pod: Object, ready: bool = True) -> None:
        await self._report(pod, {"conditions": _readiness(ready=ready)})

    def _observe(self, change: str, pod: Object, tasks: TaskGroup) -> None:
        uid = pod["metadata"]["uid"]
        if change == "DELETED":
            self._pods.pop(uid, None)
            return
        taken = self._pods[uid].steps
        step: _Step = self._terminate if "deletionTimestamp" in pod["metadata"] else self._start
        if step not in taken:
            taken.add(step)
            tasks.start_soon(step, pod)

    async def _start(self, pod: Object) -> None:
        progress = self._pods[pod["metadata"]["uid"]]
        async with progress.reporting:
            if progress.has_finished or pod["status"]["phase"] != "Pending":
                return
            conditions = _readiness(ready=self.becomes_ready(pod))
            status = {"phase": "Running", "startTime": _now(), "conditions": conditions}
            await self._report(pod, status)
        if seconds := pod["metadata"].get("annotations", {}).get(RUN_SECONDS):
            await anyio.sleep(float(seconds))
            await self.finish(pod)

    async def _terminate(self, pod: Object) -> None:
        if pod["status"]["phase"] not in _FINISHED:
            await anyio.sleep(self.termination_seconds)
            await self._may_terminate.wait()
            await self.finish(pod, succeeded=False)  # As a real kubelet reports a killed pod.
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}}
        await self._write("DELETE", _path(pod), options)

    async def _report(self, pod: Object, status: Object) -> None:
        # The UID keeps the patch off a newer pod of the same name.
        patch = {"metadata": {"uid": pod["metadata"]["uid"]}, "status": status}
        await self._write("PATCH", f"{_path(pod)}/status", patch)

    async def _write(self, method: str, path: str, body: Object) -> None:
        """Write until the server answers, unless the pod is gone or replaced."""
        strategic = {"Content-Type": "application/strategic-merge-patch+json"}
        headers = strategic if method == "PATCH" else None
        while True:
            try:
                await self._api.request(method, path, body, headers=headers)
                return
            except ApiError as error:
                if error.status in (404, 409, 422):
                    return
            except aiohttp.ClientError:
                pass
            await anyio.sleep(_RETRY_SECONDS)


def _path(pod: Object) -> str:
    return "/api/v1/namespaces/{namespace}/pods/{name}".format(**pod["metadata"])


def _now() -> str:
    return datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _readiness(*, ready: bool) -> list[Object]:
    state = {"status": str(ready), "lastTransitionTime": _now()}
    return [{"type": name, **state} for name in ("ContainersReady", "Ready")]
