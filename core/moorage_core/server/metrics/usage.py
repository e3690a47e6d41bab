"""The counters of usage, and each budget against what has been spent."""

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from moorage_core.cluster import totals
from moorage_core.engine.scheduler import Scheduler
from moorage_core.query.budgets import budgets_of, caught_up
from moorage_core.query.slices import Sliced, batches
from moorage_core.server.metrics import labels


def usage_families(schedulers: list[Scheduler], now: float) -> Sliced[list[Metric]]:
    usage = CounterMetricFamily(
        "moorage_usage_resource_seconds",
        "Resources held, times the seconds they were held. CPU is in cores.",
        labels=["partition", "queue", "instance_type", "flavor", "resource"],
    )
    budget, spent = (
        GaugeMetricFamily(f"moorage_queue_{name}", about, labels=["partition", "queue", "period"])
        for name, about in (
            ("budget_gpu_seconds", "A queue's budget for each period."),
            ("spent_gpu_seconds", "What a queue with a budget has used in the present period."),
        )
    )
    for s in schedulers:
        yield from _read_usage(usage, s, now)
        found = (yield from budgets_of(s, now)) if s.policies.spending.in_use else {}
        limited = [(q.path, each) for q, each in found.items() if each.HasField("gpu_hours")]
        for path, each in limited[: labels.MAX_QUEUES]:
            budget.add_metric([s.name, path, each.period], each.gpu_hours * 3600)
            spent.add_metric([s.name, path, each.period], each.used_gpu_hours * 3600)
    return [usage, budget, spent]


def _read_usage(usage: CounterMetricFamily, s: Scheduler, now: float) -> Sliced[None]:
    yield from caught_up(s)
    cluster, offered = s.cluster, s.partition.capacity
    cluster.settle_usage(now)
    series = {key: each.amounts for key, each in cluster.totals.series.items()}
    # A series that starts at zero lets increase() see its first seconds.
    for load in {load: None for load, _ in cluster.meter.running()}:
        if load.row.series not in series and len(series) < totals.MAX_SERIES:
            series[load.row.series] = {name: 0 for name, _ in load.amounts if name in offered}
    for batch in batches(series.items(), 50):
        for key, amounts in batch:
            for name, amount in amounts.items():
                usage.add_metric([s.name, *key, name], labels.in_base_units(name, amount))
        yield
