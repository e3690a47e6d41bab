"""Every few seconds the leader has its core report, and stores that. Every replica follows."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

import anyio
import structlog

from moorage_api.errors import MoorageError
from moorage_api.v1 import scheduler_pb2
from moorage_api.v1 import usage_pb2 as pb
from moorage_shim import metrics
from moorage_shim.backoff import Backoff
from moorage_shim.cluster import Cluster
from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.errors import ConflictError, WritesStoppedError
from moorage_shim.kube.watch import Watch
from moorage_shim.plugin import Plugin
from moorage_shim.record.layout import DAY, Head
from moorage_shim.record.pod_times import PodTimes
from moorage_shim.record.replay import Replay
from moorage_shim.record.store import Store, Stored
from moorage_shim.settings import Settings
from moorage_shim.stream.changes import Changes
from moorage_shim.takeover import REPLAY_SECONDS
from moorage_shim.translate.queue_file import CONFIG_MAPS, ConfigMap

TELL_SECONDS = 0.25
"""The core is told the pods' times so often, so that little is lost with this process."""
PAUSE_SECONDS = 3.0
BYTES_PER_SECOND = 8 * 1024
"""A larger head is written less often, so that etcd is given no more than this."""
LAG_SECONDS = 2
"""The record stops so far short of now, for the news of a pod's end to arrive."""
FIRST_RETRY_SECONDS = 0.05
PODS_PER_COMMAND = 50

Send = Callable[[scheduler_pb2.Command], None]

log = structlog.get_logger()


class Keeper:
    def __init__(
        self, client: KubeClient, settings: Settings, cluster: Cluster, plugin: Plugin
    ) -> None:
        namespace, name = settings.own_namespace, settings.usage_record
        self._gate, self._cluster = client.gate, cluster
        self._store = Store(client, namespace, name)
        self._times = times = PodTimes(settings.schedules, plugin.payer_of, cluster.pod_watch)
        self._replay = Replay(cluster.pod_watch, times.on_replayed)
        cluster.pod_listeners.insert(0, times.on_pod)
        cluster.finished_listeners.append((times.on_finished, lambda _: None))
        only = f"metadata.name={name}"
        self.watch = Watch(
            client, CONFIG_MAPS, ConfigMap, self._on_head, namespace=namespace, field_selector=only
        )
        #: None while the head cannot be read. It is then left as it is.
        self._stored: Stored | None = None
        self._reconnect: Callable[[], None] = lambda: None
        self._report: pb.UsageReport | None = None
        self._reported = asyncio.Event()
        #: How far the last report was asked to go, and when the next is, on the monotonic clock.
        self._asked = self._due = 0.0
        self._complaint = ""
        self._on_head(None, None)

    def begin(self, send: Send, reconnect: Callable[[], None]) -> None:
        """Call it as a snapshot starts, so that the core has the totals before anything else."""
        self._reconnect = reconnect
        if self._stored:
            send(_command(stored=self._stored.totals))

    async def serve(self, changes: Changes, send: Send) -> NoReturn:
        """For as long as one connection lasts, from the end of its snapshot."""
        again, seen, self._due = True, 0.0, 0.0
        while True:
            await self._times.look_up_vanished()
            times = self._times.take(again=again)
            is_due = self._gate.is_open and time.monotonic() >= self._due
            asks = is_due and self._replay.is_over and self._sees()
            if times or asks:
                await changes.flush()  # so that the core has released those that have ended
            for start in range(0, len(times), PODS_PER_COMMAND):
                send(_command(pods=times[start : start + PODS_PER_COMMAND]))
            if asks:
                self._ask(send, until=seen // 1 - LAG_SECONDS)
            # From before the sleep, in which a process that was paused reads what it has missed.
            again, seen = False, time.time() if self._sees() else 0.0
            self._replay.note(time.time())
            await anyio.sleep(TELL_SECONDS)

    def on_report(self, report: pb.UsageReport) -> None:
        self._report = report
        self._reported.set()

    async def run(self) -> NoReturn:
        """A report that is not stored is not lost: the next one covers its time too."""
        await self._cluster.pod_watch.synced.wait()
        await self._replay.run(self._stored.head.pods_version if self._stored else "")
        backoff = Backoff(FIRST_RETRY_SECONDS, PAUSE_SECONDS)
        while True:
            await self._reported.wait()
            self._reported.clear()
            report, self._report, stored = self._report, None, self._stored
            if not (report and stored and report.since == stored.totals.until):
                continue
            is_new_day = report.totals.until // DAY > report.since // DAY
            # With no head, the next shim would not know from when to count.
            if not (report.rows or report.jobs or is_new_day or stored.meta is None):
                continue
            version = self._replay.version_at(report.totals.until, stored.head.pods_version)
            try:
                await self._store.add(stored, report, version)
            except MoorageError as error:
                if not isinstance(error, ConflictError | WritesStoppedError):
                    self._complain(error)
                self._due = time.monotonic() + backoff.pause()
            else:
                self._complaint = ""
                backoff.reset()

    def _sees(self) -> bool:
        return time.monotonic() > self._cluster.pod_watch.live_since + REPLAY_SECONDS

    def _ask(self, send: Send, until: float) -> None:
        if (stored := self._stored) is None:
            metrics.RECORD_FAILURES.inc()
            self._due = time.monotonic() + PAUSE_SECONDS
        elif until > stored.totals.until:
            self._asked = until
            self._due = time.monotonic() + max(PAUSE_SECONDS, stored.size / BYTES_PER_SECOND)
            send(_command(unseen_until=self._replay.unseen_until, report_until=until))

    def _on_head(self, _: ConfigMap | None, new: ConfigMap | None) -> None:
        before = self._stored
        try:
            empty = Stored(Head(), pb.UsageTotals(until=time.time() // 1 - LAG_SECONDS - 1))
            self._stored = Stored.of(new) if new else empty
            if new is None and before and before.size:
                log.warning("the usage record was deleted, and is written again from memory")
                self._stored = replace(before, meta=None)
        except MoorageError as error:
            self._stored = None
            self._complain(error)
        self._times.stored(self._stored.totals.until if self._stored else float("inf"))
        if (before is None) != (self._stored is None):
            self._reconnect()  # a snapshot tells the core whether there is a store
        elif self._stored and (changes := self._cluster.changes):
            changes.command("usage", _command(stored=self._stored.totals))
            if self._stored.totals.until < self._asked - PAUSE_SECONDS:
                self._due = 0.0

    def _complain(self, error: MoorageError) -> None:
        metrics.RECORD_FAILURES.inc()
        if self._complaint != str(error):
            self._complaint = str(error)
            log.error("usage is not being recorded", cause=self._complaint)


def _command(**fields: Any) -> scheduler_pb2.Command:
    return scheduler_pb2.Command(usage=pb.UsageUpdate(**fields))
