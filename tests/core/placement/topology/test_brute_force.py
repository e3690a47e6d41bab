"""On small random clusters, the search agrees with trying every placement."""

import random
from itertools import product

import pytest

from tests.core.actions.admission.owner import pod_set
from tests.core.placement.topology.racks import HOST, LEVELS, WIDTH, Racks, apart, request


def random_racks(rng, most):
    names = rng.sample([block + rack for block in "xyz" for rack in "abc"], rng.randint(2, most))
    return {name: [rng.randint(0, 3) for _ in range(rng.randint(1, 2))] for name in names}


def domains(nodes, level):
    return {name[: WIDTH[level]] for name in nodes}


def placements(room, count):
    """Every way to put so many pods on these nodes, as a number for each."""
    if not room:
        yield from [{}] * (count == 0)
        return
    (name, most), *rest = room.items()
    for here in range(min(most, count) + 1):
        yield from ({name: here} | each for each in placements(dict(rest), count - here))


def can_be_sliced(counts, level, size):
    """Ranks can be given out in whole slices if only one domain has a remainder."""
    totals = [sum(n for k, n in counts.items() if k.startswith(d)) for d in domains(counts, level)]
    return sum(bool(total % size) for total in totals) <= 1


def used(counts):
    return [name for name, count in counts.items() if count]


@pytest.mark.parametrize("seed", range(8))
def test_one_pod_set_is_placed_if_it_can_be_and_in_the_fewest_domains(seed):
    rng, placed = random.Random(seed), 0
    for _ in range(40):
        c, count = Racks(**random_racks(rng, 6)), rng.randint(1, 9)
        required, preferred = rng.choice(["", "", "block", "rack"]), rng.choice(["", *LEVELS])
        sliced = {rng.choice(LEVELS): rng.randint(2, 3)} if rng.random() < 0.4 else {}
        alone = rng.random() < 0.2
        room = {name: min(cpu, 1) if alone else cpu for name, cpu in c.sizes.items()}
        ways = [
            used(each)
            for each in placements(room, count)
            if not required or len(domains(used(each), required)) == 1
            if all(can_be_sliced(each, *layer) for layer in sliced.items())
        ]
        fields = {"constraints": apart(), "labels": {"job": "j"}} if alone else {}
        asked = request(sliced, required=required, preferred=preferred)
        c.start("j", sets=[pod_set(count=count, topology=asked, **fields)])
        nodes, case = c.by_rank("j"), (c.sizes, count, asked, alone)
        assert len(nodes) == (count if ways else 0), case
        if not ways:
            continue
        placed += 1
        assert sorted(set(nodes)) in map(sorted, ways), case
        for level, size in sliced.items():
            runs = (nodes[first : first + size] for first in range(0, count, size))
            assert all(len(domains(run, level)) == 1 for run in runs), case
        if (required or preferred) and not any(count % size for size in sliced.values()):
            levels = LEVELS if preferred == HOST else LEVELS[:-1]
            spans = [[len(domains(each, level)) for level in levels] for each in (nodes, *ways)]
            assert spans[0] == min(spans), case
    assert placed > 10


@pytest.mark.parametrize("seed", range(4))
def test_pod_sets_of_like_pods_each_get_a_rack_if_they_all_can(seed):
    rng, outcomes = random.Random(seed), set()
    for _ in range(40):
        racks, counts = random_racks(rng, 4), [rng.randint(1, 4) for _ in range(rng.randint(2, 4))]
        exists = any(
            all(
                sum(n for n, at in zip(counts, choice, strict=True) if at == rack) <= sum(sizes)
                for rack, sizes in racks.items()
            )
            for choice in product(racks, repeat=len(counts))
        )
        c, rack = Racks(**racks), request(required="rack")
        c.start("j", sets=[pod_set(str(n), each, topology=rack) for n, each in enumerate(counts)])
        found = [list(c.spread("j", pod_set=str(n)).values()) for n in range(len(counts))]
        assert found == [[each] if exists else [] for each in counts], (racks, counts)
        outcomes.add(exists)
    assert outcomes == {True, False}
