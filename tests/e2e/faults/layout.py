"""The fault run's cluster. Every pod takes one CPU.

Plain pods go to the plain nodes, under the queue file. Queued Jobs go to any node, under a cohort.
"""

from moorage_cli.cluster import crds, objects
from tests.e2e.shim.helpers import queue_file

NODE_CPUS = 4
PLAIN_NODES = [f"plain{index}" for index in range(6)]
NODES = [*PLAIN_NODES, "extra0", "extra1", "extra2", "extra3"]
PLAIN_POOL = {"pool": "plain"}
PLAIN_CPUS = len(PLAIN_NODES) * NODE_CPUS
QUEUES, QUEUE_CPUS = ("root.a", "root.b"), 18

CLUSTER_QUEUES, NOMINAL_CPUS, BORROWING_CPUS = ("x", "y", "z"), 6, 8
COHORT_CPUS = len(CLUSTER_QUEUES) * NOMINAL_CPUS
PRIORITIES = {"low": 0, "middle": 10, "high": 20}

POLICY = "moorage.io/policy"
BACKFILL, BEST_EFFORT = "backfill", "best-effort"


async def set_policy(api, config, policy):
    """Of every queue. `config` is the path of the queue file."""
    (draft := config.with_suffix(".new")).write_text(_queues(policy))
    draft.replace(config)
    for name in CLUSTER_QUEUES:
        await api.patch("ClusterQueue", name, {"metadata": {"annotations": {POLICY: policy}}})


def _queues(policy):
    properties = {"preemption.delay": "100ms", POLICY: policy}
    resources = {"guaranteed": {"cpu": PLAIN_CPUS // 2}, "max": {"cpu": QUEUE_CPUS}}
    leaves = ({"name": name, "resources": resources, "properties": properties} for name in "ab")
    # An hour's evictions happen in a minute here.
    return queue_file(*leaves, preemption={"maxevictionsperminute": 100_000})


async def build(api):
    await crds.install(api)
    for name in NODES:
        pool = PLAIN_POOL if name in PLAIN_NODES else None
        await api.create(objects.node(name, cpu=NODE_CPUS, labels=pool))
    await api.create(objects.resource_flavor())
    await api.create_all(objects.workload_priority_class(*each) for each in PRIORITIES.items())
    for name in CLUSTER_QUEUES:
        await api.create(_cluster_queue(name))
        await api.create(objects.local_queue(name, name))


def _cluster_queue(name):
    preemption = {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"}
    quota = {"cpu": NOMINAL_CPUS, "memory": "1Ti"}
    made = objects.cluster_queue(name, quota, cohortName="all", preemption=preemption)
    (flavor,) = made["spec"]["resourceGroups"][0]["flavors"]
    flavor["resources"][0]["borrowingLimit"] = BORROWING_CPUS
    return made
