"""Nothing that a tenant does to a job, its Workload or its pods gets round its quota."""

import asyncio

from moorage_cli.cluster import objects
from tests.e2e.workloads.owners import IGNORES_EVICTIONS, QUEUE_LABEL, metadata_under
from tests.e2e.workloads.scenario import for_each_built_in_kind, scenario
from tests.support import condition, eventually, never, unschedulable
from tests.support.crds import install_crds


async def keeps_the_quota(world):
    """Of a queue that has room for just one job."""
    await world.submit("Job", "next")
    await world.sees("next", QuotaReserved="False/WaitingForQuota")
    await never(lambda: world.pods("next"), 2)


@scenario
async def test_switching_running_workloads_off_and_on_starts_no_more_than_the_quota(world):
    async def switch(name):
        for active in (False, True):
            await world.patch("Workload", name, active=active)

    def admitted():
        workloads = world.mirror.all("Workload", world.name)
        return [one for one in workloads if condition(one, "Admitted").get("status") == "True"]

    await world.open(quota=4)
    for index in range(8):
        await world.submit("Job", f"j{index}", pods=1)
    await world.until(lambda: len(admitted()) == 4)
    for _ in range(3):
        await asyncio.gather(*(switch(one["metadata"]["name"]) for one in admitted()))
    await world.batch.until_alone()
    await world.until(lambda: len(admitted()) == 4 and world.cpu_in_use() == "4")


@for_each_built_in_kind
@scenario
async def test_a_running_job_keeps_its_quota_and_its_queue_label(world, kind):
    await world.open(quota=2)
    await world.run(kind, "a")
    for queue in ("other", None):
        await world.api.patch(kind, "a", {"metadata": {"labels": {QUEUE_LABEL: queue}}}, world.name)
    await world.event("a", "QueueLabelRestored")
    await keeps_the_quota(world)
    await world.set_suspended(kind, "a", True)
    await world.running("next")


@scenario
async def test_deactivating_a_job_whose_operator_runs_on_frees_no_quota(world):
    await world.open(quota=2)
    await world.run("SparkCluster", "etl", spec={IGNORES_EVICTIONS: True})
    await world.patch_workload("etl", active=False)
    await world.sees("etl", Evicted="True/Deactivated")
    await keeps_the_quota(world)


@scenario
async def test_the_pods_of_a_job_that_is_deleted_without_them_keep_its_quota(world):
    await world.open(quota=2)
    await world.run("Job", "a")
    path = (await world.api.kind("Job")).path(world.name, "a")
    await world.api.request("DELETE", path, {"propagationPolicy": "Orphan"})
    await world.until(lambda: not world.get("Job", "a"))
    await keeps_the_quota(world)
    for pod in world.pods("a"):
        await world.kubelet.finish(pod)
    await world.running("next")


@scenario
async def test_a_pod_that_only_names_a_jobs_workload_stays_under_the_queue_files_limit(world):
    limit = {"yunikorn.apache.org/namespace.quota": '{"cpu": "1"}'}
    await world.api.patch("Namespace", world.name, {"metadata": {"annotations": limit}})
    await world.open(quota=8)
    await world.run("Job", "a")
    named = {"kueue.x-k8s.io/workload": world.workload("a")["metadata"]["name"]}
    await world.api.create(objects.pod("joiner", namespace=world.name, annotations=named, cpu=2))
    assert (await unschedulable(world.api, "joiner", world.name))["reason"] == "WaitingForQuota"


@scenario
async def test_a_job_that_is_created_running_starts_no_pod_before_its_admission(world):
    async def submit():
        await world.submit("Job", "eager", spec={"suspend": False})
        await world.until(lambda: len(world.pods("eager")) == 2)

    await world.open(quota=1)
    await world.batch.restart(meanwhile=submit)
    await world.sees("eager", QuotaReserved="False/ExceedsMaxQuota")
    await world.stopped("eager")
    assert not any(pod["spec"].get("nodeName") for pod in world.mirror.history("Pod", world.name))


@scenario
async def test_a_pod_of_a_workload_gets_no_resource_that_its_queue_does_not_cover(world):
    gpus = {"example.com/gpu": "8"}
    await world.open(nodes=())
    node = objects.node(world.name, labels=world.pool)
    node["status"]["allocatable"] |= gpus
    await world.api.create(node)
    await world.submit("Workload", "a")
    await world.sees("a", Admitted="True")
    pod = objects.pod("joiner", namespace=world.name, annotations={"kueue.x-k8s.io/workload": "a"})
    pod["spec"]["containers"][0]["resources"]["limits"] = gpus
    await world.api.create(pod)

    async def says_why():  # the shim may see the pod before it sees the stored admission
        why = await unschedulable(world.api, "joiner", world.name)
        assert "example.com/gpu" in why["message"]
        return True

    await world.until(says_why)


@scenario
async def test_a_pod_that_is_resized_in_place_is_charged_at_its_new_size(world):
    await world.open(quota=3)
    await world.run("Job", "a", pods=1)
    [pod] = await world.running("a", 1)
    path = (await world.api.kind("Pod")).path(world.name, pod["metadata"]["name"])
    pod = await world.api.request("GET", path)
    pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "2"
    await world.api.request("PUT", f"{path}/resize", pod)
    await world.run("Job", "small", pods=1)
    await world.submit("Job", "next", pods=1)
    await world.sees("next", QuotaReserved="False/WaitingForQuota")


@scenario
async def test_a_template_that_the_core_refuses_is_reported_and_hides_no_admission(world):
    odd = objects.pod_spec(tolerations=[{"key": "k", "operator": "Maybe"}])
    await world.open(quota=2)
    await world.submit("Workload", "odd", spec={"podSets": [{"template": {"spec": odd}}]})
    waiting = await world.sees("odd", QuotaReserved="False/Misconfigured")
    assert "Maybe" in condition(waiting, "QuotaReserved")["message"]

    await world.submit("Workload", "a")
    await world.sees("a", Admitted="True")
    await world.patch("Workload", "a", podSets=[{"count": 2, "template": {"spec": odd}}])
    await world.batch.restart()
    await keeps_the_quota(world)


async def test_a_pod_on_a_dead_node_gives_up_its_quota_but_not_its_room(api, moorage, tmp_path):
    async def admitted(name):
        job = await api.get("Job", name)
        return not job["spec"]["suspend"] and job

    config = tmp_path / "admission.yaml"
    config.write_text("moorage: {evictionDeadline: 1s}")
    await install_crds(api)
    queues = (
        objects.cluster_queue("cq", {"cpu": 1, "memory": "1Gi"}),
        objects.local_queue("q", "cq"),
    )
    await api.create_all([objects.node("dead", cpu=1), objects.resource_flavor(), *queues])
    await api.create(objects.job("a", queue="q"))
    await moorage.pair("--admission-config", config)
    job = await eventually(lambda: admitted("a"))
    pod = objects.pod("stuck", nodeName="dead", terminationGracePeriodSeconds=1)
    await api.create(pod | {"metadata": metadata_under(job, "stuck", {})})
    await api.create(objects.job("next", queue="q"))
    await api.patch("Job", "a", {"metadata": {"annotations": {"moorage.io/suspended": "true"}}})
    await api.delete("Pod", "stuck", grace=None)

    async def reasons():
        workloads = await api.list_all("Workload")
        found = [condition(one, "QuotaReserved").get("reason") for one in workloads]
        return found == ["Suspended", "WaitingForRoom"]

    await eventually(reasons)
    await api.create(objects.node("sound", cpu=1))
    await eventually(lambda: admitted("next"))
    assert await api.get("Pod", "stuck")
