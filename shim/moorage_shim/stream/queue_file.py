"""Hands the ConfigMap's queue file to the core, or the last good one while that is bad or gone."""

from collections.abc import Awaitable, Callable

import structlog

from moorage_api.errors import MoorageError
from moorage_api.v1 import scheduler_pb2 as pb
from moorage_shim.binder.events import EventRecorder
from moorage_shim.cluster import Cluster
from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.meta import Meta
from moorage_shim.kube.watch import Watch
from moorage_shim.settings import Settings
from moorage_shim.translate.queue_file import (
    CONFIG_MAPS,
    DEFAULTS_NAME,
    ConfigMap,
    SavedFile,
    copy_manifest,
    copy_name,
    file_in,
    file_in_copy,
)
from moorage_shim.work_queue import WorkQueue

#: Gives the core a file, and returns why it was refused; empty if it is now in force.
Submit = Callable[[pb.SetConfig], Awaitable[str]]

_NO_FILE = SavedFile("", b"")

log = structlog.get_logger()


class QueueFile:
    """The leader keeps a copy of each file that its core accepts, so a restart lifts no limit."""

    def __init__(
        self, client: KubeClient, settings: Settings, cluster: Cluster, events: EventRecorder
    ) -> None:
        #: Why no file is in force though one should be. No pod of the file's may then be placed.
        self.fault = ""
        self._client = client
        self._cluster = cluster
        self._events = events
        self._copy = Meta(name=copy_name(settings.config_map), namespace=settings.own_namespace)
        self._accepted: SavedFile | None = None
        self._saves = WorkQueue(self._save, 1)

        def watch(name: str) -> Watch[ConfigMap]:
            return Watch(
                client,
                CONFIG_MAPS,
                ConfigMap,
                self._on_change,
                namespace=settings.own_namespace,
                field_selector=f"metadata.name={name}",
            )

        names = (settings.config_map, DEFAULTS_NAME, self._copy.name) if settings.config_map else ()
        self.watches = [watch(name) for name in names]

    async def run(self) -> None:
        await self._saves.run()

    def save(self) -> None:
        """Bring the copy up to date, if this shim may write."""
        self._saves.add(self._copy.key)

    async def offer(self, submit: Submit) -> None:
        """Put the right file in force, or set `fault`."""
        self.fault = await self._put_in_force(submit)
        if self.fault:
            log.error("no pod of the queue file's is placed", cause=self.fault)
            await submit(pb.SetConfig(fault=self.fault))

    async def _put_in_force(self, submit: Submit) -> str:
        unusable: Meta | None = None
        for config_map in self._config_maps():
            meta = config_map.metadata
            if meta.name == self._copy.name or (file := file_in(config_map)) is None:
                continue
            if not (cause := await _refusal(file, submit)):
                self._accepted = file
                self.save()
                return ""
            self._report(unusable := meta, cause)
            break
        if self._accepted and self._accepted.content and not await _refusal(self._accepted, submit):
            return ""
        if copy := self._stored():
            file = file_in_copy(copy)
            cause = await _refusal(file, submit) if file else "it is in an unknown format"
            if not cause:
                log.warning("the last good queue file is in force", copy=self._copy.key)
                return ""
            self._report(copy.metadata, cause)
            unusable = unusable or copy.metadata
        if unusable and self._accepted is not _NO_FILE:
            return (
                f"the queue file in ConfigMap {unusable.key} cannot be used, and there is no "
                "earlier good one. The ConfigMap's events give the cause"
            )
        self._accepted = _NO_FILE
        await submit(pb.SetConfig())
        return ""

    def _config_maps(self) -> list[ConfigMap]:
        """In order of precedence."""
        return [each for watch in self.watches for each in watch.objects.values()]

    def _stored(self) -> ConfigMap | None:
        return next((c for c in self._config_maps() if c.metadata.name == self._copy.name), None)

    def _on_change(self, old: ConfigMap | None, new: ConfigMap | None) -> None:
        is_copy = any(each and each.metadata.name == self._copy.name for each in (old, new))
        if is_copy and (new is None or not self._client.gate.is_open):
            self._accepted = None  # The operator, or the leader, knows better.
        if changes := self._cluster.changes:
            changes.queue_file.set()

    async def _save(self, _: str) -> None:
        file, copy = self._accepted, self._stored()
        if file and file.content and file != (copy and file_in_copy(copy)):
            path = CONFIG_MAPS.path_of(self._copy)
            await self._client.apply(path, copy_manifest(self._copy.name, file))

    def _report(self, meta: Meta, cause: str) -> None:
        log.error("queue file refused", config_map=meta.key, cause=cause)
        self._events.record("v1", "ConfigMap", meta, "InvalidQueueFile", cause, warning=True)


async def _refusal(file: SavedFile, submit: Submit) -> str:
    try:
        text = file.text()
    except MoorageError as error:
        return str(error)
    return (
        await submit(pb.SetConfig(text=text, source=file.source)) if text.strip() else "it is empty"
    )
