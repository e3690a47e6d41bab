"""The event history as YuniKorn's event records: in batches, and as a stream."""

from contextlib import suppress
from itertools import chain
from math import ceil

import anyio
import msgspec
from aiohttp import web

from moorage_core.query.errors import BadQuery
from moorage_core.query.history import Event, Kind, sentence
from moorage_core.query.slices import each
from moorage_core.server.http.replies import JSON, json_reply, stream_reply, whole_number
from moorage_core.server.http.sources import SOURCES, Sources
from moorage_core.server.http.yunikorn.fields import Fields, if_set, nanoseconds, renamed
from moorage_core.server.http.yunikorn.lists import with_lists
from moorage_core.server.pacing import paced

routes = web.RouteTableDef()

MAX_BATCH = 10_000
MAX_STREAMS = 100
STREAM_PAUSE_SECONDS = 0.25

# The numbers of si.v1's EventRecord.
REQUEST, APP, NODE, QUEUE = 1, 2, 3, 4
NONE, SET, ADD, REMOVE = 0, 1, 2, 3
_CODES = {
    Kind.BOUND: (APP, ADD, 200),
    Kind.WAITING: (REQUEST, NONE, 0),
    Kind.NOMINATED: (REQUEST, NONE, 0),
    Kind.WITHDRAWN: (APP, REMOVE, 100),
    Kind.RELEASED: (APP, REMOVE, 500),
    Kind.EVICTED: (APP, REMOVE, 501),
    Kind.WARNED: (APP, NONE, 0),
    Kind.STATE: (APP, SET, 0),
    Kind.WORKLOAD: (APP, NONE, 0),
    Kind.REJECTED: (REQUEST, NONE, 0),
    Kind.NODE_ADDED: (NODE, ADD, 0),
    Kind.NODE_REMOVED: (NODE, REMOVE, 300),
    Kind.CONFIG: (QUEUE, SET, 400),
}
_CODES_BY_DETAIL = {
    (Kind.STATE, "New"): (APP, ADD, 203),
    (Kind.STATE, "Accepted"): (APP, SET, 204),
    (Kind.STATE, "Running"): (APP, SET, 206),
    (Kind.STATE, "Completing"): (APP, SET, 207),
    (Kind.STATE, "Completed"): (APP, SET, 208),
    (Kind.STATE, "Failing"): (APP, SET, 209),
    (Kind.STATE, "Failed"): (APP, SET, 210),
    (Kind.STATE, "Resuming"): (APP, SET, 211),
    (Kind.REJECTED, "application"): (APP, SET, 202),
    (Kind.REJECTED, "node"): (NODE, NONE, 0),
    (Kind.REJECTED, "config"): (QUEUE, NONE, 400),
    (Kind.RELEASED, "TIMEOUT"): (APP, REMOVE, 502),
    (Kind.RELEASED, "PLACEHOLDER_REPLACED"): (APP, REMOVE, 503),
    (Kind.RELEASED, "NODE_REMOVED"): (APP, REMOVE, 504),
}


def record(numbered: tuple[int, Event]) -> Fields:
    event = numbered[1]
    kind, change, detail = _CODES_BY_DETAIL.get((event.kind, event.detail)) or _CODES[event.kind]
    subject, reference = {
        APP: (event.application, event.key if event.key != event.application else ""),
        REQUEST: (event.key, event.application),
        NODE: (event.node or event.key, ""),
        QUEUE: ("root", ""),
    }[kind]
    amounts = {name: {"value": ceil(amount)} for name, amount in event.requests}
    return if_set(
        type=kind,
        objectID=subject,
        message=sentence(event),
        timestampNano=nanoseconds(event.time),
        eventChangeType=change,
        eventChangeDetail=detail,
        referenceID=reference,
        resource=amounts and {"resources": renamed(amounts)},
    )


@routes.get("/ws/v1/events/batch")
async def batch(request: web.Request) -> web.StreamResponse:
    sources = request.app[SOURCES]
    history = sources.history
    count = min(whole_number(request, "count", MAX_BATCH), MAX_BATCH)
    if not count:
        raise BadQuery("count must be at least 1")
    found = history.read(whole_number(request, "start"), count)
    body = {
        "InstanceUUID": sources.instance,
        "LowestID": history.first,
        "HighestID": max(history.next - 1, 0),
    }
    if (first := next(found, None)) is None:
        return json_reply(body | {"EventRecords": []})
    records = map(record, chain([first], found))
    return await stream_reply(request, with_lists(body, EventRecords=records))


@routes.get("/ws/v1/events/stream")
async def stream(request: web.Request) -> web.StreamResponse:
    sources = request.app[SOURCES]
    start = sources.history.next - whole_number(request, "count")
    if len(sources.streams) >= MAX_STREAMS:
        raise web.HTTPServiceUnavailable(text=f"There are {MAX_STREAMS} event streams already")
    response = web.StreamResponse(headers={"Content-Type": JSON})
    sources.streams.add(id(response))
    try:
        with suppress(ConnectionError):
            await response.prepare(request)
            await response.write(msgspec.json.encode({"InstanceUUID": sources.instance}) + b"\n")
            await _follow(sources, response, max(start, sources.history.first))
    finally:
        sources.streams.discard(id(response))
    return response


async def _follow(sources: Sources, response: web.StreamResponse, position: int) -> None:
    """Ends if the reader falls so far behind that it would miss events without knowing."""
    history, encoder = sources.history, msgspec.json.Encoder()
    while position >= history.first:
        if position == history.next:
            await anyio.sleep(STREAM_PAUSE_SECONDS)
            continue
        records = await paced(each(history.read(position, 1000), record))
        position += len(records)
        await response.write(encoder.encode_lines(records))
