"""The web page's files, and the questions that it asks. Only the page relies on their form."""

import time
from importlib import resources
from pathlib import PurePath

from aiohttp import web

from moorage_api.plain import plain
from moorage_api.v1 import query_pb2 as pb
from moorage_core.engine.scheduler import Scheduler
from moorage_core.query.applications import list_applications
from moorage_core.query.census import take_census
from moorage_core.query.errors import NotFound
from moorage_core.query.explain import explain
from moorage_core.query.lookup import schedulers
from moorage_core.query.nodes import cluster_used, node_info, node_map
from moorage_core.query.queues import queue_info, tree_order
from moorage_core.query.slices import each
from moorage_core.server.http.replies import json_reply, whole_number
from moorage_core.server.http.sources import SOURCES
from moorage_core.server.pacing import paced

routes = web.RouteTableDef()

TREND_SAMPLES = 120
MAX_ROWS = 100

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
    sources = request.app[SOURCES]
    everything = schedulers(sources.engine, "")
    # The page goes on working if a reload takes away the partition that it shows.
    s = sources.engine.partitions.get(request.query.get("partition") or "default", everything[0])
    partition = s.partition
    census = await paced(take_census(s))
    queues = sorted(partition.queues.values(), key=tree_order)
    recent = [totals for _, totals in list(sources.trend.samples)[-TREND_SAMPLES:]]
    tally = census[partition.root]
    body = {
        "partition": partition.name,
        "partitions": [partition.name, *(o.partition.name for o in everything if o is not s)],
        "now": time.time(),
        "ready": s.scheduling,
        "nodes": len(partition.nodes),
        "applications": tally.applications,
        "running_pods": tally.running_pods,
        "pending_pods": tally.pending_pods,
        "capacity": partition.capacity,
        "used": await paced(cluster_used(partition)),
        "history": [totals[partition.name] for totals in recent if partition.name in totals],
        "queues": await paced(each(queues, lambda q: plain(queue_info(partition, q, census)))),
    }
    return json_reply(body)


@routes.get("/api/node-map")
async def nodes(request: web.Request) -> web.Response:
    view = node_map(_scheduler(request).partition, request.query.get("resource", ""))
    return json_reply(await paced(view))


@routes.get("/api/node")
async def node(request: web.Request) -> web.Response:
    partition = _scheduler(request).partition
    found = partition.nodes_by_name.get(request.query.get("name", ""))
    if found is None:
        raise NotFound("That node has gone.")
    return json_reply(plain(node_info(partition.name, found)))


@routes.get("/api/applications")
async def applications(request: web.Request) -> web.Response:
    sources, get = request.app[SOURCES], request.query.get
    size = min(whole_number(request, "size") or MAX_ROWS, MAX_ROWS)
    question = pb.ListApplicationsRequest(
        partition=get("partition", ""),
        queue=get("queue", ""),
        state=get("state", ""),
        search=get("search", ""),
        page=pb.PageRequest(size=size, token=get("token", "")),
    )
    view = list_applications(sources.engine, sources.history, question, time.time())
    return json_reply(plain(await paced(view)))


@routes.get("/api/explain")
async def explanation(request: web.Request) -> web.Response:
    sources, get = request.app[SOURCES], request.query.get
    question = pb.ExplainRequest(
        name=get("name", ""), kind=get("kind", ""), partition=get("partition", "")
    )
    view = explain(sources.engine, sources.history, question, time.time())
    return json_reply(plain(await paced(view)))


def _scheduler(request: web.Request) -> Scheduler:
    return schedulers(request.app[SOURCES].engine, request.query.get("partition", ""))[0]
