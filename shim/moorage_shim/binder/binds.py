"""Binds pods, many at a time. A pod's room is given back only when it is surely not bound."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import anyio
import structlog

from moorage_api.v1 import scheduler_pb2 as pb
from moorage_shim import metrics
from moorage_shim.backoff import Backoff
from moorage_shim.binder.events import EventRecorder
from moorage_shim.binder.group_checks import Assumption, GroupChecks
from moorage_shim.binder.pre_bind import PreBind, Step
from moorage_shim.binder.steps import steps_for
from moorage_shim.binder.traffic import Traffic
from moorage_shim.cluster import Cluster
from moorage_shim.held import HeldError
from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.errors import (
    ApiError,
    KubeError,
    NotFoundError,
    UnreachableError,
    WritesStoppedError,
)
from moorage_shim.kube.meta import Meta
from moorage_shim.kube.objects import PODS, Pod

CONCURRENCY = 32
UNCLEAR_ATTEMPTS = 3
PAUSE_SECONDS = 0.25
FIRST_BACKOFF_SECONDS = 1.0
MAX_BACKOFF_SECONDS = 30.0

log = structlog.get_logger()


@dataclass(slots=True, eq=False)
class _Bind:
    pod: Meta
    node: str
    node_uid: str
    decided: float
    steps: Sequence[Step] = ()


class Binder:
    """`on_failure(uid, cause, backoff)` is called when a pod must be placed again.

    There is no cause if its gang's minimum or its claims have changed: that is no failure.
    """

    def __init__(
        self,
        client: KubeClient,
        cluster: Cluster,
        events: EventRecorder,
        traffic: Traffic,
        on_failure: Callable[[str, str, float], None],
    ) -> None:
        self._client = client
        self._cluster = cluster
        self._events = events
        self._traffic = traffic
        self._on_failure = on_failure
        self._binds: dict[str, _Bind] = {}
        self._backoffs: dict[str, Backoff] = {}
        # It holds at most one entry for each decision about a pending pod.
        self._queue: asyncio.Queue[_Bind] = asyncio.Queue()
        self._groups = GroupChecks(cluster.groups)
        self._pre_bind = PreBind(cluster, traffic)
        self.in_flight = 0

    def assumed_node(self, uid: str) -> str:
        bind = self._binds.get(uid)
        return bind.node if bind else ""

    def waits_for(self, uid: str) -> str:
        return self._pre_bind.waits_for(uid)

    def bind(self, pod: Pod, binding: pb.Binding, assumed: Assumption | None) -> None:
        bind = _Bind(pod.metadata, binding.node, binding.node_uid, time.monotonic())
        self._binds[pod.metadata.uid] = bind
        try:
            bind.steps = steps_for(self._client, self._cluster, pod, binding)
        except HeldError:
            self._give_back(bind, "")
            return
        if assumed:
            self._groups.check(
                assumed, partial(self._prepare, bind), partial(self._give_back, bind)
            )
        else:
            self._prepare(bind)

    def forget(self, uid: str) -> None:
        """The pod is bound or gone."""
        self._backoffs.pop(uid, None)
        if bind := self._binds.pop(uid, None):
            self._close(bind)

    def forget_all(self) -> None:
        for uid in list(self._binds):
            self.forget(uid)

    async def run(self) -> None:
        async with anyio.create_task_group() as group:
            for _ in range(CONCURRENCY):
                group.start_soon(self._work)
            group.start_soon(self._groups.run)
            group.start_soon(self._pre_bind.run)

    def _is_current(self, bind: _Bind) -> bool:
        return self._binds.get(bind.pod.uid) is bind

    def _prepare(self, bind: _Bind) -> None:
        if bind.steps and self._is_current(bind):
            self._pre_bind.start(bind.pod.uid, bind.steps, partial(self._go_on, bind))
        else:
            self._queue.put_nowait(bind)

    def _close(self, bind: _Bind) -> None:
        for step in bind.steps:
            self._pre_bind.cancel(bind.pod.uid)
            step.close()

    def _go_on(self, bind: _Bind, failure: str) -> None:
        if failure:
            self._give_back(bind, failure)
        else:
            self._queue.put_nowait(bind)

    async def _work(self) -> None:
        while True:
            bind = await self._queue.get()
            if not self._queue.empty():
                self._traffic.congested(self.in_flight >= CONCURRENCY - 1)
            try:
                await self._carry_out(bind)
            except WritesStoppedError:
                log.debug("bind left to the next leader", pod=bind.pod.key)

    async def _carry_out(self, bind: _Bind) -> None:
        unclear = 0
        while self._is_current(bind):
            node = self._cluster.nodes.objects.get(bind.node)
            if node is None or node.metadata.uid != bind.node_uid:
                self._give_back(bind, f"node {bind.node} was deleted", backoff=False)
                return
            try:
                await self._post(bind)
                return
            except WritesStoppedError:
                raise
            except KubeError as error:
                if not await self._is_unbound(bind):
                    return  # the watch will show what became of it
                # A request that timed out may yet be applied, and repeating it does no harm.
                unclear += 1
                refused = isinstance(error, ApiError) and error.code < 500
                if refused or unclear == UNCLEAR_ATTEMPTS:
                    self._give_back(bind, f"binding to node {bind.node} failed: {error}")
                    return
                if isinstance(error, UnreachableError):
                    await anyio.sleep(PAUSE_SECONDS)

    async def _post(self, bind: _Bind) -> None:
        pod = bind.pod
        # The UID is a precondition, so that a newer pod of the same name is never bound instead.
        body = {
            "metadata": {"name": pod.name, "uid": pod.uid},
            "target": {"kind": "Node", "name": bind.node},
        }
        self.in_flight += 1
        try:
            await self._client.create(f"{PODS.path_of(pod)}/binding", body)
        finally:
            self.in_flight -= 1
        metrics.BIND_SECONDS.observe(time.monotonic() - bind.decided)
        message = f"Successfully assigned {pod.key} to {bind.node}"
        self._events.record("v1", "Pod", pod, "Scheduled", message)

    async def _is_unbound(self, bind: _Bind) -> bool:
        """Read the pod itself, for as long as it takes: the watch may be behind."""
        while self._is_current(bind):
            try:
                pod = await self._client.get(PODS.path_of(bind.pod), Pod)
            except NotFoundError:
                return False
            except KubeError:
                await anyio.sleep(PAUSE_SECONDS)
            else:
                return pod.metadata.uid == bind.pod.uid and not pod.spec.node_name
        return False

    def _give_back(self, bind: _Bind, cause: str, *, backoff: bool = True) -> None:
        if not self._is_current(bind):
            return
        uid, seconds = bind.pod.uid, 0.0
        del self._binds[uid]
        self._close(bind)
        if backoff and cause:
            fresh = Backoff(FIRST_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS)
            seconds = self._backoffs.setdefault(uid, fresh).pause()
        metrics.BIND_FAILURES.inc()
        self._on_failure(uid, cause, seconds)
