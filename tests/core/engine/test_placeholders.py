"""Gangs of si.v1 placeholders, on the engine alone and in virtual time."""

import random

import pytest

from moorage_core.config import parse_config
from moorage_core.engine import Engine
from moorage_core.engine import commands as cmd
from moorage_core.model import ShapeSpec
from moorage_core.model.decisions import ApplicationChanged, Bound, Rejected, Released
from tests.core.server.clients import queue_file

TIMEOUT = 60


class World:
    def __init__(self, *queues, **nodes):
        self.engine = Engine(parse_config(queue_file(*queues)))
        self.now = 1000.0
        self.running, self.released, self.rejected, self.states = {}, {}, {}, []
        self.do(cmd.BeginSnapshot(yunikorn=True), cmd.EndSnapshot())
        self.do(*(cmd.AddNode(name, {"cpu": cpu}) for name, cpu in nodes.items()))

    @property
    def partition(self):
        return self.engine.partitions["default"].partition

    def do(self, *commands):
        for command in commands:
            self.engine.apply(command, self.now)
            self.engine.check_invariants()
        while self.engine.run(self.now, 1):
            self.engine.check_invariants()
        for decision in self.engine.drain():
            match decision:
                case Bound():
                    self.running[decision.key] = decision.binding.node.name
                case Released():
                    self.running.pop(decision.key, None)
                    self.released[decision.key] = decision.cause.name
                case Rejected():
                    self.rejected[decision.id] = decision.cause
                case ApplicationChanged(application="g") if decision.state.name != "NEW":
                    self.states.append(decision.state.value)

    def gang(self, cpu, soft=False, queue="root.q", timeout=TIMEOUT):
        spec = cmd.PlaceholderSpec((("cpu", cpu),), timeout, soft)
        self.do(cmd.AddApplication("g", queue, "ann", expires=True, placeholders=spec))

    def ask(self, keys, cpu=1, app="g", group="w", **fields):
        """A key that starts with `ph` is a placeholder."""
        shape = ShapeSpec((("cpu", cpu),))
        self.do(
            *(
                cmd.PutAsk(key, app, shape, pod_set=group, placeholder=key[:2] == "ph", **fields)
                for key in keys.split()
            )
        )

    def release(self, keys):
        self.do(*(cmd.ReleaseAsk(key) for key in keys.split()))

    def wait(self, seconds):
        self.now += seconds
        self.do()


def test_a_real_pod_gets_its_placeholders_room_once_the_release_is_confirmed():
    world = World(n1=1, n2=1)
    world.gang(2)
    world.ask("ph1 ph2")
    home = world.running["ph1"]
    world.do(cmd.AddApplication("rival", "root.q", "bo"))
    world.ask("urgent", app="rival", group="", priority=9)
    world.ask("real")
    assert (world.released, set(world.running)) == ({"ph1": "PLACEHOLDER_REPLACED"}, {"ph2"})
    world.release("ph1")
    assert world.running["real"] == home and "urgent" not in world.running
    assert world.states == ["Accepted", "Running"]


def test_real_pods_that_come_first_wait_for_their_placeholders():
    world = World()
    world.gang(1)
    world.ask("real extra ph1")
    world.do(cmd.AddNode("n1", {"cpu": 9}))
    assert (world.released, set(world.running)) == ({"ph1": "PLACEHOLDER_REPLACED"}, {"extra"})
    world.release("ph1")
    assert set(world.running) == {"real", "extra"}


def test_a_placeholder_that_is_too_small_is_given_up():
    world = World(n1=2)
    world.gang(2)
    world.ask("ph1 ph2")
    world.ask("large", cpu=2)
    assert world.released == {"ph1": "TIMEOUT", "ph2": "TIMEOUT"}
    world.release("ph1 ph2")
    assert world.running == {"large": "n1"}


def test_a_pod_whose_placeholder_loses_its_node_is_placed_elsewhere():
    world = World(n1=1)
    world.gang(1)
    world.ask("ph1")
    world.ask("real")
    world.do(cmd.AddNode("n2", {"cpu": 1}), cmd.RemoveNode("n1"))
    assert world.running == {"real": "n2"}


def test_a_hard_gang_fails_once_its_placeholders_have_gone():
    world = World(n1=2)
    world.gang(3)
    world.ask("ph1 ph2 ph3")
    world.wait(TIMEOUT - 1)
    assert world.released == {}
    world.wait(1)
    assert world.released == dict.fromkeys(["ph1", "ph2", "ph3"], "TIMEOUT")
    world.release("ph1")
    assert world.states == ["Accepted", "Failing"]
    world.release("ph2")
    assert world.states == ["Accepted", "Failing", "Failed"]
    assert not world.partition.applications


