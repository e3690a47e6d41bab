"""Reservations, and lending their room."""

import random
from heapq import heappop, heappush
from math import inf

import pytest

from moorage_core.engine import commands as cmd
from moorage_core.model import GangSpec, WaitReason
from moorage_core.query.starts import forecast
from tests.core.engine.rig import START, Rig
from tests.core.query.reading import finish


def queue(name="q", **properties):
    names = {f"moorage.io/{key.replace('_', '-')}": text for key, text in properties.items()}
    return {"name": name, "properties": names}


def blocked_gang(queues=({"name": "q"},), limit=100):
    """Half of a and all of b are busy. The gang needs both."""
    rig = Rig(queues)
    rig.nodes(a=4, b=4)
    rig.app("old")
    rig.ask("on-a", "old", 2, node="a", max_runtime=limit)
    rig.ask("on-b", "old", 4, node="b", max_runtime=limit / 2)
    rig.app("gang", gang=GangSpec(min_members=2))
    rig.asks("gang", 2, 4, max_runtime=1000)
    rig.settle()
    return rig


def small(rig, key, path="root.q", size=1, **fields):
    rig.app(key, path)
    rig.ask(key, key, size, **fields)
    rig.settle()
    return rig.where(key)


def start_of(rig, name):
    app = rig.s.partition.applications[name]
    start = finish(forecast(rig.s, [app], rig.now)).get(app, inf)
    return start if start < inf else None


def test_a_job_that_ends_in_time_is_backfilled_and_others_are_held_back():
    rig = blocked_gang()
    assert small(rig, "long", max_runtime=101) is None
    assert small(rig, "unlimited") is None
    assert small(rig, "short", max_runtime=100) == "a"
    assert "1 node(s) are reserved for another job" in rig.told("long").message


def test_a_queue_may_set_the_default_limit():
    rig = blocked_gang([{"name": "q"}, queue("brief", max_runtime="1m")])
    assert small(rig, "p", "root.brief") == "a"


def test_a_backfilled_job_that_overruns_is_evicted_when_the_room_is_due():
    rig = blocked_gang()
    small(rig, "liar", max_runtime=10)
    rig.wait(99)
    assert rig.evicted() == []
    rig.wait(1)
    assert rig.evicted() == ["liar"]
    rig.release("liar", "on-a", "on-b")
    rig.settle()
    assert rig.running("gang") == 2


@pytest.mark.parametrize("limit", [100, 0])
def test_a_queue_may_let_any_job_borrow_until_the_room_is_due(limit):
    rig = blocked_gang([{"name": "q"}, queue("spot", evict_backfilled="true")], limit)
    assert small(rig, "guest", "root.spot") == "a"
    rig.release("on-b")
    rig.wait(20)
    assert rig.evicted() == []
    rig.release("on-a")
    rig.settle()
    assert rig.evicted() == ["guest"]


def test_with_no_limits_only_the_nodes_that_the_gang_needs_drain():
    rig = Rig()
    rig.nodes(a=4, b=4, c=4)
    rig.app("old")
    for node, size in (("a", 1), ("b", 2), ("c", 3)):
        rig.ask(f"on-{node}", "old", size, node=node)
    rig.app("gang", gang=GangSpec(min_members=2))
    rig.asks("gang", 2, 4)
    rig.settle()
    assert [small(rig, key) for key in ("first", "second")] == ["c", None]
    assert start_of(rig, "gang") is None
    rig.release("on-a", "on-b")
    rig.settle()
    assert rig.running("gang") == 2


def test_sooner_dates_are_sought_every_five_seconds_and_a_start_waits_for_none():
    rig = Rig()
    rig.nodes(a=4)
    rig.app("old")
    for limit in (100, 200, 300, 400):
        rig.ask(f"for-{limit}", "old", 1, node="a", max_runtime=limit)
    rig.app("gang", gang=GangSpec(min_members=2))
    rig.asks("gang", 2, 2, max_runtime=1000)
    rig.settle()

    def after(seconds, *ended):
        rig.wait(seconds)
        rig.release(*ended)
        rig.settle()
        return [each.start - START for each in rig.s.timeline.backfilled]

    assert [after(0, "for-400"), after(1, "for-300"), after(4)] == [[300], [300], [200]]
    assert after(1, "for-200", "for-100") == []
    assert rig.running("gang") == 2


