"""An si.v1 resource manager over real gRPC, which remembers what it was told."""

import asyncio
import itertools
from collections import defaultdict
from contextlib import asynccontextmanager

import grpc

from moorage_api.channel import open_channel
from moorage_api.si import si_pb2 as si
from moorage_api.si.si_pb2_grpc import SchedulerStub
from moorage_core.server.core import Settings, serve
from tests.core.server.clients import queue_file, until

STREAMS = ("Node", "Application", "Allocation")


def size(amounts):
    """A number of cores, or wire amounts by name."""
    amounts = amounts if isinstance(amounts, dict) else {"vcore": round(amounts * 1000)}
    return si.Resource(resources={name: si.Quantity(value=n) for name, n in amounts.items()})


class Manager:
    def __init__(self, core, channel, rm):
        self.core, self.rm = core, rm
        self.stub = SchedulerStub(channel)
        self.calls, self.readers = {}, []
        self.error = None
        self.new = []
        self.running = {}
        self.released = {}
        self.rejected = {}
        self.accepted = set()
        self.states = defaultdict(list)
        self._markers = itertools.count()

    @property
    def partition(self):
        return self.core.engine.partitions["default"].partition

    async def register(self, config):
        request = si.RegisterResourceManagerRequest(rmID=self.rm, config=config)
        await self.stub.RegisterResourceManager(request)

    async def send(self, stream, **fields):
        if stream not in self.calls:
            self.calls[stream] = getattr(self.stub, f"Update{stream}")()
            self.readers.append(asyncio.create_task(self._read(self.calls[stream])))
        await self.calls[stream].write(getattr(si, f"{stream}Request")(rmID=self.rm, **fields))

    async def _read(self, call):
        try:
            while (response := await call.read()) is not grpc.aio.EOF:
                for field, items in response.ListFields():
                    for item in items:
                        self._record(field.name, item)
        except grpc.aio.AioRpcError as error:
            self.error = error

    def _record(self, field, item):
        names = ("allocationKey", "applicationID", "nodeID")
        id = next(getattr(item, name) for name in names if hasattr(item, name))
        if field == "new":
            self.new.append(item)
            self.running[id] = item.nodeID
        elif field == "released":
            self.running.pop(id, None)
            self.released[id] = si.TerminationType.Name(item.terminationType)
        elif field == "accepted":
            self.accepted.add(id)
        elif field == "updated":
            self.states[id].append(item.state)
        else:
            self.rejected[id] = item.reason

    async def do(self, stream, **fields):
        """Sends a request, and returns once all that follows from it at once has been heard."""
        await self.send(stream, **fields)
        await self._sync(stream)
        await self.core.loop.settle()
        for other in list(self.calls):
            await self._sync(other)
        self.core.engine.check_invariants()

    async def _sync(self, stream):
        """A stream is applied and answered in order, so a refusal marks a point in it."""
        id = f"marker-{next(self._markers)}"
        markers = {
            "Node": {"nodes": [{"nodeID": id, "attributes": {"si/node-partition": "none"}}]},
            "Application": {"new": [{"applicationID": id, "partitionName": "none"}]},
            "Allocation": {"allocations": [{"allocationKey": id, "partitionName": "none"}]},
        }
        await self.send(stream, **markers[stream])
        await until(lambda: self.rejected.pop(id, None))

    async def node(self, id, capacity=None, action="CREATE", **fields):
        resource = None if capacity is None else size(capacity)
        node = si.NodeInfo(nodeID=id, action=action, schedulableResource=resource, **fields)
        await self.do("Node", nodes=[node])

    async def app(self, id, queue="root.q", user="ann", **fields):
        app = si.AddApplicationRequest(
            applicationID=id, queueName=queue, ugi={"user": user, "groups": ["staff"]}, **fields
        )
        await self.do("Application", new=[app])

    async def ask(self, app, *keys, cores=1, **fields):
        asks = [
            si.Allocation(
                allocationKey=key, applicationID=app, resourcePerAlloc=size(cores), **fields
            )
            for key in keys
        ]
        await self.do("Allocation", allocations=asks)

    async def release(self, app, *keys, why="STOPPED_BY_RM", **fields):
        items = [
            si.AllocationRelease(
                applicationID=app, allocationKey=key, terminationType=why, **fields
            )
            for key in keys
        ]
        await self.do("Allocation", releases={"allocationsToRelease": items})


@asynccontextmanager
async def manager_of(core, config=None, rm="rm", tls=None, register=True):
    async with open_channel(core.grpc_address, tls) as channel:
        manager = Manager(core, channel, rm)
        if register:
            await manager.register(queue_file() if config is None else config)
        try:
            yield manager
        finally:
            for reader in manager.readers:
                reader.cancel()


@asynccontextmanager
async def registered(config=None):
    """A manager with a core of its own."""
    async with serve(Settings()) as core, manager_of(core, config) as manager:
        yield manager
