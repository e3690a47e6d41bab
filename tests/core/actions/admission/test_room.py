import pytest

from moorage_api.v1 import constraints_pb2 as fit
from moorage_core.engine import commands as cmd
from moorage_core.model import Labels, WaitReason
from tests.core.actions.admission.owner import pod_set
from tests.core.engine.rig import shape


def machines(rig, **sizes):
    for name, cpu in sizes.items():
        rig.machine(name, cpu, labels={"host": name})


def test_quota_freed_in_another_flavor_admits_what_lacks_room_in_its_first(bare):
    for name, cores in (("east", 1), ("west", 4)):
        bare.machine(name, cores, labels={"zone": name})
        bare.flavor(name, node_labels={"zone": name})
    bare.queue("q", {"east": 9, "west": 2}, best_effort=True)
    bare.start("first", 2)
    bare.start("second", 2)
    assert bare.reason("second") == "ROOM"
    bare.delete("first")
    bare.settle()
    assert bare.flavor_of("second") == ["west"]


def test_what_lacked_only_quota_reserves_once_it_lacks_room_too(bare):
    bare.machine("n", 8)
    for name in "qr":
        bare.queue(name, 4)
    for name, cores in (("a", 2), ("b", 2), ("large", 4)):
        bare.start(name, cores, max_runtime=100)
    bare.start("other", 4, queue="r", max_runtime=500)
    assert not bare.s.timeline.of
    bare.delete("a")
    bare.settle()
    assert [each.id for each in bare.s.timeline.of] == ["large"]


def test_quota_without_room_on_fragmented_nodes_waits_and_says_why(bare):
    machines(bare, a=3, b=3)
    bare.queue("q", 9)
    bare.start("w", 2, count=3)
    assert (bare.reason("w"), bare.charged(), bare.held("w")) == ("ROOM", 0, [])
    assert (
        "all 3 pods of pod set main (those that suit it have too little free cpu)"
        in bare.why("w").message
    )
    machines(bare, c=2)
    bare.settle()
    assert bare.held("w") == ["a", "b", "c"]


def test_a_flavor_with_quota_but_no_room_gives_way_to_the_next(bare):
    for name, cpu in ("small", 1), ("large", 4):
        bare.machine(name, cpu, labels={"pool": name})
        bare.flavor(name, node_labels={"pool": name})
    bare.queue("q", {"small": 9, "large": 9})
    bare.start("w", sets=[pod_set("lead", 1, 1), pod_set("crew", 2, 2)])
    assert bare.flavor_of("w") == ["small", "large"]
    assert bare.held("w") == ["large", "large", "small"]


def test_partial_admission_takes_as_many_pods_as_there_is_room_for(bare):
    machines(bare, a=3, b=2)
    bare.queue("q", 99)
    bare.start("w", sets=[pod_set(count=20, min_count=2)])
    assert [each.count for each in bare.stored["w"].admission.pod_sets] == [5]


def test_held_room_is_kept_from_other_pods_and_the_members_are_charged_once(bare):
    machines(bare, a=4)
    bare.queue("q", 4)
    bare.start("w", count=4)
    bare.app("plain")
    bare.ask("intruder", "plain")
    bare.pods("w", 3)
    bare.settle()
    assert (bare.where("intruder"), bare.running("w")) == (None, 3)
    assert (bare.used(), bare.held("w")) == ({"cpu@default": 4000}, ["a"])


def test_a_hold_that_expires_frees_the_room_and_changes_no_admission(bare):
    bare.configure(hold_timeout=60)
    machines(bare, a=2)
    bare.queue("q", 2)
    bare.start("w", count=2)
    bare.app("plain")
    bare.ask("later", "plain")
    bare.wait(61)
    assert (bare.where("later"), bare.admitted(), bare.charged()) == ("a", {"w"}, 2)
    assert len(bare.heard("admitted")) + len(bare.heard("waiting")) == 1

    pods = bare.pods("w", 2)
    bare.settle()
    assert (bare.running("w"), bare.told(pods[0]).reason) == (0, WaitReason.NO_NODE)
    bare.release("later")
    bare.settle()
    assert bare.running("w") == 2


def test_admitting_on_quota_alone_holds_nothing_and_members_with_no_node_say_so(bare):
    machines(bare, a=1)
    bare.queue("q", 4, quota_only=True)
    bare.start("w", count=2)
    assert (bare.admitted(), bare.held("w")) == ({"w"}, [])
    pods = bare.pods("w", 2)
    bare.settle()
    assert (bare.where(pods[0]), bare.told(pods[1]).reason) == ("a", WaitReason.NO_NODE)


@pytest.mark.parametrize("role", ["executor", "unlisted"])
def test_extra_pods_are_charged_to_the_same_queue_and_stop_at_its_quota(rig, role):
    rig.queue("q", 4)
    rig.start("spark", sets=[pod_set("executor", 2)])
    rig.start("other")
    rig.pods("spark", 2, pod_set="executor")
    extra = rig.pods("spark", 2, pod_set=role, name="extra")
    rig.settle()
    assert (rig.running("spark"), rig.charged()) == (3, 4)
    assert rig.told(extra[1]).reason is WaitReason.QUOTA
    rig.delete("other")
    rig.settle()
    assert (rig.running("spark"), rig.charged()) == (4, 4)
    rig.release(*extra)
    assert rig.charged() == 2


def test_a_replacement_costs_no_more_while_the_pod_that_it_replaces_terminates(rig):
    rig.queue("q", 1)
    rig.start("w")
    rig.pods("w", 1, node="ample", terminating=True)
    rig.pods("w", 1, name="replacement")
    rig.settle()
    assert (rig.running("w"), rig.charged()) == (2, 1)


