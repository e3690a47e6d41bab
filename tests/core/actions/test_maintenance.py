"""Maintenance windows."""

import random
from math import inf

import pytest

from moorage_api.v1 import query_pb2 as pb
from moorage_core.engine import commands as cmd
from moorage_core.model import GangSpec, PodSet
from moorage_core.model.decisions import Bound
from moorage_core.model.node import Window
from moorage_core.query.nodes import list_nodes
from tests.core.actions.admission.owner import Owner
from tests.core.actions.test_backfill import queue, small, start_of
from tests.core.engine.rig import START, Rig, shape
from tests.core.query.reading import Read, finish

GPU = "nvidia.com/gpu"
SOON = (Window(START + 100, START + 200),)
WHEN = "maintenance from 1970-01-12T13:48:20Z to 1970-01-12T13:50:00Z"


def cluster(*queues, **sizes):
    rig = Read(queues or [{"name": "q"}])
    for name, size in (sizes or {"a": 4}).items():
        rig.node(name, size, windows=SOON)
    return rig


def gang(rig, name, count, size, **fields):
    rig.app(name, gang=GangSpec(min_members=count))
    rig.asks(name, count, size, **fields)
    rig.settle()


def test_only_what_ends_in_time_starts_and_the_rest_starts_when_it_is_over():
    rig = cluster()
    assert small(rig, "unlimited") is None
    assert small(rig, "long", max_runtime=101) is None
    assert small(rig, "short", max_runtime=100) == "a"
    assert small(rig, "daemon", required_node="a") == "a"
    rig.release("short")
    rig.wait(150)
    assert small(rig, "during", max_runtime=1) is None
    rig.wait(49)
    assert len(rig.bindings()) == 2
    rig.wait(1)
    assert [rig.where(key) for key in ("unlimited", "long", "during")] == ["a"] * 3


def test_a_short_pod_is_not_held_back_with_longer_ones_of_its_shape():
    rig = cluster(queue(policy="best-effort"))
    small(rig, "full", size=4, max_runtime=10)
    rig.app("app")
    rig.ask("long", "app", max_runtime=500)
    rig.ask("short", "app", max_runtime=5)
    rig.wait(10)
    rig.release("full")
    rig.settle()
    assert (rig.where("long"), rig.where("short")) == (None, "a")


def test_explain_names_the_window_and_estimates_a_start_after_it():
    rig = cluster(a=4, b=4)
    gang(rig, "gang", 2, 4, max_runtime=500)
    small(rig, "pod", size=4, max_runtime=500)
    for name, start in (("gang", START + 200), ("pod", START + 700)):
        answer = rig.explain(name)
        assert WHEN in answer.summary
        assert any("before the maintenance" in remedy for remedy in answer.remedies)
        assert answer.estimated_start.time == start
    assert WHEN in rig.try_job(1).waiting.summary
    [listed, _] = finish(list_nodes(rig.engine, pb.ListNodesRequest())).nodes
    assert [(each.start, each.end) for each in listed.maintenance] == list(SOON)


def test_jobs_that_wait_for_the_end_keep_no_reservation_from_one_that_fits_before():
    rig = cluster(a=4, b=4)
    small(rig, "old", size=4, max_runtime=30)
    for name in ("after", "later"):
        gang(rig, name, 2, 4, max_runtime=500)
    gang(rig, "before", 2, 4, max_runtime=70)
    assert (start_of(rig, "before"), start_of(rig, "after")) == (START + 30, START + 200)
    assert small(rig, "in-the-way", max_runtime=50) is None
    rig.wait(30)
    rig.release("old")
    rig.settle()
    assert rig.running("before") == 2


def test_a_reservation_that_is_late_for_a_window_moves_to_other_nodes():
    rig = cluster()
    rig.node("b", 4)
    small(rig, "liar", size=4, max_runtime=10, node="a")
    small(rig, "honest", size=4, max_runtime=150, node="b")
    gang(rig, "gang", 1, 4, max_runtime=50)
    assert start_of(rig, "gang") == START + 10
    rig.wait(60)
    rig.release("liar")
    rig.settle()
    assert (rig.running("gang"), start_of(rig, "gang")) == (0, START + 150)


def test_a_new_window_moves_holds_and_a_cancelled_one_frees_its_nodes_at_once():
    rig = Rig()
    rig.nodes(a=4)
    rig.app("gang", gang=GangSpec((PodSet("w", 2, shape(1)),)))
    rig.settle()
    rig.send(cmd.UpdateNode("a", windows=SOON))
    rig.settle()
    assert not rig.s.partition.nodes["a"].asks
    rig.asks("gang", 2, pod_set="w")
    rig.settle()
    assert rig.running("gang") == 0
    rig.send(cmd.UpdateNode("a", windows=()))
    rig.settle()
    assert (rig.running("gang"), rig.s.timeline.windows.ahead) == (2, {})


def test_a_member_that_comes_too_late_does_not_take_its_hold():
    rig = cluster()
    rig.app("gang", gang=GangSpec((PodSet("w", 1, shape(1)),)), max_runtime=90)
    rig.wait(20)
    rig.ask("late", "gang", pod_set="w")
    rig.settle()
    assert rig.where("late") is None


