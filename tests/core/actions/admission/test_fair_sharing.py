"""Fair sharing among the queues of a cohort, and by past usage among those of one ClusterQueue."""

from collections import Counter

import pytest

from moorage_api.v1 import workloads_pb2 as pb
from tests.core.actions.admission.owner import ANY, LOWER

FINAL, INITIAL = pb.PreemptionStrategy.values()
PAST = pb.AdmissionFairSharing(half_life=100, sampling_interval=100)


def cohort(rig, cpu, strategies=(FINAL, INITIAL), reclaims=ANY, **weights):
    rig.configure(fair_strategies=strategies, usage_report_interval=1)
    rig.cohort("all", cpu)
    for name, weight in weights.items():
        rig.queue(name, 0, cohort="all", weight=weight, reclaim_within_cohort=reclaims)


def obey(rig):
    """Owners give up what is evicted, one at a time, until nothing is."""
    for _ in range(50):
        rig.wait(5)  # the longest pause between searches
        if not (evicted := [name for name, spec in rig.stored.items() if spec.evicted]):
            return
        rig.give_up(min(evicted, key=lambda name: rig.stored[name].evicted_time))
    raise AssertionError("preemption does not come to rest")


def by_queue(rig):
    return Counter(rig.stored[name].cluster_queue for name in rig.admitted())


def causes(rig):
    return {pb.PreemptionCause.Name(each.preempted.cause) for each in rig.heard("preempted")}


def test_a_backlog_is_admitted_by_the_weights_whatever_its_priority_and_age(rig):
    cohort(rig, 8, reclaims=0, a=1, b=3)
    for queue, priority in (("a", 9), ("b", 0)):
        for index in range(8):
            rig.submit(f"{queue}{index}", queue=queue, priority=priority)
    rig.wait(1)
    assert by_queue(rig) == {"a": 2, "b": 6}
    assert [rig.usage(cluster_queue=name).weighted_share for name in "ab"] == [250, 250]


def test_heads_are_compared_as_if_admitted(rig):
    cohort(rig, 5, reclaims=0, a=1, b=1)
    rig.start("running", queue="b")
    rig.submit("large", 4, queue="a")
    rig.start("small", queue="b")
    assert rig.admitted() == {"running", "small"}


@pytest.mark.parametrize("room_lacks", [False, True])
def test_preemption_settles_at_the_weights(bare, room_lacks):
    for index in range(2):
        bare.machine(f"n{index}", 4 if room_lacks else 99)
    cohort(bare, 99 if room_lacks else 8, a=1, b=3)
    for queue in "ab":
        for index in range(8):
            bare.start(f"{queue}{index}", queue=queue)
    obey(bare)
    assert by_queue(bare) == {"a": 2, "b": 6}
    assert len(bare.preempted()) == 6
    assert causes(bare) == {"PREEMPTION_CAUSE_IN_COHORT_FAIR_SHARING"}


def test_what_is_evicted_already_does_not_make_its_queue_a_borrower(bare):
    bare.machine("n", 2)
    bare.queue("a", 1, cohort="all")
    bare.queue("b", 9, cohort="all", reclaim_within_cohort=ANY)
    for name in ("a0", "a1", "b0", "b1"):
        bare.start(name, queue=name[0])
    assert bare.preempted() == ["a1"]


def test_each_victim_comes_from_the_share_that_is_highest_by_then(rig):
    cohort(rig, 9, a=1, b=1, c=1)
    for name in ("a0", "a1", "a2", "a3", "a4", "b0", "b1", "b2", "b3"):
        rig.start(name, queue=name[0], priority=5 * (name[0] == "a"))
    rig.start("new", 3, queue="c")
    assert sorted(rig.preempted()) == ["a3", "a4", "b3"]


