"""Who goes first, and where."""

import random

import pytest

from moorage_core.engine import commands as cmd
from moorage_core.model import AppState, WaitReason
from tests.core.engine.rig import START, Rig, queue_file


def capped(name, cores, kind="max", **more):
    return {"name": name, "resources": {kind: {"vcore": cores}}, **more}


def contend(queues, cores, **asks_in):
    """Each queue's application asks for plenty before there is any room."""
    rig = Rig(queues)
    for name, path in asks_in.items():
        rig.app(name, path)
        rig.asks(name, cores)
    rig.node("n", cores)
    rig.settle()
    return {name: rig.running(name) for name in asks_in}


def test_priority_goes_first_and_then_age():
    rig = Rig()
    rig.app("job")
    rig.ask("young", "job", created=START - 1)
    rig.ask("old", "job", 2, created=START - 9)
    rig.ask("urgent", "job", priority=1)
    rig.node("n", 9)
    rig.settle()
    assert [key for key, _ in rig.bindings()] == ["urgent", "old", "young"]


def test_a_refused_pod_keeps_its_place_among_those_of_its_application_that_are_untried():
    rig = Rig()
    rig.app("job")
    rig.node("n", 2)
    for age, key in ((9, "first"), (8, "second"), (5, "old"), (1, "young")):
        rig.ask(key, "job", created=START - age)
    while len(rig.bindings()) < 2:
        rig.step()
    rig.s.pending.enqueue(rig.s.partition.asks["old"])
    rig.node("more", 1)
    rig.settle()
    assert [key for key, _ in rig.bindings()] == ["first", "second", "old"]


def test_the_waiting_order_does_not_depend_on_the_order_of_arrival():
    orders = set()
    for seed in range(5):
        rig, apps, pods = Rig(), list("xyz"), [(app, n) for app in "xyz" for n in range(4)]
        random.Random(seed).shuffle(apps)
        random.Random(seed).shuffle(pods)
        for app in apps:
            rig.app(app, created=START)
        for app, n in pods:
            rig.ask(f"{app}{n}", app, 1 + n % 2, created=START, name=f"{app}{n}")
        rig.node("n", 100)
        rig.settle()
        orders.add(tuple(key for key, _ in rig.bindings()))
    assert orders == {tuple(f"{app}{n}" for app in "xyz" for n in range(4))}


def test_siblings_share_in_proportion_to_their_max():
    queues = [capped("x", 6), capped("y", 12), capped("z", 18)]
    assert contend(queues, 18, a="root.x", b="root.y", c="root.z") == {"a": 3, "b": 6, "c": 9}


def test_siblings_share_in_proportion_to_their_guarantee():
    queues = [capped("x", 1, "guaranteed"), capped("y", 4, "guaranteed")]
    assert contend(queues, 15, a="root.x", b="root.y") == {"a": 3, "b": 12}


def test_queues_even_out_their_dominant_resource():
    rig = Rig([{"name": "x"}, {"name": "y"}])
    rig.app("memory-heavy", "root.x")
    rig.app("cpu-heavy", "root.y")
    rig.asks("memory-heavy", 9, {"cpu": 1, "memory": 4})
    rig.asks("cpu-heavy", 9, {"cpu": 3, "memory": 1})
    rig.node("n", {"cpu": 9, "memory": 18})
    rig.settle()
    assert (rig.running("memory-heavy"), rig.running("cpu-heavy")) == (3, 2)


def test_no_queue_up_to_the_root_goes_over_its_max():
    queues = [capped("org", 7, queues=[capped("x", 2), {"name": "y"}])]
    assert contend(queues, 20, a="root.org.x", b="root.org.y") == {"a": 2, "b": 5}


def test_a_queue_that_ignores_priority_goes_by_age():
    rig = Rig([{"name": "q", "properties": {"application.sort.priority": "disabled"}}])
    for name, priority in (("old", 0), ("urgent", 9)):
        rig.app(name)
        rig.ask(name, name, priority=priority)
    rig.node("n", 1)
    rig.settle()
    assert rig.bindings() == [("old", "n")]


def test_applications_behind_maxapplications_start_one_at_a_time_in_order():
    rig = Rig([{"name": "q", "maxapplications": 1}])
    rig.node("n", 100)
    for name in "abc":
        rig.app(name)
        rig.asks(name, 2, 1, name=f"{name}-small")
        rig.asks(name, 1, 2, name=f"{name}-large")
    for name in "abc":
        rig.settle()
        assert rig.running(name) == 3
        assert rig.used() == {"cpu": 4000}
        rig.send(cmd.ReleaseAsk("", name))
        assert rig.s.partition.applications[name].state is AppState.COMPLETING
    assert rig.told("c-large-0").reason is WaitReason.APPLICATION_LIMIT


@pytest.mark.parametrize("policy", ["fair", "binpacking"])
@pytest.mark.parametrize("seed", range(3))
def test_the_chosen_node_is_the_one_that_a_plain_search_finds(policy, seed):
    rng = random.Random(seed)
    rig = Rig(
        [{"name": "q", "properties": {"moorage.io/policy": "best-effort"}}],
        nodesortpolicy={"type": policy},
    )
    rig.app("job")
    for n in range(40):
        rig.node(f"n{n}", {"cpu": rng.choice([8, 16, 32]), "gpu": rng.choice([0, 0, 4])})
    sizes = [{"cpu": 1}, {"cpu": 3, "gpu": 1}, {"cpu": 12}]
    for n in range(250):
        size = sizes[n // 15 % 3] if n % 7 else rng.choice(sizes)
        fitting = [
            node
            for node in rig.s.partition.nodes.values()
            if all(node.free[name] >= amount for name, amount in size.items())
        ]
        sign = 1 if policy == "binpacking" else -1
        best = min(
            fitting, key=lambda node: sign * node.free["cpu"] / node.capacity["cpu"], default=None
        )
        rig.ask(f"p{n}", "job", size)
        rig.settle()
        assert rig.where(f"p{n}") == (best and best.name)
        if best is None or rng.random() < 0.3:
            rig.release(f"p{n}" if best is None else rng.choice(list(rig.s.partition.asks)))


def test_usage_survives_a_reload_and_a_removed_queue_drains_until_it_is_put_back():
    rig = Rig([capped("q", 2)])
    rig.node("n", 9)
    rig.app("job")
    rig.asks("job", 5)
    rig.settle()
    rig.send(cmd.SetConfig(queue_file([{"name": "other"}])))
    rig.app("refused")
    assert list(rig.rejections()) == ["refused"]
    assert rig.used("root.q") == {"cpu": 2000}
    rig.send(cmd.SetConfig(queue_file([capped("q", 4)])))
    rig.app("accepted")
    rig.settle()
    assert (rig.running("job"), list(rig.rejections())) == (4, ["refused"])


def test_a_draining_queue_goes_with_its_last_application():
    rig = Rig()
    rig.app("job")
    rig.send(cmd.SetConfig(queue_file([{"name": "other"}])))
    rig.send(cmd.RemoveApplication("job"))
    assert sorted(rig.s.partition.queues) == ["root", "root.other"]
