"""An inactive Workload is never admitted, whatever makes the scheduler look at it again.

Each trigger sets up something that keeps every job waiting, yields, and then takes it away.
"""

import time

import pytest

from moorage_shim.kube.meta import format_time
from tests.e2e.workloads.scenario import scenario
from tests.support import condition

JOBS = {"job": "Job", "set": "JobSet", "spark": "SparkCluster"}
QUOTA = 16


async def runtime_class(world):
    await world.open(quota=QUOTA)
    await world.api.create(
        {
            "apiVersion": "node.k8s.io/v1",
            "kind": "RuntimeClass",
            "metadata": {"name": world.name},
            "handler": "sandbox",
            "overhead": {"podFixed": {"cpu": "100"}},
        }
    )
    yield {"runtimeClassName": world.name}
    await world.api.patch("RuntimeClass", world.name, {"overhead": {"podFixed": {"cpu": "10m"}}})


async def limit_range(world):
    await world.open(quota=QUOTA)
    uncovered = {"type": "Container", "defaultRequest": {"ephemeral-storage": "1Gi"}}
    metadata = {"name": "defaults", "namespace": world.name}
    manifest = {"apiVersion": "v1", "kind": "LimitRange", "spec": {"limits": [uncovered]}}
    await world.api.create(manifest | {"metadata": metadata})
    yield {}
    await world.api.delete("LimitRange", "defaults", world.name)


async def namespace(world):
    await world.open(quota=QUOTA, namespaceSelector={"matchLabels": world.pool})
    yield {}
    await world.api.patch("Namespace", world.name, {"metadata": {"labels": world.pool}})


async def flavor(world):
    await world.open(quota=QUOTA)
    await world.remove_flavor()
    yield {}
    await world.add_flavor()


async def cluster_queue(world):
    await world.open(quota=0)
    yield {}
    await world.patch("ClusterQueue", world.name, **world.cluster_queue(QUOTA)["spec"])


async def local_queue(world):
    await world.open(quota=QUOTA)
    await world.patch("LocalQueue", "q", stopPolicy="Hold")
    yield {}
    await world.patch("LocalQueue", "q", stopPolicy="None")


async def node(world):
    await world.open(quota=QUOTA, nodes=())
    yield {}
    await world.add_node(0)


async def _fill_the_queue(world):
    await world.open(quota=QUOTA)
    await world.submit("Workload", "filler", pods=QUOTA)
    await world.sees("filler", Admitted="True")
    return lambda: world.api.delete("Workload", "filler", world.name)


async def freed_quota(world):
    free = await _fill_the_queue(world)
    yield {}
    await free()


async def end_of_backoff(world):
    free = await _fill_the_queue(world)
    yield {}
    backoff = {"requeueState": {"count": 1, "requeueAt": format_time(time.time() + 3)}}
    for name in (*JOBS, "witness"):
        await world.edit_status(name, lambda status: status.update(backoff))
    await free()


async def restart(world):
    free = await _fill_the_queue(world)
    yield {}
    await world.batch.restart(meanwhile=free)


async def _until_in_force(world, pod):
    """Nothing orders the watches of different kinds, so a job could outrun its obstacle."""
    for attempt in range(200):
        await world.submit("Workload", name := f"probe{attempt}", pods=1, **pod)
        probe = await world.sees(name, QuotaReserved=("True", "False"))
        await world.api.delete("Workload", name, world.name)
        if "admission" not in probe["status"]:
            return
    pytest.fail("the obstacle never came into force")


def _was_given_quota(world, name):
    """A job that has not started gives quota back in the same write, which leaves `Requeued`."""
    return any(
        "admission" in one.get("status", {}) or condition(one, "Requeued")
        for one in world.versions(name)
    )


TRIGGERS = [
    *(runtime_class, limit_range, namespace, flavor, cluster_queue, local_queue, node),
    *(freed_quota, end_of_backoff, restart),
]


@pytest.mark.parametrize("trigger", TRIGGERS)
@scenario
async def test_an_inactive_workload_is_never_admitted(world, trigger):
    steps = trigger(world)
    pod = await anext(steps)
    await _until_in_force(world, pod)
    for name, kind in JOBS.items():
        await world.submit(kind, name, **pod)
    for name in JOBS:
        await world.sees(name, QuotaReserved="False")
        await world.patch_workload(name, active=False)
    for name in JOBS:
        await world.sees(name, Evicted="True/Deactivated")
    await world.submit("Job", "witness", **pod)
    await world.sees("witness", QuotaReserved="False")

    await anext(steps, None)

    await world.running("witness")
    assert [name for name in JOBS if _was_given_quota(world, name)] == []
    for name in JOBS:
        await world.patch_workload(name, active=True)
    for name in JOBS:
        await world.running(name)
