"""Metrics that are read from the engine's state, in slices, when Prometheus asks."""

from collections import Counter

from prometheus_client.core import GaugeMetricFamily, Metric

from moorage_core.engine import Engine
from moorage_core.engine.scheduler import Scheduler
from moorage_core.model import Partition, Queue, split_key
from moorage_core.query.census import Census, take_census
from moorage_core.query.nodes import cluster_used
from moorage_core.query.queues import queue_info
from moorage_core.query.slices import Sliced, each
from moorage_core.server.metrics import labels
from moorage_core.server.metrics.usage import usage_families

_BY_FLAVOR = ("queue", "flavor", "resource")
_GAUGES = {
    "nodes": ("Nodes.", "state"),
    "applications": ("Active applications.", "state"),
    "running_pods": ("Pods of Moorage's applications that have a node.",),
    "pending_pods": ("Pods that wait, by leaf queue.", "queue"),
    "cluster_capacity": ("What the nodes have.", "resource"),
    "cluster_used": ("What takes room on the nodes, whoever placed it.", "resource"),
    "queue_used": ("What a queue and those below it are charged.", "queue", "resource"),
    "queue_pending": ("What waiting pods ask for.", "queue", "resource"),
    "queue_guaranteed": ("A queue's guarantee.", "queue", "resource"),
    "queue_max": ("A queue's maximum.", "queue", "resource"),
    "queue_flavor_used": ("What a ClusterQueue or a cohort is charged.", *_BY_FLAVOR),
    "queue_flavor_guaranteed": ("Its nominal quota.", *_BY_FLAVOR),
    "queue_flavor_max": ("The most that it could have, by borrowing too.", *_BY_FLAVOR),
}

_Families = dict[str, GaugeMetricFamily]


class Gauges:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def families(self, now: float) -> Sliced[list[Metric]]:
        gauges = {
            name: GaugeMetricFamily(f"moorage_{name}", about, labels=["partition", *extra])
            for name, (about, *extra) in _GAUGES.items()
        }
        schedulers = list(self._engine.partitions.values())
        for s in schedulers:
            yield from _read_partition(gauges, s)
        usage = yield from usage_families(schedulers, now)
        ready = GaugeMetricFamily(
            "moorage_ready",
            "1 if a partition has nodes, its snapshot is whole and its client is not a standby.",
            any(s.scheduling and bool(s.partition.nodes) for s in schedulers),
        )
        return [*gauges.values(), *usage, ready]


def _read_partition(gauges: _Families, s: Scheduler) -> Sliced[None]:
    partition = s.partition
    s.policies.kueue.queues.settle()
    name, resources = partition.name, labels.chief_resources(partition.capacity)
    cordoned = sum(node.unschedulable for node in partition.nodes.values())
    gauges["nodes"].add_metric([name, "cordoned"], cordoned)
    gauges["nodes"].add_metric([name, "schedulable"], len(partition.nodes) - cordoned)
    states = yield from each(partition.applications.values(), lambda app: app.state.value)
    for state, count in Counter(states).items():
        gauges["applications"].add_metric([name, state], count)
    used = yield from cluster_used(partition)
    for gauge, amounts in (("cluster_capacity", partition.capacity), ("cluster_used", used)):
        for resource in resources:
            amount = labels.in_base_units(resource, amounts.get(resource, 0))
            gauges[gauge].add_metric([name, resource], amount)

    census = yield from take_census(s)
    gauges["running_pods"].add_metric([name], census[partition.root].running_pods)
    shown = _chief_queues(partition, census)
    for queue in shown:
        _read_queue(gauges, partition, queue, census, resources)
        yield
    counted = sum(census[queue].pending_pods for queue in shown if queue.is_leaf)
    rest = census[partition.root].pending_pods - counted
    gauges["pending_pods"].add_metric([name, labels.OTHER], rest)


def _chief_queues(partition: Partition, census: Census) -> list[Queue]:
    """The busiest. A parent is as busy as its children together, so it is never left out first."""

    def rank(queue: Queue) -> tuple[int, int, str]:
        tally = census[queue]
        return -tally.pending_pods - tally.running_pods, len(queue.lineage), queue.path

    return sorted(partition.queues.values(), key=rank)[: labels.MAX_QUEUES]


def _read_queue(
    gauges: _Families, partition: Partition, queue: Queue, census: Census, resources: list[str]
) -> None:
    info = queue_info(partition, queue, census)
    if queue.is_leaf:
        gauges["pending_pods"].add_metric([partition.name, queue.path], info.pending_pods)
    for field in ("used", "pending", "guaranteed", "max"):
        amounts = getattr(info, field)
        for resource in resources:
            # No limit is not a limit of zero, but no use is a use of zero.
            if resource in amounts or field == "used":
                amount = labels.in_base_units(resource, amounts.get(resource, 0))
                gauges[f"queue_{field}"].add_metric([partition.name, queue.path, resource], amount)
    quotas = {"used": queue.ledger.used, "guaranteed": queue.guaranteed, "max": queue.max}
    for key in sorted(queue.max)[: labels.MAX_QUOTAS] if queue.external else ():
        flavor, resource = split_key(key)
        for field, by_key in quotas.items():
            amount = labels.in_base_units(resource, by_key.get(key, 0))
            names = [partition.name, queue.path, flavor, resource]
            gauges[f"queue_flavor_{field}"].add_metric(names, amount)
