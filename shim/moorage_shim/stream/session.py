"""The connection to the core. Start-up, reconnection and failover are this one path."""

import asyncio
from collections.abc import Callable
from typing import NoReturn

import anyio
import grpc
import structlog
from anyio.lowlevel import checkpoint

from moorage_api.channel import CoreError
from moorage_api.client import Session, connect
from moorage_api.errors import MoorageError
from moorage_api.v1 import scheduler_pb2 as pb
from moorage_shim import metrics
from moorage_shim.stream.context import Context
from moorage_shim.stream.decisions import Decisions
from moorage_shim.stream.mirror import Mirror

RECONNECT_SECONDS = 0.2
CONTACT_SECONDS = 2.0
RETRY_REFUSED_SECONDS = 30.0
SETTLING_ROUNDS = 4
# While writes queue, a decision would only join them. Larger batches cost both sides less.
GATHER_SECONDS = 0.05
# Connecting again cannot help, or would fence off the shim that has just fenced off this one.
FATAL = frozenset(
    {
        grpc.StatusCode.ABORTED,
        grpc.StatusCode.FAILED_PRECONDITION,
        grpc.StatusCode.INVALID_ARGUMENT,
        grpc.StatusCode.NOT_FOUND,
        grpc.StatusCode.PERMISSION_DENIED,
        grpc.StatusCode.UNAUTHENTICATED,
        grpc.StatusCode.UNIMPLEMENTED,
    }
)

log = structlog.get_logger()


class CoreLink:
    """Keeps a core up to date, and lets it schedule between `resume` and `restart`."""

    def __init__(self, context: Context, contact: Callable[[], pb.Contact]) -> None:
        self._context = context
        self._contact = contact
        self._may_schedule = asyncio.Event()
        self._scope = anyio.CancelScope()
        self._complaint = ""
        #: Whether a core holds the whole snapshot.
        self.connected = False

    def resume(self) -> None:
        self._may_schedule.set()

    def restart(self) -> None:
        """Start again, paused: the core may hold decisions that will now never be written."""
        self._may_schedule.clear()
        self.reconnect()

    def reconnect(self) -> None:
        self._scope.cancel()

    async def run(self) -> NoReturn:
        while True:
            try:
                with anyio.CancelScope() as self._scope:
                    await self._connect()
            except* CoreError as failures:
                self._lost(failures.exceptions[0])
            finally:
                self._context.cluster.changes = None
                self._set_connected(False)
            await anyio.sleep(RECONNECT_SECONDS)

    def _lost(self, error: BaseException) -> None:
        assert isinstance(error, CoreError)
        if error.code in FATAL:
            raise MoorageError(f"the core ended the stream: {error}") from None
        if self._complaint != str(error):
            self._complaint = str(error)
            log.warning("no stream to the core; trying again", cause=self._complaint)

    def _set_connected(self, connected: bool) -> None:
        self.connected = connected
        metrics.CONNECTED.set(connected)

    async def _connect(self) -> None:
        settings = self._context.settings
        opened = connect(settings.core, settings.cluster, settings.partition, tls=settings.tls)
        async with opened as session, anyio.create_task_group() as group:
            await session.send([pb.Command(set_scheduling=pb.SetScheduling(enabled=False))])
            stream = _Stream(self._context, session)
            if keeper := self._context.keeper:
                keeper.begin(stream.mirror.send, self.reconnect)
            group.start_soon(stream.receive)
            await self._context.queue_file.offer(stream.submit_config)
            group.start_soon(stream.send)
            group.start_soon(self._follow_queue_file, stream)
            await stream.settle()
            if keeper:
                group.start_soon(keeper.serve, stream.mirror.changes, stream.mirror.send)
                await stream.settle()  # budgets count the pods that ended while no core knew
            stream.mirror.send(pb.Command(snapshot_complete=pb.SnapshotComplete()))
            group.start_soon(self._report_contact, stream)
            await self._direct(stream)

    async def _report_contact(self, stream: "_Stream") -> NoReturn:
        while True:
            stream.mirror.changes.command("contact", pb.Command(contact=self._contact()))
            await anyio.sleep(CONTACT_SECONDS)

    async def _follow_queue_file(self, stream: "_Stream") -> None:
        queue_file, changed = self._context.queue_file, stream.mirror.changes.queue_file
        fault = queue_file.fault
        while queue_file.fault == fault:
            await changed.wait()
            changed.clear()
            await queue_file.offer(stream.submit_config)
        # A new snapshot puts the pods that run already into the queues of the mended file.
        self._scope.cancel()

    async def _direct(self, stream: "_Stream") -> NoReturn:
        await stream.settle()
        self._set_connected(True)
        self._complaint = ""
        cluster = self._context.cluster
        log.info("snapshot sent", nodes=len(cluster.nodes.objects), pods=len(cluster.pods))
        await self._may_schedule.wait()
        await stream.settle()
        self._context.actions.scheduling_started()
        await stream.mirror.changes.flush()  # the evictions that it has taken up
        settings = self._context.settings
        most = None if settings.shadow else settings.max_stand_ins
        enabled = pb.SetScheduling(enabled=True, max_stand_ins=most)
        stream.mirror.send(pb.Command(set_scheduling=enabled))
        self._context.queue_file.save()
        while True:
            await anyio.sleep(RETRY_REFUSED_SECONDS)
            stream.decisions.retry_refused()


class _Stream:
    def __init__(self, context: Context, session: Session) -> None:
        self._session = session
        self._traffic = context.traffic
        self._config_in_force: pb.SetConfig | None = None
        self.mirror = Mirror(context)
        self.decisions = Decisions(context, self.mirror)
        self._progress = asyncio.Event()

    async def send(self) -> None:
        while await self.mirror.changes.waiting.wait():
            commands, flushed = self.mirror.take()
            is_all = not self.mirror.changes.waiting.is_set()
            self.mirror.asks.applications.sent(await self._session.send(commands))
            for event in flushed:
                event.set()
            await checkpoint()
            if self._traffic.is_backed_up and is_all:
                await anyio.sleep(GATHER_SECONDS)

    async def receive(self) -> NoReturn:
        while True:
            for decision in (await self._session.receive()).decisions:
                self.decisions.handle(decision)
            self.decisions.applied = self._session.applied
            if self.mirror.out:
                self.mirror.changes.waiting.set()
            self._progress.set()

    async def submit_config(self, config: pb.SetConfig) -> str:
        """Returns why it was refused. One at a time, so that a refusal is surely about that one."""
        self.decisions.config_refusal = ""
        if config != self._config_in_force:
            await self._applied(await self._session.send([pb.Command(set_config=config)]))
        if not self.decisions.config_refusal:
            self._config_in_force = config
        return self.decisions.config_refusal

    async def settle(self) -> None:
        """Wait until the core has applied all that is known now, and what its refusals led to.

        A running pod that was refused is sent again in a plainer form. Scheduling before that
        would give its room away.
        """
        for _ in range(SETTLING_ROUNDS):
            rejections = self.decisions.rejections
            await self.mirror.changes.flush()
            await self._applied(self._session.sent)
            if self.decisions.rejections == rejections:
                return

    async def _applied(self, sequence: int) -> None:
        while self._session.applied < sequence:
            self._progress.clear()
            await self._progress.wait()