def test_a_reservation_moves_when_room_frees_early_or_a_node_goes():
    rig = blocked_gang()
    rig.node("c", 4)
    rig.ask("on-c", "old", 4, node="c", max_runtime=500)
    rig.settle()
    assert start_of(rig, "gang") == START + 100
    rig.send(cmd.RemoveNode("b"))
    rig.settle()
    assert start_of(rig, "gang") == START + 500
    rig.release("on-c")
    rig.settle()
    assert start_of(rig, "gang") == START + 100


def test_a_starved_pod_reserves_a_node_after_a_moment():
    rig = Rig()
    rig.node("a", 4)
    rig.app("job")
    rig.ask("old", "job", 1, node="a")
    rig.ask("large", "job", 4)
    assert small(rig, "early") == "a"
    rig.wait(2)
    assert small(rig, "late") is None
    rig.release("old", "early")
    rig.settle()
    assert rig.where("large") == "a"


def test_what_could_never_fit_reserves_nothing_and_blocks_nothing():
    for policy in ("backfill", "strict"):
        rig = Rig([queue(policy=policy)])
        rig.node("a", 4)
        rig.ask("daemon", "", 1, node="a")
        rig.app("job")
        rig.ask("huge", "job", 4)
        rig.wait(10)
        assert small(rig, "p") == "a"


def test_a_reservation_does_not_hold_back_a_higher_priority():
    rig = blocked_gang()
    assert small(rig, "urgent", priority=1) == "a"


def test_a_strict_queue_lets_nothing_pass_its_head():
    rig = blocked_gang([queue(policy="strict")])
    assert small(rig, "short", max_runtime=1) is None
    assert rig.told("short").reason is WaitReason.RESERVED
    rig.send(cmd.RemoveApplication("gang"))
    rig.settle()
    assert rig.where("short") == "a"


def test_a_best_effort_queue_reserves_nothing():
    rig = blocked_gang([queue(policy="best-effort")])
    assert small(rig, "long") == "a"


def test_estimates_play_the_line_forward():
    rig = blocked_gang()
    small(rig, "next", size=4, max_runtime=200)
    assert (start_of(rig, "gang"), start_of(rig, "next")) == (START + 100, START + 1100)


@pytest.mark.parametrize(("limit", "start"), [(50, 50), (51, 1100)])
def test_an_estimate_foresees_backfill(limit, start):
    rig = blocked_gang()
    assert small(rig, "filler", size=4, max_runtime=limit) is None
    rig.wait(10)
    assert start_of(rig, "filler") == START + start
    rig.wait(40)
    rig.release("on-b")
    rig.settle()
    assert (rig.where("filler") == "b") == (start == 50)


@pytest.mark.parametrize("seed", range(8))
def test_with_true_limits_a_reserved_job_never_starts_later_than_promised(seed):
    rng, rig = random.Random(seed), Rig()
    for n in range(6):
        rig.node(f"n{n}", 8)
    events, runtimes, promised, started = [], {}, {}, {}
    for n in range(70):
        heappush(events, (START + rng.randrange(1500), f"job{n}", ""))
    while events:
        moment, name, key = heappop(events)
        if moment > rig.now:
            rig.wait(moment - rig.now - 0.5)
            rig.now = moment
        if key:
            rig.release(key)
        else:
            pods, size = rng.choice([(1, 1), (1, 1), (1, 2), (1, 4), (1, 8), (3, 8), (5, 4)])
            runtimes[name] = rng.randrange(10, 300)
            rig.app(name, gang=GangSpec(min_members=pods) if pods > 1 else None)
            rig.asks(name, pods, size, max_runtime=runtimes[name] * rng.choice([1, 1, 2, 3]))
        if events and events[0][0] == moment:
            continue
        rig.settle()
        for each in rig.s.timeline.of.values():
            if each.place:
                continue
            promised[each.app.id] = min(promised.get(each.app.id, each.start), each.start)
        for key, _ in rig.bindings():
            name = key.partition("-")[0]
            started.setdefault(name, rig.now)
            heappush(events, (rig.now + runtimes[name], name, key))
        assert rig.evicted() == []
        rig.decisions.clear()
    assert len(started) == 70
    assert len(promised) > 5
    assert {
        name: started[name] - due for name, due in promised.items() if started[name] > due
    } == {}


