"""Jobs from submission to the end, under the real Job controller."""

import asyncio

from moorage_cli.cluster import objects
from tests.e2e.workloads.owners import metadata_under
from tests.e2e.workloads.scenario import for_each_built_in_kind, scenario
from tests.e2e.workloads.world import PREEMPTS, state
from tests.support import condition, never

FINALIZER = "kueue.x-k8s.io/resource-in-use"


@scenario
async def test_a_job_with_quota_but_no_room_stays_suspended_and_says_why(world):
    await world.open(quota=100, nodes=(3, 3))
    await world.submit("Job", "wide", pods=3, cpu=2)  # Six CPUs of six, but one pod to a node.
    waiting = await world.sees("wide", QuotaReserved="False/WaitingForRoom")
    why = condition(waiting, "QuotaReserved")["message"]
    assert "no room for all 3 pods" in why

    async def says_why():
        return (await world.events("wide")).get("Pending") == why

    await world.until(says_why)
    assert world.get("Job", "wide")["spec"]["suspend"]
    assert not world.pods("wide")

    await world.add_node(2, cpu=2)
    assert len({pod["spec"]["nodeName"] for pod in await world.running("wide", 3)}) == 3


@scenario
async def test_a_queue_that_admits_on_quota_leaves_pods_for_the_autoscaler(world):
    await world.open(nodes=())
    annotated = {"metadata": {"annotations": {"moorage.io/admit": "quota"}}}
    await world.api.patch("ClusterQueue", world.name, annotated)
    await world.submit("Job", "a")

    def marks():
        return [state(pod, "PodScheduled") for pod in world.pods("a")]

    await world.until(lambda: marks() == ["False/Unschedulable"] * 2)
    await world.add_node(0)
    await world.running("a")


@for_each_built_in_kind
@scenario
async def test_a_finished_job_frees_its_quota_and_its_workload_goes_with_it(world, kind):
    await world.open(quota=2)
    await world.run(kind, "a")
    await world.submit("Job", "next")
    for pod in world.pods("a"):
        await world.kubelet.finish(pod)
    await world.sees("a", Finished="True/Succeeded")
    await world.running("next")
    assert len(world.mirror.all("Workload", world.name)) == 2  # None for a JobSet's own Job.

    await world.api.delete(kind, "a", world.name)
    await world.api.delete("Job", "next", world.name)
    await world.until(lambda: not world.mirror.all("Workload", world.name))


@scenario
async def test_pods_that_are_no_longer_needed_free_their_quota_early(world):
    await world.open(quota=3)
    await world.run("Job", "a", pods=3)
    await world.submit("Job", "next", pods=1)
    await world.kubelet.finish(world.pods("a")[0])
    await world.running("next", 1)
    assert world.workload("a")["status"]["reclaimablePods"] == [{"name": "main", "count": 1}]
    await world.until(lambda: world.cpu_in_use() == "3")


@scenario
async def test_a_job_created_running_is_suspended_until_it_is_admitted(world):
    await world.open(quota=1)
    await world.submit("Job", "eager", spec={"suspend": False})
    await world.sees("eager", QuotaReserved="False")
    await world.until(lambda: world.get("Job", "eager")["spec"]["suspend"])
    await world.stopped("eager")
    await world.patch("ClusterQueue", world.name, **world.cluster_queue(2)["spec"])
    pods = await world.running("eager")
    assert [pod["spec"]["nodeSelector"] for pod in pods] == [world.pool] * 2


@scenario
async def test_a_job_that_grows_while_running_queues_again_at_its_new_size(world):
    await world.open(quota=4)
    await world.submit("Job", "a", spec={"completions": 10})
    await world.running("a")
    await world.patch("Job", "a", parallelism=3)
    await world.sees("a", Requeued="True/JobChanged", Admitted="True")
    await world.running("a", 3)
    await world.until(lambda: world.cpu_in_use() == "3")


@scenario
async def test_a_job_with_a_minimum_starts_smaller_and_gets_its_size_back_when_evicted(world):
    await world.open(quota=3)
    manifest = objects.job("a", pods=5, namespace=world.name, queue="q")
    manifest["metadata"]["annotations"] = {"kueue.x-k8s.io/job-min-parallelism": "2"}
    await world.api.create(manifest)
    await world.running("a", 3)
    await world.patch_workload("a", active=False)
    await world.sees("a", QuotaReserved="False")
    await world.until(lambda: world.get("Job", "a")["spec"]["parallelism"] == 5)


@scenario
async def test_a_job_that_started_smaller_frees_quota_as_its_last_pods_run(world):
    await world.open(quota=2)
    manifest = objects.job("a", pods=3, namespace=world.name, queue="q")
    manifest["metadata"]["annotations"] = {"kueue.x-k8s.io/job-min-parallelism": "1"}
    await world.api.create(manifest)
    for pod in await world.running("a"):
        await world.kubelet.finish(pod)
    await world.run("Job", "next", pods=1)
    await world.running("a", 1)


@scenario
async def test_jobs_that_came_while_moorage_was_down_start_by_age(world):
    async def submit():
        for name in "zma":
            await world.submit("Job", name, spec={"suspend": name != "z"})
            await asyncio.sleep(1)  # Creation times count whole seconds.

    await world.open(quota=2)
    await world.batch.restart(meanwhile=submit)
    for name in "zma":
        await world.sees(name, Admitted="True")
        await world.api.delete("Job", name, world.name)


