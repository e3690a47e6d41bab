"""What `moorage history` exports from a real cluster, after a restart."""

import asyncio
import csv
import json
import time

from moorage_cli.cluster import crds, objects
from moorage_shim.kube.meta import format_time
from tests.support import condition, eventually, job, run_moorage

ONE_GPU = {"resources": {objects.GPU: 1}}


async def test_stopped_jobs_and_windows_are_exported_after_a_restart(
    api, control_plane, kubelet, moorage, tmp_path
):
    await crds.install(api)
    queues = {
        name: objects.cluster_queue(name, {"cpu": 8, "memory": "1Ti", objects.GPU: 8})
        for name in ("capped", "timed")
    }
    queues["capped"]["metadata"]["annotations"] = {"moorage.io/runtime-cap": "3s"}
    local = [objects.local_queue(name, name) for name in queues]
    jobs = {name: job(name, queue=name, **ONE_GPU) for name in queues}
    jobs["timed"]["metadata"]["labels"]["kueue.x-k8s.io/max-exec-time-seconds"] = "3"
    node = objects.node("gpus", cpu=8, resources={objects.GPU: 8})
    await api.create_all([objects.resource_flavor(), *queues.values(), *local, node])
    control_plane.start_controllers("job", "garbagecollector")
    pair = await moorage.pair()
    await api.create_all(list(jobs.values()))

    async def both_have_stopped():
        found = await api.list_all("Workload")
        stopped = [one for one in found if condition(one, "Evicted").get("status") == "True"]
        return sum("admission" not in one["status"] for one in stopped) == 2

    await eventually(both_have_stopped)
    await eventually(lambda: api.get("ConfigMap", "moorage-usage"))
    pair.kill()
    now = int(time.time())
    window = {"moorage.io/maintenance": f"{format_time(now + 3600)}/1h"}
    await api.patch("Node", "gpus", {"metadata": {"annotations": window}})
    pair = await moorage.pair()

    env = {"KUBECONFIG": str(control_plane.kubeconfig), "MOORAGE_CORE": pair.grpc_address}
    await asyncio.to_thread(run_moorage, "history", "-o", str(tmp_path / "out"), env=env)
    pods, [node] = (
        list(csv.DictReader((tmp_path / "out" / name).read_text().splitlines()))
        for name in ("pods.csv", "nodes.csv")
    )
    ran = {one["name"]: float(one["deletion_time"]) - float(one["scheduled_time"]) for one in pods}
    assert ran.keys() == {"default/capped", "default/timed"}
    assert min(ran.values()) >= 2
    assert json.loads(node["maintenance"]) == [[now + 3600, now + 7200]]
    assert float(node["maintenance_set_time"]) >= now

    await api.delete("Job", "capped")
    [line] = await eventually(lambda: pair.events("job finished"))
    assert line["started"] < now
    assert line["gpu_seconds"] == ran["default/capped"]
