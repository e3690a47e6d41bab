"""Which cluster owns each partition, and so who hears its decisions and writes its queues."""

import hashlib
import itertools
import time
from collections.abc import Iterable
from dataclasses import replace
from operator import attrgetter
from typing import Protocol

import anyio
import grpc
import structlog

from moorage_core.config import Config, parse_config
from moorage_core.engine.commands import BeginSnapshot, SetConfig
from moorage_core.model.decisions import Decision
from moorage_core.query.status import Contacts
from moorage_core.server.duplex import Hangup
from moorage_core.server.loop import EngineLoop

log = structlog.get_logger(__name__)


class Client(Protocol):
    def deliver(self, partition: str, decisions: Iterable[Decision]) -> None:
        """Decisions on a partition that it has open."""

    def fence(self) -> None:
        """A newer client of its cluster has opened one of its partitions."""


async def parse_in_thread(text: str, source: str) -> Config:
    """A large queue file takes long enough to parse that scheduling would notice."""
    return await anyio.to_thread.run_sync(parse_config, text, source)


class Tenancy:
    """A partition belongs to the first cluster that opens it, for as long as the core runs."""

    def __init__(self, loop: EngineLoop, config: Config) -> None:
        self._loop = loop
        self._own_config = self._in_force = config
        self._cluster_configs: dict[str, Config] = {}
        self.config_faults: dict[str, str] = {}
        """By cluster: why it has no queue file to give, if it should have one."""
        self._owners: dict[str, str] = {}
        self._clients: dict[str, Client] = {}
        self.contacts = Contacts()
        loop.subscribe(self._route)

    def is_ready(self) -> bool:
        return not any(self.config_faults.values())

    def check_owner(self, partition: str, cluster: str) -> None:
        if self._owners.get(partition, cluster) != cluster:
            cause = f"partition {partition!r} belongs to another cluster"
            raise Hangup(grpc.StatusCode.PERMISSION_DENIED, cause)

    def open(self, partition: str, cluster: str, client: Client, yunikorn: bool = False) -> None:
        """Gives `client` the partition, emptied and waiting for its snapshot."""
        if partition not in self._loop.engine.partitions:
            raise Hangup(grpc.StatusCode.NOT_FOUND, f"unknown partition {partition!r}")
        self.check_owner(partition, cluster)
        if older := self._clients.pop(partition, None):
            older.fence()
        self._owners[partition] = cluster
        self._reconfigure()
        self._loop.apply(BeginSnapshot(yunikorn, partition=partition))
        self._clients[partition] = client
        self.contacts.opened(partition)

    def close(self, partition: str, client: Client) -> bool:
        """False if a newer client has taken the partition over."""
        if self._clients.get(partition) is not client:
            return False
        del self._clients[partition]
        self.contacts.closed(partition, time.time())
        return True

    def set_own_config(self, config: Config) -> None:
        """The core's file. It governs each partition that its cluster's config does not."""
        self._own_config = config
        self._reconfigure()

    def set_cluster_config(self, cluster: str, config: Config | None) -> None:
        """It governs the cluster's partitions, and adds any that nobody else has defined."""
        before = self._cluster_configs.pop(cluster, None)
        if config is None and before is not None:
            log.info("queue file withdrawn; the core's own applies", cluster=cluster)
        if config is not None:
            self._cluster_configs[cluster] = config
            defined = {partition.name for partition in self._own_config.partitions}
            for partition in config.partitions:
                if partition.name not in defined:
                    self._owners.setdefault(partition.name, cluster)
            if before is None or before.checksum != config.checksum:
                log.info("queue file reloaded", cluster=cluster, checksum=config.checksum)
            for warning in config.warnings:
                log.warning("queue file warning", cluster=cluster, cause=warning)
        self._reconfigure()

    def _reconfigure(self) -> None:
        config = self._merged()
        if config != self._in_force:
            self._in_force = config
            self._loop.apply(SetConfig(config))

    def _merged(self) -> Config:
        own, sent = self._own_config, self._cluster_configs
        if not sent:
            return own
        by_name = {partition.name: partition for partition in own.partitions}
        for cluster, config in sent.items():
            for partition in config.partitions:
                if self._owners.get(partition.name) == cluster:
                    by_name[partition.name] = partition
        latest, partitions = next(reversed(sent.values())), tuple(by_name.values())
        if partitions == latest.partitions:
            return latest
        checksum = hashlib.sha256(repr(partitions).encode()).hexdigest()
        return replace(latest, partitions=partitions, checksum=checksum)

    def _route(self, decisions: list[Decision], now: float) -> None:
        for partition, run in itertools.groupby(decisions, attrgetter("partition")):
            if client := self._clients.get(partition):
                client.deliver(partition, run)
