"""Finding partitions and queues by name, and saying how full things are."""

from itertools import chain

from moorage_core.engine import Engine
from moorage_core.engine.scheduler import Scheduler
from moorage_core.model import Node, Partition, Queue, Resource, split_key
from moorage_core.model.resource import add
from moorage_core.query.errors import NotFound
from moorage_core.query.names import queue_name


def schedulers(engine: Engine, partition: str) -> list[Scheduler]:
    """The partition of that name, or all of them for no name."""
    found = [s for name, s in sorted(engine.partitions.items()) if partition.lower() in ("", name)]
    if not found:
        known = ", ".join(sorted(engine.partitions))
        raise NotFound(f"there is no partition {partition[:100]!r}; the core has {known}")
    for s in found:
        s.policies.kueue.queues.settle()
    return found


def queue_path(chosen: list[Scheduler], name: str) -> str:
    """The path of the queue that has this path or name. No name gives no path."""
    name = name.strip().lower()
    if not name or any(name in s.partition.queues for s in chosen):
        return name
    # A dynamic queue goes with its last application, which is still remembered.
    queues = [queue for s in chosen for queue in s.partition.queues.values()]
    queues.sort(key=lambda queue: not queue.is_leaf)
    for queue in chain(
        queues, (app.queue for s in chosen for app in s.partition.finished.values())
    ):
        if name in (queue.path, queue_name(queue)):
            return queue.path
    cause = "give its whole path, from root, or a ClusterQueue's name"
    raise NotFound(f"there is no queue {name[:200]!r}; {cause}")


def by_resource(ledger_amounts: Resource) -> Resource:
    """Adds up the flavors of each resource."""
    total: Resource = {}
    for key, amount in ledger_amounts.items():
        resource = split_key(key)[1]
        total[resource] = total.get(resource, 0) + amount
    return total


def maximum(partition: Partition, queue: Queue) -> Resource:
    return by_resource(queue.max) if queue.parent else dict(partition.capacity)


def node_used(node: Node) -> Resource:
    used = dict(node.capacity)
    add(used, node.free.items(), -1)
    return {name: amount for name, amount in used.items() if amount}
