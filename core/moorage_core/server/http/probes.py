"""Health, readiness and metrics."""

import time
from collections.abc import Iterable
from dataclasses import dataclass

import anyio
import prometheus_client
from aiohttp import web
from prometheus_client.core import GaugeMetricFamily, Metric

from moorage_core.server.http.sources import SOURCES
from moorage_core.server.pacing import paced

routes = web.RouteTableDef()


@routes.get("/livez")
async def live(_request: web.Request) -> web.Response:
    return web.Response(text="ok\n")


@routes.get("/readyz")
async def ready(request: web.Request) -> web.Response:
    if request.app[SOURCES].ready():
        return web.Response(text="ok\n")
    return web.Response(status=503, text="not ready\n")


@routes.get("/healthz")
async def healthy(request: web.Request) -> web.Response:
    if await request.app[SOURCES].health.check():
        # The fault names pods and queues, and this route asks for no token.
        text = "an invariant is broken: see the log, or /ws/v1/scheduler/healthcheck\n"
        return web.Response(status=503, text=text)
    return web.Response(text="ok\n")


@dataclass
class _Scrape:
    families: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


@routes.get("/metrics")
@routes.get("/ws/v1/metrics")
async def metrics(request: web.Request) -> web.Response:
    sources = request.app[SOURCES]
    families = await paced(sources.gauges.families(time.time()))
    about = "0 if the last check of the invariants found a fault."
    families.append(GaugeMetricFamily("moorage_healthy", about, not sources.health.fault))
    families += sources.recorded.families()
    families += prometheus_client.PROCESS_COLLECTOR.collect()
    body = await anyio.to_thread.run_sync(prometheus_client.generate_latest, _Scrape(families))
    return web.Response(
        body=body, headers={"Content-Type": prometheus_client.CONTENT_TYPE_PLAIN_0_0_4}
    )
