"""The one reader of queue files: `moorage config check` and the server both come through here."""

import hashlib
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import cast, get_args

from moorage_api.document import Node, decode, nearest, shown
from moorage_api.duration import duration_or_seconds
from moorage_api.errors import ConfigError
from moorage_api.files import read_bytes
from moorage_core.config.amounts import by_resource
from moorage_core.config.queues import Warn, read_tree, root_node
from moorage_core.config.rules import read_rules
from moorage_core.config.source import queue_document
from moorage_core.config.values import Config, NodeSort, PartitionConfig

MAX_WARNINGS = 100

_DEFAULT = """\
partitions:
  - name: default
    queues:
      - {name: root, submitacl: "*"}
    placementrules:
      - {name: tag, value: namespace, create: true}
"""


@cache
def default_config() -> Config:
    """One partition that is open to all, with a queue for each namespace."""
    return parse_config(_DEFAULT)


def load_config(path: str | Path) -> Config:
    return parse_file(read_bytes(path), str(path))


def parse_file(content: str | bytes, source: str) -> Config:
    """A file that was named to be run under, and so must have partitions.

    A failed `generate > queues.yaml` leaves an empty file. That must not lift every limit.
    """
    config = parse_config(content, source)
    if config.partitions is default_config().partitions:
        raise ConfigError("the file is empty, or has no partitions", source=source)
    return config


def parse_config(text: str | bytes, source: str = "queues.yaml") -> Config:
    """Reads a queue file, bare or in its ConfigMap. With no partitions it means the default."""
    warnings: list[str] = []

    def warn(node: Node, cause: str) -> None:
        if len(warnings) < MAX_WARNINGS:
            warnings.append(f"{source}:{node.line}: {cause}")

    try:
        document, own_text = queue_document(decode(text))
        partitions = _read_partitions(document, warn)
    except ConfigError as error:
        raise ConfigError(error.cause, error.line, source) from None
    except Exception as error:  # A fault of this reader must cost one file, not the scheduler.
        raise ConfigError(f"Moorage cannot read it: {error!r}", source=source) from error
    if not partitions:
        warn(document, "with no partitions each namespace gets a queue; --config refuses it")
        return replace(default_config(), warnings=tuple(warnings))
    checksum = hashlib.sha256(own_text.encode()).hexdigest().upper()
    return Config(partitions, own_text, checksum, tuple(warnings))


def _read_partitions(document: Node, warn: Warn) -> tuple[PartitionConfig, ...]:
    document.with_keys("partitions", "checksum")["checksum"].text()
    partitions: dict[str, PartitionConfig] = {}
    for node in document["partitions"].entries():
        partition = _read_partition(node, warn)
        if partitions.setdefault(partition.name.lower(), partition) is not partition:
            raise node["name"].error(
                f"two partitions are named {shown(partition.name)} (letter case does not count)"
            )
    return tuple(partitions.values())


def _read_partition(node: Node, warn: Warn) -> PartitionConfig:
    node.with_keys(
        *("name", "queues", "placementrules", "limits"),
        *("preemption", "nodesortpolicy", "usergroupresolver"),
    )
    name = node["name"].text()
    resolver = node["usergroupresolver"].with_keys("type")["type"]
    if resolver.text():
        warn(resolver, "groups are not looked up; they come with each application")
    root = root_node(node)
    partition = PartitionConfig(
        name="default" if name.lower() in ("", "default") else name,
        root=read_tree(root, warn),
        placement_rules=read_rules(node["placementrules"], root, warn),
    )
    return _with_preemption(_with_node_sort(partition, node["nodesortpolicy"]), node["preemption"])


def _with_node_sort(partition: PartitionConfig, node: Node) -> PartitionConfig:
    order = node.with_keys("type", "resourceweights")["type"].text() or partition.node_sort
    if order and order not in get_args(NodeSort):
        raise node["type"].error(
            f"unknown node sort policy {shown(order)}; {nearest(order, get_args(NodeSort))}"
        )
    weights = by_resource(node["resourceweights"])
    return replace(
        partition,
        node_sort=cast(NodeSort | None, order),
        node_weights={name: float(weight.number()) for name, weight in weights.items()}
        or partition.node_weights,
    )


def _with_preemption(partition: PartitionConfig, node: Node) -> PartitionConfig:
    node.with_keys(
        "enabled", "quotapreemptionenabled", "paused", "maxevictionsperminute", "victimdeadline"
    )
    deadline = node["victimdeadline"]
    try:
        seconds = duration_or_seconds(deadline.text() or str(partition.victim_deadline))
    except ValueError as error:
        raise deadline.error(f"victimdeadline is {shown(deadline.text())}: {error}") from None
    cap = node["maxevictionsperminute"].count(partition.max_evictions_per_minute)
    if cap == 0:
        raise node["maxevictionsperminute"].error(
            "maxevictionsperminute must be 1 or more; to stop evictions, set paused: true"
        )
    return replace(
        partition,
        preemption_enabled=node["enabled"].flag(default=True),
        quota_preemption_enabled=node["quotapreemptionenabled"].flag(),
        evictions_paused=node["paused"].flag(),
        max_evictions_per_minute=cap,
        victim_deadline=seconds,
    )
