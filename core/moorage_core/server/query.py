"""The gRPC service `moorage.v1.Query`."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, TypeAlias, TypeVar

import grpc

from moorage_api.v1 import query_pb2 as pb
from moorage_api.v1 import query_pb2_grpc
from moorage_api.v1.accelerators_pb2 import ListAcceleratorsRequest, ListAcceleratorsResponse
from moorage_api.v1.usage_pb2 import JobRuns
from moorage_core.engine import Engine
from moorage_core.query.accelerators import list_accelerators
from moorage_core.query.applications import list_applications
from moorage_core.query.dry_run import dry_run
from moorage_core.query.errors import BadQuery, NotFound
from moorage_core.query.explain import explain
from moorage_core.query.history import History, event_info
from moorage_core.query.job_runs import list_job_runs, settings_in_force
from moorage_core.query.lookup import schedulers
from moorage_core.query.nodes import list_nodes
from moorage_core.query.paging import MAX_PAGE_SIZE
from moorage_core.query.queues import list_queues
from moorage_core.query.slices import Sliced, batches, each
from moorage_core.query.status import Contacts
from moorage_core.server.pacing import paced

Answer = TypeVar("Answer")
Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"

SERVICE_NAME: str = pb.DESCRIPTOR.services_by_name["Query"].full_name


class QueryService(query_pb2_grpc.QueryServicer):
    def __init__(self, engine: Engine, history: History, contacts: Contacts) -> None:
        self._contacts = contacts
        self._engine = engine
        self._history = history

    async def ListQueues(
        self, request: pb.ListQueuesRequest, context: Context
    ) -> pb.ListQueuesResponse:
        return await _answer(list_queues(self._engine, request, time.time()), context)

    async def ListApplications(
        self, request: pb.ListApplicationsRequest, context: Context
    ) -> pb.ListApplicationsResponse:
        view = list_applications(self._engine, self._history, request, time.time())
        return await _answer(view, context)

    async def ListNodes(
        self, request: pb.ListNodesRequest, context: Context
    ) -> pb.ListNodesResponse:
        return await _answer(list_nodes(self._engine, request), context)

    async def ListAccelerators(
        self, request: ListAcceleratorsRequest, context: Context
    ) -> ListAcceleratorsResponse:
        return await _answer(list_accelerators(self._engine, request, time.time()), context)

    async def Explain(self, request: pb.ExplainRequest, context: Context) -> pb.Explanation:
        return await _answer(explain(self._engine, self._history, request, time.time()), context)

    async def DryRun(self, request: pb.DryRunRequest, context: Context) -> pb.DryRunResponse:
        async with _statuses(context):
            return dry_run(self._engine, request, time.time())

    async def GetStatus(
        self, request: pb.GetStatusRequest, context: Context
    ) -> pb.GetStatusResponse:
        async with _statuses(context):
            chosen, now = schedulers(self._engine, request.partition), time.time()
            return pb.GetStatusResponse(partitions=[self._contacts.status(s, now) for s in chosen])

    async def ListEvents(
        self, request: pb.ListEventsRequest, context: Context
    ) -> pb.ListEventsResponse:
        count = min(request.count or MAX_PAGE_SIZE, MAX_PAGE_SIZE)
        found, end = self._history.read(request.start, count), self._history.next
        events = await paced(each(found, lambda item: event_info(*item)))
        return pb.ListEventsResponse(events=events, next=events[-1].id + 1 if events else end)

    async def ListJobRuns(
        self, request: pb.ListJobRunsRequest, context: Context
    ) -> AsyncIterator[JobRuns]:
        runs = await _answer(list_job_runs(self._engine, request.partition, time.time()), context)
        async with _statuses(context):
            settings = settings_in_force(self._engine, request.partition)
        yield JobRuns(queue_file=self._engine.config.text, settings=settings)
        for batch in batches(runs, 100):
            yield JobRuns(jobs=batch)


async def _answer(view: Sliced[Answer], context: Context) -> Answer:
    async with _statuses(context):
        return await paced(view)


@asynccontextmanager
async def _statuses(context: Context) -> AsyncIterator[None]:
    try:
        yield
    except NotFound as error:
        await context.abort(grpc.StatusCode.NOT_FOUND, str(error))
    except BadQuery as error:
        await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
