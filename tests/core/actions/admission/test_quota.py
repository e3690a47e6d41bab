import pytest

from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.engine import commands as cmd
from moorage_core.model import AppState
from tests.core.actions.admission.owner import groups, message, pod_set
from tests.core.engine.rig import queue_file


def test_a_workload_is_charged_whole_and_the_next_waits_until_it_finishes(rig):
    rig.queue("q", 4)
    rig.start("a", sets=[pod_set("lead", 1, 0.5), pod_set("crew", 3, 1)])
    rig.start("b")
    usage = {each.name: each.usage["cpu"] for each in rig.stored["a"].admission.pod_sets}
    assert usage == {"lead": 500, "crew": 3000}
    assert (rig.admitted(), rig.reason("b")) == ({"a"}, "QUOTA")
    assert rig.used("root.cq=q") == {"cpu@default": 3500}
    rig.edit("a", finished=True)
    rig.settle()
    assert (rig.admitted(), rig.charged()) == ({"b"}, 1)
    assert rig.s.partition.applications["a"].state is AppState.COMPLETED


def test_the_order_is_priority_then_age(rig):
    rig.queue("q", 9, held=True)
    for name, cpu, priority in ("old", 1, 0), ("young", 2, 0), ("last", 1, 0), ("urgent", 3, 5):
        rig.start(name, cpu, priority=priority)
    assert rig.reason("old") == "QUEUE_HELD"
    rig.queue("q", 9)
    rig.settle()
    assert [each.application for each in rig.heard("admitted")] == [
        "urgent",
        "old",
        "young",
        "last",
    ]


@pytest.mark.parametrize(("strict", "passes"), [(True, set()), (False, {"small"})])
def test_only_strict_fifo_lets_a_head_block_the_rest(rig, strict, passes):
    rig.queue("q", 4, strict_fifo=strict)
    for name, cpu in ("running", 2), ("head", 3), ("small", 1):
        rig.start(name, cpu)
    assert rig.admitted() == {"running"} | passes
    rig.delete("running")
    rig.settle()
    assert rig.admitted() == {"head", "small"}


def test_a_blocked_head_does_not_hold_up_a_strict_queue(rig):
    rig.queue("q", 4, strict_fifo=True)
    rig.start("head", 9)
    rig.start("next")
    assert (rig.reason("head"), rig.reason("next")) == ("EXCEEDS_MAX_QUOTA", "ORDER")
    rig.edit("head", blocked="its namespace is not selected")
    rig.settle()
    assert rig.admitted() == {"next"}


def test_freed_quota_goes_to_its_owner_before_an_older_and_higher_borrower(rig):
    rig.queue("owner", 4, cohort="all")
    rig.queue("q", 0, cohort="all")
    rig.start("running", 4)
    rig.start("borrower", 4, priority=9)
    rig.start("own", 4, queue="owner")
    rig.delete("running")
    rig.settle()
    assert rig.admitted() == {"own"}


def test_a_strict_head_that_cannot_reclaim_keeps_new_borrowers_out(rig):
    rig.queue("owner", 4, cohort="all", strict_fifo=True)
    rig.queue("q", 0, cohort="all")
    rig.start("running", 2)
    rig.start("own", 4, queue="owner")
    rig.start("borrower", 2)
    assert rig.admitted() == {"running"}
    rig.delete("own")
    rig.settle()
    assert rig.admitted() == {"running", "borrower"}


def test_reclaimable_pods_free_their_quota_and_their_room(rig):
    rig.queue("q", 4)
    rig.start("a", count=4)
    rig.start("b", 3)
    rig.edit("a", pod_sets=[pod_set(count=4, reclaimable=3)])
    rig.settle()
    assert (rig.admitted(), rig.charged(), rig.held("a")) == ({"a", "b"}, 4, ["ample"])


def test_partial_admission_takes_as_many_pods_as_quota_allows(rig):
    rig.queue("q", 7)
    rig.start("a", sets=[pod_set(count=20, min_count=3)])
    rig.start("b", sets=[pod_set(count=20, min_count=3)])
    assert [each.count for each in rig.stored["a"].admission.pod_sets] == [7]
    assert (rig.admitted(), len(rig.held("a"))) == ({"a"}, 7)


def test_block_admission_lets_one_workload_become_ready_at_a_time(rig):
    rig.configure(block_admission=True)
    rig.queue("q", 4)
    rig.queue("other", 4)
    rig.start("a")
    rig.start("b", queue="other")
    assert (rig.admitted(), rig.reason("b")) == ({"a"}, "PODS_READY")
    rig.edit("a", pods_ready=True)
    rig.settle()
    assert rig.admitted() == {"a", "b"}


def test_objects_may_come_in_any_order(rig):
    rig.start("a")
    assert rig.why("a").message == "ClusterQueue q does not exist"
    rig.queue("q", {"late": 0}, cohort="team")
    rig.settle()
    assert "flavor late" in rig.why("a").message
    rig.flavor("late")
    rig.cohort("team", parent="company")
    rig.settle()
    assert rig.reason("a") == "EXCEEDS_MAX_QUOTA"
    rig.cohort("company", {"late": 1})
    rig.settle()
    assert rig.used("root.cohort=company.cohort=team.cq=q") == {"cpu@late": 1000}


