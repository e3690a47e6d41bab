"""Nodes, other schedulers' pods, snapshots and bad input."""

import pytest

from moorage_core.engine import commands as cmd
from moorage_core.model import WaitReason
from tests.core.engine.rig import START, Rig, resource, shape


@pytest.fixture
def rig():
    rig = Rig()
    rig.app("job")
    return rig


def test_another_schedulers_pod_takes_room_even_if_it_is_seen_before_its_node(rig):
    rig.ask("theirs", "", 3, node="a")
    rig.node("a", 4)
    rig.asks("job", 2)
    rig.settle()
    assert rig.running("job") == 1
    assert rig.used() == {"cpu": 1000}


def test_a_pod_outlives_its_node_and_counts_on_the_next_of_that_name(rig):
    rig.node("a", 2, uid="first")
    rig.ask("old", "job", 2)
    rig.settle()
    rig.send(cmd.RemoveNode("first", keep_asks=True))
    assert rig.used() == {}
    rig.node("a", 2, uid="second")
    rig.ask("new", "job", 2)
    rig.settle()
    assert (rig.where("old"), rig.where("new")) == ("a", None)
    rig.send(cmd.BindFailed("old", retry_after=60))
    rig.settle()
    assert rig.where("new") == "a"


def test_a_zero_request_fits_an_overcommitted_node(rig):
    rig.node("a", {"cpu": 1000, "memory": 10})
    rig.ask("theirs", "", 5, node="a")
    rig.ask("p", "job", {"cpu": 0, "memory": 10})
    rig.settle()
    assert rig.where("p") == "a"


def test_amounts_are_exact_at_the_top_of_64_bits(rig):
    most = 2**63 - 1
    rig.node("a", {"x": most})
    rig.node("b", {"x": most})
    for n in range(3):
        rig.ask(f"theirs-{n}", "", {"x": most}, node="b")
    rig.ask("nearly-all", "job", {"x": most - 1})
    rig.ask("two", "job", {"x": 2})
    rig.ask("one", "job", {"x": 1})
    rig.settle()
    assert rig.bindings() == [("nearly-all", "a"), ("one", "a")]


def test_a_terminating_pod_holds_its_room_and_is_kept_apart_in_the_ledger(rig):
    rig.node("a", 1)
    rig.ask("old", "job", node="a")
    rig.ask("old", "job", node="a", terminating=True)
    rig.ask("new", "job")
    rig.settle()
    ledger = rig.s.partition.root.ledger
    assert (ledger.leaving, ledger.used, rig.where("new")) == ({"cpu": 1000}, {"cpu": 1000}, None)


def test_an_ask_sent_again_changes_nothing_or_resizes_it(rig):
    rig.node("a", 4)
    for _ in range(3):
        rig.ask("p", "job", 9)
        rig.settle()
    for _ in range(3):
        rig.ask("p", "job", 4)
        rig.settle()
    assert rig.bindings() == [("p", "a")]
    assert rig.used() == {"cpu": 4000}


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (cmd.AddNode("a", resource(50)), "known already"),
        (cmd.AddNode("b", {"cpu": -1}), "cpu is negative"),
        (cmd.AddNode("b", {"cpu": 1}, partition="nowhere"), "no partition 'nowhere'"),
        (cmd.UpdateNode("a", {"memory": 2**63}), "does not fit in 64 bits"),
        (cmd.UpdateNode("b", {}), "no node 'b'"),
        (cmd.AddApplication("job", "root.q", "ann"), "known already"),
        (cmd.AddApplication("other", "root.missing", "ann"), "root.missing"),
        (cmd.PutAsk("x", "job", shape({"cpu": -5})), "cpu is negative"),
        (cmd.PutAsk("x", "job", shape(1, b"\xff\xff")), "bad constraints"),
        (cmd.PutAsk("x", "ghost", shape(1)), "no application 'ghost'"),
        (cmd.PutAsk("x", "", shape(1)), "needs an application"),
        (cmd.PutAsk("p", "", shape(1), node="a"), "another application"),
    ],
)
def test_bad_input_is_refused_with_its_cause_and_the_rest_goes_on(rig, command, cause):
    rig.node("a", 1)
    rig.ask("p", "job")
    rig.send(command)
    rig.settle()
    [found] = rig.rejections().values()
    assert cause in found
    assert rig.bindings() == [("p", "a")]
    assert rig.s.partition.capacity == {"cpu": 1000}


def test_nothing_is_scheduled_until_the_snapshot_is_complete(rig):
    rig.send(cmd.BeginSnapshot())
    rig.node("a", 1)
    rig.app("job")
    rig.ask("young", "job", created=START - 1)
    rig.settle()
    rig.ask("old", "job", created=START - 2)
    rig.send(cmd.EndSnapshot())
    rig.settle()
    assert rig.bindings() == [("old", "a")]


def test_a_standby_places_nothing_until_it_is_enabled(rig):
    rig.send(cmd.SetScheduling(enabled=False))
    rig.node("a", 1)
    rig.ask("p", "job")
    rig.wait(10)
    assert rig.bindings() == []
    rig.send(cmd.SetScheduling(enabled=True))
    rig.settle()
    assert rig.bindings() == [("p", "a")]


def test_a_waiting_pod_is_told_once_with_the_nodes_counted_by_reason(rig):
    rig.nodes(a=1, b=1)
    rig.node("c", 8, unschedulable=True)
    rig.ask("p", "job", 2)
    rig.settle()
    first = rig.told("p")
    assert first.reason is WaitReason.NO_NODE
    assert first.message == (
        "0/3 nodes are available: 2 Insufficient cpu, 1 node(s) were unschedulable."
    )
    rig.node("d", 1)
    rig.ask("later", "job", 2)
    rig.wait(60)
    assert rig.told("p") is first
    assert rig.told("later").keys == ("later",)


def test_a_pod_hears_when_its_reason_changes():
    rig = Rig([{"name": "q", "resources": {"max": {"vcore": 2}}}])
    rig.nodes(a=1, b=1)
    rig.app("job")
    rig.ask("small", "job", node="a")
    rig.ask("p", "job", 2)
    rig.settle()
    assert rig.told("p").message == "queue root.q is 1 cpu short: it uses 1 of 2, and this needs 2"
    rig.release("small")
    rig.wait(10)
    assert rig.told("p").reason is WaitReason.NO_NODE
