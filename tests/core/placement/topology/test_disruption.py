"""Preemption, reservations, lost nodes and restarts under a topology."""

import pytest

from moorage_core.engine import commands as cmd
from moorage_core.jobs.job import EMPTYING_SECONDS
from moorage_core.model.decisions import Evict, EvictionCause
from tests.core.actions.admission.owner import LOWER
from tests.core.engine.rig import shape
from tests.core.placement.topology.racks import HOST, Racks, add_node

PREEMPTING = {"within_cluster_queue": LOWER}


def started(c, count, **asked):
    c.job("j", count, **asked)
    c.members("j", range(count))
    return c


def test_preemption_clears_the_one_rack_that_costs_least():
    c = Racks(queue=PREEMPTING, xa=[8, 3], xb=[3, 1], xc=[1, 1, 1])
    c.job("large", 1, cpu=8, required="rack")
    c.send(cmd.UpdateNode("xc1", unschedulable=True))
    c.send(cmd.UpdateNode("xc2", unschedulable=True))
    c.send(cmd.UpdateNode("xc3", unschedulable=True))
    c.job("small", 1, required=HOST)
    assert c.by_rank("small") == ["xb2"]
    c.job("urgent", 4, required="rack", priority=10)
    assert c.preempted() == ["small"]
    c.give_up("small")
    c.settle()
    assert c.spread("urgent") == {"xb": 4}


def test_nobody_is_preempted_if_no_rack_would_hold_the_job():
    c = Racks(queue=PREEMPTING, xa=[3], xb=[3])
    c.job("low", 6, preferred="rack")
    c.job("urgent", 4, required="rack", priority=10)
    assert (c.preempted(), c.reason("urgent")) == ([], "TOPOLOGY")


def test_preemption_keeps_slices_whole():
    c = Racks(queue=PREEMPTING, xa=[3, 3, 3])
    for name in "abc":
        c.job(name, 2, required=HOST)
    c.job("urgent", 4, required="rack", slices={HOST: 2}, priority=10)
    for name in c.preempted():
        c.give_up(name)
    c.settle()
    assert (len(c.preempted()), list(c.spread("urgent", HOST).values())) == (2, [2, 2])


def test_a_waiting_job_reserves_the_rack_that_frees_first_and_short_jobs_backfill_it():
    c = Racks(xa=[2, 2], xb=[2, 2])
    c.job("late", 3, required="rack", max_runtime=900)
    c.job("soon", 3, required="rack", max_runtime=100)
    c.job("j", 4, required="rack")
    c.job("long", 1, max_runtime=500)
    c.job("too-long", 1, max_runtime=500)
    c.job("short", 1, max_runtime=50)
    assert [c.spread(each) for each in ("long", "too-long", "short")] == [{"xa": 1}, {}, {"xb": 1}]
    c.delete("soon")
    c.delete("short")
    c.settle()
    assert c.spread("j") == {"xb": 4}


def test_lost_nodes_are_replaced_in_the_rack_and_only_their_ranks_move():
    c = started(Racks(xa=[1] * 6, xb=[1, 1, 1], ya=[9]), 4, required="rack")
    c.lose("xa1", "xa4")
    assert c.assigned("j") == ["xa5", "xa2", "xa3", "xa6"]
    c.members("j", [3, 0], suffix="-again")
    assert (c.where("j-0-again"), c.where("j-3-again"), c.preempted()) == ("xa5", "xa6", [])


def test_a_broken_slice_is_repaired_where_it_is_and_a_lost_one_moves_whole():
    c = started(Racks(xa=[1, 1, 1], xb=[2], xc=[1], xd=[2, 2]), 4, slices={"rack": 2})
    assert c.assigned("j") == ["xa1", "xa2", "xb1", "xb1"]
    c.lose("xa2", "xb1")
    assert c.assigned("j") == ["xa1", "xa3", "xd1", "xd1"]


@pytest.mark.parametrize("fault", ["not_ready", "unschedulable"])
@pytest.mark.parametrize("follows", [True, False])
def test_a_slice_whose_pods_leave_a_failed_node_one_by_one_is_given_time(fault, follows):
    c = started(Racks(xa=[2, 2, 2]), 4, required="rack", slices={HOST: 2})
    c.send(cmd.UpdateNode("xa1", **{fault: True}))
    c.release("j-0", replace=True)
    c.settle()
    if follows:
        c.release("j-1", replace=True)
        c.settle()
        assert c.assigned("j") == ["xa3", "xa3", "xa2", "xa2"]
    assert not c.preempted()
    c.wait(EMPTYING_SECONDS + 1)
    assert c.preempted() == ([] if follows else ["j"])


