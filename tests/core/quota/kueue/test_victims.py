import pytest

from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.quota.kueue.victims import Right, take_for_quota
from tests.core.quota.kueue.build import ANY, CPU, LOWER, NEVER, newcomer, node, run, transaction


def victims(queue, cpu, priority=0, **fields):
    found = take_for_quota(transaction(), newcomer(queue, priority, **fields), {CPU: cpu})
    return {victim.workload.id: victim.right for victim in found or ()}


def test_the_order_is_evicted_then_lowest_priority_then_most_recently_admitted():
    queue = node("a", 4, within_cluster_queue=LOWER)
    run(queue, "older", 1, priority=1)
    run(queue, "newer", 1, priority=1)
    run(queue, "middle", 1, priority=5)
    run(queue, "leaving", 1, priority=7, evicted=True)
    assert list(victims(queue, 4, priority=9)) == ["leaving", "newer", "older", "middle"]


def test_a_victim_that_turns_out_not_to_be_needed_is_spared():
    queue = node("a", 5, within_cluster_queue=LOWER)
    run(queue, "small", 1, priority=1)
    run(queue, "large", 4, priority=2)
    assert list(victims(queue, 4, priority=9)) == ["large"]


def test_nothing_is_evicted_unless_the_newcomer_then_fits():
    queue = node("a", 4, within_cluster_queue=LOWER)
    run(queue, "low", 2, priority=1)
    run(queue, "equal", 2, priority=5)
    assert victims(queue, 3, priority=5) == {}


@pytest.mark.parametrize(("queue_time", "expected"), [(10, ["equal"]), (20, []), (30, [])])
def test_equal_priority_is_taken_only_from_a_newer_workload(queue_time, expected):
    queue = node("a", 1, within_cluster_queue=pb.VICTIM_POLICY_LOWER_OR_NEWER_EQUAL_PRIORITY)
    run(queue, "equal", 1, queue_time=20)
    assert list(victims(queue, 1, queue_time=queue_time)) == expected


@pytest.mark.parametrize(
    ("policy", "priority", "expected"),
    [(NEVER, 9, []), (LOWER, 5, []), (LOWER, 9, ["borrower"]), (ANY, 0, ["borrower"])],
)
def test_reclaiming_follows_the_owners_policy(policy, priority, expected):
    owner, guest = node("owner", 4, reclaim_within_cohort=policy), node("guest", 0)
    node("all", None, owner, guest)
    run(guest, "borrower", 4, priority=5)
    assert list(victims(owner, 4, priority)) == expected


def test_a_queue_gives_up_only_as_much_as_it_borrows():
    owner = node("owner", 2, reclaim_within_cohort=ANY)
    first, second = node("first", 1), node("second", 1)
    node("all", None, owner, first, second)
    for name, priority in ("first-1", 1), ("first-2", 2):
        run(first, name, 1, priority)
    for name, priority in ("second-8", 8), ("second-9", 9):
        run(second, name, 1, priority)
    assert list(victims(owner, 2)) == ["first-1", "second-8"]


def test_borrowers_go_before_lower_priorities_in_the_own_queue():
    owner = node("owner", 2, reclaim_within_cohort=ANY, within_cluster_queue=LOWER)
    guest = node("guest", 0)
    node("all", None, owner, guest)
    run(owner, "own", 1, priority=-5)
    run(guest, "borrower", 1, priority=5)
    assert victims(owner, 1) == {"borrower": Right.NEARER}


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({}, {}),
        ({"borrow_within_cohort": LOWER}, {"borrower": Right.WHILE_BORROWING}),
        ({"borrow_within_cohort": LOWER, "borrow_max_priority_threshold": 0}, {}),
    ],
)
def test_preempting_in_order_to_borrow_needs_borrow_within_cohort(spec, expected):
    a, b = node("a", 1, reclaim_within_cohort=ANY, **spec), node("b", 0)
    node("all", 3, a, b)
    run(b, "borrower", 4, priority=1)
    assert victims(a, 3, priority=9) == expected


def test_a_queue_reclaims_its_cohorts_quota_from_outside_but_not_from_a_sibling():
    a, sibling, outsider = node("a", 0, reclaim_within_cohort=ANY), node("b", 0), node("c", 0)
    node("company", None, node("team", 4, a, sibling), outsider)
    run(outsider, "outside", 2)
    run(sibling, "inside", 2)
    assert victims(a, 2) == {"outside": Right.NEARER}
    assert victims(a, 3) == {}


def test_workloads_of_a_held_queue_are_not_reclaimed():
    owner, guest = node("owner", 4, reclaim_within_cohort=ANY), node("guest", 0, held=True)
    node("all", None, owner, guest)
    run(guest, "borrower", 4)
    assert victims(owner, 4) == {}
