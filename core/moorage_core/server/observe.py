"""Everything by which people look at the core, behind one object for the server to mount."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

import grpc
from aiohttp import web

from moorage_api.address import Address
from moorage_api.files import MAX_BYTES
from moorage_api.http_server import serve_http
from moorage_api.v1.query_pb2_grpc import add_QueryServicer_to_server
from moorage_core.engine import Engine
from moorage_core.model.decisions import ApplicationChanged, Decision
from moorage_core.query.history import History
from moorage_core.query.status import Contacts
from moorage_core.server.health import Health
from moorage_core.server.http import guard, page_routes, probes
from moorage_core.server.http.guard import read_token
from moorage_core.server.http.sources import SOURCES, Sources
from moorage_core.server.http.yunikorn import events
from moorage_core.server.http.yunikorn import routes as rest
from moorage_core.server.job_log import log_if_finished
from moorage_core.server.metrics.gauges import Gauges
from moorage_core.server.metrics.recorded import Recorded
from moorage_core.server.query import SERVICE_NAME, QueryService
from moorage_core.server.trend import Trend

__all__ = ["Observer", "read_token"]


class Observer:
    def __init__(self, engine: Engine, contacts: Contacts) -> None:
        self._engine = engine
        self._contacts = contacts
        self._history = History(engine)
        self._recorded = Recorded(engine)
        engine.tap = self._history.note

    def record(self, decisions: Sequence[Decision], now: float) -> None:
        remember, count = self._history.note, self._recorded.note
        for decision in decisions:
            remember(decision, now)
            if type(decision) is ApplicationChanged:
                log_if_finished(self._engine, decision)
            else:
                count(decision)

    def stream_lag(self, seconds: float) -> None:
        self._recorded.stream_lag.observe(seconds)

    def add_grpc(self, server: grpc.aio.Server) -> str:
        """Adds the query service, and gives its name."""
        service = QueryService(self._engine, self._history, self._contacts)
        add_QueryServicer_to_server(service, server)
        return SERVICE_NAME

    @asynccontextmanager
    async def serve_http(
        self, host: str, port: int, *, ready: Callable[[], bool], token: str | None = None
    ) -> AsyncIterator[int]:
        """Listens inside the block, which is given the port."""
        engine, history = self._engine, self._history
        trend, health = Trend(engine, history), Health(engine)
        sources = Sources(
            engine, history, self._contacts, self._recorded, ready, Gauges(engine), health, trend
        )
        # Not in a task group, which would wrap the errors of the caller's block.
        tasks = [asyncio.create_task(trend.run()), asyncio.create_task(health.run())]
        try:
            async with serve_http(_application(sources, token), Address(host, port)) as bound:
                yield bound.port
        finally:
            for task in tasks:
                task.cancel()


def _application(sources: Sources, token: str | None) -> web.Application:
    app = web.Application(client_max_size=MAX_BYTES)
    app[SOURCES] = sources
    if token:
        app.middlewares.append(guard.require_token(token))
    app.middlewares.append(guard.errors_as_json)
    app.on_response_prepare.append(guard.add_safe_headers)
    for table in (probes.routes, page_routes.routes, rest.routes, events.routes):
        app.add_routes(table)
    return app
