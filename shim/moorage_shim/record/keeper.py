"""Every few seconds the leader has its core report, and stores that. Every replica follows."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NoReturn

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
from moorage_shim.record.store import Store, Stored
from moorage_shim.settings import Settings
from moorage_shim.stream.changes import Changes
from moorage_shim.takeover import REPLAY_SECONDS
from moorage_shim.translate.queue_file import CONFIG_MAPS, ConfigMap

PAUSE_SECONDS = 3.0
BYTES_PER_SECOND = 8 * 1024
"""A larger head is written less often, so that etcd is given no more than this."""
LAG_SECONDS = 2
"""The record stops so far short of now, for the news of a pod's end to arrive."""
FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 0.05, 10.0
PODS_PER_COMMAND = 80

Send = Callable[[scheduler_pb2.Command], None]

log = structlog.get_logger()


class Keeper:
    def __init__(
        self, client: KubeClient, settings: Settings, cluster: Cluster, plugin: Plugin
    ) -> None:
        namespace, name = settings.own_namespace, settings.usage_record
        self._gate, self._cluster = client.gate, cluster
        self._store = Store(client, namespace, name)
        self._times = times = PodTimes(settings.schedules, plugin.payer_of)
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
        self._reported, self._behind = asyncio.Event(), asyncio.Event()
        self._asked = 0.0
        self._complaint = ""
        self._on_head(None, None)

    def begin(self, send: Send, reconnect: Callable[[], None]) -> None:
        """Call it as a snapshot starts, so that the core has the totals before anything else."""
        self._reconnect = reconnect
        if self._stored:
            send(_command(stored=self._stored.totals))

    async def serve(self, changes: Changes, send: Send) -> NoReturn:
        """For as long as one connection lasts, from the end of its snapshot."""
        again = True
        while True:
            now, times = time.time(), self._times.take(again=again)
            sees = time.monotonic() > self._cluster.pod_watch.live_since + REPLAY_SECONDS
            await changes.flush()  # so that the core has released those that have ended
            for start in range(0, len(times), PODS_PER_COMMAND):
                send(_command(pods=times[start : start + PODS_PER_COMMAND]))
            if self._stored and self._gate.is_open and sees:
                self._asked = now // 1 - LAG_SECONDS
                send(_command(report_until=self._asked))
            if self._stored is None:
                metrics.RECORD_FAILURES.inc()
            again, size = False, self._stored.size if self._stored else 0
            with anyio.move_on_after(max(PAUSE_SECONDS, size / BYTES_PER_SECOND)):
                await self._behind.wait()
            self._behind.clear()

    def on_report(self, report: pb.UsageReport) -> None:
        self._report = report
        self._reported.set()

    async def run(self) -> NoReturn:
        """A report that is not stored is not lost: the next one covers its time too."""
        backoff = Backoff(FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS)
        while True:
            await self._reported.wait()
            self._reported.clear()
            report, self._report, stored = self._report, None, self._stored
            if not (report and stored and report.since == stored.totals.until):
                continue
            is_new_day = report.totals.until // DAY > report.since // DAY
            was_deleted = stored.size and stored.meta is None
            if not (report.rows or report.jobs or is_new_day or was_deleted):
                continue
            try:
                await self._store.add(stored, report)
            except MoorageError as error:
                if not isinstance(error, ConflictError | WritesStoppedError):
                    self._complain(error)
                await anyio.sleep(backoff.pause())
                self._behind.set()  # until it is stored, only running replicas know of it
            else:
                self._complaint = ""
                backoff.reset()

    def _on_head(self, _: ConfigMap | None, new: ConfigMap | None) -> None:
        before = self._stored
        try:
            empty = Stored(Head(), pb.UsageTotals(until=time.time() // 1 - LAG_SECONDS))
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
            if self._gate.is_open and self._stored.totals.until < self._asked - PAUSE_SECONDS:
                self._behind.set()

    def _complain(self, error: MoorageError) -> None:
        metrics.RECORD_FAILURES.inc()
        if self._complaint != str(error):
            self._complaint = str(error)
            log.error("usage is not being recorded", cause=self._complaint)


def _command(
    *,
    stored: pb.UsageTotals | None = None,
    pods: list[pb.PodTimes] | None = None,
    report_until: float = 0,
) -> scheduler_pb2.Command:
    update = pb.UsageUpdate(stored=stored, pods=pods, report_until=report_until)
    return scheduler_pb2.Command(usage=update)
