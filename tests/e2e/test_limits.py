"""The queue file's cap and pause, and a maintenance window, each across a restart."""

import asyncio
import json
import time
from functools import partial

from moorage_shim.kube.meta import format_time, parse_time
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


async def test_a_restart_makes_a_raised_limit_count_only_outside_a_balanced_queue(api, moorage):
    async def is_recorded(name):
        assert condition(await api.get("Pod", name), "moorage.io/SubmittedAs")
        return True

    limit, names = "moorage.io/max-runtime", ("balanced", "backfill")
    file = queue_file(*({"name": n, "properties": {"moorage.io/policy": n}} for n in names))
    pods = [pod(n, labels={"queue": f"root.{n}"}, annotations={limit: "1h"}) for n in names]
    await api.create_all([node("a"), config_map(file), *pods])
    pair = await moorage.pair()
    for name in names:
        await bound(api, name)
        await api.patch("Pod", name, {"metadata": {"annotations": {limit: "2d"}}})
        await eventually(partial(is_recorded, name))
    pair.kill()

    # Once both queues enforce limits, each pod shows the one that it has.
    await api.create(pod("probe", labels={"queue": "root.backfill"}))
    pair = await moorage.pair()
    await bound(api, "probe")
    both = ({"name": n, "properties": {"moorage.io/policy": "balanced"}} for n in names)
    await api.patch("ConfigMap", "yunikorn-configs", config_map(queue_file(*both)))

    async def is_stopped_after(name, seconds):
        options = ("explain", f"default/{name}", "--core", pair.grpc_address, "--json")
        start = parse_time(
            condition(await api.get("Pod", name), "PodScheduled")["lastTransitionTime"]
        )
        assert (
            format_time(start + seconds) in (await asyncio.to_thread(run_moorage, *options)).stdout
        )
        return True

    await eventually(partial(is_stopped_after, "backfill", 48 * 3600))
    await is_stopped_after("balanced", 3600)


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
