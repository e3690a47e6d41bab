"""Gangs, quotas, neighbours and slow victims together, and the cost of a search."""

import random

import pytest

from moorage_core.actions.victim_search import VictimSearch
from moorage_core.engine import commands as cmd
from moorage_core.model import GangSpec
from moorage_core.model.decisions import Nominated
from tests.core.actions.preemption.teams import DELAY, Teams, about, queue, role
from tests.core.engine.rig import queue_file

LEAVES = ("root.org.a", "root.org.b", "root.c", "root.d")


def queues(rng):
    a, b = queue("a", rng.randint(0, 3)), queue("b", rng.randint(0, 3), by_priority=True)
    org = queue("org", most=rng.randint(6, 12), children=[a, b], shrink="20s")
    return org, queue("c", rng.randint(0, 8), min_runtime=rng.choice([0, 45])), queue("d")


class History:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.brakes = {"maxevictionsperminute": 5, "quotapreemptionenabled": True}
        self.rig = Teams(*queues(rng), nodes=[4, 4, 3, 2], preemption=self.brakes)
        self.gangs = {}
        self.jobs = 0

    def submit(self):
        rng, rig = self.rng, self.rig
        self.jobs += 1
        name, count = f"job{self.jobs}", rng.randint(1, 3)
        if rng.random() < 0.35:
            self.gangs[name] = rng.randint(max(count - 1, 1), count)
        gang = GangSpec(min_members=self.gangs[name]) if name in self.gangs else None
        rig.app(name, rng.choice(LEAVES), gang=gang)
        rule = rng.choice([b""] * 4 + [about("pod_anti_affinity", "x"), about("pod_affinity", "y")])
        fields = {"labels": role(rng.choice("xyzz")), "priority": rng.randint(0, 2)}
        if gang is None and rng.random() < 0.1:
            fields["required_node"] = f"n{rng.randrange(4)}"
        rig.want(name, count, rng.choice([1, 1, 2]), constraints=rule, **fields)

    def upset(self):
        rng, rig = self.rng, self.rig
        asks, node = list(rig.s.partition.asks.values()), f"n{rng.randrange(4)}"
        match rng.randrange(8):
            case 0 | 1 if asks:
                rig.release(rng.choice([a for a in asks if a.evicted] or asks).key)
            case 2:
                rig.send(cmd.SetConfig(queue_file(queues(rng), preemption=self.brakes)))
            case 3:
                rig.send(cmd.RemoveNode(node))
                rig.node(node, rng.randint(2, 4), labels={"host": node})
            case 4:
                rig.wait(rng.choice([1, DELAY, 400]))
            case 5:
                rig.step()
            case _:
                self.submit()

    def calm_down(self):
        """Victims leave and nothing else happens, until the engine has nothing left to do."""
        rig = self.rig
        for _ in range(60):
            rig.wait(DELAY)
            rig.victims_leave()
            if rig.engine.next_deadline() is None:
                return
        raise AssertionError("preemption goes on for ever")


@pytest.mark.parametrize("seed", range(25))
def test_after_any_history_preemption_ends_and_holds_nothing(seed):
    history = History(seed)
    for _ in range(80):
        history.upset()
    history.calm_down()
    s = history.rig.s
    assert not any(each.nominated for each in s.timeline.of.values())


@pytest.mark.parametrize("seed", range(40))
def test_no_eviction_is_in_vain_and_no_gang_is_left_in_part(seed):
    history = History(seed)
    rig = history.rig
    for _ in range(14):
        history.submit()
        history.calm_down()
        assert all(rig.running(name) not in range(1, n) for name, n in history.gangs.items())
    assert [each.key for each in rig.of(Nominated) if not each.node] == []


def test_a_victim_that_leaves_wakes_only_its_own_preemptor():
    rig = Teams(queue("hog"), queue("owed", 20), nodes=[1] * 20)
    for number in range(20):
        rig.run("hog", 1, node=f"n{number}", name=f"on{number}")
    rig.want("owed", 20)
    rig.wait(DELAY)
    decide, turns = rig.s.attempt.decide, []
    rig.s.attempt.decide = lambda *args: turns.append(1) or decide(*args)
    for key in rig.evicted():
        rig.release(key)
        rig.settle()
    assert (rig.running("owed"), len(turns)) == (20, 20)


def test_a_search_looks_at_no_more_nodes_in_a_larger_cluster(monkeypatch):
    def nodes_examined(size):
        examined = []
        look = VictimSearch._victims_on
        rig = Teams(nodes=[])
        monkeypatch.setattr(rig, "_checked", lambda: rig.decisions.extend(rig.engine.drain()))
        for number in range(size):
            rig.node(f"n{number}", 2)
            rig.run("hog", 2, node=f"n{number}", name=f"on{number}")
        rig.want("owed", 2, 2)
        with monkeypatch.context() as patch:
            patch.setattr(
                VictimSearch, "_victims_on", lambda *args: examined.append(1) or look(*args)
            )
            assert len(rig.play()) == 4
        return len(examined)

    assert nodes_examined(50) == nodes_examined(500)
