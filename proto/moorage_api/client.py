"""The client of `moorage.v1`: one ordered stream of commands in, and decisions out."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager
from typing import Any, NoReturn

import grpc

from moorage_api.channel import MAX_MESSAGE_BYTES, CoreError, core_errors, open_channel
from moorage_api.errors import MoorageError
from moorage_api.quantity import parse_resources
from moorage_api.tls import TlsFiles
from moorage_api.v1 import scheduler_pb2 as pb
from moorage_api.v1.scheduler_pb2_grpc import SchedulerStub

Quantities = Mapping[str, str | int | float]

BATCH_COMMANDS = 1000
BATCH_BYTES = 1 << 20
_MAX_NAMED_SHAPES = 4096
_FIRST_NAMED_SHAPE = 1 << 63  # far from the ids that a caller would pick for its own shapes


class Fenced(CoreError):
    """A newer connection of the same cluster took over."""


@asynccontextmanager
async def connect(
    address: str, cluster: str = "default", partition: str = "", *, tls: TlsFiles | None = None
) -> AsyncIterator[Session]:
    """Opens a stream, or raises CoreError. Send what exists, then `complete_snapshot()`."""
    async with open_channel(address, tls) as channel:
        session = Session(SchedulerStub(channel).Connect(), address)
        await session.greet(pb.Hello(cluster=cluster, partition=partition))
        yield session


async def validate_config(address: str, text: str, *, tls: TlsFiles | None = None) -> str:
    """Why the core would refuse this queue file; empty if it would not."""
    async with open_channel(address, tls) as channel:
        with core_errors(address):
            reply = await SchedulerStub(channel).ValidateConfig(pb.ValidateConfigRequest(text=text))
    return str(reply.cause)


class Session:
    """Any number of tasks may send; one should read.

    The core stops taking commands from a client that leaves its decisions unread, so read in a
    task of its own when sending many. Once the stream has ended, every call raises CoreError.
    """

    def __init__(self, call: Any, address: str) -> None:
        self.sent = 0
        """The sequence number of the last batch that was sent."""
        self.applied = 0
        """That of the last batch that the core had applied, as of the decisions read so far."""
        self._call, self._address = call, address
        self._writing = asyncio.Lock()
        self._reading: asyncio.Task[pb.DecisionBatch | None] | None = None
        self._unread: deque[pb.Decision] = deque()  # The rest of one batch.
        self._shapes: dict[tuple[tuple[str, int], ...], int] = {}

    async def greet(self, hello: pb.Hello) -> None:
        await self._write(pb.CommandBatch(hello=hello))
        await self.receive()

    async def send(self, commands: Iterable[pb.Command]) -> int:
        """Sends them in order, in as many batches as they need, and gives the last one's number.

        The commands are taken as there is room for them, so a snapshot can be a generator.
        """
        async with self._writing:
            for batch in _batches(commands):
                await self._write(batch)
            return self.sent

    async def send_batch(self, batch: pb.CommandBatch) -> int:
        """Numbers and sends a batch that was built beforehand."""
        async with self._writing:
            await self._write(batch)
            return self.sent

    async def receive(self) -> pb.DecisionBatch:
        """The next batch. One with no decisions only reports progress.

        Cancelling it, as a timeout does, loses nothing and leaves the stream open.
        """
        if self._unread:
            rest = pb.DecisionBatch(applied=self.applied, decisions=self._unread)
            self._unread.clear()
            return rest
        # gRPC ends the whole call when a read is cancelled, so the read has a task of its own.
        reading = self._reading = self._reading or asyncio.create_task(self._read())
        await asyncio.wait([reading])
        self._reading = None
        batch = None if reading.cancelled() else reading.result()
        if batch is None:
            await self._raise_status()
        self.applied = batch.applied
        return batch

    async def decisions(self) -> AsyncIterator[pb.Decision]:
        """One at a time. After a loop is left, the next one starts where it stopped."""
        while True:
            if self._unread:
                yield self._unread.popleft()
            else:
                self._unread.extend((await self.receive()).decisions)

    async def bindings(self) -> AsyncIterator[pb.Binding]:
        """Only the bindings, for a simple client. An item that is refused raises."""
        async for decision in self.decisions():
            if decision.HasField("rejection"):
                raise MoorageError(f"{decision.rejection.id}: {decision.rejection.cause}")
            if decision.HasField("binding"):
                yield decision.binding

    async def add_node(
        self, name: str, capacity: Quantities, labels: Mapping[str, str] | None = None
    ) -> None:
        node = pb.Node(name=name, capacity=parse_resources(capacity), labels=labels)
        await self.send([pb.Command(add_node=node)])

    async def add_application(
        self, id: str, *, user: str, queue: str = "", tags: Mapping[str, str] | None = None
    ) -> None:
        application = pb.Application(id=id, user=user, queue=queue, tags=tags)
        await self.send([pb.Command(add_application=application)])

    async def ask(
        self, key: str, application: str, requests: Quantities, *, priority: int = 0, node: str = ""
    ) -> None:
        """Asks for room for one pod; with `node`, reports that it runs there."""
        ask = pb.Ask(key=key, application=application, priority=priority, node=node)
        await self.send(self._with_shape(ask, parse_resources(requests)))

    async def release(self, key: str) -> None:
        await self.send([pb.Command(release_ask=pb.ReleaseAsk(key=key))])

    async def complete_snapshot(self) -> None:
        """All that exists has been sent, so scheduling may begin."""
        await self.send([pb.Command(snapshot_complete=pb.SnapshotComplete())])

    def _with_shape(self, ask: pb.Ask, requests: dict[str, int]) -> Iterator[pb.Command]:
        amounts = tuple(sorted(requests.items()))
        if amounts not in self._shapes:
            if len(self._shapes) == _MAX_NAMED_SHAPES:
                self._shapes.clear()  # Defining an id again leaves the asks that used it alone.
            self._shapes[amounts] = id = _FIRST_NAMED_SHAPE + len(self._shapes)
            yield pb.Command(define_shape=pb.Shape(id=id, requests=requests))
        ask.shape = self._shapes[amounts]
        yield pb.Command(put_ask=ask)

    async def _read(self) -> pb.DecisionBatch | None:
        """None once the stream has ended."""
        try:
            batch = await self._call.read()
        except grpc.aio.AioRpcError:
            return None
        return batch if isinstance(batch, pb.DecisionBatch) else None

    async def _write(self, batch: pb.CommandBatch) -> None:
        self.sent = batch.sequence = self.sent + 1
        try:
            await self._call.write(batch)
        except (grpc.aio.AioRpcError, asyncio.InvalidStateError):
            # gRPC calls a failed write INTERNAL until the stream's real status has come in.
            for _ in range(100):
                if await self._call.code() is not grpc.StatusCode.INTERNAL:
                    break
                await asyncio.sleep(0.01)
            await self._raise_status()

    async def _raise_status(self) -> NoReturn:
        code, details = await self._call.code(), await self._call.details()
        kind = Fenced if code is grpc.StatusCode.ABORTED else CoreError
        raise kind.of_status(code, details or "the core closed the stream", self._address) from None


def _batches(commands: Iterable[pb.Command]) -> Iterator[pb.CommandBatch]:
    chunk: list[pb.Command] = []
    total = 0
    for command in commands:
        size = command.ByteSize()
        if size > MAX_MESSAGE_BYTES - BATCH_BYTES:
            # gRPC would end the whole stream over it.
            yield pb.CommandBatch(commands=chunk)
            raise MoorageError(f"a command of {size} bytes is too large to send")
        if chunk and (len(chunk) == BATCH_COMMANDS or total + size > BATCH_BYTES):
            yield pb.CommandBatch(commands=chunk)
            chunk, total = [], 0
        chunk.append(command)
        total += size
    if chunk:
        yield pb.CommandBatch(commands=chunk)
