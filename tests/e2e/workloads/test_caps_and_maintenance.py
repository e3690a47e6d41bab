"""A ClusterQueue's cap and its nodes' maintenance, each across a restart."""

import time

from moorage_shim.kube.meta import format_time
from moorage_shim.workloads.api.names import API_VERSION
from tests.e2e.workloads.scenario import scenario
from tests.e2e.workloads.world import state
from tests.support import condition, eventually

CAP, MAINTENANCE = "moorage.io/runtime-cap", "moorage.io/maintenance"


async def annotate(world, kind, name, key, value):
    await world.api.patch(kind, name, {"metadata": {"annotations": {key: value}}})


@scenario
async def test_a_job_is_warned_and_stopped_at_a_cap_that_counts_from_before_a_restart(world):
    async def while_down():
        await world.age("train", "QuotaReserved", 1000)
        await annotate(world, "ClusterQueue", world.name, CAP, "2m")

    await world.open(quota=2)
    await world.run("Job", "train")
    await world.submit("Job", "next")
    await world.batch.restart(while_down)
    # Counted from the restart, this warning would come too late for the test.
    assert "cap of 2m" in await world.event("train", "RuntimeCapNear")
    stopped = await world.sees("train", Evicted="True/DeactivatedDueToRuntimeCapExceeded")
    warning = await world.api.list_all("Event", world.name, fieldSelector="reason=RuntimeCapNear")
    assert warning[0]["firstTimestamp"] < condition(stopped, "Evicted")["lastTransitionTime"]
    await world.stopped("train")
    await world.running("next")
    assert world.workload("train")["spec"]["active"] is False


@scenario
async def test_a_restart_does_not_make_a_raised_limit_count_in_a_balanced_queue(world):
    async def while_down():
        await world.age("train", "QuotaReserved", 1000)
        job = {"spec": {"activeDeadlineSeconds": 7200}}
        await world.api.patch("Job", "train", job, namespace=world.name)

    await world.open(quota=2)
    await annotate(world, "ClusterQueue", world.name, "moorage.io/policy", "balanced")
    await world.submit("Job", "train", spec={"activeDeadlineSeconds": 600})
    await world.sees("train", RunLimit="True/Seconds:600")
    await world.batch.restart(while_down)
    assert "limit of 10m" in await world.event("train", "RuntimeCapNear")


@scenario
async def test_a_cohort_is_warned_of_an_annotation_that_has_no_effect(world):
    async def warned():
        chosen = f"involvedObject.kind=Cohort,involvedObject.name={world.name}"
        return await world.api.list_all("Event", "default", fieldSelector=chosen)

    meta = {"name": world.name, "annotations": {CAP: "1h"}}
    await world.api.create({"apiVersion": API_VERSION, "kind": "Cohort", "metadata": meta})
    assert f"{CAP} on a Cohort" in (await eventually(warned))[0]["message"]


@scenario
async def test_a_cap_that_cannot_be_read_makes_its_queue_inactive(world):
    await world.open()
    await annotate(world, "ClusterQueue", world.name, CAP, "two days")
    queue = ("ClusterQueue", world.name)
    await world.until(lambda: state(world.get(*queue), "Active") == "False/Misconfigured")
    assert CAP in condition(world.get(*queue), "Active")["message"]


@scenario
async def test_only_a_job_that_ends_before_maintenance_is_admitted_also_after_a_restart(world):
    async def submit(name, limit):
        await world.submit("Job", name, spec={"activeDeadlineSeconds": limit})

    await world.open(quota=8, nodes=())
    start, node = format_time(time.time() + 3600), f"{world.name}-0"
    await submit("long", 7200)

    async def while_down():
        await world.add_node(0)
        await annotate(world, "Node", node, MAINTENANCE, f"{start}/1h")

    await world.batch.restart(while_down)
    await submit("short", 600)
    await world.running("short")

    def says_why():
        return start in condition(world.workload("long"), "QuotaReserved")["message"]

    await world.until(says_why)
    assert not world.pods("long")
    await annotate(world, "Node", node, MAINTENANCE, None)
    await world.running("long")
