"""Eviction releases pods first and quota second, and a user's suspension is a cause of its own."""

import asyncio

from moorage_cli.cluster import objects
from tests.e2e.workloads.owners import IGNORES_EVICTIONS
from tests.e2e.workloads.scenario import for_each_built_in_kind, for_each_kind, scenario
from tests.e2e.workloads.world import PREEMPTS, state
from tests.support import condition, never

GPU = "nvidia.com/gpu"
URGENT = {"priority": 100}


async def preempt(world, kind, **options):
    """Leave `low` evicted by `urgent`, with its pods still terminating."""
    await world.open(quota=2, **PREEMPTS)
    await world.run(kind, "low", **options)
    world.kubelet.hold_terminations()
    await world.submit("Workload", "urgent", spec=URGENT)
    await world.sees("low", Evicted="True/Preempted", Preempted="True/InClusterQueue")


def holds_quota(world, name):
    return "admission" in (world.workload(name) or {}).get("status", {})


@for_each_kind
@scenario
async def test_a_preempted_job_keeps_its_quota_until_its_pods_are_gone(world, kind):
    await preempt(world, kind)
    await world.terminating("low")
    await never(lambda: holds_quota(world, "urgent") or not holds_quota(world, "low"), 3)

    world.kubelet.release_terminations()
    await world.sees("urgent", Admitted="True")
    await world.sees("low", QuotaReserved="False")
    await world.api.delete("Workload", "urgent", world.name)
    await world.running("low")
    if kind != "SparkCluster":
        await world.sees("low", Requeued="True/Preempted", Evicted="False/QuotaReserved")


@for_each_kind
@scenario
async def test_a_drained_queue_releases_pods_first_and_quota_second(world, kind):
    await world.open()
    await world.run(kind, "a")
    world.kubelet.hold_terminations()
    await world.patch("ClusterQueue", world.name, stopPolicy="HoldAndDrain")
    await world.sees("a", Evicted="True/ClusterQueueStopped")
    await world.terminating("a")
    await never(lambda: not holds_quota(world, "a"), 3)

    world.kubelet.release_terminations()
    await world.until(lambda: world.cpu_in_use() == "0" and not holds_quota(world, "a"))
    await world.patch("ClusterQueue", world.name, stopPolicy="None")
    await world.running("a")


@for_each_kind
@scenario
async def test_deactivation_frees_quota_at_once_but_not_a_terminating_pods_room(world, kind):
    await world.open(quota=2, nodes=(2,))
    await world.run(kind, "a")
    world.kubelet.hold_terminations()
    await world.patch_workload("a", active=False)
    await world.terminating("a")
    await world.until(lambda: world.cpu_in_use() == "0")
    await world.submit("Job", "next")
    await never(lambda: any("nodeName" in pod["spec"] for pod in world.pods("next")), 3)

    world.kubelet.release_terminations()
    await world.running("next")
    await world.stopped("a")


@for_each_kind
@scenario
async def test_evicted_then_suspended_stays_down_and_comes_back_as_resumed(world, kind):
    await preempt(world, kind)
    await world.set_suspended(kind, "low", True)
    await world.sees("low", Suspended="True/SuspendedByUser", Evicted="True/Preempted")
    world.kubelet.release_terminations()
    await world.stopped("low")
    await world.sees("urgent", Admitted="True")
    await world.api.delete("Workload", "urgent", world.name)

    def reword(status):
        for one in status["conditions"]:
            one["message"] = "Reworded"

    await world.batch.restart(meanwhile=lambda: world.edit_status("low", reword))
    await world.run("Job", "witness", pods=1)
    assert not world.pods("low")
    await world.api.delete("Job", "witness", world.name)

    await world.set_suspended(kind, "low", False)
    await world.running("low")
    assert "True/Preempted" not in world.states("low", "Requeued")
    if kind != "SparkCluster":  # Its operator replaces the Workload.
        await world.sees("low", Requeued="True/Resumed")
        await world.event("low", "Resumed")
        assert "Requeued" not in await world.events("low")


@for_each_kind
@scenario
async def test_a_leftover_deactivation_does_not_block_a_resume(world, kind):
    await world.open()
    await world.run(kind, "a")
    await world.patch_workload("a", active=False)
    await world.stopped("a")
    await world.set_suspended(kind, "a", True)
    await world.sees("a", Suspended="True", Evicted="True/Deactivated")
    await world.set_suspended(kind, "a", False)
    await world.running("a")


@for_each_built_in_kind
@scenario
async def test_removing_the_marker_by_hand_also_resumes_a_deactivated_job(world, kind):
    await world.open()
    await world.run(kind, "a")
    await world.set_suspended(kind, "a", True)
    await world.sees("a", Evicted="True/SuspendedByUser", QuotaReserved="False")
    await world.patch_workload("a", active=False)
    await world.until(lambda: not world.workload("a")["spec"]["active"])
    unmarked = {"metadata": {"annotations": {"moorage.io/suspended": None}}}
    await world.api.patch(kind, "a", unmarked, world.name)
    await world.sees("a", Admitted="True", Requeued="True/Resumed")
    await world.running("a")


