"""Gangs that are kept in one rack."""

from functools import partial

import pytest

from moorage_cli.cluster import objects
from moorage_shim.translate.topology import COMPLETION_INDEX, JOB_INDEX, PREFERRED, REQUIRED
from moorage_shim.workloads.kinds.jobset import EXCLUSIVE, NAME_LABEL, STAGE_LABEL
from tests.e2e.shim.helpers import group_pod, pod_group
from tests.e2e.workloads.owners import metadata_under
from tests.e2e.workloads.scenario import scenario
from tests.e2e.workloads.test_provisioning import answer, open_with_check
from tests.e2e.workloads.world import state
from tests.support import ApiError, condition

HOST = "kubernetes.io/hostname"
JOB_KEY = "jobset.sigs.k8s.io/job-key"


def rack_label(world):
    """A label of its own, or a PodGroup could use another scenario's Topology."""
    return f"example.com/{world.name}-rack"


async def add_racks(world, **racks):
    """Each rack is given by its number of one-CPU nodes."""
    level = rack_label(world)
    await world.api.create_all(
        objects.node(f"{world.name}-{rack}{index}", cpu=1, labels=world.pool | {level: rack})
        for rack, size in racks.items()
        for index in range(size)
    )
    return level


async def open_racks(world, **racks):
    level = await add_racks(world, **racks)
    await world.api.create_all(
        [
            objects.topology(world.name, level, HOST),
            objects.resource_flavor(world.name, nodeLabels=world.pool, topologyName=world.name),
            world.cluster_queue(100),
            objects.local_queue("q", world.name, world.name),
        ]
    )
    return level


async def submit(world, name, pods, notes):
    manifest = objects.job(name, pods=pods, namespace=world.name, queue="q")
    manifest["spec"] |= {"completionMode": "Indexed"}
    manifest["spec"]["template"]["metadata"] = {"annotations": notes}
    await world.api.create(manifest)


def hosts(pods):
    return [one["spec"]["nodeName"] for one in sorted(pods, key=lambda p: p["metadata"]["name"])]


def racks_of(pods):
    return {host[-2] for host in hosts(pods)}


def assigned(workload):
    domains = workload["status"]["admission"]["podSetAssignments"][0]["topologyAssignment"]
    return [one["values"][0] for one in domains["domains"] for _ in range(one["count"])]


@scenario
async def test_a_job_runs_in_one_rack_in_rank_order_and_keeps_it_through_a_restart(world):
    level = await open_racks(world, a=2, b=3)
    await submit(world, "first", 3, {REQUIRED: level})
    pods = await world.running("first", 3)
    assert racks_of(pods) == {"b"}
    assert hosts(pods) == assigned(world.workload("first"))

    await world.submit("Workload", "bare", pods=2)
    held = assigned(await world.sees("bare", Admitted="True"))
    await world.batch.restart()
    await submit(world, "second", 2, {REQUIRED: level})
    await world.sees("second", QuotaReserved="False/TopologyPlacementFailed")
    assert assigned(world.workload("bare")) == held
    assert hosts(pods) == assigned(world.workload("first"))


@scenario
async def test_a_lost_node_is_replaced_in_its_rack_until_the_rack_has_no_spare(world):
    level = await open_racks(world, a=3)
    await submit(world, "job", 2, {REQUIRED: level})

    async def lose_a_node():
        victim = (await world.running("job", 2))[0]
        await world.api.delete("Node", victim["spec"]["nodeName"])
        await world.api.delete("Pod", victim["metadata"]["name"], world.name)
        return victim["spec"]["nodeName"]

    lost = await lose_a_node()
    await world.until(lambda: lost not in assigned(world.workload("job")))
    await world.until(lambda: all(p["spec"].get("nodeName") != lost for p in world.pods("job")))
    assert hosts(await world.running("job", 2)) == assigned(world.workload("job"))
    assert world.states("job", "Evicted") == {""}

    await lose_a_node()
    await world.sees("job", Evicted="True/NodeFailures", Requeued="True")
    assert world.states("job", "Preempted") == {""}


@scenario
async def test_a_pod_group_needs_only_a_topology_and_an_annotation(world):
    level = await open_racks(world, a=2, b=3, c=2)
    group = pod_group("g", 3)
    group["metadata"] |= {"namespace": world.name, "annotations": {REQUIRED: level}}
    await world.api.create(group)
    await world.api.create_all(group_pod(f"m{n}", "g", namespace=world.name) for n in range(3))

    def bound():
        pods = world.mirror.all("Pod", world.name)
        return len(pods) == 3 and all(one["spec"].get("nodeName") for one in pods) and pods

    assert racks_of(await world.until(bound)) == {"b"}


def as_job_set_adds(level, key):
    """To the first pod of each Job. The others are made once it is bound."""

    def rule(*requirements):
        selector = {"matchExpressions": [{"key": JOB_KEY} | each for each in requirements]}
        term = {"topologyKey": level, "namespaceSelector": {}, "labelSelector": selector}
        return {"requiredDuringSchedulingIgnoredDuringExecution": [term]}

    return {
        "podAffinity": rule({"operator": "In", "values": [key]}),
        "podAntiAffinity": rule({"operator": "Exists"}, {"operator": "NotIn", "values": [key]}),
    }


