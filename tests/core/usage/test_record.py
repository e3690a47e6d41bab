import random
from math import nan

import pytest
from structlog.testing import capture_logs

from moorage_api.v1 import usage_pb2 as pb
from moorage_core.cluster import totals
from moorage_core.engine import commands as cmd
from moorage_core.engine import record
from moorage_core.model import GangSpec
from moorage_core.model.decisions import ApplicationChanged
from moorage_core.model.resource import gpus_of
from moorage_core.query.census import usage_until
from moorage_core.query.job_runs import list_job_runs
from moorage_core.server.job_log import log_if_finished
from tests.core.engine.rig import Rig, shape
from tests.core.filters.devices.devices import DeviceRig, claim, device, option
from tests.core.query.reading import finish
from tests.core.usage.store import DAY, GPU, HOUR, MONDAY, Stored, gpus


def running(name, size, since):
    ask = cmd.PutAsk(name, name, shape(gpus(size)), node="n", bind_time=since)
    return cmd.AddApplication(name, "root.q", "ann"), ask


def counter(rig):
    rig.s.cluster.settle_usage(rig.now)
    return sum(each.amounts.get(GPU, 0) for each in rig.s.cluster.totals.series.values())


def test_usage_is_by_day_queue_user_type_and_flavor():
    rig = Stored(now=MONDAY - HOUR)
    rig.cluster_queue("q")
    rig.job("train", count=2, size=2)
    rig.pod("notebook", user="bob")
    rig.wait(3 * HOUR)
    rig.save()
    monday = MONDAY // DAY
    assert rig.rows == {
        (monday - 1, "root.cq=q", "ann", "a100", "default"): 4 * HOUR,
        (monday, "root.cq=q", "ann", "a100", "default"): 8 * HOUR,
        (monday - 1, "root.q", "bob", "a100", ""): HOUR,
        (monday, "root.q", "bob", "a100", ""): 2 * HOUR,
    }


@pytest.mark.parametrize("application", ["", "orphans"])
def test_the_pods_of_a_deleted_workload_are_not_billed_again(application):
    rig = Stored()
    rig.cluster_queue("q")
    rig.job("train", size=8)
    rig.wait(32)
    rig.save(rig.now - 2)
    rig.delete("train")
    rig.app("orphans")
    rig.release("train-0")
    rig.ask("train-0", application, gpus(8), node="n", bind_time=MONDAY, terminating=True)
    rig.wait(5)
    rig.release("train-0")
    assert rig.recorded() == counter(rig) == 296
    assert {key[1] for key in rig.rows} == {"root.cq=q"}
    apps = (rig.s.partition.finished["train"], rig.s.partition.applications["orphans"])
    billed = [finish(usage_until(rig.now, app.usage, ())).by_type.get("a100", {}) for app in apps]
    assert [each.get(GPU, 0) for each in billed] == [256, 40 if application else 0]


def test_with_no_store_a_new_core_counts_only_what_it_has_seen():
    rig = Rig()
    rig.node("n", gpus(8))
    for command in running("old", 8, rig.now - 7000):
        rig.send(command)
    rig.wait(30)
    assert counter(rig) == 240
    rig.send(cmd.BeginSnapshot())
    rig.wait(10)
    assert counter(rig) == 240
    rig.node("n", gpus(8))
    for command in (*running("old", 8, rig.now - 7040), cmd.EndSnapshot()):
        rig.send(command)
    assert counter(rig) == 320


@pytest.mark.parametrize(
    ("own_end", "unseen", "seconds"), [(0, 0, 10), (0, 70, 40), (12, 70, 12), (65, 0, 65)]
)
def test_a_pod_that_vanished_counts_for_half_the_time_that_nobody_saw(own_end, unseen, seconds):
    rig = Stored()
    rig.pod("p", 2)
    rig.wait(10)
    rig.send(cmd.SetScheduling(False))
    rig.wait(HOUR)
    rig.reconnect(pods=[{"key": "p", "start": MONDAY, "end": MONDAY + own_end}] if own_end else ())
    for _ in range(2):
        rig.update(unseen_until=MONDAY + unseen)
    assert rig.recorded() == 2 * seconds


