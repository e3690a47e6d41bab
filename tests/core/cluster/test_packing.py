"""Choosing the node that adds the least fragmentation for the sizes seen so far."""

import random

import numpy as np
import pytest

from moorage_api.v1 import constraints_pb2
from moorage_core.cluster.packing import sizes
from moorage_core.cluster.packing.losses import Losses
from moorage_core.cluster.packing.usable import GROUP, Usable
from moorage_core.engine import commands as cmd
from tests.core.filters.devices.devices import GPU, DeviceRig, claim, device, needing, option
from tests.core.query.reading import Read


class Packed(Read, DeviceRig):
    def __init__(self, **partition):
        super().__init__(**partition)
        self.app("a")

    def plain(self, name, gpus, cpu=64, **labels):
        self.node(name, {"cpu": cpu * 1000, GPU: gpus}, labels=labels)

    def shared(self, name, gpus=1, memory="100"):
        self.gpu_node(name, [device(memory=memory, shareable=True)] * gpus)

    def send_pod(self, key, gpus=0, cpu=1, share=None, model=None, **fields):
        rules = constraints_pb2.Constraints()
        if share:
            rules.MergeFromString(needing(claim(option(memory=str(share)))))
        if model:
            rules.node_affinity.terms.add().labels.add(key="model", operator="In", values=[model])
        self.ask(key, "a", {"cpu": cpu * 1000, GPU: gpus}, rules.SerializeToString(), **fields)

    def has_seen(self, count, **size):
        for _ in range(count):
            self.send_pod("gone", **size)
            self.release("gone")

    def run(self, key, **size):
        self.send_pod(key, **size)
        self.settle()
        return self.where(key)


@pytest.mark.parametrize(("policy", "node"), [({}, "odd"), ({"type": "binpacking"}, "even")])
def test_a_pod_leaves_a_number_of_gpus_that_the_usual_pods_can_use(policy, node):
    rig = Packed(**{"nodesortpolicy": policy} if policy else {})
    rig.plain("even", 2, cpu=32)
    rig.plain("odd", 3)
    rig.has_seen(20, gpus=2)
    assert rig.run("p", gpus=1) == node


def test_before_any_other_size_has_come_the_fullest_node_is_taken():
    rig = Packed()
    rig.plain("odd", 3)
    rig.plain("even", 2)
    assert rig.run("p", gpus=1) == "even"


def test_a_pod_that_needs_much_cpu_does_not_strand_gpus():
    rig = Packed()
    rig.plain("little-cpu", 2, cpu=16)
    rig.plain("much-cpu", 4, cpu=96)
    rig.has_seen(20, gpus=1, cpu=8)
    assert rig.run("p", gpus=1, cpu=16) == "much-cpu"


def test_a_pod_with_no_gpu_goes_beside_gpus_only_if_it_must_and_then_strands_none():
    rig = Packed()
    rig.plain("emptiest", 8, cpu=64)
    rig.plain("spare-cpu", 2, cpu=64)
    rig.node("no-gpu", 16)
    rig.has_seen(20, gpus=1, cpu=8)
    assert rig.run("small", gpus=1, cpu=8) == "spare-cpu"
    assert [rig.run(f"p{n}", cpu=16) for n in range(3)] == ["no-gpu", "spare-cpu", "spare-cpu"]


def test_a_pod_with_a_limit_goes_where_it_ends_with_the_others_unless_that_strands_gpus():
    rig = Packed()
    for name, gpus, cpu, limit in (("odd", 4, 64, 10), ("late", 3, 64, 500), ("tight", 3, 9, 900)):
        rig.plain(name, gpus, cpu)
        rig.send_pod(f"on-{name}", gpus=1, node=name, max_runtime=limit)
    rig.has_seen(20, gpus=2, cpu=8)
    assert rig.run("p", gpus=1, cpu=8, max_runtime=600) == "late"


def test_the_last_room_for_a_rare_size_is_spared():
    rig = Packed()
    rig.plain("three", 3)
    for number in range(30):
        rig.plain(f"two-{number}", 2)
    rig.has_seen(20, gpus=2)
    rig.has_seen(3, gpus=3)
    assert rig.run("p", gpus=1) != "three"


def test_a_node_that_is_nearly_idle_is_left_to_drain_once_large_pods_have_come():
    rig = Packed()
    for name, used in (("nearly-idle", 1), ("half-full", 4)):
        rig.plain(name, 8)
        rig.send_pod(f"on-{name}", gpus=used, node=name)
    rig.has_seen(20, gpus=2)
    rig.has_seen(10, gpus=8)
    assert rig.run("p", gpus=1) == "half-full"


