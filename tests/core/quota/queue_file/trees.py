"""A queue tree from a few words of YAML, with no engine."""

from moorage_core.config import parse_config
from moorage_core.model import Queue


def tree(queues, extra=""):
    """The partition's config and its root queue."""
    (config,) = parse_config(f"partitions: [{{queues: [{queues}], {extra}}}]").partitions
    return config, _grow(config.root, None)


def _grow(config, parent):
    path = f"{parent.path}.{config.name}" if parent else config.name
    queue = Queue(config.name, path, parent, is_leaf=not config.parent, config=config)
    queue.children = {child.name: _grow(child, queue) for child in config.children}
    return queue