@pytest.mark.parametrize("soft", [False, True])
def test_a_gang_times_out_while_an_ordinary_ask_is_pending(soft):
    world = World(n1=2)
    world.gang(3, soft)
    world.ask("ph1 ph2 ph3")
    world.ask("ordinary", group="")
    world.wait(TIMEOUT)
    world.release("ph1 ph2")
    if soft:
        assert world.running == {"ordinary": "n1"}
        assert world.states == ["Accepted", "Resuming", "Accepted", "Running"]
    else:
        assert (world.running, world.released["ordinary"]) == ({}, "TIMEOUT")
        assert world.states[-1] == "Failed"


def test_the_timeout_starts_with_the_first_placement():
    world = World()
    world.gang(2)
    world.ask("ph1 ph2")
    world.wait(10 * TIMEOUT)
    world.do(cmd.AddNode("n1", {"cpu": 1}))
    assert (world.released, world.states) == ({}, ["Accepted"])


def test_a_gang_that_started_loses_only_its_unused_placeholders():
    world = World(n1=2)
    world.gang(2)
    world.ask("ph1 ph2")
    world.ask("real")
    world.release("ph1")
    world.wait(TIMEOUT)
    world.release("ph2")
    assert (world.released["ph2"], world.running) == ("TIMEOUT", {"real": "n1"})
    assert world.states == ["Accepted", "Running"]


def test_an_application_that_has_finished_gives_up_its_placeholders():
    world = World(n1=2)
    world.gang(2, timeout=0)
    world.ask("ph1 ph2")
    world.ask("real")
    world.release("ph1")
    world.release("real")
    world.wait(30)
    assert (world.released["ph2"], world.states[-1]) == ("TIMEOUT", "Completing")
    world.release("ph2")
    assert world.states[-1] == "Completed"


def test_placeholders_work_without_a_declared_total():
    world = World(n1=1)
    world.do(cmd.AddApplication("g", "root.q", "ann"))
    world.ask("ph1")
    world.ask("real")
    world.release("ph1")
    assert (world.released, world.running) == ({"ph1": "PLACEHOLDER_REPLACED"}, {"real": "n1"})


@pytest.mark.parametrize(
    ("queue", "cause"),
    [
        ({"properties": {"application.sort.policy": "fair"}}, "need a fifo queue"),
        ({"resources": {"max": {"cpu": "4m"}}}, "needs 5m cpu, and queue root.q allows 4m"),
    ],
)
def test_a_gang_that_could_never_be_whole_is_refused(queue, cause):
    world = World({"name": "q", **queue})
    world.gang(5)
    assert cause in world.rejected["g"]


def test_in_a_paused_queue_a_gang_carries_on_once_a_member_is_reported_running():
    world = World({"name": "q", "properties": {"moorage.io/paused": "true"}}, n1=3)
    world.gang(3)
    world.ask("ph1 ph2")
    assert not world.running
    world.ask("ph3", node="n1")
    assert world.running == {"ph1": "n1", "ph2": "n1"}


@pytest.mark.parametrize("seed", range(60))
def test_after_any_history_and_a_calm_phase_no_real_pod_is_left_waiting(seed):
    chance, world = random.Random(seed), World(n0=3)
    for step in range(40):
        keys, nodes = list(world.partition.asks), list(world.partition.nodes)
        if "g" not in world.partition.applications:
            world.gang(chance.randint(1, 5), soft=chance.random() < 0.7)
        match chance.randrange(9):
            case 0 | 1 | 2:
                kind, group = chance.choice([("ph", "w"), ("ph", "x"), ("r", "w"), ("r", "")])
                node = chance.choice(nodes) if nodes and chance.random() < 0.2 else ""
                world.ask(f"{kind}{step}", chance.randint(1, 2), group=group, node=node)
            case 3 if keys:
                key = chance.choice(keys)
                world.ask(key, chance.randint(1, 2), group=world.partition.asks[key].pod_set)
            case 4 if keys:
                world.release(chance.choice([*keys, *world.released]))
            case 5:
                world.wait(chance.choice([1, TIMEOUT]))
            case 6:
                world.do(cmd.AddNode(f"n{step + 1}", {"cpu": 2}))
            case 7 if nodes:
                world.do(cmd.RemoveNode(chance.choice(nodes)))
            case 8 if chance.random() < 0.2:
                world.do(chance.choice([cmd.ReleaseAsk("", "g"), cmd.RemoveApplication("g")]))
    world.do(cmd.AddNode("vast", {"cpu": 1000}))
    for _ in range(3):
        world.release(" ".join(world.released))
    assert [ask for ask in world.partition.asks.values() if ask.binding is None] == []
