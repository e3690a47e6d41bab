"""What every request passes through: the token, safe headers, and errors as JSON."""

import hmac
from pathlib import Path

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler, Middleware

from moorage_api.errors import MoorageError
from moorage_api.files import read_text
from moorage_core.query.errors import BadQuery, NotFound
from moorage_core.server.http.replies import error_reply

MAX_TOKEN_BYTES = 4096

OPEN_ROUTES = frozenset(
    {"/", "/page/{name}", "/livez", "/readyz", "/healthz", "/ws/v1/validate-conf"}
)
"""Routes that tell nothing about the cluster. The kubelet's probes cannot send a secret."""

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def read_token(path: Path) -> str:
    """The token in a file, without the byte order mark or line end that an editor adds."""
    token = read_text(path, MAX_TOKEN_BYTES).strip()
    if not token:
        raise MoorageError(f"the token file {path} is empty")
    if not (token.isascii() and token.isprintable()):
        raise MoorageError(f"the token file {path} must hold one line of ASCII characters")
    return token


def require_token(token: str) -> Middleware:
    expected = token.encode()

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        resource = request.match_info.route.resource
        if resource is not None and resource.canonical in OPEN_ROUTES:
            return await handler(request)
        scheme, _, given = request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
        matches = hmac.compare_digest(given.strip().encode(errors="replace"), expected)
        if scheme.lower() == "bearer" and matches:
            return await handler(request)
        reply = error_reply(401, "Send the token in the header Authorization: Bearer TOKEN")
        reply.headers[hdrs.WWW_AUTHENTICATE] = "Bearer"
        return reply

    return check


@web.middleware
async def errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except NotFound as error:
        return error_reply(404, str(error))
    except BadQuery as error:
        return error_reply(400, str(error))
    except web.HTTPError as error:
        reply = error_reply(error.status, error.text or error.reason)
        if hdrs.ALLOW in error.headers:
            reply.headers[hdrs.ALLOW] = error.headers[hdrs.ALLOW]
        return reply


async def add_safe_headers(_request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
