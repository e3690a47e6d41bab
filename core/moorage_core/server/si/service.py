"""The calls of si.v1.Scheduler."""

import contextlib
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import grpc
import structlog

from moorage_api.si import si_pb2 as si
from moorage_core.config import ConfigError
from moorage_core.model.decisions import Rejected, Subject
from moorage_core.server.duplex import (
    BadItem,
    Context,
    Hangup,
    clipped,
    converse,
    ending_with_cause,
    read,
    refuse_oversized,
)
from moorage_core.server.listener import require_identity
from moorage_core.server.loop import EngineLoop
from moorage_core.server.si.allocations import put_allocation, release_allocation
from moorage_core.server.si.applications import add_application, remove_application
from moorage_core.server.si.manager import Manager
from moorage_core.server.si.nodes import PARTITION_ATTRIBUTE, apply_node
from moorage_core.server.tenancy import Tenancy, parse_in_thread

log = structlog.get_logger(__name__)

SERVICE = si.DESCRIPTOR.services_by_name["Scheduler"].full_name
MAX_MANAGERS = 1024

Handler = Callable[[Manager, Any, float], None]


@dataclass(frozen=True)
class _Stream:
    request: Any
    outbox: str
    parts: Callable[[Any], list[tuple[Iterable[Any], Handler]]]
    """A request's lists of items, in the order in which they apply."""


_STREAMS = {
    "UpdateNode": _Stream(si.NodeRequest, "nodes", lambda r: [(r.nodes, apply_node)]),
    "UpdateApplication": _Stream(
        si.ApplicationRequest,
        "applications",
        lambda r: [(r.new, add_application), (r.remove, remove_application)],
    ),
    "UpdateAllocation": _Stream(
        si.AllocationRequest,
        "allocations",
        lambda r: [
            (r.allocations, put_allocation),
            (r.releases.allocationsToRelease, release_allocation),
        ],
    ),
}


def _rejection(item: Any, cause: str) -> Rejected:
    if isinstance(item, si.NodeInfo):
        partition = item.attributes.get(PARTITION_ATTRIBUTE, "")
        return Rejected(partition, Subject.NODE, item.nodeID, cause)
    partition, application = item.partitionName, item.applicationID
    if isinstance(item, si.Allocation | si.AllocationRelease):
        return Rejected(partition, Subject.ASK, item.allocationKey, cause, application)
    return Rejected(partition, Subject.APPLICATION, application, cause)


class _Superseded(Exception):
    """The manager registered again, so the rest of an earlier request no longer counts."""


class SiService:
    def __init__(self, loop: EngineLoop, tenancy: Tenancy, lag: Callable[[float], None]) -> None:
        self._loop, self._tenancy, self._lag = loop, tenancy, lag
        self._managers: dict[str, Manager] = {}

    def add_to(self, server: grpc.aio.Server) -> str:
        """Gives the service's name."""
        methods = {
            name: ending_with_cause(partial(self._serve, stream))
            for name, stream in _STREAMS.items()
        }
        methods["RegisterResourceManager"] = grpc.unary_unary_rpc_method_handler(
            self._register,
            si.RegisterResourceManagerRequest.FromString,
            si.RegisterResourceManagerResponse.SerializeToString,
        )
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, methods)])
        return str(SERVICE)

    async def _register(
        self, request: si.RegisterResourceManagerRequest, context: Context
    ) -> si.RegisterResourceManagerResponse:
        id, text = request.rmID, request.config
        try:
            require_identity(context, id)
            config = await parse_in_thread(text, "config") if text.strip() else None
            manager = self._managers.get(id) or self._new_manager(id)
            manager.register(config)
        except ConfigError as error:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, clipped(str(error)))
        except Hangup as error:
            await context.abort(error.code, clipped(str(error)))
        self._managers[id] = manager
        log.info("resource manager registered", rm=id, version=clipped(request.version))
        return si.RegisterResourceManagerResponse()

    def _new_manager(self, id: str) -> Manager:
        if len(self._managers) >= MAX_MANAGERS:
            cause = f"{MAX_MANAGERS} resource managers are registered already"
            raise Hangup(grpc.StatusCode.RESOURCE_EXHAUSTED, cause)
        return Manager(id, self._loop, self._tenancy)

    async def _serve(self, stream: _Stream, context: Context) -> None:
        """The first request says whose stream it is."""
        if (first := await read(context, stream.request)) is None:
            return
        require_identity(context, first[0].rmID)
        manager = self._registered(first[0].rmID)
        outbox = getattr(manager.answers, stream.outbox)

        async def listen() -> None:
            request: tuple[Any, bool] | None = first
            while request is not None:
                received = time.perf_counter()
                if self._registered(request[0].rmID) is not manager:
                    raise Hangup(grpc.StatusCode.INVALID_ARGUMENT, "a stream serves one rmID")
                with contextlib.suppress(_Superseded):
                    await self._apply(manager, stream, *request)
                self._lag(time.perf_counter() - received)
                await outbox.room()
                request = await read(context, stream.request)

        await converse(context, self._loop, outbox, listen)

    def _registered(self, id: str) -> Manager:
        manager = self._managers.get(id)
        if manager is None or manager.registration is None:
            raise Hangup(grpc.StatusCode.FAILED_PRECONDITION, f"rmID {id!r} is not registered")
        return manager

    async def _apply(self, manager: Manager, stream: _Stream, request: Any, large: bool) -> None:
        registration = manager.registration

        def check() -> None:
            if manager.registration is not registration:
                raise _Superseded

        def apply(handler: Handler, item: Any, now: float) -> None:
            try:
                if large:
                    refuse_oversized(item)
                handler(manager, item, now)
            except BadItem as refusal:
                manager.refuse(_rejection(item, str(refusal)))

        for items, handler in stream.parts(request):
            if items:
                await self._loop.feed(items, partial(apply, handler), check)
