"""Which domain a job gets."""

import pytest

from moorage_api.v1 import topology_pb2 as topology
from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.engine import commands as cmd
from moorage_core.model import GangSpec
from tests.core.actions.admission.owner import message, pod_set
from tests.core.placement.topology.racks import HOST, Racks, add_node, apart, labels_of, request


def test_a_required_rack_is_the_tightest_that_holds_the_job():
    c = Racks(xa=[4, 4], xb=[3, 2], ya=[1, 3], yb=[6])
    c.job("j", 5, required="rack")
    assert c.assigned("j") == c.by_rank("j") == ["xb1"] * 3 + ["xb2"] * 2
    assert list(c.stored["j"].admission.pod_sets[0].topology.levels) == [HOST]


def test_racks_of_one_name_in_two_blocks_are_two_racks_and_the_wait_says_why():
    c = Racks(xa=[3], ya=[2, 1, 1])
    c.send(cmd.UpdateNode("ya2", unschedulable=True))
    c.send(cmd.UpdateNode("ya3", not_ready=True))
    c.send(cmd.RemoveNode("xa1"))
    c.send(add_node("xa1", 1))
    c.job("j", 3, required="rack")
    assert (c.reason("j"), c.charged()) == ("TOPOLOGY", 0)
    assert c.why("j").message == (
        "no rack has room for all 3 pods of pod set main; the best, y/a, holds 2 "
        "(of its 3 node(s): 1 node(s) are not ready, 1 node(s) were unschedulable)"
    )
    c.send(cmd.UpdateNode("ya3", not_ready=False))
    c.settle()
    assert c.spread("j") == {"ya": 3}


@pytest.mark.parametrize("asked", [{"preferred": "rack"}, {"required": "block"}])
def test_a_roomier_block_is_taken_if_it_needs_fewer_racks(asked):
    c = Racks(xa=[2], xb=[2], xc=[2], ya=[4], yb=[4])
    c.job("j", 6, **asked)
    assert c.spread("j") == {"ya": 4, "yb": 2}


def test_the_fewest_blocks_need_not_be_the_roomiest():
    small = {f"{block}{rack}": [1] for block in "wx" for rack in "abcdef"}
    c = Racks(**small, ya=[5], za=[4])
    c.job("j", 9, preferred="rack")
    assert c.spread("j") == {"ya": 5, "za": 4}


def test_a_preference_narrows_a_required_level():
    c = Racks(xa=[2, 2], xb=[5])
    c.job("j", 4, required="block", preferred=HOST)
    assert c.spread("j", HOST) == {"xb1": 4}


def test_with_no_level_the_smallest_gaps_are_filled():
    c = Racks(xa=[2, 5], ya=[1], yb=[3])
    c.job("one-host", 3)
    c.job("gaps", 6)
    assert (c.by_rank("one-host"), c.spread("gaps", HOST)) == (
        ["yb1"] * 3,
        {"xa1": 2, "xa2": 3, "ya1": 1},
    )


def test_slices_stay_whole_and_the_last_may_be_short():
    c = Racks(xa=[2, 2, 2, 2], xb=[3, 4, 2])
    c.job("j", 8, required="rack", slices={HOST: 3})
    assert c.assigned("j") == ["xb1"] * 3 + ["xb2"] * 3 + ["xb3"] * 2


def test_exclusive_slices_share_no_domain_and_need_no_topology():
    c = Racks(xa=[9], xb=[1, 1], xc=[1])
    c.send(message(remove_topology="tree"))
    c.gang("three", 6, slices={"rack": 2}, exclusive=True)
    c.gang("two", 4, slices={"rack": 2}, exclusive=True)
    assert (c.by_rank("three"), c.by_rank("two")) == ([], ["xa1", "xa1", "xb1", "xb2"])


@pytest.mark.parametrize(("key", "expected"), [(HOST, {"xb": 3}), ("rack", {})])
def test_anti_affinity_counts(key, expected):
    c = Racks(xa=[3], xb=[2, 2, 2])
    asked = {"topology": request(required="rack"), "constraints": apart(key)}
    c.start("j", sets=[pod_set(count=3, labels={"job": "j"}, **asked)])
    assert c.spread("j") == expected


def test_a_workload_is_told_of_the_reservation_or_the_rule_that_is_in_its_way():
    c = Racks(xa=[3], xb=[3])
    c.flavor("default")
    c.start("apart", sets=[pod_set(count=3, labels={"job": "j"}, constraints=apart("rack"))])
    assert c.why("apart").message.endswith("together, given their pod anti-affinity by rack")
    c.delete("apart")
    c.start("running", cpu=2, count=2, max_runtime=100)
    c.start("large", cpu=3, count=2)
    c.start("small")
    assert c.why("small").message.endswith("the room that it needs is reserved for another job")