def test_a_capped_gang_replaces_a_member_although_a_whole_cap_would_not_fit():
    rig = cluster(queue(runtime_cap="90s"))
    gang(rig, "gang", 2, 1)
    rig.wait(50)
    rig.release("gang-0", replace=True)
    rig.ask("again", "gang")
    rig.settle()
    assert rig.where("again") == "a"


def test_nobody_is_preempted_for_room_that_the_preemptor_could_not_use():
    rig = cluster(queue(preempt_lower_priority="true"))
    small(rig, "victim", size=4, max_runtime=90)
    small(rig, "long", size=4, priority=9, may_preempt=True)
    rig.wait(40)
    assert rig.evicted() == []
    small(rig, "short", size=4, priority=9, may_preempt=True, max_runtime=10)
    rig.wait(40)
    assert rig.evicted() == ["victim"]


def test_an_open_window_evicts_only_what_is_past_its_limit_and_a_gang_whole():
    rig = cluster(a=8)
    rig.node("b", 2)
    rig.app("gang", gang=GangSpec(min_members=2))
    for node in "ab":
        rig.ask(f"on-{node}", "gang", node=node, max_runtime=10)
    small(rig, "from-before", node="a")
    small(rig, "until-later", node="a", max_runtime=150)
    small(rig, "elsewhere", node="b", max_runtime=10)
    rig.wait(99)
    assert rig.evicted() == []
    rig.wait(1)
    assert rig.evicted() == ["on-a", "on-b"]
    rig.wait(500)
    assert rig.evicted() == ["on-a", "on-b", "until-later"]


@pytest.mark.parametrize(("limit", "moved"), [(50, ["on-a"]), (150, [])])
def test_a_pod_is_moved_only_to_where_it_could_run_all_of_its_limit_again(limit, moved):
    rig = Rig([queue(movable="true")])
    rig.node("a", {GPU: 8})
    rig.node("b", {GPU: 8}, windows=SOON)
    small(rig, "on-a", size={GPU: 2}, node="a", max_runtime=limit)
    rig.ask("on-b", "on-a", {GPU: 3}, node="b")
    rig.ask("stays", "on-a", {GPU: 1}, required_node="a", node="a", max_runtime=500)
    small(rig, "large", size={GPU: 7}, may_preempt=True, created=START - 999)
    rig.wait(1)
    assert rig.evicted() == moved


def test_a_removed_node_leaves_no_window_to_the_next():
    rig = cluster()
    rig.send(cmd.RemoveNode("a"))
    rig.node("b", 4)
    assert (small(rig, "p"), rig.s.timeline.windows.ahead) == ("b", {})


def test_a_workload_is_admitted_only_if_it_ends_in_time():
    rig = Owner()
    rig.machine("a", 8, windows=SOON)
    rig.queue("q", 8)
    rig.start("long", max_runtime=500)
    rig.start("short", max_runtime=50)
    assert (rig.admitted(), rig.reason("long")) == ({"short"}, "ROOM")
    assert WHEN in rig.why("long").message
    rig.wait(200)
    assert rig.admitted() == {"short", "long"}


def test_a_date_is_found_among_many_windows():
    rig = Rig()
    for n in range(100):
        rig.node(f"n{n}", 1, windows=(Window(START + 10 * n, START + 10 * n + 15),))
    gang(rig, "gang", 100, 1, max_runtime=50)
    assert start_of(rig, "gang") == START + 1005


@pytest.mark.parametrize("seed", range(6))
def test_no_run_overlaps_a_window_and_every_job_runs(seed):
    rng, rig, windows = random.Random(seed), Rig([queue(runtime_cap="100s")]), {}
    for name in "abcd":
        starts = [START + rng.randrange(600) for _ in range(rng.randrange(3))]
        windows[name] = tuple(Window(start, start + rng.randint(5, 80)) for start in starts)
        rig.node(name, 4, windows=windows[name])
    limits, ends, seen = {}, {}, 0
    while len(limits) < 25 or ends or rig.s.partition.root.waiting_asks:
        assert rig.now < START + 5000
        if len(limits) < 25 and rng.random() < 0.5:
            name = f"job{len(limits)}"
            limits[name] = rng.choice((10, 30, 100))
            gang(rig, name, rng.randint(1, 4), rng.choice((1, 2, 4)), max_runtime=limits[name])
        rig.wait(10)
        for each in rig.of(Bound)[seen:]:
            start, limit = each.binding.bind_time, limits[each.application]
            met = windows[each.binding.node.name]
            assert not any(w.start < start + limit and start < w.end for w in met)
            ends[each.application], seen = start + limit / 2, seen + 1
        for name in [name for name in limits if ends.get(name, inf) <= rig.now]:
            rig.send(cmd.RemoveApplication(name))
            del ends[name]


def test_maintenance_is_not_blamed_for_a_node_that_is_too_small():
    rig = cluster(a=4, b=8)
    small(rig, "large", size=6)
    small(rig, "huge", size=100)
    assert sorted(rig.explain("large", "pod").nodes_by_reason.values()) == [1, 1]
    told = rig.explain("huge", "pod")
    assert "maintenance" not in " ".join((told.summary, *told.remedies))
    assert "no node that it may use is large enough" in told.remedies[-1]
