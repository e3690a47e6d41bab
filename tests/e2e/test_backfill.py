"""Backfill, estimates and snapshots on the real API server."""

import asyncio
import json
import time
from datetime import datetime

from tests.e2e.shim.helpers import task_group_pod
from tests.support import bound, condition, eventually, node, pod, run_moorage, unschedulable

LIMIT = "moorage.io/max-runtime"


async def bind_time(api, name):
    scheduled = condition(await api.get("Pod", name), "PodScheduled")
    return datetime.fromisoformat(scheduled["lastTransitionTime"]).timestamp()


async def test_a_short_job_is_backfilled_a_long_one_waits_and_the_gang_starts_when_promised(
    api, moorage, kubelet
):
    await api.create(node("only", cpu=4))
    pair = await moorage.pair()
    await api.create(pod("old", cpu=2, activeDeadlineSeconds=600))
    await bound(api, "old")
    members = [f"gang-{n}" for n in range(4)]
    for name in members:
        await api.create(task_group_pod(name, "gang", members=4))
    await unschedulable(api, "gang-0")

    async def promised():
        listed = await asyncio.to_thread(run_moorage, "apps", "--json", "--core", pair.grpc_address)
        [gang] = [app for app in json.loads(listed.stdout) if app["id"] == "gang"]
        assert gang["estimated_start"]["known"]
        return gang["estimated_start"]["time"]

    promise = await eventually(promised)
    assert abs(promise - await bind_time(api, "old") - 600) < 30

    await api.create(pod("long", annotations={LIMIT: "1h"}))
    assert "reserved for another job" in (await unschedulable(api, "long"))["message"]
    await api.create(pod("short", annotations={LIMIT: "1m"}))
    await bound(api, "short")
    assert sorted(await api.placements()) == ["old", "short"]

    for name in ("short", "old"):
        await kubelet.finish(await api.get("Pod", name))
    for name in members:
        await bound(api, name)
    assert time.time() < promise
    assert "long" not in await api.placements()


async def test_a_snapshot_lets_a_queue_change_be_tried_first(api, control_plane, tmp_path):
    await api.create(node("a", cpu=2))
    await api.create(pod("theirs", nodeName="a", schedulerName="other"))
    for name in ("first", "second"):
        await api.create(pod(name, cpu=0.5, activeDeadlineSeconds=100))
    saved, capped = tmp_path / "cluster.json", tmp_path / "capped.yaml"
    capped.write_text(
        "partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: "
        "[{name: default, resources: {max: {vcore: 500m}}}]}]}]"
    )
    taken = await asyncio.to_thread(
        run_moorage, "snapshot", "--kubeconfig", control_plane.kubeconfig, "--out", saved
    )
    assert taken.stdout.startswith("Saved 1 nodes and 3 pods"), taken.stderr
    assert await api.placements() == {"theirs": "a"}

    def seconds(*options):
        result = run_moorage("simulate", "--snapshot", saved, "--json", *options)
        return round(json.loads(result.stdout)["seconds"])

    assert (seconds(), seconds("--config", capped)) == (100, 200)


def test_a_snapshot_of_an_unreachable_cluster_fails_with_one_line(tmp_path):
    missing = tmp_path / "no-kubeconfig"
    result = run_moorage("snapshot", "--kubeconfig", missing, "--out", tmp_path / "out.json")
    [line] = result.stderr.splitlines()
    assert (result.returncode, str(missing) in line) == (1, True)
    assert not (tmp_path / "out.json").exists()
