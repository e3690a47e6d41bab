"""Small cohort trees whose ledgers are the sum of their tenants."""

from itertools import count

from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.quota.kueue.tree import Quota, QuotaNode, Tenant, Usage
from moorage_core.quota.kueue.victims import Preemptor

CPU = ("default", "cpu")
NEVER, LOWER, ANY = pb.VICTIM_POLICY_NEVER, pb.VICTIM_POLICY_LOWER_PRIORITY, pb.VICTIM_POLICY_ANY
_clock = count()


def node(name, quota=None, *children, **spec):
    """`quota` is of cpu: a number, a Quota, or either of them by flavor."""
    by_flavor = quota if isinstance(quota, dict) else {} if quota is None else {"default": quota}

    def charged(key):
        own = sum(tenant.usage.get(key, 0) for tenant in made.tenants.values())
        return own + sum(child.charged(key) for child in children)

    group = pb.ResourceGroup(
        covered_resources=["cpu"], flavors=[pb.FlavorQuota(flavor=name) for name in by_flavor]
    )
    made = QuotaNode(
        name,
        charged,
        {(f, "cpu"): q if isinstance(q, Quota) else Quota(q) for f, q in by_flavor.items()},
        pb.ClusterQueue(name=name, resource_groups=[group], **spec),
        children=list(children),
    )
    for child in children:
        child.parent = made
    made.total_up()
    return made


def run(queue, name, cpu, priority=0, flavor="default", **fields):
    """Each tenant is admitted later than the one before."""
    now = next(_clock)
    fields = {"queue_time": now, "admitted_time": now} | fields
    queue.tenants[name] = Tenant(name, priority, usage={(flavor, "cpu"): cpu}, **fields)


def newcomer(queue, priority=0, queue_time=1e9, **fields):
    return Preemptor(Tenant("newcomer", priority, queue_time), queue, Usage(), **fields)