@pytest.mark.parametrize(("priority", "sibling", "stranger"), [(0, None, "b"), (1, "b", "a")])
def test_a_reservation_holds_its_quota_and_ends_if_a_higher_priority_takes_it(
    priority, sibling, stranger
):
    rig = Rig([{"name": "q", "resources": {"max": {"vcore": 4}}}, {"name": "other"}])
    rig.nodes(a=4, b=1)
    rig.app("busy", "root.other")
    rig.ask("busy", "busy", node="a")
    small(rig, "large", size=4)
    rig.wait(2)
    assert small(rig, "sibling", priority=priority) == sibling
    assert small(rig, "stranger", "root.other") == stranger


def test_a_borrower_whose_bind_fails_is_a_borrower_no_more():
    rig = blocked_gang([{"name": "q"}, queue("spot", evict_backfilled="true")])
    small(rig, "guest", "root.spot")
    rig.send(cmd.BindFailed("guest", retry_after=1000))
    rig.release("on-a", "on-b")
    rig.wait(200)
    assert (rig.evicted(), rig.running("gang")) == ([], 2)


def test_a_large_pod_reserves_once_a_busy_node_is_open_to_it():
    rig = Rig()
    rig.node("a", 4, unschedulable=True)
    rig.app("old")
    running = rig.asks("old", 4, node="a")
    small(rig, "large", size=4)
    rig.wait(10)
    rig.send(cmd.UpdateNode("a", unschedulable=False))
    rig.wait(10)
    rig.release(running[0])
    assert small(rig, "p") is None


def test_a_lone_pod_gets_its_room_back_from_guests_that_came_one_by_one():
    rig = Rig([{"name": "q"}, queue("spot", evict_backfilled="true")])
    rig.node("a", 2)
    rig.app("old")
    running = rig.asks("old", 2, node="a")
    small(rig, "large", size=2)
    rig.wait(10)
    rig.app("guest", "root.spot")
    rig.asks("guest", 2)
    for key in running:
        rig.release(key)
        rig.wait(10)
    assert sorted(rig.evicted()) == ["guest-0"]


def test_a_lone_pods_reservation_moves_when_room_frees_early():
    rig = Rig()
    rig.nodes(a=4, b=4)
    rig.app("old")
    for key, size, node, limit in (("p", 4, "a", 1000), ("x", 2, "b", 100), ("y", 2, "b", 5000)):
        rig.ask(key, "old", size, node=node, max_runtime=limit)
    small(rig, "large", size=4)
    rig.release("y")
    rig.settle()
    assert start_of(rig, "large") == START + 100


def test_an_estimate_counts_every_pod_that_is_ahead():
    rig = Rig()
    rig.node("a", 1)
    rig.app("many")
    rig.asks("many", 5, max_runtime=100)
    small(rig, "last", max_runtime=100)
    assert start_of(rig, "last") == START + 500


def test_two_queues_reservations_with_no_dates_do_not_keep_each_other_waiting():
    rig = Rig([{"name": "q"}, {"name": "r"}])
    rig.nodes(a=1, b=1, c=1, d=1)
    rig.app("servers")
    for node in "abcd":
        rig.ask(node, "servers", node=node)
    for name, queue in (("older", "root.q"), ("younger", "root.r")):
        rig.app(name, queue, gang=GangSpec(min_members=2))
        rig.asks(name, 2)
        rig.settle()
    assert [sorted(n.name for n in each.amounts) for each in rig.s.timeline.of.values()] == [
        ["a", "b"],
        ["c", "d"],
    ]
    rig.release("a", "c")
    rig.settle()
    assert (rig.running("older"), rig.running("younger")) == (2, 0)


def test_room_freed_on_a_reserved_node_goes_to_the_first_that_waits_and_ends_in_time():
    rig = Rig()
    rig.node("n", 4)
    rig.app("a")
    pods = (("x", 2, 100), ("y", 2, 900), ("all", 4, 10), ("second", 3, 10))
    for key, cores, limit in (*pods, ("long", 2, 5000), ("short", 1.5, 50)):
        rig.ask(key, "a", cores, max_runtime=limit, name=f"{len(rig.s.partition.asks)}")
        rig.settle()
    rig.release("x")
    rig.settle()
    assert (rig.where("long"), rig.where("short")) == (None, "n")
