"""Puts the shim together, and runs it until SIGTERM."""

import asyncio
import gc
import os
import secrets
import signal
import socket
import time
from contextlib import AsyncExitStack
from dataclasses import replace

import anyio
import structlog

from moorage_api.readiness import CORE_READY_FD, announce_ready
from moorage_shim import metrics
from moorage_shim.binder.events import EventRecorder
from moorage_shim.binder.shadow import Shadow
from moorage_shim.binder.traffic import Traffic
from moorage_shim.binder.writer import Writer
from moorage_shim.cluster import Cluster
from moorage_shim.contact import Contact
from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.errors import ApiError, KubeError
from moorage_shim.kube.gate import WriteGate
from moorage_shim.kube.kubeconfig import load_config
from moorage_shim.kube.lease import Elector
from moorage_shim.kube.meta import Meta
from moorage_shim.plugin import Host
from moorage_shim.record.keeper import Keeper
from moorage_shim.settings import Settings
from moorage_shim.stand_ins.writer import StandIns
from moorage_shim.stream.context import Context
from moorage_shim.stream.queue_file import QueueFile
from moorage_shim.stream.session import CoreLink
from moorage_shim.takeover import catch_up, label_leader
from moorage_shim.translate.yunikorn import namespace_tags
from moorage_shim.workloads import config as admission
from moorage_shim.workloads.controller import WorkloadController

FIRST_CONTACT_SECONDS = 20.0
DRAIN_SECONDS = 3.0
# A dead watch is noticed within 60 s, so this leaves time to open another.
BLIND_SECONDS = 75.0
SIGHT_POLL_SECONDS = 0.5

log = structlog.get_logger()


class Shim:
    def __init__(self, client: KubeClient, settings: Settings) -> None:
        self._client = client
        self._settings = settings
        traffic = Traffic()
        self._events = events = EventRecorder(client, traffic)
        self._cluster = cluster = Cluster(client)
        host = Host(
            client=client,
            events=events,
            traffic=traffic,
            namespaces=cluster.namespaces.objects,
            pods=cluster.pods,
            pods_in=cluster.pods_in,
            owners=cluster.owners,
            claim_templates=cluster.resource_claims.templates.objects,
            per_term_default=settings.per_term_default,
            scheduler_names=settings.scheduler_names,
            serves=settings.serves,
            send=cluster.send_workload,
            requeue_pod=cluster.requeue_pod,
            reconnect=lambda: self._link.reconnect(),
        )
        self._plugin = plugin = WorkloadController(host, admission.load(settings.admission_config))
        cluster.pod_listeners.append(plugin.on_pod)
        cluster.resource_claims.template_listeners.append(plugin.on_namespace)
        cluster.finished_listeners.append((plugin.on_finished, plugin.on_finished_gone))
        cluster.namespace_listeners += [plugin.on_namespace, self._check_namespace]
        self._writer = Writer(client, settings, cluster, plugin, events, traffic)
        self._shadow = Shadow(cluster) if settings.shadow else None
        actions = self._shadow or self._writer
        self._queue_file = QueueFile(client, settings, cluster, events)
        self._stand_ins = stand_ins = StandIns(client, settings, cluster, traffic)
        cluster.pod_listeners.append(stand_ins.on_pod)
        records = settings.usage_record and not settings.shadow
        self._keeper = keeper = Keeper(client, settings, cluster, plugin) if records else None
        context = Context(
            settings, cluster, plugin, actions, events, traffic, self._queue_file, stand_ins, keeper
        )
        self._contact = Contact(client, cluster.pod_watch, self.blindness)
        self._link = CoreLink(context, self._contact.report)
        self._synced = False
        self._leading = asyncio.Event()
        self._term = anyio.CancelScope()

    def not_ready(self) -> str:
        if not self._synced:
            return "the first lists are not complete"
        if cause := self.blindness() or self._queue_file.fault:
            return cause
        return "" if self._link.connected else "no core holds the snapshot"

    def blindness(self) -> str:
        """Why what is known of the cluster is too old to schedule by; empty if it is not."""
        cluster = self._cluster
        for watch in (cluster.pod_watch, cluster.nodes, cluster.namespaces):
            if time.monotonic() - watch.heard_at > BLIND_SECONDS:
                return f"the watch on {watch.kind.plural} has been down for {BLIND_SECONDS:g} s"
        return ""

    async def run(self, elector: Elector | None) -> None:
        async with anyio.create_task_group() as group:
            if keeper := self._keeper:  # first, to know which finished pods are news to the record
                group.start_soon(keeper.watch.run)
                group.start_soon(keeper.run)
                await keeper.watch.synced.wait()
            watches = [*self._cluster.watches(), *self._queue_file.watches]
            for watch in watches:
                group.start_soon(watch.run)
            for part in (self._plugin, self._events, self._writer, self._queue_file):
                group.start_soon(part.run)
            for queue in self._stand_ins.queues:
                group.start_soon(queue.run)
            for watch in watches:
                # Pods that need no custom resource must not wait for one that cannot be listed.
                await (watch.tried if watch.optional else watch.synced).wait()
            await self._cluster.resource_claims.watch.synced.wait()  # they say what is taken
            await self._plugin.synced()
            self._synced = True
            if descriptor := os.environ.get(CORE_READY_FD):
                await anyio.wait_readable(int(descriptor))
            group.start_soon(self._link.run)
            group.start_soon(self._contact.run)
            if elector:
                group.start_soon(elector.run)
                group.start_soon(self._serve_terms)
            else:
                metrics.LEADER.set(self._client.gate.is_open)
                self._link.resume()
            # What exists now mostly lives on, so collections need not walk it again.
            gc.freeze()
            log.info("ready", server=self._client.server_name)
            announce_ready()
            await self._follow_sight(pauses=elector is None)

    def on_leadership(self, leading: bool) -> None:
        metrics.LEADER.set(leading)
        if leading:
            self._leading.set()
        else:
            self._leading.clear()
            self._term.cancel()
            self._writer.abandon()
            self._link.restart()

    async def stop_writing(self) -> bool:
        """Whether every bind that was sent has been answered."""
        self._client.gate.shut_for_good()
        if self._shadow:
            log.info("shadow summary", **self._shadow.totals)
        with anyio.move_on_after(DRAIN_SECONDS):
            while self._writer.binder.in_flight:
                await anyio.sleep(0.01)
        return not self._writer.binder.in_flight

    async def _follow_sight(self, *, pauses: bool) -> None:
        """With an elector, it is the loss of the Lease that pauses the core."""
        was_blind = False
        while True:
            await anyio.sleep(SIGHT_POLL_SECONDS)
            if (cause := self.blindness()) and not was_blind:
                log.error("cannot see the cluster; scheduling stops", cause=cause)
                if pauses:
                    self._link.restart()
            elif was_blind and not cause:
                log.info("can see the cluster again")
                if pauses:
                    self._link.resume()
            was_blind = bool(cause)

    async def _serve_terms(self) -> None:
        while await self._leading.wait():
            with anyio.CancelScope() as self._term:
                if self._leading.is_set():
                    await self._lead()

    async def _lead(self) -> None:
        await catch_up(self._client, self._cluster)
        await self._plugin.catch_up()
        self._plugin.on_leading()
        self._link.resume()
        if name := self._settings.pod_name:
            namespace = self._settings.pod_namespace or self._settings.own_namespace
            own = Meta(name=name, namespace=namespace)
            await label_leader(self._client, own)
        await anyio.sleep_forever()

    def _check_namespace(self, name: str) -> None:
        if (namespace := self._cluster.namespaces.objects.get(name)) is None:
            return
        meta = namespace.metadata
        if problems := "; ".join(namespace_tags(meta)[1]):
            log.warning("namespace annotation is unusable", namespace=name, cause=problems)
            self._events.record("v1", "Namespace", meta, "InvalidQuota", problems, warning=True)


