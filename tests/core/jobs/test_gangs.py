"""A gang starts whole or not at all."""

import pytest

from moorage_api.v1 import constraints_pb2 as pb
from moorage_core.engine import commands as cmd
from moorage_core.model import AppState, GangSpec, Labels, PodSet, WaitReason
from moorage_core.model.decisions import ReleaseCause, Released
from moorage_core.quota.policy import Victim
from tests.core.engine.rig import Rig, shape

RING = Labels.of("default", {"app": "ring"})


def term(key):
    ring = pb.Requirement(key="app", operator="In", values=["ring"])
    selector = pb.LabelSelector(requirements=[ring])
    return pb.PodTerm(topology_key=key, selector=selector, namespaces=["default"])


def gang(rig, name, count, size=1, **fields):
    rig.app(name, gang=GangSpec(min_members=count))
    return rig.asks(name, count, size, **fields)


def held(rig):
    return sum(ask.hold for ask in rig.s.partition.asks.values())


def test_no_member_is_bound_before_all_exist_and_have_room():
    rig = Rig()
    rig.node("a", 2)
    rig.app("g", gang=GangSpec(min_members=3))
    rig.asks("g", 2)
    rig.settle()
    assert rig.told("g-0").reason is WaitReason.GANG
    rig.ask("last", "g")
    rig.wait(10)
    assert rig.told("g-0").reason is WaitReason.NO_NODE
    assert rig.bindings() == []
    rig.node("b", 1)
    rig.settle()
    assert rig.running("g") == 3


def test_a_gang_declared_after_its_pods_still_waits_as_one():
    rig = Rig()
    rig.app("g")
    rig.asks("g", 3)
    rig.send(cmd.UpdateApplication("g", gang=GangSpec(min_members=3)))
    rig.node("a", 2)
    rig.settle()
    assert rig.bindings() == []


def test_two_gangs_never_hold_half_each():
    rig = Rig()
    rig.nodes(a=2, b=2)
    rig.app("x", gang=GangSpec(min_members=3))
    rig.app("y", gang=GangSpec(min_members=3))
    for n in range(3):
        rig.ask(f"x{n}", "x")
        rig.ask(f"y{n}", "y")
        rig.settle()
    assert (rig.running("x"), rig.running("y")) == (3, 0)
    rig.send(cmd.RemoveApplication("x"))
    rig.settle()
    assert rig.running("y") == 3


def test_a_gang_needs_quota_for_all_of_it_and_reserves_nothing_without():
    rig = Rig([{"name": "q", "resources": {"max": {"vcore": 2}}}])
    rig.node("a", 2)
    gang(rig, "g", 3)
    rig.wait(10)
    assert rig.told("g-0").reason is WaitReason.QUOTA
    assert not rig.s.timeline.of


def test_a_gang_that_its_own_anti_affinity_defeats_leaves_no_trace_and_rests():
    rig = Rig()
    apart = pb.Constraints(pod_anti_affinity=[term("host")]).SerializeToString()
    for name in "ab":
        rig.node(name, 8, labels={"host": name})
    gang(rig, "g", 3, constraints=apart, labels=RING)
    gang(rig, "h", 3, constraints=apart, labels=RING)
    rig.wait(10)
    assert (rig.bindings(), rig.used()) == ([], {})
    rig.node("c", 8, labels={"host": "c"})
    rig.settle()
    assert sorted(node for _, node in rig.bindings()) == ["a", "b", "c"]


def test_a_gang_that_is_affine_to_itself_finds_the_zone_that_holds_all_of_it():
    rig = Rig()
    together = pb.Constraints(pod_affinity=[term("zone")]).SerializeToString()
    for name, zone in (("a", "east"), ("b", "west"), ("c", "west")):
        rig.node(name, 2, labels={"zone": zone})
    gang(rig, "g", 3, constraints=together, labels=RING)
    rig.settle()
    assert {node for _, node in rig.bindings()} == {"b", "c"}


def test_the_choosiest_members_are_placed_first():
    rig = Rig()
    rig.nodes(large=4, small=1)
    rig.app("g", gang=GangSpec(min_members=2))
    rig.ask("driver", "g", 1)
    rig.ask("worker", "g", 4)
    rig.settle()
    assert (rig.where("driver"), rig.where("worker")) == ("small", "large")


