"""Hands the ConfigMap's queue file to the core, and reports on the ConfigMap if it is bad."""

import structlog

from moorage_api.errors import MoorageError
from moorage_api.v1 import scheduler_pb2 as pb
from moorage_shim.binder.events import EventRecorder
from moorage_shim.cluster import Cluster
from moorage_shim.kube.meta import Meta
from moorage_shim.translate.queue_file import file_name, queue_file

log = structlog.get_logger()


class QueueFile:
    """Outlives connections, so that a core which restarts during a bad edit gets the good file."""

    def __init__(self, cluster: Cluster, events: EventRecorder) -> None:
        self._cluster = cluster
        self._events = events
        self._in_force = pb.SetConfig()
        self._offered: tuple[pb.SetConfig, Meta] | None = None
        self._last_sent: pb.SetConfig | None = None

    def connected(self) -> None:
        self._offered = self._last_sent = None

    def sync(self) -> list[pb.Command]:
        """Call it only once the core has applied what the call before returned."""
        wanted = [self._in_force] if self._last_sent is None and self._in_force.text else []
        if current := self._read():
            wanted.append(current[0])
        commands = []
        for config in wanted:
            if config != self._last_sent:
                self._last_sent = config
                commands.append(pb.Command(set_config=config))
        if commands:
            self._offered = current
        return commands

    def applied(self) -> None:
        """The core has applied the commands of the last `sync`."""
        if self._offered:
            self._in_force, self._offered = self._offered[0], None

    def refused(self, cause: str) -> None:
        if self._offered:
            self._report(self._offered[1], cause)
            self._offered = None

    def _read(self) -> tuple[pb.SetConfig, Meta] | None:
        for watch in self._cluster.config_maps:
            for config_map in watch.objects.values():
                meta = config_map.metadata
                try:
                    text = queue_file(config_map)
                except MoorageError as error:
                    self._report(meta, str(error))
                    return None
                if text.strip():
                    source = f"{meta.key}:{file_name(config_map)}"
                    return pb.SetConfig(text=text, source=source), meta
        return pb.SetConfig(), Meta()

    def _report(self, meta: Meta, cause: str) -> None:
        log.error("queue file refused; the core keeps the queues that it has", cause=cause)
        if meta.name:
            self._events.record("v1", "ConfigMap", meta, "InvalidQueueFile", cause, warning=True)