async def serve(settings: Settings) -> None:
    """Raises `MoorageError` if the shim cannot start or go on."""
    config = load_config(settings.kubeconfig)
    settings = replace(settings, own_namespace=settings.own_namespace or config.namespace)
    gate = WriteGate(is_open=not (settings.shadow or settings.leader_elect))
    async with AsyncExitStack() as stack:
        signals = stack.enter_context(anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT))
        client = await stack.enter_async_context(KubeClient(config, gate))
        shim, elector = Shim(client, settings), None
        if settings.leader_elect:
            elector = Elector(
                await stack.enter_async_context(KubeClient(config)),  # its writes pass no gate
                gate,
                namespace=settings.own_namespace,
                name=settings.lease_name,
                identity=f"{settings.pod_name or socket.gethostname()}_{secrets.token_hex(4)}",
                seconds=settings.lease_seconds,
                on_change=shim.on_leadership,
                is_fit=lambda: not shim.blindness(),
            )
        if settings.http:
            from moorage_shim.health import serve_health  # aiohttp's server costs memory

            await stack.enter_async_context(serve_health(settings.http, shim.not_ready))
        async with anyio.create_task_group() as group:
            group.start_soon(_start, client, shim, elector)
            await anext(signals)
            drained = await shim.stop_writing()
            group.cancel_scope.cancel()
        # With a bind still on its way, the next leader has to sit out the lease.
        if elector and drained:
            with anyio.move_on_after(DRAIN_SECONDS):
                await elector.release()
        log.info("stopped")


async def _start(client: KubeClient, shim: Shim, elector: Elector | None) -> None:
    """Fail at once on a wrong address or credential. Later outages are waited out."""
    try:
        with anyio.fail_after(FIRST_CONTACT_SECONDS):
            await client.request("GET", "/version")
    except TimeoutError:
        raise KubeError(f"the API server at {client.server_name} does not answer") from None
    except ApiError as error:
        if error.code < 429:
            raise KubeError(f"the API server at {client.server_name} says: {error}") from None
    await shim.run(elector)
