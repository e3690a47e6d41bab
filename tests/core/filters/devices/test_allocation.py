"""One pod's claims: which devices it gets, and when."""

import itertools
import random

import pytest

from moorage_api.v1 import constraints_pb2
from moorage_api.v1 import devices_pb2 as pb
from moorage_core.engine import commands as cmd
from moorage_core.model.resource import gpus_of
from moorage_core.pending.sentences import nodes_by_reason
from moorage_core.query.accelerators import by_model
from tests.core.filters.devices.devices import (
    DRIVER,
    GPU,
    DeviceRig,
    claim,
    device,
    needing,
    option,
)
from tests.core.query.reading import finish

LARGE = f"device.capacity['{DRIVER}'].memory.compareTo(quantity('80Gi')) >= 0"
SHARED = device(memory="40Gi", shareable=True)
NIC = option(device_class="nic")


@pytest.fixture
def rig():
    rig = DeviceRig()
    rig.device_class("nic", driver="nic.example.com")
    return rig


def test_no_device_is_given_twice_and_one_that_is_freed_is_used_again(rig):
    rig.gpu_node("n", 3)
    rig.foreign("theirs", "n", "d1")
    assert [rig.place(key) for key in "xyz"] == [["d0"], ["d2"], None]
    rig.store("x")
    rig.release("x")
    rig.settle()
    assert rig.devices_of("z") is None  # the claim is the ledger, and it is still allocated
    rig.deallocate("x/c")
    rig.settle()
    assert rig.devices_of("z") == ["d0"]


def test_a_pod_keeps_its_devices_when_it_changes_before_they_are_stored(rig):
    rig.gpu_node("n", [device(memory="24Gi"), device(memory="80Gi")])
    rig.place("x")
    assert rig.place("y") == ["d1"]
    rig.release("x")
    assert rig.place("y", priority=5) == ["d1"]
    assert rig.place("y", priority=6, node="n") == ["d1"]
    assert rig.place("z", claim(option(cel=LARGE))) is None


def test_a_loose_request_leaves_what_a_later_claim_needs(rig):
    rig.gpu_node("n", [device(memory="80Gi"), device(memory="24Gi")])
    assert rig.place("p", claim(), claim(option(cel=LARGE), name="big")) == ["d1", "d0"]


def test_the_first_option_wins_on_a_node_and_between_nodes(rig):
    rig.gpu_node("small", [device(memory="24Gi")] * 2)
    rig.gpu_node("large", [device(memory="24Gi")] * 3 + [device(memory="80Gi")])
    wanted = claim([option(cel=LARGE, name="big"), option(2, name="pair")])
    assert (rig.place("p", wanted), rig.where("p")) == (["d3"], "large")
    assert rig.place("q", wanted) == ["d0", "d1"]
    assert {r.request for r in rig.choices("q")[0].allocation.results} == {"r0/pair"}


def test_all_needs_a_complete_pool_with_every_match_free(rig):
    rig.gpu_node("n", 2, slice_count=2)
    assert rig.place("p", claim(option(0))) is None
    rig.foreign("theirs", "n", "d0")
    rig.publish("n", [device("late")], name="second", slice_count=2)
    rig.settle()
    assert rig.devices_of("p") is None
    rig.deallocate("theirs")
    rig.settle()
    assert sorted(rig.devices_of("p")) == ["d0", "d1", "late"]


def test_only_the_newest_generation_counts_and_a_name_given_twice_voids_the_pool(rig):
    rig.gpu_node("n", 2)
    rig.publish("n", [device("new"), device("new")], name="newer", generation=2)
    assert rig.place("p") is None
    rig.publish("n", [device("new")], name="newer", generation=2)
    rig.settle()
    assert rig.devices_of("p") == ["new"]


def test_admin_access_neither_waits_for_a_device_nor_takes_it(rig):
    rig.gpu_node("n", 2)
    rig.place("user")
    assert sorted(rig.place("monitor", claim(option(2, admin_access=True)))) == ["d0", "d1"]
    assert rig.place("second") == ["d1"]
    assert rig.place("greedy", claim(*[option(2, admin_access=True)] * 2)) is None


def test_taints_come_from_the_driver_and_from_rules(rig):
    rig.gpu_node("n", [device(taints=["xid"]), device()])
    rule = pb.DeviceTaintRule(name="r", device="d1", taint={"key": "drain", "effect": "NoExecute"})
    rig.put(taint_rule=rule)
    assert rig.place("plain") is None
    tolerant = option(tolerations=[{"key": "xid", "operator": "Exists"}])
    assert rig.place("tolerant", claim(tolerant)) == ["d0"]
    rig.put(taint_rule=rule, removed=True)
    rig.settle()
    assert rig.devices_of("plain") == ["d1"]