def test_a_standby_that_heard_late_of_an_end_adds_nothing_to_what_the_leader_stored():
    rig = Stored()
    rig.pod("p")
    rig.wait(20)
    rig.end("p")
    rig.totals = pb.UsageTotals(until=MONDAY + 15)
    rig.update(stored=rig.totals, pods=[pb.PodTimes(key="p", start=MONDAY, end=MONDAY + 10)])
    assert rig.recorded() == 0


def test_a_pod_whose_bind_waits_for_a_volume_counts_from_its_bind():
    rig = Stored()
    rig.app("p")
    rig.ask("p", "p", gpus(1), node="n", blocked="its volume is being made")
    rig.wait(60)
    assert rig.recorded() == 0
    rig.update(pods=[pb.PodTimes(key="p", start=rig.now)])
    rig.wait(10)
    assert rig.recorded() == 10


def test_a_pods_own_times_replace_the_cores_and_it_stays_in_its_queue():
    rig = Stored()
    rig.pod("p", 2)
    rig.wait(10)
    rig.end("p")
    rig.update(pods=[pb.PodTimes(key="p", start=MONDAY + 1, end=MONDAY + 8)])
    rig.save()
    assert rig.rows == {(MONDAY // DAY, "root.q", "ann", "a100", ""): 14}


def test_a_pod_counts_from_when_its_bind_was_written_if_it_ever_is():
    rig = Stored()
    rig.binds = False
    rig.pod("slow")
    rig.pod("never", 2)
    rig.wait(60)
    assert rig.recorded() == 0
    rig.update(pods=[pb.PodTimes(key="slow", start=rig.now)])
    rig.wait(10)
    rig.reconnect()
    assert rig.recorded() == 10


def test_a_failed_bind_counts_nothing_and_a_resize_counts_from_then():
    rig = Stored()
    rig.pod("failed")
    rig.pod("grows")
    rig.wait(10)
    rig.send(cmd.BindFailed("failed", retry_after=DAY))
    assert rig.recorded() == 10
    rig.ask("grows", "grows", gpus(4), node="n")
    rig.wait(10)
    assert rig.recorded() == 50


def test_a_store_that_was_restored_bills_no_pod_for_the_time_before_it_began():
    rig = Stored()
    backup = rig.totals
    rig.wait(100)
    rig.pod("p")
    rig.wait(10)
    rig.save()
    rig.totals, rig.rows = backup, type(rig.rows)()
    rig.update(stored=backup)
    assert rig.recorded() == 10


@pytest.mark.parametrize("seed", range(12))
def test_each_second_counts_once_through_any_restarts_and_no_counter_falls(seed):
    rng, rig = random.Random(seed), Stored(now=MONDAY - 200, size=1000)
    live, ended, shown, truth = {}, [], 0, 0

    def finish_pod(name):
        nonlocal truth
        size, start = live.pop(name)
        truth += size * (rig.now - start)
        facts = {"requests": gpus(size), "node": "n", "queue": "root.q", "user": "ann"}
        ended.append(pb.PodTimes(key=name, name=name, start=start, end=rig.now, **facts))

    for step in range(150):
        rig.wait(rng.randint(1, 6))
        move = rng.choices(("start", "end", "save", "restart"), (4, 3, 2, 1))[0]
        if move == "start":
            live[f"p{step}"] = (size := rng.randint(1, 8), rig.now)
            rig.pod(f"p{step}", size)
        elif move == "end" and live:
            finish_pod(name := rng.choice(list(live)))
            rig.now += 1  # The core hears of it late.
            rig.end(name)
            rig.update(pods=ended[-1:])
        elif move == "save":
            rig.save(rig.now - 2)
        elif move == "restart":
            rig.send(cmd.SetScheduling(False))
            for name in rng.sample(list(live), min(len(live), 2)):
                rig.now += 2
                finish_pod(name)
            commands = [each for name, facts in live.items() for each in running(name, *facts)]
            rig.reconnect(*commands, new_core=rng.random() < 0.5, pods=ended)
        assert counter(rig) >= shown
        shown = counter(rig)
    truth += sum(size * (rig.now - start) for size, start in live.values())
    assert rig.recorded() == counter(rig) == truth
    assert {job.name.strip("/") for job in rig.jobs} == {pod.key for pod in ended}


def test_the_history_has_each_kind_of_job_once():
    rig = Stored()
    rig.cluster_queue("q")
    rig.job("train", count=2, priority=5, owner_name="resnet")
    rig.pod("lone")
    rig.pod("stays")
    rig.app("gang", gang=GangSpec(min_members=3))
    members = rig.asks("gang", 3, gpus(1))
    rig.wait(50)
    rig.release("train-0", "train-1", replace=True)
    rig.give_up("train")
    rig.wait(20)
    rig.release("lone", *members)
    rig.edit("train", finished=True)
    rig.delete("train")
    rig.wait(1)
    rig.save()
    told = {job.name: (job.queue, job.pod_sets[0].count, job.runtime) for job in rig.jobs}
    assert told == {"ns/resnet": ("q", 2, 50), "lone": ("root.q", 1, 70), "gang": ("root.q", 3, 70)}
    assert len(rig.jobs) == 3
    [unfinished] = finish(list_job_runs(rig.engine, "", rig.now))
    assert (unfinished.name, unfinished.runtime, unfinished.ended) == ("stays", 71, 0)


def test_a_workload_that_finished_while_no_core_ran_is_in_the_history():
    rig = Stored()
    rig.cluster_queue("q")
    rig.job("train")
    rig.wait(100)
    rig.stored["train"].MergeFrom(
        type(rig.stored["train"])(finished=True, finished_time=MONDAY + 60)
    )
    for _ in range(2):
        rig.reconnect(new_core=True)
        rig.save()
    assert [(job.name, job.runtime) for job in rig.jobs] == [("ns/train", 60)]


def ended(key, seconds, **fields):
    return pb.PodTimes(key=key, start=MONDAY, end=MONDAY + seconds, **fields)


@pytest.mark.parametrize("told_first", [True, False])
@pytest.mark.parametrize("deleted", [True, False])
def test_a_workload_that_finishes_after_an_outage_ran_as_long_as_its_pods(told_first, deleted):
    rig = Stored()
    rig.cluster_queue("q")
    rig.job("train", count=2)
    rig.wait(HOUR)
    own = {"workload": "ns/train", "cluster_queue": "q"}
    pods = [ended("train-0", 60, **own), ended("train-1", 40, **own)]
    rig.reconnect(new_core=True, pods=pods if told_first else ())
    if deleted:
        rig.delete("train")
    else:
        rig.edit("train", finished=True, finished_time=rig.now)
    with capture_logs() as lines:
        log_if_finished(rig.engine, rig.of(ApplicationChanged)[-1])
    assert lines == []
    rig.update(pods=() if told_first else pods)
    rig.save()
    assert [(job.name, job.runtime) for job in rig.jobs] == [("ns/train", 60)]


@pytest.mark.parametrize("released", [True, False])
def test_a_workload_with_a_pod_that_outlived_an_outage_runs_until_it_finishes(released):
    rig = Stored()
    rig.cluster_queue("q")
    rig.job("train", count=2)
    rig.wait(100)
    stays = cmd.PutAsk("train-1", "train", shape(gpus(1)), node="n", bind_time=MONDAY)
    gone = ended("train-0", 60, workload="ns/train", cluster_queue="q")
    rig.reconnect(stays, new_core=True, pods=[gone])
    rig.wait(100)
    if released:
        rig.release("train-1")
        rig.delete("train")
    else:
        rig.edit("train", finished=True, finished_time=rig.now)
    assert last_line(rig)["queue"] == "q"
    rig.save()
    assert [job.runtime for job in rig.jobs] == [200]


def test_a_pod_that_ended_while_no_core_ran_keeps_its_rules():
    rig = Stored()
    rig.wait(100)
    rules = {"node_selector": [{"key": "type", "value": "a100"}]}
    rig.reconnect(new_core=True, pods=[ended("p", 60, name="p", queue="root.q", constraints=rules)])
    rig.save()
    assert rig.jobs[0].pod_sets[0].constraints.node_selector[0].value == "a100"


def last_line(rig):
    with capture_logs() as lines:
        log_if_finished(rig.engine, rig.of(ApplicationChanged)[-1])
    return lines[0]


@pytest.mark.parametrize("new_core", [True, False])
@pytest.mark.parametrize("finishes", [True, False])
def test_a_stopped_workloads_run_outlasts_a_restart(new_core, finishes):
    rig = Stored()
    rig.cluster_queue("q")
    rig.job("train", count=2, size=2)
    rig.wait(50)
    rig.release("train-0", "train-1")
    rig.stored["train"].ClearField("admission")
    rig.edit("train", active=False, past_seconds=50, past_until=rig.now)
    rig.wait(HOUR)
    rig.save()
    rig.reconnect(new_core=new_core)
    [run] = finish(list_job_runs(rig.engine, "", rig.now))
    assert (run.started, run.runtime) == (MONDAY, 50)
    rig.wait(1)
    if finishes:
        rig.edit("train", finished=True, finished_time=rig.now)
    else:
        rig.delete("train")
    line = last_line(rig)
    assert (line["started"], line["gpu_seconds"]) == (MONDAY, 200)
    for _ in range(2):
        rig.wait(5)
        rig.save()
        rig.reconnect(new_core=new_core)
    assert [(job.started, job.runtime) for job in rig.jobs] == [(MONDAY, 50)]


def test_the_log_has_a_pods_own_start_after_a_restart_and_counts_in_cores():
    rig = Stored()
    rig.wait(100)
    rig.reconnect(*running("p", 2, MONDAY + 10), new_core=True)
    rig.end("p")
    line = last_line(rig)
    assert (line["started"], line["resource_seconds"]["a100"]["cpu"]) == (MONDAY + 10, 90)


def test_a_pod_that_waits_is_dated_by_when_it_came():
    rig = Stored(now=MONDAY + 0.5)
    rig.pod("large", 9, created=MONDAY)
    [run] = finish(list_job_runs(rig.engine, "", rig.now))
    assert run.created == MONDAY + 0.5


def test_a_burst_of_endings_is_spread_over_several_reports(monkeypatch):
    monkeypatch.setattr(record, "JOBS_PER_REPORT", 2)
    rig = Stored()
    for number in range(7):
        rig.pod(f"p{number}")
        rig.wait(1)
        rig.end(f"p{number}")
    assert rig.recorded() == len(rig.jobs) == 7
    assert max(len(each.message.jobs) for each in rig.of(record.UsageReported)) == 2


@pytest.mark.parametrize(
    "fields",
    [
        {"stored": {"until": nan}},
        {"stored": {"spending": [{"queue": "root", "gpu_seconds": [1]}]}},
        {"stored": {"series": [{"resource_seconds": {"cpu": -1}}]}},
        {"pods": [{"key": "p", "end": 1e300}]},
        {"unseen_until": nan},
    ],
)
def test_a_malformed_record_is_refused_and_changes_nothing(fields):
    rig = Stored()
    rig.pod("p")
    rig.wait(5)
    rig.update(**fields)
    assert "usage" in rig.rejections()
    assert rig.recorded() == 5


@pytest.mark.parametrize(
    ("amounts", "expected"),
    [
        ({"cpu": 4000, GPU: 2, "amd.com/gpu": 1, "rdma/ib": 1}, 3),
        ({GPU: 0.25, "nvidia.com/gpumem": 4000, "nvidia.com/gpucores": 30}, 0.25),
        ({"nvidia.com/mig-1g.10gb": 7}, 1),
    ],
)
def test_gpus_are_counted_as_whole_devices(amounts, expected):
    assert gpus_of(amounts.items()) == pytest.approx(expected)


def test_made_up_resources_cannot_make_the_totals_too_large_to_store():
    rig = Stored()
    rig.app("odd")
    rig.ask("odd", "odd", {f"a.example/{n}": 1 for n in range(500)} | {GPU: 1}, node="n")
    rig.wait(5)
    assert rig.recorded() == counter(rig) == 5
    assert len(rig.totals.series[0].resource_seconds) <= totals.MAX_RESOURCES + 1


def test_a_share_of_a_device_counts_as_what_the_pod_got():
    rig = DeviceRig()
    for node, size, cpu in (("small", "16Gi", 0.5), ("large", "80Gi", 8)):
        rig.gpu_node(node, [device(memory=size, shareable=True)], cpu=cpu)
    rig.app("app")
    rig.place("p", claim(option(memory="10Gi")))
    rig.store("p")
    rig.wait(80)
    spent = rig.s.cluster.totals.spent(rig.s.cluster.meter, "day", rig.now)
    assert spent["root.q"] == 10
