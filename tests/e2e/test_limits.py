"""The queue file's cap and pause, and a maintenance window, each across a restart."""

import asyncio
import json
import time

from moorage_shim.kube.meta import format_time
from tests.e2e.shim.helpers import config_map, event, gone, queue_file, task_group_pod, waits
from tests.support import bound, condition, eventually, node, pod, run_moorage, unschedulable

CAPPED, MAINTENANCE = "moorage.io/RuntimeCapExceeded", "moorage.io/maintenance"


def queues(paused):
    brief = {"name": "brief", "properties": {"moorage.io/runtime-cap": "90s"}}
    held = {"name": "held", "properties": {"moorage.io/paused": paused}}
    return config_map(queue_file(brief, held))


async def test_a_gang_is_warned_and_stopped_whole_and_a_pause_holds(api, moorage):
    members = [task_group_pod(name, "gang", members=2) for name in ("old", "young")]
    for each in members:
        each["metadata"]["labels"]["queue"] = "root.brief"
        each["metadata"]["finalizers"] = ["test.moorage.io/keep"]
    waiting = pod("waiting", labels={"queue": "root.held"})
    await api.create_all([node("a"), queues("true"), *members, waiting])
    pair = await moorage.pair()
    await bound(api, "old"), await bound(api, "young")
    pair.kill()

    # It has run for long. Counted from any other time, the warning would come too late.
    since = {"lastTransitionTime": format_time(time.time() - 1000)}
    scheduled = condition(await api.get("Pod", "old"), "PodScheduled") | since
    path = f"{(await api.kind('Pod')).path('default', 'old')}/status"
    await api.request(
        "PUT", path, await api.get("Pod", "old") | {"status": {"conditions": [scheduled]}}
    )
    await moorage.pair()
    for name in ("old", "young"):
        assert "cap of 1m30s" in await event(api, name, "RuntimeCapNear")
    for name in ("old", "young"):
        await event(api, name, "RuntimeCapExceeded")
        stopped = await api.get("Pod", name)
        mark = condition(stopped, CAPPED)
        assert stopped["metadata"]["deletionTimestamp"]
        assert not condition(stopped, "DisruptionTarget")
        assert mark["status"] == "True"
        await api.patch("Pod", name, {"metadata": {"finalizers": None}})

    assert "root.held is paused" in await waits(api, "waiting", "WaitingForAdmission")
    await api.patch("ConfigMap", "yunikorn-configs", queues("false"))
    await bound(api, "waiting")


async def test_a_stop_that_a_crash_interrupted_is_finished(api, moorage, kubelet):
    await api.create_all([node("a"), task_group_pod("marked", "gang", members=2, nodeName="a")])
    path = f"{(await api.kind('Pod')).path('default', 'marked')}/status"

    async def mark():
        found = await api.get("Pod", "marked")
        assert found["status"]["phase"] == "Running"
        found["status"]["conditions"].append({"type": CAPPED, "status": "True"})
        return await api.request("PUT", path, found)

    await eventually(mark)
    await moorage.pair()
    await gone(api, "marked")


async def test_a_window_keeps_long_pods_off_until_it_is_over(api, moorage):
    async def set_window(text):
        await api.patch("Node", "a", {"metadata": {"annotations": {MAINTENANCE: text}}})

    await api.create(node("a"))
    pair = await moorage.pair()
    start = int(time.time()) + 3600
    await set_window(f"{format_time(start)}/2h, next week")
    assert "'next week'" in await event(api, "a", "InvalidMaintenanceWindow")
    await api.create(pod("long", activeDeadlineSeconds=7200))
    assert f"maintenance from {format_time(start)}" in (await unschedulable(api, "long"))["message"]
    pair.kill()

    pair = await moorage.pair()
    await api.create(pod("short", activeDeadlineSeconds=600))
    await bound(api, "short")
    options = ("--json", "--core", pair.grpc_address)
    explained = await asyncio.to_thread(run_moorage, "explain", "default/long", *options)
    assert json.loads(explained.stdout)["estimated_start"]["time"] == start + 7200
    assert list(await api.placements()) == ["short"]

    end = int(time.time()) + 3
    await set_window(f"{format_time(end - 60)}/{format_time(end)}")
    await bound(api, "long")
    assert time.time() >= end