@pytest.mark.parametrize(
    ("strategies", "cpu", "evicts"),
    [
        ((FINAL,), 3, False),
        ((INITIAL,), 3, True),
        ((FINAL, INITIAL), 3, True),
        ((INITIAL,), 4, False),
    ],
)
def test_only_the_initial_share_lets_one_large_job_be_preempted(rig, strategies, cpu, evicts):
    cohort(rig, 4, strategies, a=1, b=1)
    rig.start("whole", 4, queue="a")
    rig.start("new", cpu, queue="b", priority=9)
    assert bool(rig.preempted()) == evicts


def test_the_policy_still_says_who_may_be_a_victim(rig):
    cohort(rig, 2, reclaims=LOWER, a=1, b=1)
    rig.start("equal", 2, queue="a")
    rig.start("new", queue="b")
    assert not rig.preempted()


def test_an_owner_reclaims_whatever_the_shares_and_nobody_loses_what_it_owns(rig):
    cohort(rig, 0)
    rig.queue("a", 2, cohort="all", weight=0, reclaim_within_cohort=ANY)
    rig.queue("b", 2, cohort="all", reclaim_within_cohort=ANY)
    rig.start("owned", 2, queue="b")
    rig.start("borrowed", 2, queue="b", priority=-1)
    rig.start("back", 2, queue="a")
    obey(rig)
    rig.start("greedy", 2, queue="a", priority=9)
    assert rig.admitted() == {"owned", "back"}
    assert (rig.preempted(), causes(rig)) == (
        ["borrowed"],
        {"PREEMPTION_CAUSE_IN_COHORT_RECLAMATION"},
    )


def test_a_victim_does_not_take_its_quota_back_while_others_still_leave(rig):
    cohort(rig, 6, a=1, b=1)
    for index in range(6):
        rig.start(f"a{index}", queue="a", priority=9)
    rig.start("new", 3, queue="b")
    obey(rig)
    assert (by_queue(rig), len(rig.preempted())) == ({"a": 3, "b": 1}, 3)


def test_a_preemptor_waits_for_the_victims_of_another_that_it_counts_on(rig):
    rig.queue("borrower", 0, cohort="all")
    for name, cpu in (("a", 2), ("b", 3)):
        rig.queue(name, cpu, cohort="all", reclaim_within_cohort=ANY)
    rig.start("large", 4, queue="borrower")
    rig.start("small", 1, queue="borrower", priority=1)
    rig.start("first", 2, queue="a")
    rig.start("second", 3, queue="b")
    rig.give_up("small")
    rig.settle()
    assert (rig.preempted(), rig.admitted()) == (["large", "small"], {"large"})


def test_a_share_that_rises_makes_a_victim(rig):
    cohort(rig, 5, (INITIAL,), a=1, b=1)
    rig.start("first", 3, queue="a")
    rig.start("waiting", 3, queue="b")
    assert not rig.preempted()
    rig.start("second", queue="a", priority=1)
    assert rig.preempted() == ["first"]


def test_reservations_do_not_undo_the_weights(bare):
    bare.machine("n", 8)
    cohort(bare, 8, reclaims=0, a=1, b=3)
    for index in range(8):
        bare.start(f"old{index}", queue="ab"[index % 2], max_runtime=100)
    for index in range(16):
        bare.start(f"new{index}", queue="ab"[index % 2], max_runtime=100)
    for index in range(8):
        bare.now = bare.workloads()[f"old{index}"].account.admitted_time + 100
        bare.delete(f"old{index}")
        bare.settle()
    assert by_queue(bare) == {"a": 2, "b": 6}


def test_a_weight_of_zero_makes_any_borrowing_the_highest_share(rig):
    cohort(rig, 4, a=0)
    rig.start("one", queue="a")
    rig.wait(1)
    assert rig.usage(cluster_queue="a").weighted_share == 2**63 - 1
    assert rig.usage(cohort="all").weighted_share == 0


