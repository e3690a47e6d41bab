"""Finding partitions and queues by name, and saying how full things are."""

from moorage_core.engine import Engine
from moorage_core.engine.scheduler import Scheduler
from moorage_core.model import Application, Node, Partition, Queue, Resource, split_key
from moorage_core.model.resource import MAX_AMOUNT, add
from moorage_core.query.errors import NotFound


def schedulers(engine: Engine, partition: str) -> list[Scheduler]:
    """The partition of that name, or all of them for no name."""
    found = [s for name, s in sorted(engine.partitions.items()) if partition.lower() in ("", name)]
    if not found:
        known = ", ".join(sorted(engine.partitions))
        raise NotFound(f"there is no partition {partition[:100]!r}; the core has {known}")
    for s in found:
        s.policies.kueue.queues.settle()
    return found


def name_of(app: Application) -> str:
    return app.name or app.id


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


def fitted(amounts: Resource) -> Resource:
    """Each amount fits in 64 bits, but a sum of them need not, and the wire has no more."""
    return {name: min(amount, MAX_AMOUNT) for name, amount in amounts.items()}