@scenario
async def test_a_spark_cluster_suspended_through_its_own_spec_frees_its_quota(world):
    await world.open(quota=2)
    await world.run("SparkCluster", "etl")
    await world.submit("Job", "next")
    await world.patch("SparkCluster", "etl", suspend=True)
    await world.running("next")
    assert not world.pods("etl")


@scenario
async def test_an_ignored_eviction_stays_charged_is_reported_and_costs_another_victim(world):
    await world.open(quota=4, **PREEMPTS)
    await world.submit("Workload", "other", spec={"priority": 5})
    await world.sees("other", Admitted="True")
    await world.run("SparkCluster", "stubborn", spec={IGNORES_EVICTIONS: True})
    await world.submit("Workload", "urgent", spec=URGENT)
    await world.sees("stubborn", Evicted="True/Preempted")
    assert not state(world.workload("other"), "Evicted")

    await world.batch.restart(meanwhile=lambda: world.age("stubborn", "Evicted", 301))
    await world.sees("stubborn", EvictionOverdue="True", Admitted="True")
    await world.sees("other", Evicted="True/Preempted")
    await world.api.delete("Workload", "other", world.name)
    await world.sees("urgent", Admitted="True")
    await world.until(lambda: world.cpu_in_use() == "4")
    await world.running("stubborn")


@scenario
async def test_deleting_a_running_jobs_workload_stops_the_pods_before_it_goes(world):
    await world.open()
    await world.run("Job", "a")
    world.kubelet.hold_terminations()
    first = world.workload("a")["metadata"]
    await world.api.delete("Workload", first["name"], world.name)
    await world.terminating("a")
    await never(lambda: not holds_quota(world, "a"), 2)
    world.kubelet.release_terminations()
    await world.running("a")
    assert world.workload("a")["metadata"]["uid"] != first["uid"]


@scenario
async def test_suspended_and_waiting_jobs_cause_no_writes_at_rest_or_in_a_restart(world):
    await world.open(quota=6)
    kinds = {kind.lower(): kind for kind in ("Job", "JobSet", "SparkCluster")}
    for name, kind in kinds.items():
        await world.run(kind, name)
        await world.set_suspended(kind, name, True)
        await world.stopped(name)
    await world.run("Job", "running", pods=4)
    await world.sees("running", PodsReady="True")
    for name, kind in kinds.items():
        await world.submit(kind, f"waiting-{name}", pods=4)
        await world.sees(f"waiting-{name}", QuotaReserved="False/WaitingForQuota")
    for name in ("job", "jobset"):
        await world.sees(name, QuotaReserved="False/Suspended")
    names = [*kinds, *(f"waiting-{name}" for name in kinds), "running"]
    before = {name: condition(world.workload(name), "QuotaReserved") for name in names}
    versions = [len(world.versions(name)) for name in names]

    await world.run("Job", "changes-the-usage", pods=1)
    await world.batch.restart()
    await world.batch.until_alone()

    async def no_requests_for_a_while():
        count = await world.write_requests()
        await asyncio.sleep(2)
        return count == await world.write_requests()

    await world.until(no_requests_for_a_while)
    assert {name: condition(world.workload(name), "QuotaReserved") for name in names} == before
    assert [len(world.versions(name)) for name in names] == versions


@scenario
async def test_a_job_is_moved_for_one_that_needs_a_whole_node(world):
    async def add_node(name):
        await world.api.create(objects.node(name, resources={GPU: 2}, labels=world.pool))

    def nodes_of(name):
        return [pod["spec"].get("nodeName") for pod in world.pods(name)]

    first, second = f"{world.name}-a", f"{world.name}-b"
    queue = objects.cluster_queue(
        world.name, {"cpu": 9, "memory": "1Ti", GPU: 3}, flavor=world.name
    )
    queue["metadata"]["annotations"] = {"moorage.io/movable": "true"}
    await world.add_flavor()
    await world.api.create_all([queue, objects.local_queue("q", world.name, world.name)])
    await add_node(first)
    await world.run("Job", "small", pods=1, resources={GPU: 1})
    await world.api.create(
        objects.pod(
            "fixed",
            namespace=world.name,
            resources={GPU: 1},
            nodeName=second,
            schedulerName="other",
        )
    )
    await add_node(second)
    await world.run("Job", "large", pods=1, resources={GPU: 2})
    await world.until(lambda: (nodes_of("large"), nodes_of("small")) == ([first], [second]))
    assert "True/Consolidation" in world.states("small", "Preempted")