@scenario
async def test_exclusive_job_sets_share_no_rack(world):
    level = await open_racks(world, a=4, b=2, c=1)

    async def job_set(name, replicas):
        stage = world.stage("crew", pods=2) | {"replicas": replicas}
        stage["template"]["spec"]["managedBy"] = "example.com/this-test"
        manifest = objects.job(name, namespace=world.name, queue="q")
        manifest["metadata"]["annotations"] = {EXCLUSIVE: level}
        manifest |= {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet"}
        await world.api.create(manifest | {"spec": {"suspend": True, "replicatedJobs": [stage]}})

    await job_set("three", 3)
    await world.sees("three", QuotaReserved="False/TopologyPlacementFailed")
    await world.api.delete("JobSet", "three", world.name)
    await job_set("two", 2)
    assert [host[-2] for host in assigned(await world.sees("two", Admitted="True"))] == list("aabb")
    await job_set("late", 1)
    await world.sees("late", QuotaReserved="False/TopologyPlacementFailed")

    async def member(job, index, **spec):
        """Returns its rack."""
        labels = {NAME_LABEL: "two", STAGE_LABEL: "crew", JOB_KEY: f"key{job}"}
        labels |= {JOB_INDEX: str(job), COMPLETION_INDEX: str(index)}
        owner = await world.until(lambda: world.get("Job", "two-crew"))
        metadata = metadata_under(owner, f"two-{job}-{index}", labels)
        await world.api.create(objects.pod("", **spec) | {"metadata": metadata})
        pod = partial(world.get, "Pod", metadata["name"])
        return (await world.until(lambda: pod() and pod()["spec"].get("nodeName")))[-2]

    for job, rack in ((1, "b"), (0, "a")):
        assert await member(job, 0, affinity=as_job_set_adds(level, f"key{job}")) == rack
    for job, rack in ((0, "a"), (1, "b")):
        assert await member(job, 1, nodeSelector={level: rack}) == rack
    assert world.states("late", "Admitted") <= {"", "False/NoReservation"}


@scenario
async def test_what_is_malformed_is_refused_with_its_cause(world):
    level = await open_racks(world, a=1)
    await submit(world, "both", 1, {REQUIRED: level, PREFERRED: HOST})
    refused = await world.sees("both", QuotaReserved="False/Misconfigured")
    assert "cannot be used together" in condition(refused, "QuotaReserved")["message"]
    for manifest, cause in (
        (objects.topology("odd", HOST, level), "only be the last"),
        (objects.topology("odd", level, level), "must differ"),
        (objects.resource_flavor("odd", topologyName="t"), "at least one of nodeLabels"),
    ):
        with pytest.raises(ApiError, match=cause):
            await world.api.create(manifest)
    with pytest.raises(ApiError, match="can change only"):
        await world.api.patch("Topology", world.name, objects.topology(world.name, level))
    with pytest.raises(ApiError, match="cannot change"):
        await world.api.patch("ResourceFlavor", world.name, {"spec": {"topologyName": "other"}})


@scenario
async def test_a_topology_stays_while_a_flavor_names_it(world):
    await open_racks(world, a=1)

    async def topology():
        return await world.api.get("Topology", world.name)

    async def is_guarded():
        return (await topology())["metadata"].get("finalizers")

    async def has_gone():
        return await topology() is None

    await world.until(is_guarded)
    await world.api.delete("Topology", world.name)
    await submit(world, "job", 1, {})
    await world.running("job", 1)
    assert await topology()
    await world.remove_flavor()
    await world.until(has_gone)
    flavor = objects.resource_flavor(world.name, nodeLabels=world.pool, topologyName=world.name)
    await world.api.create(flavor)
    await world.until(
        lambda: state(world.get("ClusterQueue", world.name), "Active") == "False/TopologyNotFound"
    )


@scenario
async def test_behind_a_provisioning_check_the_rack_is_chosen_once_there_are_nodes(world):
    level = rack_label(world)
    await open_with_check(world)
    await world.api.create(objects.topology(world.name, level, HOST))
    await world.api.patch("ResourceFlavor", world.name, {"spec": {"topologyName": world.name}})
    await submit(world, "job", 2, {REQUIRED: level})

    def delayed():
        admission = (world.workload("job") or {}).get("status", {}).get("admission")
        return admission and admission["podSetAssignments"][0].get("delayedTopologyRequest")

    await world.until(lambda: delayed() == "Pending")
    await add_racks(world, a=1, b=2)
    await answer(world, 1, "Provisioned")
    await world.until(lambda: delayed() == "Ready")
    assert hosts(await world.running("job", 2)) == assigned(world.workload("job"))
    assert racks_of(world.pods("job")) == {"b"}
