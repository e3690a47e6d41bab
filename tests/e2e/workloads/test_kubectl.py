"""What scripts ask of kubectl."""

import asyncio
import subprocess

from moorage_cli.cluster.binaries import binary
from tests.e2e.workloads.scenario import scenario


async def kubectl(world, *arguments):
    kubeconfig = world.batch.kubeconfig
    words = [binary("kubectl"), *arguments, "--kubeconfig", kubeconfig, "--namespace", world.name]
    words += ["--cache-dir", kubeconfig.with_name("kubectl-cache")]
    done = await asyncio.to_thread(subprocess.run, words, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


async def kubectl_waits(world, what, condition):
    """It ignores a condition whose observedGeneration is below the object's generation."""
    await kubectl(world, "wait", what, f"--for=condition={condition}", "--timeout=60s")


@scenario
async def test_workloads_can_be_selected_by_their_queue_and_the_rest_say_what_they_ask(world):
    await world.open(quota=2)
    await world.run("Job", "a")
    await world.submit("Job", "b", cpu=1)
    waiting = await world.sees("b", QuotaReserved="False/WaitingForQuota")
    selector = f"--field-selector=status.admission.clusterQueue={world.name}"
    names = await kubectl(world, "get", "workloads", selector, "-o=jsonpath={..metadata.name}")
    assert names.split() == [world.workload("a")["metadata"]["name"]]
    [asked] = waiting["status"]["resourceRequests"]
    assert (asked["name"], asked["resources"]["cpu"]) == ("main", "2")
    await world.api.delete("Job", "a", world.name)
    assert "resourceRequests" not in (await world.sees("b", Admitted="True/Admitted"))["status"]


@scenario
async def test_kubectl_can_wait_for_queues_and_workloads_also_after_an_edit(world):
    await world.open()
    await world.run("Job", "a")
    await world.patch_workload("a", priority=5)
    await world.api.patch("ClusterQueue", world.name, {"spec": {"queueingStrategy": "StrictFIFO"}})
    await kubectl_waits(world, f"workload/{world.workload('a')['metadata']['name']}", "Admitted")
    await kubectl_waits(world, f"clusterqueue/{world.name}", "Active")
    await kubectl_waits(world, "localqueue/q", "Active")