def test_a_failed_pod_returns_to_its_place():
    c = started(Racks(xa=[2, 2]), 4, required="rack")
    c.send(add_node("xa0", 1))
    c.release("j-2", replace=True)
    c.members("j", [2], suffix="-again")
    assert (c.where("j-2-again"), c.heard("reassigned")) == ("xa2", [])


def test_a_repair_preempts_for_the_only_spare():
    c = started(Racks(queue=PREEMPTING, xa=[2, 2, 1], ya=[9]), 4, required="rack", priority=10)
    c.job("low", 1)
    c.release("j-3")
    c.lose("xa2")
    assert c.preempted() == ["low"]
    c.give_up("low")
    c.settle()
    assert c.by_rank("j") == ["xa1", "xa1", "xa3"]


def test_with_no_spare_the_job_restarts_in_another_rack():
    c = started(Racks(xa=[1, 1], xb=[3]), 2, required="rack")
    c.send(cmd.UpdateNode("xa2", not_ready=True))
    c.members("j", [1], terminating=True, node="xa2")
    assert c.evicted_for("j") == ["PREEMPTION_CAUSE_NODE_FAILURES"]
    c.release("j-0", "j-1")
    c.give_up("j")
    c.settle()
    assert c.assigned("j") == ["xb1", "xb1"]


def test_a_replacement_that_only_waits_for_its_predecessor_restarts_nothing():
    c = started(Racks(xa=[1, 1], xb=[3]), 2, required="rack")
    c.members("j", [1], terminating=True, node="xa2")
    c.members("j", [1], suffix="-again")
    assert (c.where("j-1-again"), c.preempted()) == (None, [])
    c.release("j-1", replace=True)
    c.settle()
    assert c.where("j-1-again") == "xa2"


def test_a_gang_restarts_only_once_a_replacement_shows_that_its_pods_are_made_again():
    c = Racks(xa=[1, 1], xb=[3])
    c.gang("g", 2, required="rack")
    c.lose("xa2")
    assert c.evicted() == []
    c.members("g", [1], suffix="-again")
    assert [(each.key, each.cause) for each in c.of(Evict)] == [
        ("g-0", EvictionCause.NODE_FAILURES)
    ]
    c.release("g-0", replace=True)
    c.members("g", [0], suffix="-again")
    assert c.spread("g") == {"xb": 2}


def test_a_hold_leaves_a_node_that_is_no_longer_ready_or_in_its_rack():
    c = Racks(xa=[1, 1, 1, 1])
    c.job("j", 3, required="rack")
    c.send(cmd.UpdateNode("xa1", not_ready=True))
    c.settle()
    assert c.assigned("j") == ["xa4", "xa2", "xa3"]
    c.send(add_node("xa5", 1))
    c.send(cmd.UpdateNode("xa2", labels={"block": "x", "rack": "b", HOST: "xa2"}))
    c.settle()
    assert c.assigned("j") == ["xa4", "xa5", "xa3"]


def test_a_restart_adopts_the_stored_assignment():
    c = Racks(xa=[2, 2, 2])
    c.job("j", 4, required="rack")
    stored, size = c.assigned("j"), shape({"cpu": 1000, "pods": 1})
    nodes = [add_node(name, cpu) for name, cpu in {"wa1": 4, "xa0": 1, **c.sizes}.items()]
    c.restart(*nodes, cmd.PutAsk("no-index", "j", size, node="xa2", pod_set="main"))
    c.settle()
    assert (c.by_rank("j"), c.heard("reassigned")) == (stored, [])


def test_an_assignment_that_was_not_stored_is_sent_again():
    c = started(Racks(xa=[1, 1, 1]), 2, required="rack")
    old = c.stored["j"].admission
    c.lose("xa1")
    c.edit("j", admission=old)
    c.settle()
    assert (len(c.heard("reassigned")), c.assigned("j")) == (2, ["xa3", "xa2"])


def test_inside_the_rack_the_cheapest_nodes_are_cleared_wherever_they_are():
    c = Racks(queue=PREEMPTING, xa=[4] * 20)
    for number in range(20):
        c.job(f"low{number}", 1, cpu=4 if number < 12 else 3)
    c.job("urgent", 8, cpu=4, required="rack", priority=10)
    assert set(c.preempted()) == {f"low{number}" for number in range(12, 20)}


def test_the_spare_is_held_as_soon_as_a_node_is_deleted_and_given_up_if_it_returns():
    c = started(Racks(xa=[1, 1, 1]), 2, required="rack")
    c.send(cmd.RemoveNode("xa2", keep_asks=True))
    c.job("rival", 1)
    assert (c.assigned("j"), c.by_rank("rival")) == (["xa1", "xa3"], [])
    c.send(add_node("xa2", 1))
    c.settle()
    assert (c.assigned("j"), c.by_rank("rival")) == (["xa1", "xa2"], ["xa3"])
