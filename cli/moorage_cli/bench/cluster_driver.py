"""Drives a scheduler end to end, through a real kube-apiserver of its own."""

from __future__ import annotations

import asyncio
import itertools
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from functools import cached_property

import anyio

from moorage_cli.bench.driver import Driver, Send, check_alive
from moorage_cli.bench.ledger import Ledger
from moorage_cli.bench.workload import (
    APP_LABEL,
    HOST_LABEL,
    URGENT,
    ZONE_LABEL,
    App,
    Node,
    Options,
    Pod,
    queue_file,
)
from moorage_cli.cluster import objects
from moorage_cli.cluster.api import Api, Object
from moorage_cli.cluster.control_plane import ControlPlane
from moorage_cli.cluster.process import Process
from moorage_cli.cluster.programs import ANY_PORTS, Program
from moorage_shim.kube.client import KubeClient

PODS = "/api/v1/namespaces/default/pods"
WRITERS = 32

_PRIORITY_CLASS = {
    "apiVersion": "scheduling.k8s.io/v1",
    "kind": "PriorityClass",
    "metadata": {"name": "urgent"},
    "value": URGENT,
}


@asynccontextmanager
async def drive_cluster(target: str, ledger: Ledger, options: Options) -> AsyncIterator[Driver]:
    with ControlPlane() as plane:
        client = KubeClient.from_kubeconfig(plane.kubeconfig)
        async with plane.api() as api, client, anyio.create_task_group() as tasks:
            await api.create_all([_PRIORITY_CLASS, *map(_node, ledger.nodes.values())])
            kind = LimitDriver if target == "limit" else ClusterDriver
            driver = kind(ledger, options, plane, api, client, target)
            tasks.start_soon(driver.watch)
            tasks.start_soon(driver.supervise)
            try:
                yield driver
            finally:
                driver.stop()
            tasks.cancel_scope.cancel()


class ClusterDriver(Driver):
    """The scheduler is started when it is first needed.

    Creating pods costs the API server as much as binding them. So a first burst is created
    before the scheduler runs, and its clock starts at the first binding.
    """

    def __init__(
        self,
        ledger: Ledger,
        options: Options,
        plane: ControlPlane,
        api: Api,
        client: KubeClient,
        target: str,
    ) -> None:
        super().__init__(ledger)
        self._client, self._writers = client, asyncio.Semaphore(WRITERS)
        self._options, self._plane, self._api, self._target = options, plane, api, target
        self._name = "moorage" if target == "pair" else "default-scheduler"
        self._process: Process | None = None

    async def add_apps(self, apps: Sequence[App]) -> None:
        """Kubernetes has no such object: the pods' labels say it all."""

    def stage(self, pods: Sequence[Pod]) -> Send:
        return lambda: _each(pods, self._create)

    async def finish(self, pods: Sequence[Pod]) -> None:
        await _each(pods, lambda pod: self._api.delete("Pod", pod.name))

    async def start(self) -> None:
        """Binding a pod that asks for nothing shows that the scheduler's watches have synced."""
        self._launch()
        await self._create(Pod("warm-up", App("warm-up", "root.q0"), 0, 0))
        await self.ledger.until_accepted(1)

    async def burst(self, pods: Sequence[Pod]) -> float:
        if self._process is not None:
            return await super().burst(pods)
        await self.stage(pods)()
        self._launch()
        return await self._first_binding()

    def stop(self) -> None:
        if self._process is not None:
            self._process.stop()
            self._process = None

    async def supervise(self) -> None:
        while True:
            await anyio.sleep(1)
            if self._process is not None:
                check_alive(self._process)

    async def watch(self) -> None:
        """A busy API server drops watches, so this resumes; failing that, it lists again."""
        version = ""
        while True:
            query = {"fieldSelector": "spec.nodeName!=", "resourceVersion": version}
            version = ""
            async for change, pod in self._api.watch("Pod", **query):
                version = pod["metadata"]["resourceVersion"]
                self._record(change, pod)

    def _record(self, change: str, pod: Object) -> None:
        name = pod["metadata"]["name"]
        if name == "warm-up":
            self.ledger.accepted(1)
        elif change == "DELETED":
            self.ledger.left(name)
        elif name not in self.ledger.placed_at:
            self.ledger.placed(name, pod["spec"]["nodeName"])

    async def _first_binding(self) -> float:
        await self.ledger.until_placed(1)
        return min(self.ledger.placed_at.values())

    async def _create(self, pod: Pod) -> None:
        await self._post(PODS, _pod(pod, self._name))

    async def _post(self, path: str, body: Object) -> None:
        """With the shim's client, which is the cheaper: the load shares the scheduler's cores."""
        async with self._writers:
            await self._client.create(path, body)

    def _launch(self) -> None:
        if self._process is not None:
            return
        plane = self._plane
        if self._target == "pair":
            config = plane.directory / "queues.yaml"
            config.write_text(queue_file(self._options))
            arguments = ("--kubeconfig", plane.kubeconfig, "--config", config, *ANY_PORTS)
            self._process = Program("run", *arguments, log=plane.directory / "pair.log")
        else:
            self._process = plane.start_scheduler()
        self.pid = self._process.pid


