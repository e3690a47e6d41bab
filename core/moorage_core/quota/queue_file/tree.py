"""Keeps the queue tree in step with the queue file, and makes and prunes dynamic queues."""

import json
from collections.abc import Callable, Mapping

from moorage_core.cluster.cluster import Cluster
from moorage_core.config import RECOVERY_QUEUE, QueueConfig, Template
from moorage_core.config.settings import inherit, inherit_dynamic, settings_of
from moorage_core.model import Queue, Resource

QUOTA_TAG = "namespace.resourcequota"
GUARANTEED_TAG = "namespace.resourceguaranteed"
MAX_APPLICATIONS_TAG = "namespace.resourcemaxapps"


class QueueTree:
    def __init__(self, cluster: Cluster, on_made: Callable[[Queue], None]) -> None:
        self._partition, self._queues = cluster.partition, cluster.queues
        self._changes, self._on_made = cluster.changes, on_made

    def configure(self, root: QueueConfig) -> None:
        """Usage survives. A queue that has left the file drains, and may be put back."""
        self._apply(self._partition.root, root)
        for queue in reversed(list(self._partition.root.walk())):
            if queue.draining:
                self._queues.prune(queue)
        self._changes.queues = True

    def leaf_at(self, path: str) -> Queue:
        """The queue that the placement rules named, made now if it is not there."""
        queue = self._partition.queues.get(path)
        if queue is None:
            queue = self._partition.root
            names = path.split(".")[1:]
            for depth, name in enumerate(names, 1):
                if name not in queue.children:
                    child = self._queues.create(queue, name, is_leaf=depth == len(names))
                    self._from_template(child)
                    self._on_made(child)
                queue = queue.children[name]
        return queue

    def apply_tags(self, queue: Queue, tags: Mapping[str, str]) -> None:
        """A namespace's annotations size its dynamic queue. As in YuniKorn, bad ones do nothing."""
        sized = QUOTA_TAG in tags or GUARANTEED_TAG in tags or MAX_APPLICATIONS_TAG in tags
        if not sized or queue.config is not None or queue.path == RECOVERY_QUEUE:
            return
        before = (queue.max, queue.guaranteed, queue.max_applications)
        queue.max = _tagged_resource(tags.get(QUOTA_TAG, "")) or queue.max
        queue.guaranteed = _tagged_resource(tags.get(GUARANTEED_TAG, "")) or queue.guaranteed
        count = tags.get(MAX_APPLICATIONS_TAG, "")
        if count.isascii() and count.isdigit() and len(count) < 20:
            queue.max_applications = int(count) or queue.max_applications
        changed = before != (queue.max, queue.guaranteed, queue.max_applications)
        if changed and queue.applications:
            self._changes.queues = True

    def _apply(self, queue: Queue, config: QueueConfig) -> None:
        queue.config, queue.draining = config, False
        queue.is_leaf = queue.parent is not None and not config.parent
        queue.guaranteed, queue.max = dict(config.guaranteed), dict(config.max)
        queue.max_applications = config.max_applications
        above = queue.parent.properties if queue.parent else {}
        queue.properties = inherit(above, config.properties)
        queue.settings = settings_of(queue.properties)
        wanted = {child.name: child for child in config.children}
        for name, child_config in wanted.items():
            child = queue.children.get(name) or self._queues.create(queue, name, is_leaf=True)
            self._apply(child, child_config)
        for name, child in queue.children.items():
            if name in wanted or child.external:
                continue
            for each in child.walk():
                each.draining = child.config is not None or queue.is_leaf
                if each.config is None:
                    self._inherit(each)

    def _from_template(self, queue: Queue) -> None:
        template = _template_for(queue)
        queue.guaranteed, queue.max = dict(template.guaranteed), dict(template.max)
        queue.max_applications = template.max_applications
        self._inherit(queue)

    def _inherit(self, queue: Queue) -> None:
        assert queue.parent is not None
        queue.properties = inherit_dynamic(queue.parent.properties, _template_for(queue).properties)
        queue.settings = settings_of(queue.properties)


def _template_for(queue: Queue) -> Template:
    if queue.is_leaf and queue.path != RECOVERY_QUEUE:
        for above in queue.lineage[1:]:
            if above.config is not None and above.config.template is not None:
                template: Template = above.config.template
                return template
    return Template()


def _tagged_resource(text: str) -> Resource:
    """The JSON form of an si.v1 Resource. It must be positive, or it counts as absent."""
    if not text:
        return {}
    try:
        quantities = json.loads(text)["resources"].items()
        amounts = {name: int(quantity.get("value", 0)) for name, quantity in quantities}
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        return {}
    if not any(amounts.values()) or min(amounts.values()) < 0:
        return {}
    return {"cpu" if name == "vcore" else name: amount for name, amount in amounts.items()}
