"""Views change nothing, work a little at a time, and survive any change between two slices."""

import contextlib
import random

import pytest

from moorage_api.v1 import query_pb2 as pb
from moorage_core.engine import commands as cmd
from moorage_core.model import GangSpec
from moorage_core.query import applications, census, nodes, queues
from moorage_core.query.errors import NotFound
from moorage_core.query.explain import explain
from moorage_core.query.job_detail import job_detail
from moorage_core.query.node_map import node_map
from moorage_core.query.starts import whole_forecast
from moorage_core.query.timeline import timeline
from tests.core.engine.rig import shape
from tests.core.query.reading import Read, finish

QUEUES = [
    {"name": "q", "resources": {"guaranteed": {"vcore": 4}, "max": {"vcore": 9}}},
    {"name": "r", "properties": {"application.sort.policy": "fair"}},
]


def change(rig, chance):
    app, node, key = f"app{chance.randrange(5)}", f"n{chance.randrange(4)}", chance.randrange(20)
    size, limit = chance.randint(1, 3), chance.choice((0, 50))
    queue, gang = chance.choice("qr"), chance.choice((None, GangSpec(min_members=2)))
    actions = [
        lambda: rig.node(node, 4),
        lambda: rig.app(app, f"root.{queue}", gang=gang),
        lambda: rig.ask(f"pod{key}", app, size, may_preempt=True, max_runtime=limit),
        lambda: rig.release(f"pod{key}"),
        rig.step,
        lambda: rig.wait(20),
        lambda: rig.send(cmd.RemoveNode(node)),
        lambda: rig.send(cmd.RemoveApplication(app)),
        lambda: (rig.send(cmd.BeginSnapshot()), rig.send(cmd.EndSnapshot())),
    ]
    chance.choices(actions, (8, 8, 30, 6, 12, 8, 1, 2, 0.3))[0]()


def look(rig, chance, between=lambda: None):
    engine, history = rig.engine, rig.history
    name = chance.choice(("root", f"app{chance.randrange(5)}", f"pod{chance.randrange(20)}"))
    searched = pb.ListApplicationsRequest(search=name)
    views = [
        queues.list_queues(engine, pb.ListQueuesRequest(), 1.0),
        nodes.list_nodes(engine, pb.ListNodesRequest()),
        applications.list_applications(engine, history, pb.ListApplicationsRequest(), rig.now),
        explain(engine, history, pb.ExplainRequest(name=name), rig.now),
        applications.list_applications(engine, history, searched, rig.now),
        node_map(rig.s, "", False, rig.now),
        page_timeline(rig),
    ]
    for view in views:
        with contextlib.suppress(NotFound):
            assert finish(view, between) is not None


def page_timeline(rig):
    s, apps = rig.s, list(rig.s.partition.applications.values())
    forecast = yield from whole_forecast(s, rig.now)
    yield from (job_detail(s, apps[0]) if apps else ())
    return (yield from timeline(s, apps, forecast, "cpu", 0, 20, rig.now))


def outcome(rig):
    return rig.bindings(), rig.evicted()


@pytest.mark.parametrize("seed", range(6))
def test_looking_and_dry_runs_change_no_decision(seed):
    watched, alone, curiosity = Read(QUEUES), Read(QUEUES), random.Random(seed)
    for step in range(150):
        for rig in (watched, alone):
            change(rig, random.Random(f"{seed} {step}"))
            if rig.s.allocate.placed:
                rig.step()
        look(watched, curiosity)
        watched.try_job(curiosity.randint(1, 4), curiosity.randint(1, 3), gang=step % 2)
    assert watched.bindings()
    assert outcome(watched) == outcome(alone)


@pytest.mark.parametrize("seed", range(6))
def test_the_engine_may_change_between_any_two_slices(seed):
    rig, chance = Read(QUEUES), random.Random(seed)
    for _ in range(25):
        look(rig, chance, lambda: change(rig, chance))
    assert rig.bindings()


def test_a_slice_reads_a_bounded_number_of_pods(monkeypatch):
    rig = Read()
    rig.app("large")
    for n in range(3000):
        rig.engine.apply(cmd.PutAsk(f"pod{n}", "large", shape(1)), rig.now)
    read, group = [0], census._group

    def counting(ask):
        read[-1] += 1
        return group(ask)

    monkeypatch.setattr(census, "_group", counting)
    look(rig, random.Random(0), lambda: read.append(0))
    assert sum(read) >= 6000
    assert max(read) <= 200


def test_paging_misses_and_repeats_nothing_while_others_come_and_go():
    rig = Read()
    rig.nodes(**dict.fromkeys("bdfhj", 1))
    request, seen = pb.ListNodesRequest(page={"size": 2}), []
    for passing in "ace":
        page = finish(nodes.list_nodes(rig.engine, request))
        seen += (node.name for node in page.nodes)
        request.page.token = page.next_token
        rig.node(passing, 1)
    assert (seen, page.next_token) == (list("bdfhj"), "")
