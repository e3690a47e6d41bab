from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.engine import commands as cmd
from tests.core.actions.admission.owner import ANY, LOWER, Owner
from tests.core.engine.rig import queue_file


def full_queue(rig, **fields):
    rig.queue("q", 4, within_cluster_queue=LOWER, **fields)
    rig.start("low", 2, priority=1)
    rig.start("middle", 2, priority=5)


def test_what_waited_to_borrow_reclaims_once_its_own_queue_has_emptied(rig):
    rig.queue("q", 4, cohort="all", reclaim_within_cohort=ANY)
    rig.queue("r", 0, cohort="all")
    for name, cores, queue in (("own", 2, "q"), ("borrower", 2, "r"), ("large", 4, "q")):
        rig.start(name, cores, queue=queue)
    assert not rig.preempted()
    rig.delete("own")
    rig.settle()
    assert rig.preempted() == ["borrower"]


def test_a_pod_that_turns_up_after_its_workloads_eviction_is_awaited_too(bare):
    bare.machine("n", 2)
    bare.queue("q", 9)
    bare.start("old", 2)
    bare.edit("old", evicted=True, evicted_time=bare.now)
    bare.pods("old", 1, 2, node="n")
    bare.app("daemon")
    bare.ask("new", "daemon", 2, required_node="n", may_preempt=True)
    assert not all(bare.step() for _ in range(50))
    bare.release("old-0")
    bare.settle()
    assert bare.where("new") == "n"


def test_a_victim_keeps_its_quota_until_its_owner_releases_it(rig):
    full_queue(rig)
    rig.start("high", 2, priority=9)
    rig.wait(60)
    assert (rig.preempted(), rig.reason("high")) == (["low"], "PREEMPTION")
    assert (rig.admitted(), rig.charged()) == ({"low", "middle"}, 4)
    rig.give_up("low")
    rig.settle()
    assert (rig.admitted(), rig.reason("low")) == ({"middle", "high"}, "QUOTA")
    rig.delete("high")
    rig.settle()
    assert (rig.admitted(), rig.preempted()) == ({"low", "middle"}, ["low"])


def test_quota_freed_by_the_first_victim_is_kept_for_the_preemptor(rig):
    rig.queue("q", 4, cohort="all", reclaim_within_cohort=ANY)
    rig.queue("guest", 0, cohort="all")
    for name in "first", "second":
        rig.start(name, 2, queue="guest", priority=99)
    rig.start("owner", 4)
    rig.start("behind", 1)
    cause = rig.heard("preempted")[0].preempted.cause
    assert cause == pb.PREEMPTION_CAUSE_IN_COHORT_RECLAMATION
    rig.give_up("first")
    rig.settle()
    assert rig.admitted() == {"second"}
    rig.give_up("second")
    rig.settle()
    assert (rig.admitted(), sorted(rig.preempted())) == ({"owner"}, ["first", "second"])


def test_two_queues_of_a_cohort_preempt_side_by_side_and_share_no_victim(rig):
    rig.queue("guest", 0, cohort="all")
    for name in "a", "b":
        rig.queue(name, 2, cohort="all", reclaim_within_cohort=ANY)
        rig.start(f"borrower-{name}", 2, queue="guest")
    for name in "a", "b":
        rig.start(f"owner-{name}", 2, queue=name)
    assert sorted(rig.preempted()) == ["borrower-a", "borrower-b"]


def test_a_higher_newcomer_takes_over_the_victim_that_is_already_going(rig):
    full_queue(rig)
    rig.start("high", 2, priority=8)
    rig.start("higher", 2, priority=9)
    assert rig.preempted() == ["low"]
    rig.give_up("low")
    rig.settle()
    assert (rig.admitted(), rig.preempted()) == ({"higher", "middle"}, ["low", "middle"])


def test_an_ignored_eviction_is_reported_and_the_preemptor_looks_for_other_victims(rig):
    rig.configure(eviction_deadline=100)
    full_queue(rig)
    rig.start("high", 2, priority=9)
    rig.wait(99)
    assert rig.preempted() == ["low"]
    rig.wait(2)
    assert [each.application for each in rig.heard("eviction_overdue")] == ["low"]
    assert (rig.preempted(), rig.charged()) == (["low", "middle"], 4)


def test_a_restart_in_the_middle_of_a_preemption_evicts_nobody_else(rig):
    rig.queue("q", 4, within_cluster_queue=LOWER)
    rig.start("a", 2)
    rig.start("b", 2)
    rig.edit("a", evicted=True, evicted_time=rig.now)
    rig.submit("high", 2, priority=9)
    rig.restart(cmd.AddNode("n", {"cpu": 9000, "pods": 9}))
    rig.settle()
    assert (rig.preempted(), rig.reason("high")) == ([], "PREEMPTION")


def test_with_quota_but_no_room_the_victim_is_one_whose_room_will_do(bare):
    bare.machine("large", 4)
    bare.queue("q", 99, within_cluster_queue=LOWER)
    bare.start("in-the-way", 4, priority=2)
    bare.machine("small", 1)
    bare.start("lowest", 1, priority=1)
    bare.start("high", 4, priority=9)
    assert bare.preempted() == ["in-the-way"]


