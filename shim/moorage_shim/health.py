"""The shim's own HTTP listener: probes and metrics, and nothing about the cluster's objects."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import structlog
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from moorage_api.address import Address
from moorage_api.http_server import serve_http
from moorage_shim import metrics

log = structlog.get_logger()


@asynccontextmanager
async def serve_health(address: Address, not_ready: Callable[[], str]) -> AsyncIterator[None]:
    """`not_ready` says what is missing. A standby is ready, or a rollout could never finish."""

    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        missing = not_ready()
        return web.Response(status=503 if missing else 200, text=f"{missing or 'ok'}\n")

    async def scrape(_: web.Request) -> web.Response:
        headers = {"Content-Type": CONTENT_TYPE_LATEST}
        return web.Response(body=generate_latest(metrics.REGISTRY), headers=headers)

    app = web.Application()
    app.add_routes(
        [web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", scrape)]
    )
    async with serve_http(app, address) as bound:
        log.info("listening", protocol="shim-http", address=str(bound))
        yield