def test_no_command_can_fall_between_two_members():
    rig = Rig()
    rig.nodes(a=100, b=100)
    gang(rig, "g", 150)
    while rig.step():
        assert len(rig.bindings()) == rig.used().get("cpu", 0) // 1000 in (0, 150)
    assert rig.running("g") == 150


@pytest.fixture
def holding():
    """Room is held for three workers that do not exist yet, and a rival wants it."""
    rig = Rig()
    rig.nodes(a=2, b=1)
    rig.app("g", gang=GangSpec((PodSet("worker", 3, shape(1)),), timeout=60))
    rig.app("rival")
    rig.asks("rival", 1)
    rig.wait(5)
    assert (held(rig), rig.bindings()) == (3, [])
    return rig


def test_pods_that_come_late_take_the_room_held_for_them(holding):
    holding.asks("g", 3, pod_set="worker")
    holding.settle()
    assert (holding.running("g"), holding.running("rival"), held(holding)) == (3, 0, 0)


def test_holds_expire(holding):
    holding.wait(55)
    assert (held(holding), holding.running("rival")) == (0, 1)


def test_a_member_whose_bind_fails_keeps_its_room(holding):
    holding.asks("g", 3, pod_set="worker")
    holding.settle()
    holding.send(cmd.BindFailed("g-0", retry_after=10))
    holding.wait(9)
    assert (holding.running("g"), holding.running("rival")) == (2, 0)
    holding.wait(1)
    assert (holding.running("g"), held(holding)) == (3, 0)


def test_a_drained_member_is_placed_again_before_any_rival(holding):
    holding.asks("g", 3, pod_set="worker")
    holding.settle()
    [drained] = [key for key, node in holding.bindings() if node == "b"]
    holding.send(cmd.UpdateNode("b", unschedulable=True))
    holding.release(drained, replace=True)
    holding.node("c", 1)
    holding.settle()
    holding.ask("replacement", "g", pod_set="worker")
    holding.settle()
    assert (holding.where("replacement"), holding.running("rival")) == ("c", 0)


def test_after_a_restart_the_rest_of_a_started_gang_goes_before_anything_else():
    rig = Rig()
    rig.send(cmd.BeginSnapshot())
    rig.node("a", 3)
    rig.app("older")
    rig.asks("older", 2, priority=100)
    rig.app("g", gang=GangSpec((PodSet("w", 3, shape(1)),)))
    rig.ask("bound", "g", pod_set="w", node="a")
    rig.ask("unbound", "g", pod_set="w")
    rig.send(cmd.EndSnapshot())
    rig.settle()
    assert (rig.running("g"), held(rig), rig.running("older")) == (2, 1, 0)


@pytest.mark.parametrize("soft", [False, True])
def test_at_its_timeout_a_hard_gang_fails_and_a_soft_one_goes_pod_by_pod(soft):
    rig = Rig()
    rig.node("a", 2)
    rig.app("g", gang=GangSpec(min_members=3, timeout=30, soft=soft))
    rig.asks("g", 3)
    rig.wait(29)
    assert rig.bindings() == []
    rig.wait(1)
    assert rig.running("g") == (2 if soft else 0)
    assert [each.cause for each in rig.of(Released)] == ([] if soft else [ReleaseCause.TIMEOUT] * 3)
    state = rig.s.partition.applications["g"].state
    assert state is (AppState.RUNNING if soft else AppState.FAILED)


def test_an_inactive_gang_gets_nothing_whatever_changes():
    rig = Rig()
    rig.app("g", gang=GangSpec((PodSet("w", 1, shape(1)),)), active=False)
    rig.ask("p", "g", pod_set="w")
    rig.node("a", 2)
    rig.wait(10)
    rig.send(cmd.SetConfig(rig.engine.config))
    rig.settle()
    assert (rig.used(), rig.told("p").reason) == ({}, WaitReason.INACTIVE)


