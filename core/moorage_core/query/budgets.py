"""Each queue's GPU-hours in the present period, against its budget."""

from moorage_api.v1 import usage_pb2 as pb
from moorage_core.engine.scheduler import Scheduler
from moorage_core.model import Queue
from moorage_core.model.budget import period_at
from moorage_core.model.usage import payer_of
from moorage_core.query.slices import Sliced, batches


def caught_up(s: Scheduler) -> Sliced[None]:
    """A burst of new pods is looked at here, in slices, rather than at once by the next read."""
    for _ in range(0, len(s.cluster.meter.begun), 200):
        s.cluster.meter.catch_up(200)
        yield


def budgets_of(s: Scheduler, now: float) -> Sliced[dict[Queue, pb.Budget]]:
    yield from caught_up(s)
    cluster, budgets = s.cluster, {}
    spent: dict[str, dict[str, float]] = {}
    for batch in batches(s.partition.queues.values(), 50):
        for queue in batch:
            settings, period = queue.settings, queue.settings.budget_period
            if period not in spent:
                spent[period] = cluster.totals.spent(cluster.meter, period, now)
            budgets[queue] = pb.Budget(
                used_gpu_hours=_used(queue, spent[period]) / 3600,
                gpu_hours=settings.budget,
                period=period,
                returns=period_at(period, now)[1],
                when_spent=settings.budget_spent,
                spent=queue.spent is not None,
            )
        yield
    return budgets


def _used(queue: Queue, spent: dict[str, float]) -> float:
    """A ClusterQueue pays only for itself. With no budget, those above it show the sum."""
    if queue.external:
        return sum(spent.get(payer_of(each.path), 0) for each in queue.walk() if each.is_leaf)
    if queue.parent is None and queue.settings.budget is None:
        return sum(seconds for payer, seconds in spent.items() if "." not in payer)
    return spent.get(queue.path, 0)
