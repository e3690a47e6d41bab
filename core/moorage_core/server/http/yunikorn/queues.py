"""Partitions and queues."""

from collections import Counter

from moorage_core.config import QueueSettings
from moorage_core.engine.scheduler import Scheduler
from moorage_core.model import Partition, Queue, Resource
from moorage_core.query import waits
from moorage_core.query.census import Census, take_census
from moorage_core.query.counted import as_counted, state_of
from moorage_core.query.lookup import by_resource, maximum
from moorage_core.query.queues import queue_state
from moorage_core.query.slices import Sliced, each
from moorage_core.server.http.yunikorn.fields import (
    Fields,
    go_duration,
    if_set,
    percent,
    renamed,
    resource,
)


def partition_fields(s: Scheduler, rejected: int) -> Sliced[Fields]:
    partition, config = s.partition, s.cluster.config
    active, completed = yield from as_counted(partition)
    groups = (*active.values(), *completed.values())
    states = Counter((yield from each(groups, lambda group: state_of(group).value)))
    census = yield from take_census(s)
    used = by_resource(partition.root.ledger.used)
    return {
        "name": partition.name,
        "capacity": if_set(
            capacity=resource(partition.capacity),
            usedCapacity=resource(used),
            utilization=percent(used, partition.capacity),
        ),
        "nodeSortingPolicy": {
            "type": config.node_sort or "fair",
            "resourceWeights": renamed(config.node_weights),
        },
        "preemptionEnabled": config.preemption_enabled,
        "quotaPreemptionEnabled": False,
        "applications": {**states, **if_set(Rejected=rejected), "total": len(groups) + rejected},
        "state": "Draining" if partition.draining else "Active",
    } | if_set(totalNodes=len(partition.nodes), totalContainers=census[partition.root].running_pods)


def queue_tree(s: Scheduler, queue: Queue, census: Census, deep: bool) -> Sliced[Fields]:
    fields = _queue(s, queue, census)
    yield
    for child in list(queue.children.values()) if deep else ():
        subtree = yield from queue_tree(s, child, census, deep)
        fields.setdefault("children", []).append(subtree)
    return fields


def _queue(s: Scheduler, queue: Queue, census: Census) -> Fields:
    partition = s.partition
    settings: QueueSettings = queue.settings or QueueSettings()
    used, most = by_resource(queue.ledger.used), maximum(partition, queue)
    template = queue.config and queue.config.template
    return {
        "queuename": queue.path,
        "status": queue_state(queue),
        "partition": partition.name,
        "isLeaf": queue.is_leaf,
        "isManaged": queue.config is not None or queue.external,
        "currentPriority": waits.priority_of(s, queue),
        "sortingPolicy": settings.sort_policy if queue.is_leaf else "fair",
        "prioritySorting": settings.sort_by_priority,
        "preemptionEnabled": settings.preemption_policy != "disabled",
        "isPreemptionFence": settings.preemption_policy == "fence",
        "preemptionDelay": go_duration(settings.preemption_delay),
        "isPriorityFence": settings.priority_fence,
    } | if_set(
        pendingResource=resource(census[queue].pending),
        maxResource=resource(most),
        guaranteedResource=resource(by_resource(queue.guaranteed)),
        allocatedResource=resource(used),
        preemptingResource=resource(by_resource(queue.ledger.leaving)),
        headroom=resource(_headroom(partition, queue)),
        properties=queue.properties,
        parent=queue.parent and queue.parent.path,
        template=template
        and if_set(
            maxApplications=template.max_applications,
            maxResource=resource(template.max),
            guaranteedResource=resource(template.guaranteed),
            properties=template.properties,
        ),
        childNames=[child.path for child in queue.children.values()],
        absUsedCapacity=percent(used, most),
        maxRunningApps=queue.max_applications,
        runningApps=queue.running_applications,
        priorityOffset=settings.priority_offset,
    )


def _headroom(partition: Partition, queue: Queue) -> Resource:
    """The least that is left under any maximum from here to the root."""
    room: Resource = {}
    for each_queue in queue.lineage:
        used = by_resource(each_queue.ledger.used)
        for name, most in maximum(partition, each_queue).items():
            left = most - used.get(name, 0)
            room[name] = min(left, room.get(name, left))
    return room