def test_a_cycle_of_cohorts_admits_nothing_until_it_is_broken(rig):
    rig.cohort("a", 4, parent="b")
    rig.cohort("b", parent="a")
    rig.queue("q", 4, cohort="a")
    rig.start("w")
    assert rig.reason("w") == "MISCONFIGURED"
    rig.cohort("b")
    rig.settle()
    assert rig.admitted() == {"w"}


def test_usage_follows_a_queue_to_another_cohort_and_survives_a_reload(rig):
    rig.queue("q", 0, cohort="old")
    rig.queue("lender", 2, cohort="old")
    rig.start("borrower", 2)
    rig.pods("borrower", 1, 2)
    rig.start("own", 2, queue="lender")
    rig.queue("q", 0, cohort="new")
    rig.send(cmd.SetConfig(queue_file([{"name": "other"}])))
    rig.settle()
    assert rig.used("root.cohort=new") == rig.used("root.cohort=old") == {"cpu@default": 2000}


def test_queues_that_nothing_names_any_more_leave_the_tree(rig):
    rig.queue("q", 4, cohort="all")
    rig.start("a")
    rig.send(message(remove_cluster_queue="q"))
    assert rig.charged() == 1
    rig.delete("a")
    rig.settle()
    assert set(rig.s.partition.queues) == {"root", "root.q"}


def test_a_waiting_workload_can_change_its_queue(rig):
    rig.queue("q", 0)
    rig.queue("other", 1)
    rig.start("a")
    rig.edit("a", cluster_queue="other")
    rig.settle()
    assert rig.used("root.cq=other") == {"cpu@default": 1000}


@pytest.mark.parametrize("steps", range(10))
def test_a_workload_that_changes_its_queue_at_any_step_is_charged_once(rig, steps):
    rig.queue("q", 1)
    rig.queue("other", 1)
    rig.settle()
    rig.submit("a")
    for _ in range(steps):
        rig.step()
    rig.submit("b", 9, queue="other")  # so that the new queue is looked at first
    rig.delete("b")
    rig.edit("a", cluster_queue="other")
    rig.settle()
    assert rig.used() == rig.used("root.cq=other") == {"cpu@default": 1000}


def test_a_waiting_workload_hears_nothing_while_others_come_and_go(rig):
    rig.queue("q", 4)
    rig.start("running", 2)
    rig.start("waiting", 4)
    for name in "abc":
        rig.start(name)
        rig.delete(name)
        rig.settle()
    assert len(rig.heard("waiting", "waiting")) == 1
    assert rig.engine.next_deadline() > rig.now + 60


@pytest.mark.parametrize("lacks", ["quota", "room"])
def test_the_work_for_a_finished_job_does_not_grow_with_the_backlog(bare, lacks):
    def steps_with(backlog):
        rig = type(bare)()
        rig.engine.check_invariants = lambda: None
        rig.machine("n", 1 if lacks == "room" else 9)
        rig.queue("q", 1 if lacks == "quota" else 9)
        for index in range(backlog):
            rig.submit(f"w{index}", sets=[pod_set(labels={"job": str(index)})])
        rig.settle()
        rig.delete("w0")
        heard = len(rig.decisions)
        steps = sum(1 for _ in iter(rig.step, False))
        assert rig.admitted() == {"w1"}
        return steps, len(rig.decisions) - heard

    assert steps_with(5) == steps_with(500)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ({}, "empty"),
        ({"put_flavor": pb.Flavor()}, "needs a name"),
        ({"put_cluster_queue": pb.ClusterQueue(name="q", resource_groups=groups(-1))}, "negative"),
        ({"put_cohort": pb.Cohort(name="c", resource_groups=groups(1) * 2)}, "'cpu' twice"),
        ({"put_workload": pb.Workload(pod_sets=[pod_set(count=-1)])}, "count is negative"),
        ({"put_workload": pb.Workload(pod_sets=[pod_set(), pod_set()])}, "'main' twice"),
        ({"put_workload": pb.Workload(queue_time=float("nan"))}, "finite"),
        ({"settings": pb.AdmissionSettings(hold_timeout=-1)}, "hold timeout"),
    ],
)
def test_a_malformed_command_is_refused_and_changes_nothing(rig, command, cause):
    rig.queue("q", 4)
    rig.send(message("bad", **command))
    rig.start("a")
    assert cause in rig.rejections()["bad"]
    assert set(rig.workloads()) == rig.admitted() == {"a"}


def test_absurd_counts_and_amounts_only_wait(rig):
    rig.queue("q", 2**53)
    rig.start("many", 0.001, count=2**31 - 1)
    rig.start("huge", {"cpu": 2**62}, count=1000)
    assert (rig.reason("many"), rig.reason("huge")) == ("ROOM", "EXCEEDS_MAX_QUOTA")