def test_nobody_is_evicted_for_a_workload_that_would_have_no_room(bare):
    bare.machine("a", 2)
    bare.machine("b", 2)
    full_queue(bare)
    bare.start("high", 3, priority=9)
    assert bare.preempted() == []
    bare.machine("c", 3)
    bare.settle()
    assert sorted(bare.preempted()) == ["low", "middle"]


def test_the_preemptor_waits_for_terminating_pods_and_nothing_else_gets_their_room(bare):
    bare.machine("n", 4)
    bare.queue("q", 4, within_cluster_queue=LOWER)
    bare.start("low", count=2, priority=1)
    pods = bare.pods("low", 2)
    bare.start("middle", 2, priority=5)
    bare.app("plain")
    bare.ask("intruder", "plain", priority=99)
    bare.start("high", 2, priority=9)
    bare.pods("low", 2, node="n", terminating=True)
    bare.give_up("low")
    bare.release(pods[0])
    bare.settle()
    assert (bare.admitted(), bare.where("intruder")) == ({"middle"}, None)
    bare.release(pods[1])
    bare.settle()
    assert (bare.admitted(), bare.preempted()) == ({"middle", "high"}, ["low"])


def test_room_that_is_coming_free_anyway_costs_no_eviction(bare):
    bare.machine("n", 4)
    bare.queue("q", 9, within_cluster_queue=LOWER)
    bare.start("low", 2)
    bare.ask("leaving", "", 2, node="n", terminating=True)
    bare.start("high", 2, priority=9)
    bare.wait(200)
    assert bare.preempted() == []
    bare.wait(200)
    assert bare.preempted() == ["low"], "a pod that never ends must not block for ever"


def test_a_preemptor_that_goes_gives_up_its_claim(bare):
    bare.machine("n", 4)
    bare.queue("q", 4, within_cluster_queue=LOWER)
    bare.start("low", 2)
    bare.start("high", 4, priority=9)
    bare.start("behind", 2)
    assert bare.admitted() == {"low"}
    bare.delete("high")
    bare.settle()
    assert bare.admitted() == {"low", "behind"}


def test_an_evicted_workload_binds_no_more_pods(rig):
    rig.queue("q", 4)
    rig.start("w")
    rig.edit("w", evicted=True)
    rig.pods("w", 2)
    rig.settle()
    assert (rig.running("w"), rig.charged()) == (0, 1)


def test_the_pause_switch_stops_workload_evictions_until_a_reload():
    rig = Owner(preemption={"paused": True})
    rig.machine("n", 9)
    full_queue(rig)
    rig.start("high", 2, priority=9)
    assert rig.preempted() == []
    assert "paused" in rig.why("high").message
    rig.send(cmd.SetConfig(queue_file()))
    rig.settle()
    assert rig.preempted() == ["low"]


def test_a_victim_cannot_borrow_its_way_back_in_on_a_later_flavor(rig):
    rig.flavor("own", node_labels={"pool": "no such node"})
    rig.queue("q", 2, cohort="all", reclaim_within_cohort=ANY)
    rig.queue("guest", {"own": 2, "default": 0}, cohort="all")
    rig.start("borrower", queue="guest", priority=9)
    rig.start("owner", 2)
    rig.give_up("borrower")
    rig.settle()
    assert (rig.admitted(), rig.preempted()) == ({"owner"}, ["borrower"])


def test_a_preemptor_stays_with_the_flavor_that_it_preempted_for(rig):
    rig.flavor("other")
    rig.queue(
        "q", {"default": 2, "other": 2}, within_cluster_queue=LOWER, preempt_before_next_flavor=True
    )
    rig.start("low", 2)
    rig.start("high", 2, priority=9)
    rig.delete("low")
    rig.settle()
    assert (rig.preempted(), rig.flavor_of("high")) == (["low"], ["default"])


def test_a_workload_that_is_owed_anothers_victim_keeps_its_nomination(rig):
    rig.queue("q", 2, cohort="all", reclaim_within_cohort=ANY)
    rig.queue("meek", 2, cohort="all", within_cluster_queue=LOWER)
    rig.queue("guest", 0, cohort="all")
    for name, cores, queue in (("guest", 4, "guest"), ("owner", 2, "q"), ("owed", 2, "meek")):
        rig.start(name, cores, queue=queue)
    assert (rig.preempted(), rig.reason("owed")) == (["guest"], "PREEMPTION")
    rig.give_up("guest")
    rig.settle()
    assert rig.admitted() == {"owner", "owed"}


def test_what_waited_behind_a_preemptor_reclaims_once_that_has_lost_its_node(bare):
    for name in "abcd":
        bare.machine(name, 1)
    bare.queue("q", 4, cohort="all", reclaim_within_cohort=ANY)
    bare.queue("guest", 0, cohort="all")
    for name, pods, queue in (("own", 3, "q"), ("guest", 1, "guest"), ("wide", 4, "q")):
        bare.start(name, 1, pods, queue=queue)
    bare.machine("large", 4)
    bare.submit("urgent", 4, priority=9)
    bare.delete("own")
    bare.settle()
    assert (bare.reason("urgent"), bare.reason("wide")) == ("PREEMPTION", "QUOTA")
    bare.send(cmd.RemoveNode("large"))
    bare.wait(10)
    assert bare.reason("wide") == "PREEMPTION"
