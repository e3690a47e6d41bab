"""Small cohort trees, with no engine round them."""

from itertools import count

from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.cluster.cluster import Cluster
from moorage_core.cluster.transaction import Transaction
from moorage_core.config import default_config
from moorage_core.model import Queue, ledger_key
from moorage_core.quota.kueue.tree import Quota, QuotaNode, ResourceGroup, WorkloadInfo

CPU = ledger_key("default", "cpu")
NEVER, LOWER, ANY = pb.VICTIM_POLICY_NEVER, pb.VICTIM_POLICY_LOWER_PRIORITY, pb.VICTIM_POLICY_ANY
_clock = count()


def node(name, quota=None, *children, **spec):
    """`quota` is of cpu: a number, a Quota, or either of them by flavor."""
    by_flavor = quota if isinstance(quota, dict) else {} if quota is None else {"default": quota}
    made = QuotaNode(
        name,
        Queue(name, name, external=True),
        {
            ledger_key(f, "cpu"): q if isinstance(q, Quota) else Quota(q)
            for f, q in by_flavor.items()
        },
        pb.ClusterQueue(name=name, **spec),
        (ResourceGroup(("cpu",), tuple(by_flavor)),),
        children=list(children),
    )
    for child in children:
        child.parent = made
    for each in made.subtree():
        above = (ancestor.queue for ancestor in each.ancestors())
        each.queue.lineage = (each.queue, *above, Queue("root", "root"))
    made.total_up()
    return made


def run(queue, name, cpu, priority=0, flavor="default", **fields):
    """Each Workload is admitted later than the one before."""
    now, usage = next(_clock), {ledger_key(flavor, "cpu"): cpu}
    fields = {"queue_time": now, "admitted_time": now} | fields
    workload = WorkloadInfo(name, queue, priority, usage=usage, **fields)
    queue.admitted[workload] = None
    queue.queue.post(usage.items(), 1)
    return workload


def newcomer(queue, priority=0, queue_time=1e9):
    return WorkloadInfo("newcomer", queue, priority, queue_time)


def transaction():
    return Transaction(Cluster(default_config().partitions[0], lambda _: None))
