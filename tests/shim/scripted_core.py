"""A whole shim on the real API server, with a core that records commands and decides on cue."""

import asyncio
import contextlib
import gc

import grpc
import pytest

from moorage_api.v1 import scheduler_pb2 as pb
from moorage_api.v1.scheduler_pb2_grpc import SchedulerServicer, add_SchedulerServicer_to_server
from moorage_shim.kube.client import KubeClient
from moorage_shim.settings import Settings
from moorage_shim.shim import Shim
from tests.support import eventually


class ScriptedCore(SchedulerServicer):
    def __init__(self, kubeconfig):
        self._kubeconfig = kubeconfig
        self._shim = None
        self.address = ""
        #: The queue that an application is given, or None to refuse it.
        self.place = lambda application: application.queue
        self.applying = asyncio.Event()
        self.applying.set()

    async def start_shim(self, **settings):
        """Stops the one before, and returns once the new one lets the core schedule."""

        async def run():
            async with KubeClient.from_kubeconfig(self._kubeconfig) as client:
                own = Settings(core=self.address, own_namespace="default", **settings)
                await Shim(client, own).run(None)

        await self.stop_shim()
        self.commands, self.applications, self.asks, self.shapes = [], {}, {}, {}
        self._shim = asyncio.create_task(run())
        await self.until(lambda: any(each.enabled for each in self.sent("set_scheduling")))

    async def stop_shim(self):
        if self._shim:
            self._shim.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await self._shim
            gc.unfreeze()

    async def until(self, probe):
        return await eventually(probe, timeout=20, interval=0.01)

    def sent(self, kind):
        return [getattr(each, kind) for each in self.commands if each.HasField(kind)]

    async def ask(self, name, test=lambda ask: True):
        """Wait until the pod's ask is in the core and passes the test."""
        asks = self.asks.values()
        return await self.until(lambda: next((a for a in asks if a.name == name and test(a)), None))

    async def application_of(self, name):
        return self.applications[(await self.ask(name, lambda ask: ask.application)).application]

    def decide(self, *decisions):
        self._out.put_nowait(pb.DecisionBatch(applied=self._applied, decisions=decisions))

    async def bind(self, node, *names, **fields):
        where = {"node": node["metadata"]["name"], "node_uid": node["metadata"]["uid"]}
        asks = [await self.ask(name, lambda ask: ask.application) for name in names]
        bindings = [
            pb.Binding(key=a.key, application=a.application, **where, **fields) for a in asks
        ]
        self.decide(*(pb.Decision(binding=each) for each in bindings))

    async def Connect(self, batches, context):
        self._out, self._applied = asyncio.Queue(), 0
        listening = asyncio.create_task(self._listen(batches))
        try:
            while True:
                yield await self._out.get()
        finally:
            listening.cancel()

    async def _listen(self, batches):
        async for batch in batches:
            self.commands += batch.commands
            await self.applying.wait()
            answers = [answer for each in batch.commands if (answer := self._apply(each))]
            self._applied = batch.sequence
            self.decide(*answers)

    def _apply(self, command):
        item = getattr(command, kind := command.WhichOneof("kind"))
        if kind == "put_ask":
            self.asks[item.key] = item
        elif kind == "release_ask":
            self.asks.pop(item.key, None)
        elif kind == "define_shape":
            self.shapes[item.id] = item
        elif kind == "remove_application":
            self.applications.pop(item.id, None)
        elif kind == "update_application":
            self.applications[item.id] = item
        elif kind == "add_application":
            if (queue := self.place(item)) is None:
                subject = pb.Rejection.SUBJECT_APPLICATION
                return pb.Decision(rejection=pb.Rejection(subject=subject, id=item.id, cause="no"))
            self.applications[item.id] = item
            return pb.Decision(
                application=pb.ApplicationUpdate(id=item.id, queue=queue, state="New")
            )
        return None


@pytest.fixture
async def scripted(api, proxy):
    """The shim goes through `proxy`."""
    core, server = ScriptedCore(proxy.kubeconfig), grpc.aio.server()
    add_SchedulerServicer_to_server(core, server)
    core.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    await server.start()
    yield core
    await core.stop_shim()
    await server.stop(None)
