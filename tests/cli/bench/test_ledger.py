"""The harness's check must be able to fail, or its figures would prove nothing."""

import pytest

from moorage_cli.bench.ledger import BenchError, Ledger
from moorage_cli.bench.results import Result, median_of, percentile
from moorage_cli.bench.workload import CORE, GIB, App, Node, Options, Pod, make_pods

PLAIN, GANG = App("plain", "root.q0"), App("gang", "root.q0", gang=2)
NODES = [Node(f"n{n}", 2 * CORE, 4 * GIB, f"zone-{n // 2}") for n in range(4)]
PODS = [
    *(Pod(name, PLAIN) for name in "abc"),
    Pod("fat", PLAIN, memory=4 * GIB),
    *(Pod(f"g{n}", GANG) for n in range(2)),
    *(Pod(f"s{n}", PLAIN, apart=True) for n in range(2)),
]


def replay(moves):
    ledger = Ledger(NODES, patience=0.01)
    ledger.expect(PODS)
    for move in moves.split():
        pod, _, node = move.partition("@")
        ledger.placed(pod, node) if node else ledger.left(pod)
    return ledger


@pytest.mark.parametrize(
    ("moves", "fault"),
    [
        ("a@n0 b@n0 c@n0 a", "c overfilled n0"),
        ("a@n0 fat@n0", "fat overfilled n0"),
        ("a@n0 a@n1", "placed twice"),
        ("x@n0", "never asked for"),
        ("a@n9", "does not exist"),
        ("g0@n0", "only 1 of gang"),
        ("s0@n0 s1@n0", "anti-affinity"),
        ("s0@n0 s1@n1", "not spread evenly"),
    ],
)
def test_a_wrong_placement_is_caught(moves, fault):
    with pytest.raises(BenchError, match=fault):
        replay(moves).check()


def test_room_that_was_given_back_can_be_used_again():
    ledger = replay("a@n0 b@n0 a c@n0 g0@n1 g1@n2 s0@n1 s1@n2")
    ledger.check()
    assert (len(ledger.placed_at), ledger.departures) == (7, 1)


async def test_a_scheduler_that_stops_answering_is_given_up_on():
    with pytest.raises(BenchError, match="1 of 8 pods placed"):
        await replay("a@n0").until_placed(2)


def test_the_seed_decides_the_pods():
    first, again, other = (make_pods(Options(pods=50, shapes=5, seed=seed)) for seed in (1, 1, 2))
    assert first == again != other
    assert len({pod.memory for pod in first}) == 5


def test_percentiles_and_medians_are_values_that_were_seen():
    assert [percentile(range(1, 201), p) for p in (0, 50, 99, 100)] == [1, 100, 198, 200]
    runs = [Result("s", "t", Options(), {"seconds": n, "peak_mib": None}) for n in (9, 1, 2)]
    assert median_of(runs).figures == {"seconds": 2, "peak_mib": None}