def test_a_leader_joins_its_workers_wherever_it_can_go():
    c = Racks(xa=[2, 2], xb=[1], xc=[3, 3], xd=[9])
    team = request(required="rack", group="team")
    c.start("j", sets=[pod_set("lead", cpu=3, topology=team), pod_set(count=3, topology=team)])
    assert (c.spread("j", pod_set="lead"), c.spread("j")) == ({"xc": 1}, {"xc": 3})


def test_a_group_takes_a_flavor_that_has_quota_for_all_of_it():
    c = Racks(xa=[9])
    c.flavor("large", topology="tree")
    c.queue("q", {"default": 4, "large": 9})
    team = request(required="rack", group="team")
    c.start("j", sets=[pod_set("lead", topology=team), pod_set(count=4, topology=team)])
    assert c.flavor_of("j") == ["large", "large"]


def test_the_first_pod_set_leaves_the_second_the_only_rack_that_suits_it():
    c = Racks(xa=[4], xb=[1, 1, 1, 1, 1])
    rack = request(required="rack")
    c.start("j", sets=[pod_set(count=4, topology=rack), pod_set("big", cpu=3, topology=rack)])
    assert (c.spread("j"), c.spread("j", pod_set="big")) == ({"xb": 4}, {"xa": 1})


def test_each_pod_takes_the_room_of_its_rank_in_any_order():
    c = Racks(xa=[1] * 12)
    c.job("j", 12, required="rack")
    c.members("j", reversed(range(12)))
    assert [c.where(f"j-{rank}") for rank in range(12)] == c.assigned("j")
    assert not c.heard("reassigned")


def test_pods_with_no_index_or_the_same_index_take_any_place():
    c = Racks(xa=[1, 1, 1], xb=[9])
    c.job("j", 3, required="rack")
    c.members("j", [-1, 0])
    c.members("j", [0], suffix="-twin")
    assert (c.running("j"), c.spread("j")) == (3, {"xa": 3})


def test_a_topology_that_ends_at_racks_stores_whole_paths():
    c = Racks(["block", "rack"], xa=[2, 2], xb=[1, 1], ya=[5])
    c.job("j", 6, required="block")
    c.job("hosts", 1, required=HOST)
    assert c.assigned("j") == ["xa"] * 4 + ["xb"] * 2
    assert c.reason("hosts") == "NO_MATCHING_FLAVOR"


def test_a_flavor_with_a_topology_is_kept_for_those_that_ask():
    c = Racks(xa=[9])
    c.flavor("plain")
    c.queue("q", {"default": 4, "plain": 4})
    c.start("no-request")
    c.queue("q", {"plain": 4, "default": 4})
    c.job("asks", 1, required="rack")
    assert (c.flavor_of("no-request"), c.flavor_of("asks")) == (["plain"], ["default"])


def test_work_waits_for_its_topology_to_exist():
    c = Racks(xa=[4])
    c.send(message(remove_topology="tree"))
    c.job("j", 2, required="rack")
    c.gang("g", 2, required="rack")
    assert "Topology, tree, does not exist" in c.why("j").message
    told = c.told("g-0")
    assert (told.reason.name, told.message) == ("UNSUPPORTED", "no Topology has the level rack")
    c.tree()
    c.settle()
    assert (c.spread("j"), c.spread("g")) == ({"xa": 2}, {"xa": 2})


def test_pods_above_a_gangs_minimum_stay_in_its_rack_which_is_chosen_for_them_too():
    c = Racks(xa=[2], xb=[4], xc=[3], ya=[9])
    c.gang("g", 2, pods=4, required="rack")
    c.members("g", [4])
    assert (c.spread("g"), c.where("g-4")) == ({"xb": 4}, None)


def test_small_jobs_stay_out_of_empty_racks():
    c = Racks()
    for name in ("xa1", "xa2", "xb1", "xb2"):
        c.send(cmd.AddNode(name, {"nvidia.com/gpu": 8}, labels=labels_of(name)))
    c.app("small")
    c.ask("first", "small", {"nvidia.com/gpu": 8}, node="xb2")
    c.ask("second", "small", {"nvidia.com/gpu": 1})
    c.settle()
    assert c.where("second") == "xb1"


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        (request(slices={"rack": 0}), "a size of at least 1"),
        (request(slices={"rack": 4, HOST: 3}), "must divide"),
        (request(required="rack", exclusive=True), "only slices can be exclusive"),
    ],
)
def test_a_malformed_request_is_refused_with_its_cause(asked, cause):
    c = Racks(xa=[9])
    c.send(message("j", put_workload=pb.Workload(pod_sets=[pod_set(topology=asked)])))
    c.app("g", gang=GangSpec(min_members=4, topology=asked))
    assert cause in c.rejections()["j"]
    assert cause in c.rejections()["g"]


@pytest.mark.parametrize("levels", [[], ["rack", "rack"], [HOST, "rack"]])
def test_a_malformed_topology_is_refused(levels):
    c = Racks()
    c.send(message(put_topology=topology.Topology(name="bad", levels=levels)))
    assert "Topology bad: " in "".join(c.rejections().values())