def test_the_usage_reported_counts_pods_beyond_the_admission_but_no_unstored_one(rig):
    rig.configure(usage_report_interval=1)
    rig.queue("q", 9)
    rig.local_queue("ns/q")
    rig.start("spark", local_queue="ns/q")
    rig.pods("spark", 3)
    rig.storing = False
    rig.start("offered", 2, local_queue="ns/q")
    rig.wait(1)
    for usage in (rig.usage(cluster_queue="q"), rig.usage(local_queue="ns/q")):
        assert [(each.reserved, each.admitted) for each in usage.resources] == [(5000, 3000)]
        assert not usage.HasField("weighted_share")


def shared_queue(rig, cpu, weights=None, **fields):
    rig.configure(admission_fair_sharing=PAST, usage_report_interval=1)
    rig.queue("q", cpu, by_past_usage=True, **fields)
    for name in "ab":
        rig.local_queue(name, weight=(weights or {}).get(name))


@pytest.mark.parametrize("strict", [False, True])
def test_each_admission_counts_at_once_so_a_burst_is_shared_by_weight(rig, strict):
    shared_queue(rig, 8, {"b": 3}, strict_fifo=strict)
    for local, priority in (("a", 9), ("b", 0)):
        for index in range(8):
            rig.submit(f"{local}{index}", local_queue=local, priority=priority)
    rig.settle()
    assert Counter(name[0] for name in rig.admitted()) == {"a": 2, "b": 6}


def test_a_strict_head_is_the_least_used_and_blocks_every_local_queue(rig):
    shared_queue(rig, 4, strict_fifo=True)
    rig.start("running", 2, local_queue="a")
    rig.start("large", 3, local_queue="b")
    rig.start("small", local_queue="a", priority=9)
    assert rig.admitted() == {"running"}
    rig.local_queue("b", weight=0)
    rig.settle()
    assert rig.admitted() == {"running", "small"}


def test_past_usage_follows_the_usage_and_is_forgotten_without_a_timer_left(rig):
    shared_queue(rig, 4)
    rig.start("job", 4, local_queue="a")
    rig.wait(1)
    assert rig.usage(local_queue="a").past.consumed["cpu"] == 2  # one sample's worth
    rig.wait(100)
    assert rig.usage(local_queue="a").past.consumed["cpu"] == pytest.approx(3)
    rig.delete("job")
    rig.wait(3000)
    assert not rig.usage(local_queue="a").past.consumed
    rig.wait(10_000)
    assert rig.engine.next_deadline() is None


def test_stored_past_usage_counts_after_a_restart_but_its_echo_does_not(rig):
    shared_queue(rig, 1, quota_only=True)
    rig.local_queue("a", past=(stored := pb.PastUsage(consumed={"cpu": 0.1}, time=rig.now)))
    rig.submit("older", local_queue="a")
    rig.submit("younger", local_queue="b")
    rig.restart()
    rig.wait(1)
    assert rig.admitted() == {"younger"}
    rig.local_queue("b", past=stored)
    rig.wait(1)
    assert rig.usage(local_queue="b").past.consumed["cpu"] == pytest.approx(0.5)


@pytest.mark.parametrize("strict", [False, True])
def test_the_victim_is_of_the_most_used_and_does_not_come_straight_back(rig, strict):
    shared_queue(rig, 3, within_cluster_queue=LOWER, strict_fifo=strict)
    rig.start("heavy", 2, local_queue="a", priority=5)
    rig.start("light", 1, local_queue="b")
    rig.local_queue("c", weight=0)
    rig.start("urgent", 1, local_queue="c", priority=9)
    obey(rig)
    assert rig.preempted() == ["heavy", "light"]  # the first victim then preempts in its turn
    assert rig.admitted() == {"heavy", "urgent"}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"fair_strategies": [INITIAL, FINAL]}, "each once and in order"),
        ({"admission_fair_sharing": pb.AdmissionFairSharing()}, "the sampling interval"),
    ],
)
def test_bad_settings_and_weights_are_refused(rig, fields, cause):
    rig.configure(**fields)
    assert cause in str(rig.rejections())
    rig.queue("q", 1, weight=float("nan"))
    assert "the weight is nan" in str(rig.rejections())