class LimitDriver(ClusterDriver):
    """Binds pods to the nodes in turn and decides nothing: the most the API server can take."""

    @cached_property
    def _hosts(self) -> Iterator[str]:
        return itertools.cycle(self.ledger.nodes)

    def stage(self, pods: Sequence[Pod]) -> Send:
        async def send() -> None:
            await _each(pods, self._create)
            await _each(pods, self._bind)

        return send

    async def start(self) -> None:
        """There is no scheduler to wait for."""

    async def burst(self, pods: Sequence[Pod]) -> float:
        await self.stage(pods)()
        return await self._first_binding()

    async def _bind(self, pod: Pod) -> None:
        binding = {"metadata": {"name": pod.name}, "target": {"name": next(self._hosts)}}
        await self._post(f"{PODS}/{pod.name}/binding", binding)


async def _each(pods: Sequence[Pod], write: Callable[[Pod], Awaitable[None]]) -> None:
    if len(pods) == 1:
        await write(pods[0])
        return
    remaining = iter(pods)

    async def writer() -> None:
        for pod in remaining:
            await write(pod)

    async with anyio.create_task_group() as writers:
        for _ in range(min(WRITERS, len(pods))):
            writers.start_soon(writer)


def _node(node: Node) -> Object:
    return objects.node(
        node.name,
        cpu=f"{node.cpu}m",
        memory=str(node.memory),
        resources={"pods": max(110, node.cpu // 500)},
        labels=node.labels,
    )


def _pod(pod: Pod, scheduler: str) -> Object:
    manifest = objects.pod(
        pod.name,
        labels={APP_LABEL: pod.app.name, "queue": pod.app.queue},
        annotations=_task_group(pod) if pod.app.gang else None,
        cpu=f"{pod.cpu}m",
        memory=str(pod.memory),
        schedulerName=scheduler,
        priorityClassName="urgent" if pod.priority else None,
        terminationGracePeriodSeconds=0,  # No kubelet runs, so a victim must go at once.
    )
    if pod.apart:
        peers = {"labelSelector": {"matchLabels": {APP_LABEL: pod.app.name}}}
        required = [{**peers, "topologyKey": HOST_LABEL}]
        manifest["spec"]["affinity"] = {
            "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}
        }
        manifest["spec"]["topologySpreadConstraints"] = [
            {**peers, "topologyKey": ZONE_LABEL, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
        ]
    return manifest


def _task_group(pod: Pod) -> dict[str, str]:
    size = {"cpu": f"{pod.cpu}m", "memory": str(pod.memory)}
    group = {"name": "members", "minMember": pod.app.gang, "minResource": size}
    return {
        "yunikorn.apache.org/task-group-name": "members",
        "yunikorn.apache.org/task-groups": json.dumps([group]),
    }
