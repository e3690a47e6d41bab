"""Random trees that share fairly come to rest. MOORAGE_HISTORIES=1000 runs more seeds."""

import os
import random

import pytest

from tests.core.actions.admission.owner import ANY, LOWER
from tests.core.actions.admission.test_fair_sharing import FINAL, INITIAL, PAST, obey

ONCE_DID_NOT = (9, 122, 136, 207, 823, 1197)
SEEDS = {*range(int(os.environ.get("MOORAGE_HISTORIES", "8"))), *ONCE_DID_NOT}


@pytest.mark.parametrize("seed", sorted(SEEDS))
def test_fair_preemption_comes_to_rest(bare, seed):
    rig, pick = bare, random.Random(seed).choice
    rig.machine("n", room := pick((8, 99, 99)))
    strategies = pick(((FINAL,), (INITIAL,), (FINAL, INITIAL), (FINAL, INITIAL)))
    rig.configure(fair_strategies=strategies, admission_fair_sharing=PAST)
    rig.cohort("all", pick((4, 8)))
    for name in "xy":
        rig.cohort(name, pick((None, 2)), parent="all", weight=pick((1, 1, 2)))
    for name in "abcd":
        rig.queue(
            name,
            pick((0, 0, 2)),
            cohort=pick(("all", "x", "y")),
            weight=pick((0, 1, 1, 1, 3)),
            reclaim_within_cohort=pick((ANY, ANY, LOWER)),
            within_cluster_queue=pick((0, LOWER)),
            by_past_usage=pick((False, True)),
            strict_fifo=pick((False, False, True)),
        )
    for index in range(14):
        queue = pick("abcd")
        fields = {"priority": pick((0, 0, 5)), "local_queue": queue + pick("12")}
        rig.submit(f"job{index}", pick((1, 1, 2, 3, 4)), queue=queue, **fields)
        if pick((False, True)):
            obey(rig)
    obey(rig)
    if room == 99:  # which reservations there are depends on who asked first
        assert_no_retry_changes_it(rig)


def assert_no_retry_changes_it(rig):
    before = rig.admitted(), rig.preempted()
    rig.s.pending.order.rebuild()
    rig.settle()
    assert (rig.admitted(), rig.preempted()) == before
