"""The queues that a replay runs under: a queue file, or Kueue's objects."""

import sys
from dataclasses import replace
from pathlib import Path

from moorage_api.document import decode
from moorage_api.errors import ConfigError
from moorage_api.files import read_bytes
from moorage_cli.simulate import cluster_queues
from moorage_cli.simulate.kueue_objects import read_view
from moorage_core.config import Acl, Config, PartitionConfig, QueueConfig
from moorage_core.config.parse import parse_file
from moorage_core.config.source import has_queue_config_map
from moorage_core.engine import Engine
from moorage_core.engine import commands as cmd
from moorage_core.model.decisions import Rejected
from moorage_shim.workloads.queue_health import unsupported_in_cluster_queue
from moorage_shim.workloads.view import View

_POLICY = "moorage.io/policy"
ONE_QUEUE = "root.default"


def load(path: Path) -> Config | View:
    """A file may have both: Kueue's objects, and the queue file's ConfigMap among them."""
    text = decode(read_bytes(path))
    try:
        view = read_view(text)
        if view is not None:
            _try_on_an_engine(view)
    except ConfigError as error:
        raise ConfigError(error.cause, error.line, str(path)) from None
    warnings, config = _unsupported(view, path) if view else [], None
    if view is None or has_queue_config_map(text):
        config = parse_file(text, str(path))
        warnings += config.warnings
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)
    queues = replace(view, queue_file=config) if view else config
    assert queues is not None
    return queues


def _try_on_an_engine(view: View) -> None:
    engine = Engine(one_queue())
    for command in cluster_queues.commands(view):
        engine.apply(cmd.WorkloadCommand(command), 1)
    for decision in engine.drain():
        if isinstance(decision, Rejected):
            raise ConfigError(decision.cause)


def _unsupported(view: View, path: Path) -> list[str]:
    return [
        f"{path}: ClusterQueue {name}: not supported: {', '.join(fields)}"
        for name, queue in view.cluster_queues.items()
        if (fields := unsupported_in_cluster_queue(queue, view))
    ]


def one_queue() -> Config:
    """What applies when no file is given: one queue."""
    root = QueueConfig("root", parent=True, children=(QueueConfig("default"),))
    return Config((PartitionConfig("default", root),))


def for_replay(config: Config, policy: str | None, open_acl: bool) -> PartitionConfig:
    """The default partition, else the first. A trace names no users, so it needs `open_acl`."""
    named = (each for each in config.partitions if each.name == "default")
    partition = next(named, config.partitions[0])
    root = replace(partition.root, submit_acl=Acl(everyone=True)) if open_acl else partition.root
    return replace(partition, name="default", root=_with_policy(root, policy) if policy else root)


def fallback_queue(partition: PartitionConfig) -> str:
    """Where a pod that names no queue goes: the only leaf, if there is just one."""
    queue, path = partition.root, "root"
    while len(queue.children) == 1:
        queue = queue.children[0]
        path += f".{queue.name}"
    return ONE_QUEUE if queue.parent else path


def _with_policy(queue: QueueConfig, policy: str) -> QueueConfig:
    template = queue.template
    if template is not None:
        template = replace(template, properties=template.properties | {_POLICY: policy})
    return replace(
        queue,
        properties=queue.properties | {_POLICY: policy},
        template=template,
        children=tuple(_with_policy(child, policy) for child in queue.children),
    )
