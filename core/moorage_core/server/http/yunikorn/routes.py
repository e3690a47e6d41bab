"""The routes, apart from the events'."""

import time
from collections.abc import Iterable

import anyio
from aiohttp import hdrs, web

from moorage_core.engine.scheduler import Scheduler
from moorage_core.model import Queue
from moorage_core.query.applications import rejected_in
from moorage_core.query.census import take_census
from moorage_core.query.counted import Counted, as_counted, state_of
from moorage_core.query.errors import BadQuery, NotFound
from moorage_core.query.lookup import schedulers
from moorage_core.quota.queue_file.limits import Kind
from moorage_core.server.http.replies import JSON, json_reply, stream_reply
from moorage_core.server.http.sources import SOURCES
from moorage_core.server.http.yunikorn import applications, config, nodes, queues, usage
from moorage_core.server.http.yunikorn.fields import nanoseconds
from moorage_core.server.http.yunikorn.lists import array
from moorage_core.server.pacing import paced
from moorage_core.server.trend import SAMPLES_PER_MINUTE

routes = web.RouteTableDef()

CLUSTER = "kubernetes"
_IN = "/ws/v1/partition/{partition}"
_ACTIVE_STATES = ("new", "accepted", "running", "completing", "failing", "resuming")


@routes.get("/ws/v1/clusters")
async def clusters(request: web.Request) -> web.Response:
    common = {
        "startTime": nanoseconds(request.app[SOURCES].started),
        "rmBuildInformation": [{"rmId": CLUSTER}],
        "clusterName": CLUSTER,
    }
    return json_reply([{"partition": s.name, **common} for s in _all(request)])


@routes.get("/ws/v1/config")
async def config_in_force(request: web.Request) -> web.Response:
    current = request.app[SOURCES].engine.config
    if request.headers.get(hdrs.ACCEPT, "").startswith(JSON):
        return json_reply(await anyio.to_thread.run_sync(config.config_fields, current))
    text = await anyio.to_thread.run_sync(config.config_yaml, current)
    return web.Response(text=text, content_type="application/x-yaml")


@routes.post("/ws/v1/validate-conf")
async def validate_conf(request: web.Request) -> web.Response:
    try:
        reason = await request.app[SOURCES].validator.fault_in(await request.read())
    except web.HTTPRequestEntityTooLarge:
        reason = f"the file is larger than the limit of {request.client_max_size} bytes"
    return json_reply({"allowed": False, "reason": reason} if reason else {"allowed": True})


@routes.get("/ws/v1/scheduler/healthcheck")
async def health_check(request: web.Request) -> web.Response:
    fault = await request.app[SOURCES].health.check()
    check = {
        "Name": "Consistency of data",
        "Succeeded": not fault,
        "Description": "Recompute every total from the bindings",
        "DiagnosisMessage": fault or "All totals agree",
    }
    return json_reply({"Healthy": not fault, "HealthChecks": [check]})


@routes.get("/ws/v1/scheduler/node-utilizations")
async def node_utilizations(request: web.Request) -> web.Response:
    body = [
        {"clusterId": CLUSTER, "partition": s.name} | await paced(nodes.utilizations(s.partition))
        for s in _all(request)
    ]
    return json_reply(body)


@routes.get("/ws/v1/history/{what:apps|containers}")
async def history(request: web.Request) -> web.Response:
    apps = request.match_info["what"] == "apps"
    field = "totalApplications" if apps else "totalContainers"
    samples = list(request.app[SOURCES].trend.samples)[::-SAMPLES_PER_MINUTE]
    body = []
    for when, totals in reversed(samples):
        total = sum(each.applications if apps else each.running_pods for each in totals.values())
        body.append({"timestamp": nanoseconds(when), field: str(total)})
    return json_reply(body)


@routes.get("/ws/v1/partitions")
async def partitions(request: web.Request) -> web.Response:
    sources, body = request.app[SOURCES], []
    common = {"clusterId": CLUSTER, "lastStateTransitionTime": nanoseconds(sources.started)}
    for s in _all(request):
        rejected = len(rejected_in(sources.history, s.name))
        body.append(common | await paced(queues.partition_fields(s, rejected)))
    return json_reply(body)