def test_a_model_that_others_must_have_is_left_to_them():
    rig = Packed()
    rig.plain("wanted", 2, model="x")
    rig.plain("any", 4, model="y")
    rig.has_seen(5, gpus=1, model="x")
    assert rig.run("p", gpus=1) == "any"


def test_a_share_leaves_a_gap_that_the_usual_shares_fill():
    rig = Packed()
    for name, taken in (("tight", 50), ("roomy", 30)):
        rig.shared(name)
        rig.send_pod(f"on-{name}", share=taken)
        rig.settle()
        rig.send(cmd.UpdateNode(name, unschedulable=True))
    for name in ("tight", "roomy"):
        rig.send(cmd.UpdateNode(name, unschedulable=False))
    rig.has_seen(30, share=50)
    assert rig.run("p", share=20) == "roomy"


def test_an_amount_of_memory_is_another_share_of_each_model():
    rig = Packed()
    rig.shared("large", memory="100")
    rig.shared("exact", memory="60")
    rig.has_seen(10, share=100)
    rig.has_seen(10, share=50)
    assert rig.run("p", share=60) == "exact"


def test_sizes_that_no_longer_come_are_forgotten_and_the_table_is_bounded(monkeypatch):
    monkeypatch.setattr(sizes, "_HALF_LIFE", 10)
    monkeypatch.setattr(sizes, "_KEPT", 8)
    rig = Packed()
    rig.has_seen(3, gpus=8)
    rig.has_seen(60, gpus=1)
    known = rig.s.cluster.nodes.packing.sizes
    assert [each.size.devices for each in known.commonest()[GPU]] == [1]
    for count in range(2, 30):
        rig.has_seen(1, gpus=count)
        assert len(known.commonest()[GPU]) <= 8


def storm(rig, rng, between=lambda: None):
    for step in range(150):
        name = f"n{rng.randrange(8)}"
        if name not in rig.s.partition.nodes:
            if rng.random() < 0.5:
                rig.plain(name, rng.choice((2, 8)), model=rng.choice("xy"))
                rig.publish(name, [])
            else:
                rig.shared(name, rng.choice((1, 4)), rng.choice(("100", "80")))
        elif rng.random() < 0.05:
            rig.send(cmd.RemoveNode(name))
        elif rng.random() < 0.3:
            rig.release(f"p{rng.randrange(step)}")
        else:
            size = rng.choice([{"gpus": 1}, {"gpus": 2}, {"share": 30}, {"share": 45}, {}])
            rig.send_pod(f"p{step}", cpu=rng.choice((1, 12)), **size)
        between()
        rig.wait(1)
    return rig.bindings()


@pytest.mark.parametrize("seed", range(2))
def test_remembered_losses_are_those_of_the_nodes_as_they_are(seed, monkeypatch):
    rig, remembered, compared = Packed(), Losses.on, []

    def on(losses, indexes, size, by_size):
        found, rows = remembered(losses, indexes, size, by_size), losses._rows[indexes]
        for row, node in zip(rows, rig.s.cluster.nodes.at(indexes), strict=True):
            row[:], row[GROUP] = losses._row(node) if node.accelerators else 0, row[GROUP]
        worth = losses._usable.worth
        np.testing.assert_allclose(
            found, worth(rows) - worth(losses._usable.after(rows, size)), atol=1e-4
        )
        compared.append(size)
        return found

    monkeypatch.setattr(Losses, "on", on)
    storm(rig, random.Random(seed))
    assert len(set(compared)) > 5


def test_a_dry_run_changes_no_later_decision():
    asked = Packed()
    with_queries = storm(asked, random.Random(1), lambda: asked.try_job(3, {GPU: 1, "cpu": 5000}))
    assert with_queries == storm(Packed(), random.Random(1))


def test_nodes_in_one_state_are_priced_once(monkeypatch):
    rig, rows, worth = Packed(), [], Usable.worth
    for number in range(60):
        rig.plain(f"n{number}", 8)
    rig.has_seen(10, gpus=2)
    monkeypatch.setattr(Usable, "worth", lambda u, r, *a: rows.append(len(r)) or worth(u, r, *a))
    rig.asks("a", 40, {GPU: 1})
    rig.settle()
    assert rig.running("a") == 40
    assert 0 < sum(rows) <= 2 * 8