def test_partitions_exclude_what_they_overlap_and_fill_a_split_card_first(rig):
    cards = {card: {"left": 1, "right": 1} for card in "ab"}
    whole = [device(card, kind="whole", consumes={card: cards[card]}) for card in "ab"]
    halves = [
        device(f"{card}-{side}", kind="half", consumes={card: {side: 1}})
        for side in ("left", "right")
        for card in "ab"
    ]
    rig.gpu_node("n", whole + halves, counters=cards)
    half, full = (
        claim(option(cel=f"device.attributes['{DRIVER}'].kind == '{k}'")) for k in ("half", "whole")
    )
    assert [rig.place(key, half) for key in "xy"] == [["a-left"], ["a-right"]]
    assert [rig.place(key, full) for key in "vw"] == [["b"], None]
    [model] = finish(by_model(rig.s, rig.now))
    assert (model.used, model.stranded, model.idle) == (3, 3, 0)
    rig.release("x", "y")
    rig.settle()
    assert rig.devices_of("w") == ["a"]


@pytest.mark.parametrize(
    ("wanted", "cause"),
    [
        (claim(option(memory="41Gi")), "no such devices (none has so much memory)"),
        (claim(option(2), same="a.b/typo"), "free and untainted that meet its constraints"),
    ],
)
def test_a_refusal_names_the_part_of_the_claim_that_is_in_the_way(rig, wanted, cause):
    rig.gpu_node("n", [SHARED] * 2)
    assert rig.place("p", wanted) is None
    [reason] = nodes_by_reason(rig.s.cluster.nodes, rig.s.partition.asks["p"])
    assert reason.text.endswith(cause)


@pytest.mark.parametrize("resource", ["", "example.com/mig-3g.40gb"])
def test_a_mig_slice_is_charged_and_billed_as_its_part_of_a_gpu(rig, resource):
    rig.device_class("mig.example.com", driver="mig", extended_resource=resource)
    rig.gpu_node("n", [device(profile="3g.40gb")] * 2, driver="mig")
    assert rig.place("p", claim(option(2, device_class="mig.example.com"))) == ["d0", "d1"]
    shape = rig.s.partition.asks["p"].shape
    assert gpus_of(shape.charges) == pytest.approx(6 / 7, abs=0.002)
    assert 2 in dict(shape.mapped).values()


def test_shares_stay_within_a_device_and_a_whole_one_waits_for_them(rig):
    rig.gpu_node("n", [SHARED] * 2)
    share = claim(option(memory="15Gi"))
    assert [rig.place(key, share) for key in "vwxyz"] == [["d0"], ["d0"], ["d1"], ["d1"], None]
    rig.release("z", "v")
    assert rig.place("whole") is None
    rig.release("w")
    rig.settle()
    assert rig.devices_of("whole") == ["d0"]


@pytest.mark.parametrize(
    ("policy", "asked", "consumed"),
    [
        ({"min": "4Gi", "max": "28Gi", "step": "8Gi"}, "5Gi", "12Gi"),
        ({"min": "4Gi", "max": "28Gi", "step": "8Gi"}, "1Gi", "4Gi"),
        ({"min": "4Gi", "max": "28Gi", "step": "8Gi"}, "29Gi", None),
        ({"valid_values": ["10Gi", "20Gi"]}, "11Gi", "20Gi"),
        ({"valid_values": ["10Gi", "20Gi"]}, "21Gi", None),
        ({"default": "2Gi"}, None, "2Gi"),
        ({}, "500m", "500m"),
    ],
)
def test_a_share_is_rounded_up_by_the_policy(rig, policy, asked, consumed):
    rig.gpu_node("n", [device(memory={"value": "40Gi", **policy}, shareable=True)])
    placed = rig.place("p", claim(option(memory=asked)))
    assert (placed and rig.choices("p")[0].message().results[0].consumed["memory"]) == consumed


def test_attached_devices_reach_only_their_nodes_and_are_one_stock(rig):
    for name, zone in (("a", "east"), ("b", "east"), ("c", "west")):
        rig.gpu_node(name, 1, labels={"zone": zone})
    nic = device()
    nic.node_selector.terms.add().labels.add(key="zone", operator="In", values=["east"])
    rig.publish("shelf", [nic], node="", driver="nic.example.com")
    both = claim(), claim(NIC, name="net")
    assert rig.place("first", *both) == ["d0", "d0"]
    assert rig.place("second", *both) is None
    rig.release("first")
    rig.settle()
    assert rig.where("second") in "ab"


