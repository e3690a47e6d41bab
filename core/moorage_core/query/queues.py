"""The queue tree."""

from itertools import groupby
from operator import itemgetter

from moorage_api.quantity import fractional, rounded_up
from moorage_api.v1 import query_pb2 as pb
from moorage_api.v1.usage_pb2 import Budget
from moorage_core.engine import Engine
from moorage_core.engine.scheduler import Scheduler
from moorage_core.model import Partition, Queue, split_key
from moorage_core.model.resource import MAX_AMOUNT
from moorage_core.query.budgets import budgets_of
from moorage_core.query.census import Census, take_census
from moorage_core.query.lookup import by_resource, maximum, schedulers
from moorage_core.query.names import is_shown, queue_name
from moorage_core.query.paging import Key, page_of
from moorage_core.query.slices import Sliced, each


def list_queues(
    engine: Engine, request: pb.ListQueuesRequest, now: float
) -> Sliced[pb.ListQueuesResponse]:
    partitions = {s.partition: s for s in schedulers(engine, request.partition)}
    queues = [(partition, queue) for partition in partitions for queue in shown_queues(partition)]
    page = yield from page_of(queues, _key, request.page)
    infos: list[pb.QueueInfo] = []
    for partition, items in groupby(page.items, itemgetter(0)):
        infos += yield from described_queues(partitions[partition], [q for _, q in items], now)
    return pb.ListQueuesResponse(queues=infos, next_token=page.next_token)


def shown_queues(partition: Partition) -> list[Queue]:
    return sorted(filter(is_shown, partition.queues.values()), key=tree_order)


def queue_info(partition: Partition, queue: Queue, census: Census) -> pb.QueueInfo:
    tally = census[queue]
    return pb.QueueInfo(
        partition=partition.name,
        path=queue.path,
        parent=queue.parent.path if queue.parent else "",
        leaf=queue.is_leaf,
        state=queue_state(queue),
        guaranteed=rounded_up(by_resource(queue.guaranteed)),
        max=rounded_up(maximum(partition, queue)),
        used=rounded_up(used := by_resource(queue.ledger.used)),
        exact_used=fractional(used),
        pending=rounded_up(tally.pending),
        applications=tally.applications,
        pending_pods=tally.pending_pods,
    )


def described_queues(s: Scheduler, queues: list[Queue], now: float) -> Sliced[list[pb.QueueInfo]]:
    """`queue_info`, with what only people need."""
    census = yield from take_census(s)
    budgets = yield from budgets_of(s, now)
    return (yield from each(queues, lambda queue: _described(s, queue, census, budgets.get(queue))))


def _described(s: Scheduler, queue: Queue, census: Census, budget: Budget | None) -> pb.QueueInfo:
    info = queue_info(s.partition, queue, census)
    if budget is not None:
        info.budget.CopyFrom(budget)
    info.name = queue_name(queue)
    if node := s.policies.kueue.queues.node_of.get(queue):
        info.kind = "ClusterQueue" if queue.is_leaf else "Cohort"
        bottlenecks = ((key, *node.bottleneck(key)) for key in node.pool if node.most(key))
        info.full.extend(_limit(at.queue, key) for key, left, at in bottlenecks if left <= 0)
        borrowable = list(queue.ledger.used) if node.parent else []
    else:
        info.kind, borrowable = "Queue", list(queue.guaranteed)
        _add_limits(info, queue)
    above = {k: queue.ledger.used.get(k, 0) - queue.guaranteed.get(k, 0) for k in borrowable}
    info.borrowed.update(by_resource({key: n for key, n in above.items() if n > 0}))
    return info


def _add_limits(info: pb.QueueInfo, queue: Queue) -> None:
    lowest: dict[str, Queue] = {}
    for above in queue.lineage[:-1]:
        for key, most in above.max.items():
            if key not in lowest or most < lowest[key].max[key]:
                lowest[key] = above
            if 0 < most <= above.ledger.used.get(key, 0):
                info.full.append(_limit(above, key))
    info.inherited.extend(_limit(at, key) for key, at in lowest.items() if at is not queue)


def _limit(queue: Queue, key: str) -> pb.QueueLimit:
    (flavor, resource), amount = split_key(key), min(int(queue.max.get(key, 0)), MAX_AMOUNT)
    return pb.QueueLimit(queue=queue.path, resource=resource, flavor=flavor, amount=amount)


def queue_state(queue: Queue) -> str:
    stopped = queue.stopped or queue.settings.paused
    return "Draining" if queue.draining else "Stopped" if stopped else "Active"


def tree_order(queue: Queue) -> str:
    """With the dots sorting first, `a.x` stays next to `a`, ahead of `a-b`."""
    return queue.path.replace(".", " ")


def _key(item: tuple[Partition, Queue]) -> Key:
    return item[0].name, 0.0, tree_order(item[1])
