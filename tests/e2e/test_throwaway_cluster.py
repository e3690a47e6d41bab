import asyncio
import sys
from pathlib import Path

from moorage_cli.cluster.kubelet import RUN_SECONDS
from moorage_cli.cluster.process import Process
from tests.support import condition, eventually, job, namespace, never, node, pod
from tests.support.cleanup import empty_cluster
from tests.support.processes import all_gone, children


async def phase_is(api, name, phase):
    return (await api.get("Pod", name))["status"]["phase"] == phase


async def test_the_stand_in_kubelet_starts_finishes_and_slowly_terminates_pods(api, kubelet):
    await api.create(pod("brief", nodeName="a", annotations={RUN_SECONDS: "0"}))
    await api.create(pod("long", nodeName="a"))
    await eventually(lambda: phase_is(api, "brief", "Succeeded"))
    await eventually(lambda: phase_is(api, "long", "Running"))

    async def gone():
        return await api.get("Pod", "long") is None

    kubelet.hold_terminations()
    await api.delete("Pod", "long", grace=None)
    await never(gone, seconds=0.3)
    kubelet.release_terminations()
    await eventually(gone)


async def test_the_real_controllers_and_scheduler_run_a_job_to_its_end(control_plane, api, kubelet):
    await asyncio.to_thread(control_plane.restart_api_server)
    control_plane.start_controllers("job")
    control_plane.start_scheduler()
    manifest = job("sum", pods=2, schedulerName="default-scheduler")
    manifest["spec"]["template"]["metadata"] = {"annotations": {RUN_SECONDS: "0"}}
    await api.create_all([node("a"), manifest])

    async def complete():
        return condition(await api.get("Job", "sum"), "Complete")

    await eventually(complete)
    assert set((await api.placements()).values()) == {"a"}


async def test_clean_up_leaves_only_what_the_api_server_made(api):
    stubborn = pod("stubborn", namespace="team", nodeName="a")
    stubborn["metadata"]["finalizers"] = ["example.com/keep"]
    await api.create(namespace("team"))
    await api.create_all([stubborn, node("a")])

    await empty_cluster(api)

    assert await api.list_all("Pod") == await api.list_all("Node") == []
    assert await api.get("Namespace", "team") is None
    assert await api.get("Namespace", "default")
    assert await api.get("ClusterRole", "cluster-admin")
    assert await api.get("PriorityClass", "system-node-critical")


async def test_nothing_is_left_when_the_owner_is_killed(tmp_path):
    script = (
        "from moorage_cli.cluster.control_plane import ControlPlane; import time\n"
        "with ControlPlane() as plane: print(plane.directory, flush=True); time.sleep(600)"
    )
    owner = Process("owner", [sys.executable, "-c", script], tmp_path / "log")
    try:
        directory = Path((await asyncio.to_thread(owner.wait_for, owner.output)).strip())
        started = children(owner.pid)
        assert {"etcd", "kube-apiserver"} <= {Path(process.words[0]).name for process in started}
    finally:
        owner.kill()

    await eventually(lambda: all_gone(started) and not directory.exists())
