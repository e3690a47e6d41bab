"""Each command that can fall between `try_node` and `allocate`."""

import pytest

from moorage_core.engine import commands as cmd
from moorage_core.model import AskState
from moorage_core.model.decisions import Released
from moorage_core.query.census import usage_until
from tests.core.engine.rig import START, Rig
from tests.core.query.reading import finish

LIMITED = [{"name": "q", "limits": [{"users": ["ann"], "maxresources": {"vcore": 100}}]}]


@pytest.fixture
def rig():
    """Ask p has been charged to node a, and is not published yet."""
    rig = Rig(LIMITED)
    rig.node("a", 4, kind="large")
    rig.node("b", 4, kind="small")
    rig.app("job")
    rig.ask("p", "job", 3)
    rig.step()
    rig.ask_p = rig.s.partition.asks["p"]
    rig.job = rig.s.partition.applications["job"]
    rig.user = rig.job.account.user
    assert rig.ask_p.state is AskState.PLACED
    assert rig.bindings() == []
    rig.now += 10
    return rig


def assert_totals(rig, **cores_on):
    for node in rig.s.partition.nodes.values():
        assert node.capacity["cpu"] - node.free["cpu"] == 1000 * cores_on.get(node.name, 0)
    total = 1000 * sum(cores_on.values())
    for charged in (rig.used(), rig.used("root.q"), rig.user.used):
        assert charged.get("cpu", 0) == total


def usage(rig):
    return finish(usage_until(rig.now, rig.job.usage, rig.job.asks.values())).by_type


def test_try_node_sets_node_time_and_instance_type_as_one_value(rig):
    binding = rig.ask_p.binding
    assert (binding.node.name, binding.bind_time, binding.instance_type) == ("a", START, "large")
    with pytest.raises(AttributeError):
        binding.bind_time = 0


@pytest.mark.parametrize("removal", [cmd.ReleaseAsk("p"), cmd.RemoveApplication("job")])
def test_a_removal_before_allocate_leaves_nothing_behind(rig, removal):
    rig.send(removal)
    rig.wait(60)
    assert_totals(rig)
    assert rig.ask_p.binding is None
    assert rig.bindings() == []
    assert usage(rig) == rig.s.cluster.meter.between(0, rig.now) == {}


def test_a_deactivation_before_allocate_unwinds_the_placement(rig):
    rig.send(cmd.UpdateApplication("job", active=False))
    rig.settle()
    assert_totals(rig)
    assert rig.bindings() == []
    rig.send(cmd.UpdateApplication("job", active=True))
    rig.settle()
    assert rig.bindings() == [("p", "a")]


@pytest.mark.parametrize("keep_asks", [False, True])
def test_a_node_removal_that_sees_the_placement_sends_the_ask_elsewhere(rig, keep_asks):
    rig.send(cmd.RemoveNode("a", keep_asks))
    assert rig.ask_p.binding is None
    assert_totals(rig)
    rig.wait(5)
    assert rig.bindings() == [("p", "b")]
    assert_totals(rig, b=3)
    assert usage(rig) == {"small": {"cpu": 3000 * 5}}
    assert rig.of(Released) == []


def test_a_node_removal_that_has_passed_already_refuses_the_placement(rig):
    rig.release("p")
    rig.ask("late", "job", 3)
    late = rig.s.partition.asks["late"]
    chosen = rig.s.partition.nodes["a"]
    rig.send(cmd.RemoveNode(chosen.uid))
    assert not rig.s.allocate.try_node(late, chosen)
    assert late.binding is None
    assert_totals(rig)
    rig.settle()
    assert rig.bindings() == [("late", "b")]


def test_a_node_that_is_cordoned_before_allocate_gets_no_binding(rig):
    rig.send(cmd.UpdateNode("a", unschedulable=True))
    rig.settle()
    assert rig.bindings() == [("p", "b")]


def test_try_node_refuses_an_ask_that_no_longer_waits(rig):
    assert not rig.s.allocate.try_node(rig.ask_p, rig.s.partition.nodes["b"])
    assert_totals(rig, a=3)


def test_try_node_never_overfills_a_node(rig):
    rig.ask("second", "job", 3)
    second = rig.s.partition.asks["second"]
    assert not rig.s.allocate.try_node(second, rig.s.partition.nodes["a"])
    assert_totals(rig, a=3)


@pytest.fixture(params=["placed", "reserved"])
def stale(request, rig):
    """The engine has put p down for node a: by `try_node`, or by a reservation as it starved."""
    if request.param == "reserved":
        rig.release("p")
        rig.ask("filler-a", "job", 2, node="a")
        rig.ask("filler-b", "job", 3, node="b")
        rig.ask("p", "job", 3)
        rig.wait(3)
        rig.ask_p = rig.s.partition.asks["p"]
        assert [node.name for node in rig.s.timeline.of[rig.ask_p].amounts] == ["a"]
        for key in ("filler-a", "filler-b"):
            rig.send(cmd.BindFailed(key))
            rig.release(key)
    return rig


@pytest.mark.parametrize(("runs_on", "other", "kind"), [("b", "a", "small"), ("a", "b", "large")])
def test_a_pod_reported_running_survives_the_removal_of_another_node(stale, runs_on, other, kind):
    stale.ask("p", "job", 3, node=runs_on)
    stale.send(cmd.RemoveNode(other))
    stale.wait(20)
    assert stale.where("p") == runs_on
    assert_totals(stale, **{runs_on: 3})
    assert usage(stale) == {kind: {"cpu": 3000 * 20}}
    assert stale.bindings() == []
    assert not stale.s.cluster.nodes.reserved


@pytest.mark.parametrize(
    ("runs_on", "removed"), [("b", "b"), ("b", "ab"), ("b", "ba"), ("a", "a"), ("a", "ab")]
)
def test_a_pod_reported_running_is_unwound_once_when_its_own_node_goes(stale, runs_on, removed):
    stale.ask("p", "job", 3, node=runs_on)
    stale.now += 7
    for name in removed:
        stale.send(cmd.RemoveNode(name))
    stale.wait(20)
    assert [each.key for each in stale.of(Released)] == ["p"]
    assert stale.ask_p.binding is None
    assert_totals(stale)
    assert list(usage(stale).values()) == [{"cpu": 3000 * 7}]
    assert stale.bindings() == []


def test_a_failed_bind_counts_no_usage_and_backs_off(rig):
    rig.settle()
    rig.now += 5
    rig.send(cmd.BindFailed("p", retry_after=30))
    rig.wait(29)
    assert_totals(rig)
    assert usage(rig) == {}
    rig.wait(1)
    assert len(rig.bindings()) == 2


def test_usage_follows_a_resize_and_outlives_the_application(rig):
    rig.settle()
    rig.ask("p", "job", 1)
    rig.wait(100)
    rig.send(cmd.RemoveApplication("job"))
    rig.wait(50)
    finished = rig.s.partition.finished["job"]
    assert finish(usage_until(rig.now, finished.usage, finished.asks.values())).by_type == {
        "large": {"cpu": 3000 * 10 + 1000 * 100}
    }


def test_usage_is_counted_once_across_a_new_snapshot(rig):
    rig.settle()
    rig.send(cmd.BeginSnapshot())
    rig.node("a", 4, kind="large")
    rig.app("job")
    rig.ask("p", "job", 3, node="a", bind_time=START)
    rig.send(cmd.EndSnapshot())
    rig.wait(5)
    job = rig.s.partition.applications["job"]
    assert finish(usage_until(rig.now, job.usage, job.asks.values())).by_type == {
        "large": {"cpu": 3000 * 15}
    }