@pytest.mark.parametrize(("quota", "node", "running"), [(4, 4, 2), (3, 4, 0), (4, 3, 0)])
def test_members_that_are_larger_than_their_template_start_whole_and_are_charged(
    bare, quota, node, running
):
    machines(bare, a=node)
    bare.queue("q", quota)
    bare.start("w", count=2)
    for name in "xy":
        bare.pods("w", 1, 2, name=name)
        bare.settle()
    assert (bare.running("w"), bare.charged()) == (running, 4 if running else 2)


def test_a_member_gets_no_resource_that_its_queue_does_not_cover(bare):
    bare.node("a", {"cpu": 9000, "gpu": 8, "pods": 9})
    bare.queue("q", 4)
    bare.start("w")
    bare.pods("w", 1, {"cpu": 1000, "gpu": 8})
    bare.settle()
    assert (bare.running("w"), "has no quota for gpu" in bare.told("w-0").message) == (0, True)


def test_a_failed_member_leaves_its_room_to_its_replacement(bare):
    machines(bare, a=2)
    bare.queue("q", 2)
    bare.start("w", count=2)
    pods = bare.pods("w", 2)
    bare.app("plain")
    bare.ask("intruder", "plain")
    bare.settle()
    bare.release(pods[0], replace=True)
    bare.settle()
    bare.pods("w", 1, name="replacement")
    bare.settle()
    assert (bare.running("w"), bare.where("intruder")) == (2, None)


def test_the_pods_of_a_removed_workload_keep_their_room_until_they_go(bare):
    machines(bare, a=2)
    bare.queue("q", 2)
    bare.start("old", 2)
    pods = bare.pods("old", 1, 2)
    bare.start("new", 2)
    bare.delete("old")
    bare.settle()
    assert bare.admitted() == set()
    bare.release(*pods)
    bare.settle()
    assert set(bare.s.partition.applications) == bare.admitted() == {"new"}


def test_a_workload_that_needs_a_neighbour_starts_when_one_comes(bare):
    machines(bare, a=4)
    bare.queue("q", 4)
    cache = fit.LabelSelector(requirements=[fit.Requirement(key="cache", operator="Exists")])
    near = fit.PodTerm(topology_key="host", selector=cache, namespaces=["ns"])
    bare.start("w", sets=[pod_set(constraints=fit.Constraints(pod_affinity=[near]))])
    assert bare.reason("w") == "ROOM"
    bare.ask("cache", "", node="a", labels=Labels.of("ns", {"cache": "yes"}))
    bare.settle()
    assert bare.admitted() == {"w"}


def test_a_workload_kept_out_by_its_labels_does_not_block_its_likes(bare):
    machines(bare, a=4)
    bare.queue("q", 4)
    noisy = fit.LabelSelector(requirements=[fit.Requirement(key="noisy", operator="Exists")])
    away = fit.PodTerm(topology_key="host", selector=noisy, namespaces=["ns"])
    rule = fit.Constraints(pod_anti_affinity=[away]).SerializeToString()
    bare.ask("shy", "", constraints=rule, node="a")
    bare.start("loud", sets=[pod_set(labels={"noisy": "yes"})])
    bare.start("quiet")
    assert bare.admitted() == {"quiet"}


@pytest.mark.parametrize("running", [0, 1])
def test_a_restart_rebuilds_admissions_and_holds_before_anything_else_is_placed(bare, running):
    machines(bare, a=3)
    bare.queue("q", 9)
    bare.start("w", count=3)
    bare.start("urgent", priority=9)
    member = cmd.PutAsk("w-0", "w", shape(1), node="a", pod_set="main")
    bare.restart(
        cmd.AddNode("a", {"cpu": 3000, "pods": 9}),
        cmd.AddApplication("plain", "root.q", "ann"),
        cmd.PutAsk("intruder", "plain", shape(1), priority=99),
        *[member] * running,
    )
    bare.settle()
    assert (bare.admitted(), bare.charged()) == ({"w"}, 3)
    assert (len(bare.held("w")), bare.where("intruder")) == (3 - running, None)
    assert len(bare.heard("admitted")) == 1


def test_a_restart_does_not_revive_holds_that_had_expired(rig):
    rig.queue("q", 9)
    rig.start("w")
    rig.wait(901)
    rig.restart(cmd.AddNode("a", {"cpu": 3000, "pods": 9}))
    rig.settle()
    assert (rig.admitted(), rig.held("w")) == ({"w"}, [])


def test_no_member_starts_if_a_node_that_held_room_has_gone(bare):
    machines(bare, a=1, b=1)
    bare.queue("q", 2)
    bare.start("w", count=2)
    bare.send(cmd.RemoveNode("b"))
    bare.pods("w", 2)
    bare.settle()
    assert (bare.running("w"), bare.held("w")) == (0, ["a"])
    machines(bare, c=1)
    bare.settle()
    assert bare.running("w") == 2


def test_a_member_that_is_in_line_when_the_holds_expire_brings_them_back(rig):
    rig.queue("q", 2)
    rig.start("w", count=2)
    rig.pods("w", 1)
    rig.now += 1000
    rig.settle()
    assert (rig.running("w"), rig.held("w")) == (1, ["ample"])


def test_a_member_that_fits_nowhere_does_not_keep_the_holds_alive(bare):
    machines(bare, a=2)
    bare.queue("q", 2)
    bare.start("w", count=2)
    bare.pods("w", 1, 9)
    bare.wait(901)
    assert (bare.held("w"), bare.engine.next_deadline()) == ([], None)