def test_pods_that_share_a_claim_follow_it_and_hold_it_until_the_last_goes(rig):
    rig.gpu_node("a", 1)
    rig.gpu_node("b", 1, cpu=128)
    shared = claim(key="k", sharing=constraints_pb2.DeviceClaim.SHARING_UNSETTLED)
    assert [rig.place(key, shared) for key in "xy"] == [["d0"], ["d0"]]
    assert rig.where("x") == rig.where("y")
    assert [rig.place(key) for key in "vw"] == [["d0"], None]
    rig.release("x")
    rig.settle()
    assert rig.where("w") is None
    rig.release("y")
    rig.settle()
    assert rig.devices_of("w") == ["d0"]


def test_an_extended_resource_comes_from_the_plugin_or_from_the_same_stock_as_claims(rig):
    rig.app("a")
    for key in "xyz":
        rig.ask(key, "a", {GPU: 2})
    rig.node("plugin", {GPU: 2})
    rig.publish("plugin", 2)
    rig.settle()
    assert (rig.where("x"), rig.devices_of("x"), rig.where("y")) == ("plugin", [], None)
    rig.gpu_node("dra", 3)
    rig.settle()
    assert (rig.where("y"), rig.devices_of("y"), rig.where("z")) == ("dra", ["d0", "d1"], None)
    rig.send(cmd.RemoveNode("plugin"))
    assert [rig.place(key) for key in "vw"] == [["d2"], None]


def test_a_missing_class_is_named_and_its_arrival_starts_the_pod(rig):
    rig.gpu_node("n", 1)
    assert rig.place("p", claim(option(device_class="late"))) is None
    assert rig.told("p").message == 'device class "late" does not exist'
    rig.device_class("late")
    rig.settle()
    assert rig.devices_of("p") == ["d0"]


def test_a_bad_slice_is_refused_and_changes_nothing(rig):
    rig.gpu_node("n", 1)
    rig.publish("n", [device(memory="lots")])
    assert "'lots' is not a quantity" in rig.rejections()[""]
    assert rig.place("p") == ["d0"]


def test_a_pod_without_devices_never_meets_the_filter(rig):
    rig.gpu_node("n", 1)
    rig.app("a")
    rig.ask("p", "a", 1)
    assert not rig.s.partition.asks["p"].shape.rules.is_dynamic


@pytest.mark.parametrize("seed", range(150))
def test_the_search_agrees_with_trying_every_way(seed):
    chance, rig = random.Random(seed), DeviceRig()
    kinds = [
        (chance.randrange(2), chance.randrange(3), chance.choice([0, 0, 1, 2]))
        for _ in range(chance.randint(2, 6))
    ]
    stock = [device(kind=k, numa=n, consumes={"s": {"c": c}} if c else None) for k, n, c in kinds]
    rig.gpu_node("n", stock, counters={"s": {"c": 3}})
    asked = [
        (chance.randint(1, 2), chance.choice([None, 0, 1])) for _ in range(chance.randint(1, 3))
    ]
    rule = chance.choice(["", "same", "distinct"])

    def is_valid(way):
        every = [index for indexes in way for index in indexes]
        nodes = len({kinds[index][1] for index in every})
        return (
            len(set(every)) == len(every)
            and all(
                k in (None, kinds[i][0])
                for (_, k), got in zip(asked, way, strict=True)
                for i in got
            )
            and sum(kinds[index][2] for index in every) <= 3
            and nodes == {"same": 1, "distinct": len(every)}.get(rule, nodes)
        )

    test = f"device.attributes['{DRIVER}'].kind == {{}}"
    options = [option(count, () if k is None else test.format(k)) for count, k in asked]
    found = rig.place("p", claim(*options, **({rule: "numa"} if rule else {})))
    ways = itertools.product(*(itertools.combinations(range(len(kinds)), n) for n, _ in asked))
    assert (found is not None) == any(map(is_valid, ways))
    indexes = (int(name[1:]) for name in found or ())
    assert not found or is_valid([[next(indexes) for _ in range(n)] for n, _ in asked])


def test_nodes_that_are_alike_share_one_hard_search(rig):
    for n in range(20):
        rig.gpu_node(f"n{n}", [device(numa=f"{n}-{d % 4}") for d in range(16)])
    assert rig.place("p", claim(option(5), distinct="numa")) is None
    rules = rig.s.cluster.filters.compile(needing(claim(option(5), distinct="numa")))
    [demand] = rig.s.cluster.filters.devices._demands_of(rules.device_claims)
    assert list(demand._ranks.values()) == [None]
