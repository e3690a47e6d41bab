"""A core in this process, and clients of it over real gRPC that remember what they were told."""

import asyncio
from contextlib import asynccontextmanager

import yaml

from moorage_api.channel import CoreError
from moorage_api.client import connect
from moorage_api.v1 import scheduler_pb2 as pb
from tests.support import eventually


def queue_file(*queues, partitions=("default",), **root):
    """Each partition gets the same queues, under a root that is open to all."""
    tree = {"name": "root", "submitacl": "*", "queues": list(queues or [{"name": "q"}]), **root}
    return yaml.safe_dump({"partitions": [{"name": name, "queues": [tree]} for name in partitions]})


async def until(probe):
    return await eventually(probe, interval=0.005)


class Client:
    def __init__(self, session):
        self.session = session
        self.decisions = []
        self.error = None

    async def listen(self):
        try:
            async for decision in self.session.decisions():
                self.decisions.append(decision)
        except CoreError as error:
            self.error = error

    async def send(self, **commands):
        await self.session.send(pb.Command(**{kind: item}) for kind, item in commands.items())

    async def sync(self):
        await until(lambda: self.session.applied == self.session.sent)

    async def set_up(self, cpu=4):
        """One node `n1`, one application `app`, and the end of the snapshot."""
        await self.session.add_node("n1", {"cpu": cpu})
        await self.session.add_application(
            "app", user="ann", queue="root.q", tags={"namespace": "q"}
        )
        await self.session.complete_snapshot()

    def of(self, kind):
        return [getattr(decision, kind) for decision in self.decisions if decision.HasField(kind)]

    @property
    def bound(self):
        return {binding.key: binding.node for binding in self.of("binding")}

    @property
    def refused(self):
        return {rejection.id: rejection.cause for rejection in self.of("rejection")}


@asynccontextmanager
async def client_of(core, *hello, **options):
    async with connect(core.grpc_address, *hello, **options) as session:
        client = Client(session)
        listener = asyncio.create_task(client.listen())
        try:
            yield client
        finally:
            listener.cancel()
