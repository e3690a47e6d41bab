"""The work for one pod must not grow with the cluster or the backlog. It is counted, not timed."""

import gc
import random
import sys
from itertools import islice

import pytest

from moorage_cli.bench.admission import run_admission
from moorage_cli.bench.growth import PLAYS, run_growth
from moorage_cli.bench.workload import Options
from moorage_core.actions.attempt import Attempt
from moorage_core.engine import Engine
from moorage_core.engine import commands as cmd
from tests.core.engine.rig import START, queue_file, shape


def calls_made(action):
    """How many Python and C functions the action calls."""
    calls = 0

    def count(_frame, event, _argument):
        nonlocal calls
        calls += event.endswith("call")

    gc.disable()  # its callbacks would be counted
    sys.setprofile(count)
    try:
        action()
    finally:
        sys.setprofile(None)
        gc.enable()
    return calls


class Cluster:
    def __init__(self, nodes=20, apps=2, queues=2, cores=1000, limit=None, **partition):
        leaves = [{"name": f"q{n}", **(limit or {})} for n in range(queues)]
        self.engine = Engine(queue_file(leaves, **partition))
        self.apps, self.asked = apps, 0
        for n in range(nodes):
            self.send(cmd.AddNode(f"n{n}", {"cpu": 1000 * cores}))
        for n in range(apps):
            self.send(cmd.AddApplication(f"a{n}", f"root.q{n % queues}", "ann"))
        self.s = self.engine.partitions["default"]

    def send(self, command):
        self.engine.apply(command, START)

    def ask(self, count, size=lambda n: 1):
        for n in range(self.asked, self.asked + count):
            self.send(cmd.PutAsk(f"p{n}", f"a{n % self.apps}", shape(size(n))))
        self.asked += count
        self.settle()

    def settle(self):
        while self.engine.run(START, 1000):
            pass
        self.engine.drain()

    def churn(self, times):
        for _ in range(times):
            running = next(iter(self.s.partition.nodes["n0"].asks))
            self.send(cmd.ReleaseAsk(running))
            self.settle()


@pytest.mark.parametrize("more", [{"nodes": 2000}, {"apps": 500}, {"apps": 200, "queues": 200}])
@pytest.mark.parametrize("policy", ["fair", "binpacking"])
def test_placing_a_pod_costs_the_same_in_a_larger_cluster(more, policy):
    def cost(**sizes):
        cluster = Cluster(**{"cores": 100, "nodesortpolicy": {"type": policy}} | sizes)
        return calls_made(lambda: cluster.ask(2000)), cluster.s.cluster.nodes.searches

    (small, _), (large, searches) = cost(), cost(**more)
    assert large < 1.6 * small
    assert searches < 20


@pytest.mark.parametrize(
    "limit", [None, {"resources": {"max": {"vcore": 4}}}], ids=["room", "quota"]
)
def test_a_release_costs_the_same_behind_a_longer_backlog(limit):
    def cost(backlog):
        cluster = Cluster(nodes=1, apps=backlog, cores=10, limit=limit)
        cluster.ask(backlog)
        return calls_made(lambda: cluster.churn(30))

    assert cost(2000) < 1.3 * cost(100)


def test_a_pod_that_fits_costs_the_same_behind_shapes_that_do_not():
    def cost(shapes):
        cluster = Cluster(nodes=1, cores=100)
        cluster.ask(2)
        cluster.ask(shapes, lambda n: 200 + n)
        return calls_made(lambda: (cluster.ask(30), cluster.churn(30)))

    assert cost(2000) < 1.3 * cost(100)


@pytest.mark.parametrize("scenario", ["release-sizes", "finish-quota", "finish-room"])
def test_an_event_takes_few_turns_behind_work_of_many_sizes(scenario):
    driver, events = PLAYS[scenario](Options(nodes=12, queues=2), 300, random.Random(1))
    steps = 0
    for name in islice(events, 20):
        driver.finish(name)
        steps += sum(1 for _ in iter(lambda: driver.engine.run(driver.now, 1), False))
        driver.settle()
    assert steps < 20 * 15


@pytest.fixture
def turns(monkeypatch):
    taken, decide = [], Attempt.decide
    monkeypatch.setattr(Attempt, "decide", lambda *args: taken.append(1) or decide(*args))
    return taken


def turns_an_event(scenario, options, turns):
    driver, events = PLAYS[scenario](options, 200, random.Random(1))
    taken = 0
    for name in islice(events, 25):
        turns.clear()
        driver.finish(name)
        driver.settle(0.25)
        taken += len(turns)
    return taken / 25


@pytest.mark.parametrize("run_limits", [False, True])
def test_a_release_gives_a_turn_to_few_of_the_gangs_that_have_reserved(run_limits, turns):
    options = Options(nodes=100, queues=20, run_limits=run_limits)
    assert turns_an_event("release-gangs", options, turns) < (20 if run_limits else 5.5)


def test_a_finish_gives_a_turn_to_few_workloads_that_have_devices_and_limits(turns):
    options = Options(nodes=20, queues=2, devices=True, run_limits=True)
    assert turns_an_event("finish-quota", options, turns) < 5


def test_a_finish_costs_little_more_among_ten_times_as_many_preemptors():
    def cost(queues):
        driver, events = PLAYS["finish-reclaim"](Options(), queues, random.Random(1))
        finishes = islice(events, 10)
        return calls_made(lambda: [(driver.finish(n), driver.settle(0.25)) for n in finishes])

    assert cost(100) < 1.75 * cost(10)


def test_the_events_end_when_nothing_runs_any_more():
    result = run_growth("finish-reclaim", Options(backlog=2, events=1000))
    assert result.figures["event_ms"] > 0


@pytest.mark.parametrize(
    ("scenario", "queues", "size"),
    [("admission", 6, 400), ("admission", 12, 360), ("admission-one-cohort", 12, 360)],
)
def test_a_backlog_is_admitted_in_few_turns_while_its_cohort_reclaims(
    scenario, queues, size, turns
):
    run_admission(scenario, Options(queues=queues, backlog=size))
    assert len(turns) < 3.3 * size


def test_the_order_is_rebuilt_in_many_steps_after_a_reload():
    cluster = Cluster(nodes=0, apps=3000)
    cluster.ask(3000)
    cluster.send(cmd.SetConfig(cluster.engine.config))
    steps = [calls_made(lambda: cluster.engine.run(START, 1)) for _ in range(40)]
    assert max(steps) < sum(steps) / 3


def test_a_backlog_at_rest_leaves_the_engine_nothing_to_do():
    cluster = Cluster(nodes=2, cores=2)
    cluster.ask(500, lambda n: 1 + n % 7)
    for _ in range(5):
        if (deadline := cluster.engine.next_deadline()) is not None:
            while cluster.engine.run(deadline, 1000):
                pass
    assert cluster.engine.next_deadline() is None
    assert not cluster.engine.run(START + 3600, 1)
