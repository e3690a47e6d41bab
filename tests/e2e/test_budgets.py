"""Budgets of both kinds of queue, on the record in a real API server."""

import asyncio
import json

from moorage_cli.cluster import crds, objects
from tests.e2e.shim.helpers import queue_file, rest
from tests.support import condition, eventually, job, pod, run_moorage

BUDGET = {"moorage.io/budget-gpu-hours": "0.001", "moorage.io/budget-period": "year"}
SPENT = "has spent its budget of 0.001 GPU-hours a year, which returns on"
WRITTEN_AGAIN = "the usage record was deleted, and is written again from memory"
EIGHT_GPUS = {"resources": {objects.GPU: 8}}


async def test_a_spent_budget_holds_new_jobs_across_a_restart_until_it_is_raised(
    api, control_plane, kubelet, moorage
):
    await crds.install(api)
    queue = objects.cluster_queue("lab", {"cpu": 8, "memory": "1Ti", objects.GPU: 8})
    queue["metadata"]["annotations"] = BUDGET
    await api.create_all([objects.resource_flavor(), queue, objects.local_queue("lab", "lab")])
    await api.create(objects.node("gpus", cpu=8, resources={objects.GPU: 16}))
    control_plane.start_controllers("job", "garbagecollector")
    queues = queue_file({"name": "a", "properties": BUDGET})
    pair = await moorage.pair(queues=queues)

    async def submit(name):
        await api.create(pod(name, labels={"queue": "root.a"}, **EIGHT_GPUS))
        await api.create(job(name, queue="lab", **EIGHT_GPUS))

    async def running():
        return len(await api.list_all("Pod", fieldSelector="status.phase=Running"))

    async def command(*args):
        env = {"KUBECONFIG": str(control_plane.kubeconfig), "MOORAGE_CORE": pair.grpc_address}
        return (await asyncio.to_thread(run_moorage, *args, env=env)).stdout

    async def both_are_recorded():
        rows = json.loads(await command("usage", "--json") or "{}").get("rows", ())
        return {row["queue"] for row in rows if row["gpu_hours"] > 0.001} == {"lab", "root.a"}

    await submit("first")
    await eventually(both_are_recorded, interval=1)
    [user] = await rest(pair, "/partition/default/usage/users")
    assert user["queues"]["resourceUsage"][objects.GPU] == 16
    await api.delete("Job", "first")
    await api.delete("Pod", "first")
    await eventually(lambda: len(pair.events("job finished")) == 2)
    lines = {line["queue"]: line for line in pair.events("job finished")}
    assert (lines["lab"]["name"], lines["lab"]["state"]) == ("default/first", "Deleted")
    assert all(line["gpu_seconds"] > 3.6 for line in lines.values())

    await api.delete("ConfigMap", "moorage-usage")
    await eventually(lambda: pair.events(WRITTEN_AGAIN))
    await eventually(both_are_recorded, interval=1)

    pair.kill()
    await submit("second")
    pair = await moorage.pair(queues=queues)

    async def both_wait():
        told = [condition(await api.get("Pod", "second"), "PodScheduled")]
        told += [condition(each, "QuotaReserved") for each in await api.list_all("Workload")]
        return sum(SPENT in each.get("message", "") for each in told) == 2

    await eventually(both_wait)
    assert SPENT in " ".join((await command("explain", "job/second")).split())
    assert not await running()
    raised = {"metadata": {"annotations": {"moorage.io/budget-gpu-hours": "1"}}}
    await api.patch("ClusterQueue", "lab", raised)
    assert await eventually(running) == 1