@pytest.mark.parametrize("suspended", [False, True])
def test_a_gang_whose_holds_went_before_any_pod_ran_must_find_room_for_all_again(suspended):
    rig, gang = Rig(), GangSpec((PodSet("w", 2, shape(1)),))
    rig.nodes(a=2)
    rig.app("g", gang=gang)
    rig.app("other")
    rig.settle()
    if suspended:
        rig.asks("g", 2, pod_set="w")
        rig.send(cmd.UpdateApplication("g", False, gang))
    rig.ask("intruder", "other")
    rig.wait(1000)
    rig.send(cmd.UpdateApplication("g", True, gang))
    rig.asks("g", 2, pod_set="w")
    rig.settle()
    assert (rig.where("intruder"), rig.running("g")) == ("a", 0)
    rig.release("intruder")
    rig.settle()
    assert rig.running("g") == 2


WORKERS = GangSpec((PodSet("w", 4, shape(1)),))


@pytest.mark.parametrize("spec", [WORKERS, GangSpec(min_members=4)])
@pytest.mark.parametrize("blow", ["node lost", "evicted", "suspended"])
def test_a_gang_that_was_stopped_whole_does_not_come_back_by_halves(spec, blow):
    rig = Rig()
    rig.node("a", 4)
    rig.app("g", gang=spec)
    old = rig.asks("g", 4, pod_set="w")
    rig.settle()
    rig.node("b", 2)
    if blow == "evicted":
        app = rig.s.partition.applications["g"]
        victim = Victim(app, tuple(app.asks.values()), whole=True)
        rig.s.evict.evict([victim], "")
    elif blow == "suspended":
        rig.send(cmd.UpdateApplication("g", False, spec))
        rig.release(*old)
        rig.send(cmd.UpdateApplication("g", True, spec))
    rig.send(
        cmd.RemoveNode("a") if blow == "node lost" else cmd.UpdateNode("a", unschedulable=True)
    )
    rig.asks("g", 4, name="new", pod_set="w")
    rig.settle()
    rig.release(*old)
    rig.wait(2000)
    assert rig.running("g") == 0
    rig.node("c", 2)
    rig.settle()
    assert rig.running("g") == 4


def test_pods_that_follow_a_gang_that_has_done_its_work_go_one_by_one():
    rig = Rig()
    rig.node("a", 2)
    first = gang(rig, "g", 2)
    rig.settle()
    rig.ask("last", "g")
    rig.release(*first)
    rig.settle()
    assert rig.where("last") == "a"


def test_a_gang_that_only_its_reservation_can_pack_starts_on_that_plan():
    rig = Rig()
    rig.nodes(a=4, b=4)
    rig.ask("daemon", "", 1, node="a")
    rig.app("g", gang=GangSpec(min_members=3))
    for key, size in (("x", 3), ("y", 2), ("z", 2)):
        rig.ask(key, "g", size)
    rig.settle()
    assert [rig.where(key) for key in "xyz"] == ["a", "b", "b"]


def test_each_gang_has_its_own_timeout_which_spares_an_inactive_one():
    rig, spec = Rig(), GangSpec(min_members=2, timeout=60)
    rig.node("a", 1)
    for name in "xyz":
        rig.app(name, gang=spec)
        rig.asks(name, 2)
    rig.wait(1)
    rig.send(cmd.UpdateApplication("z", False, spec))
    rig.wait(60)
    failed = [app.state is AppState.FAILED for app in rig.s.partition.applications.values()]
    assert failed == [True, True, False]


@pytest.mark.parametrize("policy", ["backfill", "best-effort"])
def test_pods_of_several_applications_all_wake_when_their_neighbour_comes(policy):
    rig = Rig([{"name": "q", "properties": {"moorage.io/policy": policy}}])
    rig.node("a", 8, labels={"host": "a"})
    near = pb.Constraints(pod_affinity=[term("host")]).SerializeToString()
    for name in "xyz":
        rig.app(name)
        rig.ask(name, name, constraints=near, created=1)
        rig.wait(5)
    rig.ask("ring", "", node="a", labels=RING)
    rig.settle()
    assert len(rig.bindings()) == 3


def test_a_gangs_timeout_does_not_run_while_the_cluster_is_quite_full():
    rig = Rig()
    rig.node("a", 1)
    rig.ask("theirs", "", node="a")
    rig.app("g", gang=GangSpec(min_members=2, timeout=60))
    rig.asks("g", 2)
    rig.wait(600)
    assert rig.of(Released) == []
    rig.release("theirs")
    rig.wait(60)
    assert len(rig.of(Released)) == 2
