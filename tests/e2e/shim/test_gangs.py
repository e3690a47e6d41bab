"""Gangs that pods declare themselves: YuniKorn's task groups and coscheduling's PodGroups."""

import pytest

from moorage_cli.bench.usage import memory_mib
from moorage_shim.translate.yunikorn import PLACEHOLDER
from tests.e2e.shim.helpers import (
    gone,
    group_pod,
    install_pod_groups,
    placed,
    pod_group,
    queue_file,
    task_group_pod,
    waits,
)
from tests.support import bound, eventually, never, node, pod, unschedulable


async def test_no_member_starts_before_its_pod_group_is_known_and_has_room(api, moorage, proxy):
    await install_pod_groups(api)
    await api.create(node("a", cpu=2))
    late = proxy.hold("/podgroups\\?.*watch=1")
    await moorage.pair("--kubeconfig", proxy.kubeconfig)
    await api.create(pod_group("train", 3))
    await api.create_all(group_pod(f"m{i}", "train") for i in range(3))
    assert "PodGroup train" in await waits(api, "m0", "WaitingForGang")
    late.lift()
    await waits(api, "m0", "Unschedulable")
    assert not await api.placements()

    proxy.fail("POST .*/m1/binding", 403, times=1)
    await api.create(node("b", cpu=1))
    await eventually(lambda: proxy.seen("/m1/binding"))
    await api.create(pod("thief"))
    assert (await placed(api, 3)).keys() == {"m0", "m1", "m2"}


async def test_a_member_that_comes_before_its_task_group_waits_for_it(api, moorage):
    await api.create(node("a", cpu=2))
    await moorage.pair()
    await api.create(task_group_pod("early", "train"))
    await waits(api, "early", "WaitingForGang")
    await api.create(task_group_pod("driver", "train", members=3))
    await waits(api, "driver", "Unschedulable")
    assert not await api.placements()
    await api.create(node("b", cpu=1))
    await placed(api, 2)
    await api.create(pod("thief"))
    await unschedulable(api, "thief")
    await api.create(task_group_pod("late", "train"))
    assert (await placed(api, 3)).keys() == {"early", "driver", "late"}


async def test_after_its_timeout_a_hard_gang_fails_and_a_soft_one_starts(api, moorage):
    await api.create(node("a", cpu=2))
    for style in ("Hard", "Soft"):
        policy = f"placeholderTimeoutInSeconds=1 gangSchedulingStyle={style}"
        await api.create(task_group_pod(style.lower(), style, members=3, policy=policy))
    await moorage.pair()
    await bound(api, "soft")

    async def failure():
        status = (await api.get("Pod", "hard"))["status"]
        return status["phase"] == "Failed" and status["reason"]

    assert await eventually(failure) == "ResourceReservationTimeout"
    await api.create(task_group_pod("retry", "Hard", members=1))
    await bound(api, "retry")


async def test_yunikorns_placeholders_become_holds_and_its_pods_run_on(api, moorage, kubelet):
    theirs = {"members": 3, "schedulerName": "yunikorn"}
    await api.create(node("a", cpu=3))
    await api.create(pod("thief", schedulerName="yunikorn"))
    driver = await api.create(task_group_pod("driver", "job", nodeName="a", **theirs))
    for name in ("tg-1", "tg-2"):
        notes = {PLACEHOLDER: "true"}
        await api.create(task_group_pod(name, "job", nodeName="a", notes=notes, **theirs))
    await moorage.pair("--scheduler-name", "yunikorn")
    await gone(api, "tg-1")
    await gone(api, "tg-2")
    await api.create_all(task_group_pod(name, "job", **theirs) for name in ("one", "two"))
    assert (await placed(api, 3)).keys() == {"driver", "one", "two"}
    adopted = (await api.get("Pod", "driver"))["metadata"]
    assert (adopted["uid"], adopted.get("deletionTimestamp")) == (driver["metadata"]["uid"], None)


async def test_a_crash_during_its_preemption_leaves_no_half_gang(api, moorage, proxy, kubelet):
    await install_pod_groups(api)
    await api.create_all([node("a", cpu=3), pod_group("train", 3)])
    await api.create_all(group_pod(f"m{i}", "train", "root.low", nodeName="a") for i in range(3))
    owed = {"resources": {"guaranteed": {"cpu": 1}}, "properties": {"preemption.delay": "100ms"}}
    queues = queue_file({"name": "low"}, {"name": "owed", **owed})
    unmarked = proxy.fail("PATCH .*/m2/status", 500)
    stuck = proxy.fail("DELETE .*/m[12]", 500)
    pair = await moorage.pair("--kubeconfig", proxy.kubeconfig, queues=queues)
    await api.create(pod("urgent", labels={"queue": "root.owed"}))
    await eventually(lambda: unmarked.hits >= 2)
    await never(lambda: proxy.seen("DELETE"), 0.2)
    unmarked.lift()
    await gone(api, "m0")
    await eventually(lambda: stuck.hits)
    pair.stop()
    await moorage.pair(queues=queues)
    await bound(api, "urgent")
    assert await placed(api, 1) == {"urgent": "a"}


async def test_gangs_that_can_never_fit_cost_no_memory_for_their_members(api, moorage):
    await api.create(node("a"))
    pair = await moorage.pair()
    if (before := memory_mib(pair.pid)) is None:
        pytest.skip("this system has no /proc")
    names = [f"p{i}" for i in range(10)]
    await api.create_all(task_group_pod(name, name, members=100_000) for name in names)
    for name in names:
        await waits(api, name, "Unschedulable")
    assert memory_mib(pair.pid) - before < 40
