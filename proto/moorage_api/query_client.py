"""Typed, read-only questions to a core."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

import grpc

from moorage_api.channel import CoreError, core_errors, open_channel
from moorage_api.tls import TlsFiles
from moorage_api.v1 import query_pb2 as pb
from moorage_api.v1.accelerators_pb2 import ListAcceleratorsRequest, ListAcceleratorsResponse
from moorage_api.v1.query_pb2_grpc import QueryStub
from moorage_api.v1.usage_pb2 import JobRuns

Response = TypeVar("Response")
Page = TypeVar("Page", pb.ListQueuesResponse, pb.ListApplicationsResponse, pb.ListNodesResponse)


class QueryClient:
    """Each listing follows the core's pages to the end. A failed call raises `CoreError`."""

    def __init__(self, channel: grpc.aio.Channel, address: str, timeout: float = 30.0) -> None:
        self._stub = QueryStub(channel)
        self._address = address
        self._timeout = timeout

    @classmethod
    @asynccontextmanager
    async def connect(
        cls, address: str, tls: TlsFiles | None = None
    ) -> AsyncIterator["QueryClient"]:
        async with open_channel(address, tls) as channel:
            yield cls(channel, address)

    async def queues(self, partition: str = "") -> list[pb.QueueInfo]:
        """The queue tree, parents before their children."""
        request = pb.ListQueuesRequest(partition=partition)
        pages = self._pages(self._stub.ListQueues, request)
        return [queue async for page in pages for queue in page.queues]

    async def applications(
        self, partition: str = "", *, queue: str = "", state: str = "", search: str = ""
    ) -> list[pb.ApplicationInfo]:
        """Active applications, and the finished ones that the core still remembers."""
        request = pb.ListApplicationsRequest(
            partition=partition, queue=queue, state=state, search=search
        )
        pages = self._pages(self._stub.ListApplications, request)
        return [application async for page in pages for application in page.applications]

    async def nodes(self, partition: str = "") -> list[pb.NodeInfo]:
        request = pb.ListNodesRequest(partition=partition)
        pages = self._pages(self._stub.ListNodes, request)
        return [node async for page in pages for node in page.nodes]

    async def accelerators(
        self, partition: str = "", *, node: str = ""
    ) -> ListAcceleratorsResponse:
        """Used, idle and stranded GPUs by model. For one node, also each GPU and its pods."""
        request = ListAcceleratorsRequest(partition=partition, node=node)
        return await self._call(self._stub.ListAccelerators, request)

    async def explain(self, name: str, *, kind: str = "", partition: str = "") -> pb.Explanation:
        """Why a pod, an application or a queue waits."""
        request = pb.ExplainRequest(name=name, kind=kind, partition=partition)
        return await self._call(self._stub.Explain, request)

    async def dry_run(self, request: pb.DryRunRequest) -> pb.DryRunResponse:
        """What would happen to a job if it were submitted now. Nothing changes."""
        return await self._call(self._stub.DryRun, request)

    async def events(self, start: int = 0, count: int = 0) -> pb.ListEventsResponse:
        """Recent events from ID `start`. The response's `next` continues from there."""
        return await self._call(
            self._stub.ListEvents, pb.ListEventsRequest(start=start, count=count)
        )

    async def status(self, partition: str = "") -> list[pb.PartitionStatus]:
        """For each partition, whether the other answers are current."""
        request = pb.GetStatusRequest(partition=partition)
        return list((await self._call(self._stub.GetStatus, request)).partitions)

    async def job_runs(self, partition: str = "") -> JobRuns:
        """The jobs that the stored history lacks: those that wait or run, or have just ended."""
        request = pb.ListJobRunsRequest(partition=partition)
        with core_errors(self._address):
            whole = JobRuns()
            async for part in self._stub.ListJobRuns(request, timeout=10 * self._timeout):
                whole.MergeFrom(part)
            return whole

    async def _pages(
        self,
        method: Callable[..., Awaitable[Page]],
        request: pb.ListQueuesRequest | pb.ListApplicationsRequest | pb.ListNodesRequest,
    ) -> AsyncIterator[Page]:
        while True:
            page = await self._call(method, request)
            yield page
            if not page.next_token:
                return
            request.page.token = page.next_token

    async def _call(self, method: Callable[..., Awaitable[Response]], request: object) -> Response:
        try:
            return await method(request, timeout=self._timeout)
        except grpc.aio.AioRpcError as error:
            raise CoreError.of(error, self._address) from None
