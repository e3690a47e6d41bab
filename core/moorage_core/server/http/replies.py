"""JSON replies, and numbers from the query string."""

from collections.abc import Iterable
from contextlib import suppress

import msgspec
from aiohttp import web

from moorage_core.query.errors import BadQuery
from moorage_core.server.pacing import Pace

JSON = "application/json"
_CHUNK_BYTES = 64 << 10


def json_reply(body: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), status=status, content_type=JSON)


def error_reply(status: int, message: str) -> web.Response:
    """An error with the fields that YuniKorn's clients expect."""
    return json_reply({"status_code": status, "message": message, "description": message}, status)


async def stream_reply(request: web.Request, pieces: Iterable[bytes]) -> web.StreamResponse:
    """Sends a body as it is made, so that a large one is never held whole or made in one go."""
    response = web.StreamResponse(headers={"Content-Type": JSON})
    pace = Pace()
    chunk = bytearray()
    with suppress(ConnectionError):
        await response.prepare(request)
        for piece in pieces:
            chunk += piece
            if len(chunk) >= _CHUNK_BYTES:
                await response.write(bytes(chunk))
                chunk.clear()
            if pace.due():
                await pace.pause()
        await response.write_eof(bytes(chunk))
    return response


def whole_number(request: web.Request, name: str, default: int = 0) -> int:
    text = request.query.get(name, "")
    if not text:
        return default
    if not (text.isascii() and text.isdigit() and len(text) <= 18):
        raise BadQuery(f"{name} must be a whole number, not {text[:40]!r}")
    return int(text)
