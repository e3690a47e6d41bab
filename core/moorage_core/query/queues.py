"""The queue tree."""

from moorage_api.v1 import query_pb2 as pb
from moorage_core.engine import Engine
from moorage_core.model import Partition, Queue
from moorage_core.query.census import Census, take_census
from moorage_core.query.lookup import by_resource, fitted, maximum, schedulers
from moorage_core.query.paging import Key, page_of
from moorage_core.query.slices import Sliced, each


def list_queues(engine: Engine, request: pb.ListQueuesRequest) -> Sliced[pb.ListQueuesResponse]:
    partitions = {s.partition: s for s in schedulers(engine, request.partition)}
    queues = [(partition, queue) for partition in partitions for queue in partition.queues.values()]
    page = yield from page_of(queues, _key, request.page)
    censuses = {}
    for partition in dict.fromkeys(partition for partition, _ in page.items):
        censuses[partition] = yield from take_census(partitions[partition])
    infos = yield from each(page.items, lambda item: queue_info(*item, censuses[item[0]]))
    return pb.ListQueuesResponse(queues=infos, next_token=page.next_token)


def queue_info(partition: Partition, queue: Queue, census: Census) -> pb.QueueInfo:
    tally = census[queue]
    return pb.QueueInfo(
        partition=partition.name,
        path=queue.path,
        parent=queue.parent.path if queue.parent else "",
        leaf=queue.is_leaf,
        state=queue_state(queue),
        guaranteed=fitted(by_resource(queue.guaranteed)),
        max=fitted(maximum(partition, queue)),
        used=fitted(by_resource(queue.ledger.used)),
        pending=fitted(tally.pending),
        applications=tally.applications,
        pending_pods=tally.pending_pods,
    )


def queue_state(queue: Queue) -> str:
    stopped = queue.stopped or queue.settings.paused
    return "Draining" if queue.draining else "Stopped" if stopped else "Active"


def tree_order(queue: Queue) -> str:
    """With the dots sorting first, `a.x` stays next to `a`, ahead of `a-b`."""
    return queue.path.replace(".", " ")


def _key(item: tuple[Partition, Queue]) -> Key:
    return item[0].name, 0.0, tree_order(item[1])
