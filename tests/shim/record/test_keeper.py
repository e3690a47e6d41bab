"""A whole shim keeps the record, with a core that reports on cue."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from moorage_api.v1 import scheduler_pb2
from moorage_api.v1 import usage_pb2 as pb
from moorage_shim.kube.meta import format_time
from moorage_shim.record import keeper, replay
from moorage_shim.record.replay import Replay
from tests.support import condition, eventually, node, pod


def asked(scripted):
    return [each for each in scripted.sent("usage") if each.report_until]


def told(scripted, request=0):
    """Up to that request for a report."""
    updates = scripted.sent("usage")
    before = updates[: updates.index(asked(scripted)[request])]
    return {each.name: each for update in before for each in update.pods}


async def store_an_empty_report(api, scripted):
    [first, *_] = await scripted.until(lambda: asked(scripted))
    since = scripted.sent("usage")[0].stored.until
    report = pb.UsageReport(since=since, totals={"until": first.report_until})
    scripted.decide(scheduler_pb2.Decision(usage=report))
    await eventually(lambda: api.get("ConfigMap", "moorage-usage"), timeout=10)


@pytest.mark.parametrize("is_remembered", [True, False])
async def test_a_new_shim_finds_the_pods_that_came_and_went_while_none_ran(
    api, kubelet, scripted, proxy, monkeypatch, is_remembered
):
    monkeypatch.setattr(replay, "RETRY_SECONDS", 1.5 if is_remembered else 0)  # reports must wait
    await scripted.start_shim()
    await store_an_empty_report(api, scripted)
    await scripted.stop_shim()
    await kubelet.finish(await api.create(pod("finished", nodeName="n")))
    own_end = condition(await api.get("Pod", "finished"), "Ready")["lastTransitionTime"]
    await api.create(pod("forced", nodeName="n"))
    for name in ("finished", "forced"):
        await api.delete("Pod", name, grace=0)
    proxy.fail(r"/pods\?.*timeoutSeconds=2$", 410, times=1 if is_remembered else replay.ATTEMPTS)
    restarted = time.time()
    await scripted.start_shim()
    [first, *_] = await scripted.until(lambda: asked(scripted))
    if is_remembered:
        assert (told(scripted).keys(), first.unseen_until) == ({"finished", "forced"}, 0)
        assert format_time(told(scripted)["finished"].end) == own_end
    else:
        assert (told(scripted), first.unseen_until > restarted) == ({}, True)


async def test_the_pods_that_went_while_the_watch_was_lost_count_by_their_own_times(
    api, kubelet, scripted, proxy
):
    names = ("finished", "forced", "replaced")
    await api.create_all([pod("bound-unseen"), pod("never-bound")])
    await api.create_all(pod(name, nodeName="n") for name in names)
    await scripted.start_shim()
    down = proxy.hold(r"/pods\?.*watch=1", times=1)
    proxy.cut_watches()
    await down.reached.wait()
    await asyncio.sleep(4)  # so that no estimate is right
    binding = {"metadata": {"name": "bound-unseen"}, "target": {"name": "n"}}
    await api.request("POST", "/api/v1/namespaces/default/pods/bound-unseen/binding", binding)
    began = time.time() // 1
    for name in ("finished", "replaced", "bound-unseen"):
        await kubelet.finish(await api.get("Pod", name))
    for name in (*names, "bound-unseen", "never-bound"):
        await api.delete("Pod", name, grace=0)
    ended = time.time()
    await api.create(pod("replaced"))
    before = len(asked(scripted))
    proxy.fail("resourceVersionMatch", 503, times=1)
    down.expire()
    await scripted.until(lambda: asked(scripted)[before:])
    ends = {each.name: each.end for each in told(scripted, before).values() if each.end}
    assert ends.keys() == {*names, "bound-unseen"}
    assert all(began <= end <= ended for end in ends.values())


def test_the_record_names_a_version_from_before_its_end():
    watch = SimpleNamespace()
    versions = Replay(watch, print)
    for now, watch.version in ((10, "5"), (11, "6"), (12, ""), (13, "9")):
        versions.note(now)
    assert [versions.version_at(until, "2") for until in (9, 12.5, 13)] == ["2", "6", "9"]


async def test_the_core_is_told_a_pods_times_between_two_reports(api, scripted, monkeypatch):
    monkeypatch.setattr(keeper, "PAUSE_SECONDS", 3600)
    where = await api.create(node("n"))
    await api.create(pod("p"))
    await scripted.start_shim()
    await scripted.until(lambda: asked(scripted))
    await scripted.bind(where, "p")
    await scripted.until(lambda: any(each.pods for each in scripted.sent("usage")))
    assert len(asked(scripted)) == 1


async def test_after_a_pause_no_report_covers_what_the_watch_has_yet_to_read(scripted, monkeypatch):
    await scripted.start_shim()
    await scripted.until(lambda: asked(scripted))
    paused = time.time()
    later = SimpleNamespace(time=lambda: paused + 60, monotonic=lambda: time.monotonic() + 60)
    monkeypatch.setattr(keeper, "time", later)
    await scripted.until(lambda: asked(scripted)[1:])
    assert asked(scripted)[1].report_until <= paused
