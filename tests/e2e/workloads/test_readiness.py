"""waitForPodsReady: timeouts back off and finally deactivate, and only started stages count."""

from tests.e2e.workloads.scenario import for_each_built_in_kind, scenario
from tests.support import never

TIMEOUT, RECOVERY_TIMEOUT = 3600, 600


@for_each_built_in_kind
@scenario
async def test_a_readiness_timeout_backs_off_and_the_next_deactivates(world, kind):
    await world.open()
    world.kubelet.becomes_ready = lambda pod: False
    await world.run(kind, "a")
    await world.age("a", "Admitted", TIMEOUT)
    again = await world.sees("a", Admitted="True", Requeued="True/BackoffFinished")
    assert again["status"]["requeueState"] == {"count": 1}
    assert "True/PodsReadyTimeout" in world.states("a", "Evicted")

    await world.running("a")
    await world.age("a", "Admitted", TIMEOUT)
    cause = "True/DeactivatedDueToRequeuingLimitExceeded"
    ended = await world.sees("a", Evicted=cause, QuotaReserved="False")
    assert not ended["spec"]["active"]
    assert "requeueState" not in ended["status"]
    await world.stopped("a")


@scenario
async def test_a_spark_cluster_is_ready_when_its_pods_are_though_its_operator_never_says(world):
    await world.open()
    await world.submit("SparkCluster", "etl")
    pods = await world.running("etl")
    await world.sees("etl", PodsReady="True")
    await world.age("etl", "Admitted", TIMEOUT)
    await world.kubelet.set_ready(pods[0], False)
    await world.sees("etl", PodsReady="False")
    assert world.states("etl", "Evicted") == {""}
    await world.age("etl", "PodsReady", RECOVERY_TIMEOUT)
    await world.sees("etl", Evicted="True/PodsReadyTimeout")


@scenario
async def test_a_spark_cluster_that_ignores_a_readiness_timeout_stays_charged(world):
    await world.open(quota=2)
    world.kubelet.becomes_ready = lambda pod: False
    await world.run("SparkCluster", "etl")
    await world.age("etl", "Admitted", TIMEOUT)
    await world.sees("etl", Evicted="True/PodsReadyTimeout", Admitted="True")
    await world.submit("Job", "next")
    await world.sees("next", QuotaReserved="False")
    await never(lambda: world.pods("next"), 3)  # Past the end of its backoff.
    await world.running("etl")


@scenario
async def test_a_long_first_stage_is_not_evicted_for_one_that_cannot_start_yet(world):
    await world.open()
    stages = [world.stage("prepare"), world.stage("train", pods=2, after="prepare")]
    await world.submit("JobSet", "a", spec={"replicatedJobs": stages})
    [first] = await world.running("a", 1)
    await world.sees("a", PodsReady="True/Started")
    await world.age("a", "Admitted", TIMEOUT)

    world.kubelet.becomes_ready = lambda pod: False
    await world.kubelet.finish(first)
    await world.sees("a", PodsReady="False/WaitForRecovery")
    for pod in await world.running("a", 2):
        await world.kubelet.set_ready(pod)
    await world.sees("a", PodsReady="True/Recovered")
    await world.until(lambda: world.cpu_in_use() == "2")
    assert world.states("a", "Evicted") == {""}


@scenario
async def test_the_recovery_timeout_runs_from_the_loss_of_readiness(world):
    await world.open()
    await world.submit("Job", "a")
    pods = await world.running("a")
    await world.sees("a", PodsReady="True/Started")
    await world.kubelet.set_ready(pods[0], False)
    await world.sees("a", PodsReady="False/WaitForRecovery")
    await world.age("a", "PodsReady", RECOVERY_TIMEOUT)
    await world.sees("a", Requeued="True/BackoffFinished", PodsReady="True/Started")
    assert "True/PodsReadyTimeout" in world.states("a", "Evicted")


@scenario
async def test_a_job_that_outlasts_its_maximum_execution_time_is_deactivated(world):
    await world.open()
    await world.submit("Job", "a", labels={"kueue.x-k8s.io/max-exec-time-seconds": "2"})
    cause = "True/DeactivatedDueToMaximumExecutionTimeExceeded"
    ended = await world.sees("a", Evicted=cause, QuotaReserved="False")
    assert not ended["spec"]["active"]
