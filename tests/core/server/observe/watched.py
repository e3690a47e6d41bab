"""An engine that the test drives by hand, with the real query service and HTTP side on it."""

import asyncio
import time
from contextlib import asynccontextmanager

import aiohttp
import grpc

from moorage_api.query_client import QueryClient
from moorage_core.query.status import Contacts
from moorage_core.server.observe import Observer
from tests.core.engine.rig import Rig
from tests.support import run_moorage

HOSTILE = '<img src=x onerror="window.hacked=1">[bold red]x[/]\x1b[2J'


class Watched(Rig):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.now = time.time() - 100
        self.contacts = Contacts()
        self.contacts.opened("default")
        self.observer = Observer(self.engine, self.contacts)
        self.ready = True

    def _checked(self):
        seen = len(self.decisions)
        super()._checked()
        self.observer.record(self.decisions[seen:], self.now)

    @asynccontextmanager
    async def serving(self, token=None):
        server = grpc.aio.server()
        self.observer.add_grpc(server)
        self.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        await server.start()
        http = self.observer.serve_http("127.0.0.1", 0, ready=lambda: self.ready, token=token)
        try:
            async with http as port, QueryClient.connect(self.address) as self.query:
                self.url = f"http://127.0.0.1:{port}"
                async with aiohttp.ClientSession(self.url) as self.http:
                    yield self
        finally:
            await server.stop(None)

    async def get(self, path, status=200, **options):
        async with self.http.get(path, **options) as response:
            assert response.status == status, await response.text()
            is_json = response.content_type == "application/json"
            return await (response.json() if is_json else response.text())

    async def command(self, *args, status=0):
        """Run `moorage` against this core at 80 columns, and return what it printed."""
        done = await asyncio.to_thread(
            run_moorage, *args, "--core", self.address, env={"COLUMNS": "80"}
        )
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout


def two_teams():
    """`train` runs two pods and has a third that its queue's maximum holds back."""
    limits = [{"limit": "ann", "users": ["ann"], "maxresources": {"vcore": 4}}]
    limits.append({"limit": "lab", "groups": ["lab"], "maxapplications": 5})
    resources = {"guaranteed": {"vcore": 2}, "max": {"vcore": 4}}
    rig = Watched([{"name": "a", "resources": resources, "limits": limits}, {"name": "b"}])
    rig.node("n1", {"cpu": 8000, "memory": 8 << 30}, kind="m5.large")
    rig.app("train", "root.a", groups=("lab",))
    rig.asks("train", 3, 2)
    rig.ask("daemon", "", 1, node="n1")
    rig.settle()
    return rig
