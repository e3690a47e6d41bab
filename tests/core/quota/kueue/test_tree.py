import random

import pytest

from moorage_core.quota.kueue.tree import Quota
from tests.core.quota.kueue.build import CPU, node, run, transaction


def test_a_queue_with_no_cohort_has_its_nominal_quota_only():
    queue = node("a", 4)
    run(queue, "w", 3)
    assert (queue.available(CPU), queue.most(CPU)) == (1, 4)


def test_borrowing_stops_at_the_limit_or_at_what_the_cohort_leaves_unused():
    a, b = node("a", Quota(2, borrowing_limit=3)), node("b", 10)
    node("all", None, a, b)
    assert a.available(CPU) == 5
    run(b, "w", 8)
    assert (a.available(CPU), a.most(CPU)) == (4, 5)


def test_a_lending_limit_keeps_the_rest_for_the_owner():
    a, b = node("a", 1), node("b", Quota(10, lending_limit=2))
    node("all", None, a, b)
    run(b, "on-kept-quota", 7)
    assert a.available(CPU) == 3
    run(a, "borrower", 3)
    assert (a.available(CPU), b.available(CPU)) == (0, 1)


def test_a_cohort_has_quota_and_limits_of_its_own():
    a, b = node("a", 1), node("b", 20)
    node("company", 5, node("team", Quota(2, borrowing_limit=4), a), b)
    assert (a.most(CPU), b.most(CPU)) == (7, 28)


def test_reach_is_the_lowest_cohort_that_covers_the_amount():
    a = node("a", 1)
    node("company", 5, node("team", 2, a))
    assert [a.reach(CPU, amount).name for amount in (1, 3, 4, 99)] == [
        "a",
        "team",
        "company",
        "company",
    ]


def random_tree(rng, depth, leaves):
    nominal = rng.randrange(8)
    quota = Quota(nominal, rng.choice([None, 0, 3]), rng.choice([None, 0, nominal // 2]))
    children = [random_tree(rng, depth - 1, leaves) for _ in range(rng.randint(1, 3) * bool(depth))]
    made = node("n", quota, *children)
    if not children:
        leaves.append(made)
    return made


def used_from_scratch(of):
    if not of.children:
        return of.queue.ledger.used.get(CPU, 0)
    return sum(
        max(0, used_from_scratch(child) - child.queue.kept.get(CPU, 0)) for child in of.children
    )


@pytest.mark.parametrize("seed", range(30))
def test_what_counts_against_each_pool_follows_the_leaves_and_a_rollback_restores_it(seed):
    rng, leaves = random.Random(seed), []
    root = random_tree(rng, 3, leaves)
    running = [run(leaf, "old", rng.randrange(9)) for leaf in leaves]
    before = [leaf.available(CPU) for leaf in leaves]
    with transaction() as tx:
        for workload in rng.sample(running, (len(leaves) + 1) // 2):
            workload.suppose_released(tx)
            tx.charge(workload.node.queue, [(CPU, 3)])
        assert all(each.used(CPU) == used_from_scratch(each) for each in root.subtree())
    assert [leaf.available(CPU) for leaf in leaves] == before


@pytest.mark.parametrize("seed", range(30))
def test_taking_what_is_available_breaks_no_limit_anywhere(seed):
    rng, leaves = random.Random(seed), []
    root = random_tree(rng, 3, leaves)
    for index in range(40):
        leaf = rng.choice(leaves)
        run(leaf, str(index), rng.randint(0, leaf.available(CPU)))
        assert used_from_scratch(root) <= root.pool[CPU]
        for each in [leaf, *leaf.ancestors()]:
            if (limit := each.quotas[CPU].borrowing_limit) is not None:
                assert used_from_scratch(each) <= each.pool[CPU] + limit
