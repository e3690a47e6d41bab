"""The queue file that a replay runs under."""

from dataclasses import replace

from moorage_cli.simulate.trace import GPU
from moorage_core.config import Acl, Config, PartitionConfig, QueueConfig

_POLICY = "moorage.io/policy"
ONE_QUEUE = "root.default"


def one_queue() -> Config:
    """What applies when no file is given: one queue, and nodes bin-packed."""
    root = QueueConfig("root", parent=True, children=(QueueConfig("default"),))
    weights = {"cpu": 1.0, "memory": 1.0, GPU: 2.0}
    return Config((PartitionConfig("default", root, node_sort="binpacking", node_weights=weights),))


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
