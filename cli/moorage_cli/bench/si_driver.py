"""Drives any core that serves si.v1, as its resource manager."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any

import anyio
import grpc
from google.protobuf.message import Message

from moorage_api.channel import core_errors, open_channel
from moorage_api.si import si_pb2 as si
from moorage_api.si import si_pb2_grpc
from moorage_api.tls import TlsFiles
from moorage_cli.bench.driver import Driver, Send, batches
from moorage_cli.bench.ledger import BenchError, Ledger
from moorage_cli.bench.workload import CORE, GIB, App, Options, Pod, queue_file

RM = "bench"
PARTITION = "default"


@asynccontextmanager
async def drive_si(
    address: str, tls: TlsFiles | None, ledger: Ledger, options: Options, pid: int | None
) -> AsyncIterator[Driver]:
    registration = si.RegisterResourceManagerRequest(
        rmID=RM, version="1", policyGroup="queues", config=queue_file(options)
    )
    driver = SiDriver(ledger, pid)
    async with open_channel(address, tls) as channel, anyio.create_task_group() as tasks:
        with core_errors(address):
            register = si_pb2_grpc.SchedulerStub(channel).RegisterResourceManager
            await register(registration, timeout=options.patience)
        for stream in (driver.nodes, driver.apps, driver.pods):
            tasks.start_soon(stream.run, channel, address)
        await driver.add_nodes()
        yield driver
        tasks.cancel_scope.cancel()


class _Stream:
    """One of the three streams. Its queue is bounded by the scenario, which is made up front."""

    def __init__(self, kind: str, handle: Callable[[Any], None]) -> None:
        self._kind, self._handle = kind, handle
        self.outbox: asyncio.Queue[bytes] = asyncio.Queue()

    def send(self, request: Message) -> None:
        self.outbox.put_nowait(request.SerializeToString())

    async def run(self, channel: grpc.aio.Channel, address: str) -> None:
        async def requests() -> AsyncIterator[bytes]:
            while True:
                yield await self.outbox.get()

        parse = getattr(si, f"{self._kind}Response").FromString
        call: Any = channel.stream_stream(f"/si.v1.Scheduler/Update{self._kind}", None, parse)
        with core_errors(address):
            async for response in call(requests()):
                self._handle(response)
        raise BenchError(f"the core closed the {self._kind} stream")


class SiDriver(Driver):
    """A gang is its placeholders: it is placed once they all are."""

    def __init__(self, ledger: Ledger, pid: int | None) -> None:
        super().__init__(ledger, pid)
        self.nodes = _Stream("Node", self._on_verdicts)
        self.apps = _Stream("Application", self._on_verdicts)
        self.pods = _Stream("Allocation", self._on_allocations)

    async def add_nodes(self) -> None:
        nodes = [
            si.NodeInfo(
                nodeID=node.name,
                action=si.NodeInfo.CREATE,
                schedulableResource=_resource(node.cpu, node.memory),
            )
            for node in self.ledger.nodes.values()
        ]
        for batch in batches(nodes):
            self.nodes.send(si.NodeRequest(rmID=RM, nodes=batch))
        await self.ledger.until_accepted(len(nodes))

    async def add_apps(self, apps: Sequence[App]) -> None:
        for batch in batches(apps):
            self.apps.send(si.ApplicationRequest(rmID=RM, new=map(_application, batch)))
        await self.ledger.until_accepted(len(apps))

    def stage(self, pods: Sequence[Pod]) -> Send:
        requests = [
            si.AllocationRequest(rmID=RM, allocations=map(_ask, batch)).SerializeToString()
            for batch in batches(pods)
        ]

        async def send() -> None:
            for request in requests:
                self.pods.outbox.put_nowait(request)

        return send

    async def finish(self, pods: Sequence[Pod]) -> None:
        self._release(pods, si.STOPPED_BY_RM)

    def _release(self, pods: Sequence[Pod], why: si.TerminationType.ValueType) -> None:
        request = si.AllocationRequest(rmID=RM)
        for pod in pods:
            self.ledger.left(pod.name)
            request.releases.allocationsToRelease.add(
                partitionName=PARTITION,
                applicationID=pod.app.name,
                allocationKey=pod.name,
                terminationType=why,
            )
        self.pods.send(request)

    def _on_verdicts(self, response: si.NodeResponse | si.ApplicationResponse) -> None:
        if response.rejected:
            raise BenchError(f"the core refused: {response.rejected[0].reason}")
        self.ledger.accepted(len(response.accepted))

    def _on_allocations(self, response: si.AllocationResponse) -> None:
        if response.rejectedAllocations:
            raise BenchError(f"the core refused: {response.rejectedAllocations[0].reason}")
        for item in response.new:
            self.ledger.placed(item.allocationKey, item.nodeID)
        victims = [
            self.ledger.pods[item.allocationKey]
            for item in response.released
            if item.terminationType == si.PREEMPTED_BY_SCHEDULER
        ]
        if victims:
            self._release(victims, si.PREEMPTED_BY_SCHEDULER)


def _resource(cpu: int, memory: int) -> si.Resource:
    return si.Resource(
        resources={"vcore": si.Quantity(value=cpu), "memory": si.Quantity(value=memory)}
    )


def _application(app: App) -> si.AddApplicationRequest:
    return si.AddApplicationRequest(
        applicationID=app.name,
        queueName=app.queue,
        partitionName=PARTITION,
        ugi=si.UserGroupInformation(user="bench", groups=["bench"]),
        placeholderAsk=_resource(app.gang * CORE, app.gang * GIB) if app.gang else None,
    )


def _ask(pod: Pod) -> si.Allocation:
    return si.Allocation(
        allocationKey=pod.name,
        applicationID=pod.app.name,
        partitionName=PARTITION,
        resourcePerAlloc=_resource(pod.cpu, pod.memory),
        priority=pod.priority,
        placeholder=bool(pod.app.gang),
        taskGroupName="members" if pod.app.gang else "",
        preemptionPolicy=si.PreemptionPolicy(
            allowPreemptSelf=True, allowPreemptOther=pod.priority > 0
        ),
    )