@routes.get(_IN + "/placementrules")
async def placement_rules(request: web.Request) -> web.Response:
    rules = [
        config.rule_fields(rule) for rule in _partition(request).cluster.config.placement_rules
    ]
    # As in YuniKorn, these two apply without being written down.
    implied = [{"name": "provided", "parameters": {"create": "false"}}]
    recovery = {"name": "recovery", "parameters": {"queue": "root.@recovery@"}}
    return json_reply([*(rules or implied), recovery])


@routes.get(_IN + "/queues")
@routes.get(_IN + "/queue/{queue}")
async def queue_tree(request: web.Request) -> web.Response:
    s, queue = _partition(request), _queue(request)
    deep = queue is None or "subtree" in request.query
    census = await paced(take_census(s))
    return json_reply(await paced(queues.queue_tree(s, queue or s.partition.root, census, deep)))


@routes.get(_IN + "/nodes")
async def all_nodes(request: web.Request) -> web.StreamResponse:
    known = list(_partition(request).partition.nodes.values())
    return await stream_reply(request, array(map(nodes.node, known)))


@routes.get(_IN + "/node/{node}")
async def one_node(request: web.Request) -> web.StreamResponse:
    partition, name = _partition(request).partition, request.match_info["node"]
    node = partition.nodes_by_name.get(name) or partition.nodes.get(name)
    if node is None:
        raise NotFound("Node not found")
    return await stream_reply(request, nodes.node(node))


@routes.get(_IN + "/applications/{state}")
@routes.get(_IN + "/queue/{queue}/applications")
@routes.get(_IN + "/queue/{queue}/applications/{state}")
async def some_applications(request: web.Request) -> web.StreamResponse:
    s, queue = _partition(request), _queue(request)
    state = request.match_info.get("state", "active").lower()
    allowed = ("active",) if queue else ("active", "rejected", "completed")
    if state not in allowed:
        raise BadQuery(f"The application states here are: {', '.join(allowed)}")
    if state == "rejected":
        refused = rejected_in(request.app[SOURCES].history, s.name)
        return await stream_reply(request, array(map(applications.rejected, refused)))
    active, completed = await paced(as_counted(s.partition, queue))
    chosen = completed.values() if state == "completed" else _with_status(request, active.values())
    now = time.time()
    return await stream_reply(request, array(applications.application(s, a, now) for a in chosen))


@routes.get(_IN + "/application/{application:.+}")
@routes.get(_IN + "/queue/{queue}/application/{application:.+}")
async def one_application(request: web.Request) -> web.StreamResponse:
    s, queue = _partition(request), _queue(request)
    active, _ = await paced(as_counted(s.partition, queue))
    app = active.get(request.match_info["application"])
    if app is None:
        raise NotFound("Application not found")
    return await stream_reply(request, applications.application(s, app, time.time()))


@routes.get(_IN + "/usage/{kind:user|group}s")
@routes.get(_IN + "/usage/{kind:user|group}/{name:.+}")
async def resource_usage(request: web.Request) -> web.Response:
    kind: Kind = "user" if request.match_info["kind"] == "user" else "group"
    by_name = await paced(usage.usage_by_name(_partition(request), kind))
    name = request.match_info.get("name")
    if name is None:
        return json_reply(list(by_name.values()))
    if name not in by_name:
        raise NotFound(f"{kind.title()} not found")
    return json_reply(by_name[name])


def _all(request: web.Request) -> list[Scheduler]:
    return schedulers(request.app[SOURCES].engine, "")


def _partition(request: web.Request) -> Scheduler:
    s = request.app[SOURCES].engine.partitions.get(request.match_info["partition"].lower())
    if s is None:
        raise NotFound("Partition not found")
    return s


def _queue(request: web.Request) -> Queue | None:
    """None if the route names no queue."""
    if "queue" not in request.match_info:
        return None
    queue = _partition(request).partition.queues.get(request.match_info["queue"].lower())
    if queue is None:
        raise NotFound("Queue not found")
    return queue


def _with_status(request: web.Request, apps: Iterable[Counted]) -> list[Counted]:
    status = request.query.get("status", "").lower()
    if not status:
        return list(apps)
    if status not in _ACTIVE_STATES:
        raise BadQuery(f"The active statuses are: {', '.join(_ACTIVE_STATES)}")
    return [app for app in apps if state_of(app).value.lower() == status]