@scenario
async def test_a_job_set_that_moves_to_another_flavor_leaves_the_first_ones_selector_behind(world):
    other = f"{world.name}-other"
    await world.open()
    await world.run("JobSet", "a")
    await world.patch_workload("a", active=False)
    await world.api.create(objects.node(other, labels={other: "yes"}))
    await world.api.create(objects.resource_flavor(other, nodeLabels={other: "yes"}))
    moved = objects.cluster_queue(world.name, {"cpu": 4, "memory": "1Ti"}, flavor=other)
    await world.patch("ClusterQueue", world.name, **moved["spec"])
    await world.sees("a", QuotaReserved="False")
    await world.patch_workload("a", active=True)
    assert [pod["spec"]["nodeSelector"] for pod in await world.running("a")] == [{other: "yes"}] * 2


@scenario
async def test_a_job_waits_for_its_priority_class_and_then_preempts_with_it(world):
    await world.open(quota=2, **PREEMPTS)
    await world.run("Job", "low")
    await world.submit("Job", "high", labels={"kueue.x-k8s.io/priority-class": world.name})
    assert world.name in await world.event("high", "WorkloadPriorityClassNotFound")
    await world.api.create(objects.workload_priority_class(world.name, 7))
    await world.running("high")
    assert world.workload("high")["spec"]["priority"] == 7


@scenario
async def test_a_waiting_job_follows_its_queue_label_and_leaves_when_it_loses_it(world):
    await world.open()
    await world.submit("Job", "a", labels={"kueue.x-k8s.io/queue-name": "typo"})
    await world.submit("Job", "b", labels={"kueue.x-k8s.io/queue-name": "typo"})
    lost = await world.sees("a", QuotaReserved="False/Misconfigured")
    assert "typo" in condition(lost, "QuotaReserved")["message"]
    await world.sees("b", QuotaReserved="False")
    for name, queue in (("a", "q"), ("b", None)):
        labels = {"metadata": {"labels": {"kueue.x-k8s.io/queue-name": queue}}}
        await world.api.patch("Job", name, labels, world.name)
    await world.running("a")
    await world.until(lambda: not world.workload("b"))


@scenario
async def test_extra_spark_executors_are_charged_to_the_same_queue(world):
    await world.open(quota=3)
    await world.run("SparkCluster", "etl")
    await world.patch("SparkCluster", "etl", extra={"worker": 2})
    await world.running("etl", 3)
    await world.until(
        lambda: any(state(p, "PodScheduled").startswith("False") for p in world.pods("etl"))
    )
    await world.submit("Job", "next", pods=1)
    await world.sees("next", QuotaReserved="False/WaitingForQuota")


@scenario
async def test_a_job_that_kueue_started_is_adopted_without_restarting_a_pod(world):
    await world.open(quota=2)
    await world.batch.restart(meanwhile=lambda: _start_as_kueue_would(world))
    before = {pod["metadata"]["uid"] for pod in await world.running("old")}
    await world.sees("old", PodsReady="True/Started")
    await world.submit("Job", "next")
    await world.sees("next", QuotaReserved="False/WaitingForQuota")
    await never(lambda: {pod["metadata"]["uid"] for pod in world.pods("old")} != before)
    assert [w["metadata"]["name"] for w in world.versions("old")][-1] == "job-old-12345"
    assert not any(job["spec"]["suspend"] for job in _history(world, "Job", "old"))


@scenario
async def test_a_deleted_queue_and_its_flavor_stay_until_they_are_unused(world):
    async def are_protected():
        found = [await world.api.get(kind, world.name) for kind in kinds]
        return all(each and each["metadata"].get("finalizers") == [FINALIZER] for each in found)

    kinds = "ResourceFlavor", "ClusterQueue"
    await world.open()
    await world.run("Job", "a")
    await world.until(are_protected)
    for kind in kinds:
        await world.api.delete(kind, world.name)
    await world.until(
        lambda: state(world.get("ClusterQueue", world.name), "Active") == "False/Terminating"
    )
    assert await are_protected()
    await world.api.delete("Job", "a", world.name)

    async def both_gone():
        return not await world.api.get("ResourceFlavor", world.name)

    await world.until(lambda: not world.get("ClusterQueue", world.name))
    await world.until(both_gone)


def _history(world, kind, name):
    return [
        one for one in world.mirror.history(kind, world.name) if one["metadata"]["name"] == name
    ]


async def _start_as_kueue_would(world):
    running = {"nodeSelector": world.pool, "nodeName": f"{world.name}-0"}
    job = await world.submit("Job", "old", spec={"suspend": False}, **running)
    labels = {"kueue.x-k8s.io/job-uid": job["metadata"]["uid"]}
    pod_set = {"count": 2, "template": {"spec": objects.pod_spec()}}
    await world.api.create(
        {
            "apiVersion": "kueue.x-k8s.io/v1beta2",
            "kind": "Workload",
            "metadata": metadata_under(job, "job-old-12345", labels) | {"finalizers": [FINALIZER]},
            "spec": {"queueName": "q", "podSets": [pod_set]},
        }
    )
    usage = {"flavors": {"cpu": world.name}, "resourceUsage": {"cpu": "2"}, "count": 2}
    now = job["metadata"]["creationTimestamp"]
    status = {
        "admission": {"clusterQueue": world.name, "podSetAssignments": [usage]},
        "conditions": [
            {"type": kind, "status": "True", "reason": kind, "lastTransitionTime": now}
            for kind in ("QuotaReserved", "Admitted")
        ],
    }
    await world.api.patch("Workload", "job-old-12345", {"status": status}, world.name, "status")
