"""The web page's files, and the questions that it asks. Only the page relies on their form."""

import time
from importlib import resources
from pathlib import PurePath

from aiohttp import web
from msgspec.structs import asdict

from moorage_api.plain import plain
from moorage_api.v1 import query_pb2 as pb
from moorage_core.engine.scheduler import Scheduler
from moorage_core.model import Application, Queue
from moorage_core.model.resource import is_accelerator
from moorage_core.query.accelerators import by_model, of_node
from moorage_core.query.applications import Matches, described, matching, newest_first
from moorage_core.query.census import take_census
from moorage_core.query.errors import NotFound
from moorage_core.query.explain import explanation
from moorage_core.query.job_detail import job_detail
from moorage_core.query.lookup import by_resource, queue_path, schedulers
from moorage_core.query.names import queue_name
from moorage_core.query.node_detail import node_detail
from moorage_core.query.node_map import node_map
from moorage_core.query.nodes import cluster_used, node_info, node_state
from moorage_core.query.queues import described_queues, shown_queues
from moorage_core.query.slices import each
from moorage_core.query.subjects import find_subject
from moorage_core.query.timeline import SPANS, timeline
from moorage_core.server.http.forecasts import NONE_YET
from moorage_core.server.http.replies import json_reply, whole_number
from moorage_core.server.http.sources import SOURCES
from moorage_core.server.pacing import paced

routes = web.RouteTableDef()

TREND_SAMPLES = 120
PAGE_SIZE = 50
TIMELINE_ROWS = 20
MAX_TIMELINE_ROWS = 400

_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_FILES = {file.name: file for file in (resources.files(__package__) / "page").iterdir()}


@routes.get("/")
@routes.get("/page/{name}")
async def page_file(request: web.Request) -> web.Response:
    name = request.match_info.get("name", "index.html")
    kind = _TYPES.get(PurePath(name).suffix)
    if name not in _FILES or kind is None:
        raise web.HTTPNotFound
    return web.Response(body=_FILES[name].read_bytes(), content_type=kind, charset="utf-8")


@routes.get("/api/overview")
async def overview(request: web.Request) -> web.Response:
    sources, s = request.app[SOURCES], _scheduler(request)
    partition = s.partition
    tally = (await paced(take_census(s)))[partition.root]
    queues = shown_queues(partition)
    recent = [totals for _, totals in list(sources.trend.samples)[-TREND_SAMPLES:]]
    limited = {key: 1.0 for queue in queues for key in (*queue.guaranteed, *queue.max)}
    body = {
        "partition": s.name,
        "partitions": sorted(sources.engine.partitions),
        "nodes": len(partition.nodes),
        "running_pods": tally.running_pods,
        "pending_pods": tally.pending_pods,
        "pending": tally.pending,
        "capacity": partition.capacity,
        "used": await paced(cluster_used(partition)),
        "resources": sorted({*partition.capacity, *by_resource(limited)}, key=_scarcest_first),
        "history": [totals[s.name] for totals in recent if s.name in totals],
        "queues": [(queue.path, queue_name(queue)) for queue in queues[1:]],
        "now": time.time(),
        "status": plain(sources.contacts.status(s, time.time())),
    }
    return json_reply(body)


@routes.get("/api/jobs")
async def jobs(request: web.Request) -> web.Response:
    """A page past the end gives the last one."""
    s = _scheduler(request)
    entries, by_state = await _matching(request, s, request.query.get("state", ""))
    entries.sort(key=newest_first)
    pages = max(-(-len(entries) // PAGE_SIZE), 1)
    page = min(whole_number(request, "page") or 1, pages)
    before, forecast = (page - 1) * PAGE_SIZE, await request.app[SOURCES].forecasts.of(s)
    rows = described(entries[before : before + PAGE_SIZE], forecast.starts, time.time())
    place = {"page": page, "pages": pages, "before": before, "total": len(entries)}
    body = {"jobs": plain(await paced(rows)), "by_state": by_state, **place}
    return json_reply(body | {"estimating": forecast is NONE_YET})


@routes.get("/api/timeline")
async def schedule(request: web.Request) -> web.Response:
    s = _scheduler(request)
    entries = (await _matching(request, s)).entries
    apps = [item for _, item in entries if isinstance(item, Application)]
    span = min(whole_number(request, "span"), SPANS[-1])
    rows = min(whole_number(request, "rows") or TIMELINE_ROWS, MAX_TIMELINE_ROWS)
    forecast, now = await request.app[SOURCES].forecasts.of(s), time.time()
    view = timeline(s, apps, forecast, request.query.get("resource", ""), span, rows, now)
    body = asdict(await paced(view)) | {"now": now, "spans": SPANS}
    body["estimating"] = forecast is NONE_YET
    if queue := s.partition.queues.get(queue_path([s], request.query.get("queue", ""))):
        (body["queue"],) = await _described(s, [queue])
    return json_reply(body)


@routes.get("/api/queues")
async def queues(request: web.Request) -> web.Response:
    s = _scheduler(request)
    return json_reply(await _described(s, shown_queues(s.partition)))


@routes.get("/api/node-map")
async def nodes(request: web.Request) -> web.Response:
    s, get = _scheduler(request), request.query.get
    now = time.time()
    view = await paced(node_map(s, get("resource", ""), get("group") == "type", now))
    return json_reply(asdict(view) | {"models": plain(await paced(by_model(s, now)))})


@routes.get("/api/node")
async def node(request: web.Request) -> web.Response:
    s, name = _scheduler(request), request.query.get("name", "")
    found = s.partition.nodes_by_name.get(name)
    if found is None:
        raise NotFound(f"the core knows no node {name[:300]!r}")
    info = plain(node_info(s.name, found)) | {"state": node_state(found, time.time())}
    info["devices"] = plain(of_node(s, found))
    return json_reply(info | asdict(node_detail(s, found)))


@routes.get("/api/explain")
async def explain(request: web.Request) -> web.Response:
    """With what else the page shows of an application or a queue."""
    sources, get = request.app[SOURCES], request.query.get
    question = pb.ExplainRequest(
        name=get("name", ""), kind=get("kind", ""), partition=_scheduler(request).name
    )
    s, subject = await paced(find_subject(sources.engine, sources.history, question))
    forecast = await sources.forecasts.of(s)
    starts, now = forecast.starts, time.time()
    body = plain(await paced(explanation(s, sources.history, subject, now, starts)))
    body["estimating"] = forecast is NONE_YET
    if isinstance(subject, Application):
        (body["info"],) = plain(await paced(described([(s, subject)], starts, now)))
        body["placement"] = await paced(job_detail(s, subject))
    elif isinstance(subject, Queue):
        (body["info"],) = await _described(s, [subject])
    return json_reply(body)


async def _matching(request: web.Request, s: Scheduler, state: str = "") -> Matches:
    sources, get = request.app[SOURCES], request.query.get
    question = pb.ListApplicationsRequest(
        partition=s.name, queue=get("queue", ""), state=state, search=get("search", "")
    )
    return await paced(matching(sources.engine, sources.history, question))


async def _described(s: Scheduler, chosen: list[Queue]) -> list[object]:
    return await paced(each(await paced(described_queues(s, chosen, time.time())), plain))


def _scarcest_first(resource: str) -> tuple[bool, bool, bool, str]:
    return not is_accelerator(resource), resource != "cpu", resource != "memory", resource


def _scheduler(request: web.Request) -> Scheduler:
    """The page goes on working if a reload takes away the partition that it shows."""
    engine = request.app[SOURCES].engine
    everything = schedulers(engine, "")
    return engine.partitions.get(request.query.get("partition") or "default", everything[0])
