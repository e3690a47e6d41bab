"""`kubectl wait` ignores a condition whose observedGeneration is below the object's generation."""

import asyncio
import subprocess

from moorage_cli.cluster.binaries import binary
from tests.e2e.workloads.scenario import scenario


async def kubectl_waits(world, what, condition):
    kubeconfig = world.batch.kubeconfig
    words = [binary("kubectl"), "wait", what, f"--for=condition={condition}", "--timeout=20s"]
    words += ["--kubeconfig", kubeconfig, "--namespace", world.name]
    words += ["--cache-dir", kubeconfig.with_name("kubectl-cache")]
    done = await asyncio.to_thread(subprocess.run, words, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@scenario
async def test_kubectl_can_wait_for_queues_and_workloads_also_after_an_edit(world):
    await world.open()
    await world.run("Job", "a")
    await world.patch_workload("a", priority=5)
    await world.api.patch("ClusterQueue", world.name, {"spec": {"queueingStrategy": "StrictFIFO"}})
    await kubectl_waits(world, f"workload/{world.workload('a')['metadata']['name']}", "Admitted")
    await kubectl_waits(world, f"clusterqueue/{world.name}", "Active")
    await kubectl_waits(world, "localqueue/q", "Active")
