"""One client's stream, from its hello until it ends or is fenced off."""

import itertools
import time
from collections.abc import Callable, Iterable
from functools import partial

import anyio
import grpc
import structlog

from moorage_api.v1 import scheduler_pb2 as pb
from moorage_core.config import ConfigError
from moorage_core.engine.commands import DEFAULT_PARTITION, SetScheduling
from moorage_core.model.decisions import Decision, Rejected, Subject
from moorage_core.server.duplex import BadItem, Context, Hangup, converse, read
from moorage_core.server.loop import EngineLoop
from moorage_core.server.outbox import Outbox
from moorage_core.server.stream.decode import Decoder, subject_of
from moorage_core.server.stream.encode import encode
from moorage_core.server.tenancy import Tenancy, parse_in_thread

log = structlog.get_logger(__name__)


class Session:
    def __init__(
        self, loop: EngineLoop, tenancy: Tenancy, hello: pb.Hello, lag: Callable[[float], None]
    ) -> None:
        self._loop, self._tenancy, self._lag = loop, tenancy, lag
        self._cluster = hello.cluster
        self._partition = hello.partition.lower() or DEFAULT_PARTITION
        self._decoder = Decoder(self._partition)
        self._applied = 0
        self._outbox = Outbox(lambda: pb.DecisionBatch(applied=self._applied))
        self._end: Hangup | None = None
        self._scope = anyio.CancelScope()
        self._log = log.bind(cluster=self._cluster, partition=self._partition)

    async def run(self, context: Context, first: tuple[pb.CommandBatch, bool]) -> None:
        # Checked before the partition is opened, so that a bad hello fences nobody off.
        self._check_sequence(first[0])
        self._tenancy.open(self._partition, self._cluster, self)
        self._log.info("client connected", peer=context.peer())
        try:
            self._loop.apply(SetScheduling(True, partition=self._partition))
            with self._scope:
                listen = partial(self._listen, context, first)
                await converse(context, self._loop, self._outbox, listen)
            self._check_open()
        finally:
            self._log.info("client gone", cause=str(self._end or "it closed the stream"))
            if self._tenancy.close(self._partition, self):
                # Nobody would carry out a decision. The next snapshot starts afresh.
                self._loop.apply(SetScheduling(False, partition=self._partition))

    def deliver(self, partition: str, decisions: Iterable[Decision]) -> None:
        for decision in decisions:
            encode(decision, self._outbox)
        if self._outbox.overflowed:
            self._hang_up(grpc.StatusCode.RESOURCE_EXHAUSTED, "too many decisions were left unread")

    def fence(self) -> None:
        self._hang_up(grpc.StatusCode.ABORTED, "a newer connection of this cluster took over")

    def _hang_up(self, code: grpc.StatusCode, cause: str) -> None:
        self._end = Hangup(code, cause)
        self._outbox.clear()
        self._scope.cancel()

    def _check_open(self) -> None:
        if self._end is not None:
            raise self._end

    def _check_sequence(self, batch: pb.CommandBatch) -> None:
        if batch.sequence != self._applied + 1:
            cause = f"batch {batch.sequence} came where {self._applied + 1} was due"
            raise Hangup(grpc.StatusCode.INVALID_ARGUMENT, cause)

    async def _listen(self, context: Context, request: tuple[pb.CommandBatch, bool] | None) -> None:
        while request is not None:
            received = time.perf_counter()
            await self._apply_batch(*request)
            self._lag(time.perf_counter() - received)
            await self._outbox.room()
            request = await read(context, pb.CommandBatch)

    async def _apply_batch(self, batch: pb.CommandBatch, check_size: bool) -> None:
        self._check_sequence(batch)
        runs = itertools.groupby(batch.commands, lambda command: command.HasField("set_config"))
        for is_config, run in runs:
            if is_config:
                for command in run:
                    await self._set_config(command.set_config)
            else:
                await self._loop.feed(run, partial(self._apply, check_size), self._check_open)
        self._applied = self._outbox.message().applied = batch.sequence
        contact, self._decoder.contact = self._decoder.contact, None
        self._check_open()
        self._tenancy.contacts.heard(self._partition, time.time(), contact)

    def _apply(self, check_size: bool, wire: pb.Command, now: float) -> None:
        try:
            command = self._decoder.decode(wire, check_size)
        except BadItem as refusal:
            self._refuse(*subject_of(wire), str(refusal))
            return
        if command is not None:
            self._loop.engine.apply(command, now)

    async def _set_config(self, wire: pb.SetConfig) -> None:
        source, config = wire.source or "the client's config", None
        try:
            if wire.text:
                config = await parse_in_thread(wire.text, source)
                if all(partition.name != self._partition for partition in config.partitions):
                    raise ConfigError(f"it has no partition {self._partition!r}", source=source)
        except ConfigError as error:
            self._log.error(
                "queue file refused; the core keeps the queues that it has", cause=str(error)
            )
            self._refuse(Subject.CONFIG, source, str(error))
            return
        self._check_open()
        self._tenancy.set_cluster_config(self._cluster, config)
        self._tenancy.config_faults[self._cluster] = wire.fault

    def _refuse(self, subject: Subject, id: str, cause: str) -> None:
        self._loop.announce(Rejected(self._partition, subject, id, cause))
