"""Stands between a shim and the real API server, to record, delay and spoil its requests."""

import asyncio
import contextlib
import json
import math
import re
import ssl
import time
from dataclasses import dataclass, field

import aiohttp
import pytest
from aiohttp import web


@dataclass
class Rule:
    """Applies to requests whose "METHOD /path?query" matches `pattern`, so many `times`."""

    pattern: str
    times: float = math.inf
    status: int = 0
    applied: bool = False  # The API server gets the request, though the client is told `status`.
    release: asyncio.Event | None = None
    hits: int = 0
    reached: asyncio.Event = field(default_factory=asyncio.Event)

    def lift(self):
        self.times = 0
        if self.release:
            self.release.set()

    def expire(self, status=410):
        """Answer the held requests with an error instead of passing them on."""
        self.status = status
        self.lift()


class Proxy:
    def __init__(self, plane):
        self._plane = plane
        self._rules = []
        self._delayed_until = {}
        self._watches = {}
        self.requests = []
        #: Edits each reply and each event of a watch.
        self.rewrite = lambda body: body
        self.reroute = lambda path: path

    async def __aenter__(self):
        tls = ssl.create_default_context(cafile=self._plane.ca_file)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls, limit=0),
            timeout=aiohttp.ClientTimeout(total=None),
        )
        self._runner = web.ServerRunner(web.Server(self._handle), shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        self.kubeconfig = self._plane.write_kubeconfig("proxy", {"token": self._plane.token}, url)
        return self

    async def __aexit__(self, *_):
        self.cut_watches()
        await self._runner.cleanup()
        await self._session.close()

    def fail(self, pattern, status, *, times=math.inf, applied=False):
        self._rules.append(rule := Rule(pattern, times, status, applied))
        return rule

    def hold(self, pattern, *, times=math.inf):
        """Keep matching requests from the API server until the rule is lifted."""
        self._rules.append(rule := Rule(pattern, times, release=asyncio.Event()))
        return rule

    def lift_all(self):
        for rule in self._rules:
            rule.lift()
        self._rules.clear()

    def cut_watches(self, pattern=""):
        for reply, line in list(self._watches.items()):
            if re.search(pattern, line):
                reply.close()

    def delay_watches(self, pattern, seconds):
        """Keep their events back for so long, and then pass them all on."""
        self._delayed_until[pattern] = time.monotonic() + seconds

    def seen(self, pattern):
        return [line for line in self.requests if re.search(pattern, line)]

    async def _handle(self, request):
        line = f"{request.method} {request.path_qs}"
        body = await request.read()
        self.requests.append(line)
        rule = next(
            (r for r in self._rules if r.hits < r.times and re.search(r.pattern, line)), None
        )
        if rule:
            rule.hits += 1
            rule.reached.set()
            if rule.release:
                await rule.release.wait()
            if rule.status and not rule.applied:
                return _status(rule.status)
        kept = "Authorization", "Content-Type", "Accept"
        headers = {name: value for name, value in request.headers.items() if name in kept}
        url = self._plane.url + self.reroute(request.path_qs)
        try:
            async with self._session.request(request.method, url, data=body, headers=headers) as r:
                if rule and rule.applied:
                    return _status(rule.status)
                if "watch" in request.query and r.ok:
                    return await self._relay(request, r, line)
                return web.Response(status=r.status, body=self.rewrite(await r.read()))
        except aiohttp.ClientError:
            return _status(502)

    async def _relay(self, request, reply, line):
        response = web.StreamResponse()
        self._watches[reply] = line
        with contextlib.suppress(aiohttp.ClientError, ConnectionError):
            await response.prepare(request)
            rest = b""
            async for chunk in reply.content.iter_any():
                for pattern, until in list(self._delayed_until.items()):
                    if re.search(pattern, line):
                        await asyncio.sleep(until - time.monotonic())
                events, end, rest = (rest + chunk).rpartition(b"\n")
                await response.write(self.rewrite(events + end))
        del self._watches[reply]
        return response


@pytest.fixture
async def proxy(control_plane):
    async with Proxy(control_plane) as running:
        yield running


def _status(code):
    body = json.dumps({"kind": "Status", "code": code, "message": f"injected {code}"})
    return web.Response(status=code, text=body, headers={"Retry-After": "0"})
