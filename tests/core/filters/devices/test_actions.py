"""Quota, gangs, topology, preemption and reservations, none of which knows of devices."""

import random

import pytest

from moorage_api.v1 import constraints_pb2, query_pb2, topology_pb2, workloads_pb2
from moorage_api.v1 import devices_pb2 as pb
from moorage_core.engine import commands as cmd
from moorage_core.model import GangSpec, PodSet, WaitReason
from moorage_core.query.dry_run import dry_run
from tests.core.actions.admission.owner import Owner
from tests.core.engine.rig import shape
from tests.core.filters.devices.devices import (
    DRIVER,
    GPU,
    DeviceRig,
    claim,
    device,
    needing,
    option,
)

Sharing = constraints_pb2.DeviceClaim
BY_PRIORITY = {"preemption.delay": "1s", "moorage.io/preempt-lower-priority": "true"}
PREEMPTING = [{"name": "q", "properties": BY_PRIORITY}]


def shared(memory="40Gi"):
    return device(memory=memory, shareable=True)


def model(name, count=1):
    return claim(option(count, f"device.attributes['{DRIVER}'].model == '{name}'"))


def limited(gpus):
    return DeviceRig([{"name": "q", "resources": {"max": {GPU: gpus}}}])


def gang(rig, name, count, wanted, **fields):
    pod_set = PodSet("w", count, shape(1, needing(wanted)), topology=fields.pop("topology", None))
    rig.app(name, gang=GangSpec((pod_set,)), **fields)


# Quota in the queue file


def test_a_claim_counts_under_its_class_s_extended_resource():
    rig = limited(3)
    rig.gpu_node("n", 8)
    assert rig.place("two", claim(option(2)))
    assert rig.place("more", claim(option(2))) is None
    assert rig.told("more").reason is WaitReason.QUOTA
    assert rig.place("monitor", claim(option(8, admin_access=True)))
    rig.ask("by-class", "a", {"deviceclass.resource.kubernetes.io/gpu": 1})
    rig.settle()
    assert (rig.devices_of("by-class"), rig.used()[GPU]) == (["d2"], 3)


def test_shares_are_charged_their_fraction_exactly():
    rig = limited(1)
    rig.gpu_node("n", [shared()] * 2)
    placed = [rig.place(f"p{n}", claim(option(memory="4Gi"))) for n in range(11)]
    assert placed == [["d0"]] * 10 + [None]
    assert "it uses 1 of 1, and this needs 100m" in rig.told("p10").message
    rig.release(*(f"p{n}" for n in range(11)))
    assert GPU not in rig.used()


def test_a_share_needs_the_quota_for_its_worst_case_and_then_pays_for_what_it_has():
    rig = limited(1)
    rig.gpu_node("small", [shared("16Gi")], cpu=0.5)
    rig.gpu_node("large", [shared("80Gi")])
    rig.place("p", claim(option(memory="10Gi")))
    assert rig.used()[GPU] == 0.625
    rig.store("p")
    assert rig.used()[GPU] == 0.125


def test_a_shared_claim_is_charged_once():
    rig = limited(1)
    rig.gpu_node("n", 2)
    rig.place("holder", claim(key="k"))
    assert rig.place("guest", claim(key="k", sharing=Sharing.SHARING_GUEST)) == ["d0"]
    assert rig.used()[GPU] == 1


def test_running_pods_are_counted_again_when_their_class_gets_a_resource_name():
    rig = limited(1)
    rig.device_class("gpu", driver=DRIVER)
    rig.gpu_node("n", 2)
    rig.place("p")
    assert GPU not in rig.used()
    rig.device_class("gpu", driver=DRIVER, extended_resource=GPU)
    assert (rig.place("q"), rig.used()[GPU], rig.devices_of("p")) == (None, 1, ["d0"])


def test_a_device_that_is_withdrawn_while_in_use_takes_no_other_device_s_room():
    rig = DeviceRig()
    rig.gpu_node("n", 2)
    rig.place("p")
    rig.publish("n", [device("d1")])
    assert rig.place("q") == ["d1"]


# Quota in a ClusterQueue


class Queues(DeviceRig, Owner):
    def covering(self, **nominal):
        quotas = [workloads_pb2.ResourceQuota(resource=k, nominal=n) for k, n in nominal.items()]
        flavors = [workloads_pb2.FlavorQuota(flavor="default", resources=quotas)]
        group = workloads_pb2.ResourceGroup(covered_resources=nominal, flavors=flavors)
        spec = workloads_pb2.ClusterQueue(name="q", resource_groups=[group])
        self.put_object("q", put_cluster_queue=spec)

    def job(self, name, count, *claims, requests=None):
        constraints = constraints_pb2.Constraints(device_claims=claims)
        pod_set = workloads_pb2.WorkloadPodSet(
            name="main", count=count, constraints=constraints, requests=requests
        )
        self.start(name, sets=[pod_set])


@pytest.fixture
def queues():
    rig = Queues()
    rig.machine("n", 64)
    return rig


def test_a_mapping_charges_claims_and_the_extended_resource_as_one(queues):
    queues.publish("n", 8)
    queues.configure(device_class_mappings=[pb.DeviceClassMapping(name="gpus", classes=["gpu"])])
    queues.covering(gpus=5)
    queues.job("claims", 2, claim(option(2)))
    queues.job("plain", 1, requests={GPU: 1})
    queues.job("over", 1, claim())
    assert queues.admitted() == {"claims", "plain"}
    pods = queues.asks(
        "claims", 2, {"pods": 1}, constraints=needing(claim(option(2))), pod_set="main"
    )
    queues.settle()
    assert len({name for key in pods for name in queues.devices_of(key)}) == 4
    assert queues.used() == {"gpus@default": 5}


def test_a_class_that_the_queue_does_not_cover_is_named(queues):
    queues.publish("n", 8)
    queues.covering(cpu=1)
    queues.job("w", 1, claim())
    assert f"has no quota for {GPU}" in queues.why("w").message


def test_a_cluster_queue_counts_the_fraction(queues):
    queues.publish("n", [shared()] * 2)
    queues.covering(**{GPU: 1})
    for name, count in (("a", 3), ("b", 2), ("c", 1)):
        queues.job(name, count, claim(option(memory="10Gi")))
    assert queues.admitted() == {"a", "c"}
    assert queues.stored["a"].admission.pod_sets[0].exact_usage == {GPU: 0.75}
    queues.edit("a", pod_sets=[workloads_pb2.WorkloadPodSet(name="main", count=3, reclaimable=2)])
    queues.settle()
    assert queues.admitted() == {"a", "b", "c"}


def test_a_dry_run_counts_a_workload_s_devices(queues):
    queues.publish("n", 8)
    queues.covering(**{GPU: 1})

    def outcome(count):
        question = query_pb2.DryRunRequest(cluster_queue="q")
        question.pod_sets.add(name="main", count=count).shape.constraints.device_claims.append(
            claim()
        )
        return dry_run(queues.engine, question, queues.now).outcome

    assert [outcome(1), outcome(2)] == ["starts", "waits"]


def test_a_source_charges_the_most_capacity_that_a_request_could_take(queues):
    policy = {"value": "40Gi", "min": "4Gi", "step": "4Gi"}
    queues.publish("n", [shared(policy), shared()])
    source = pb.DeviceCostSource(capacity="memory", driver=DRIVER)
    mapping = pb.DeviceClassMapping(name="gpu-memory", classes=["gpu"], sources=[source])
    queues.configure(device_class_mappings=[mapping])
    queues.covering(**{"gpu-memory": 20 << 30})
    queues.job("w", 2, claim(option(memory="5Gi")))
    assert queues.used() == {"gpu-memory@default": 16 << 30}


# Gangs, preemption and reservations


def test_a_gang_takes_its_devices_together_or_not_at_all():
    rig = DeviceRig()
    rig.gpu_node("a", [device(model="x")] * 2)
    rig.gpu_node("b", [device(model="x"), device(model="y")])
    gang(rig, "large", 4, model("x"))
    gang(rig, "fits", 3, model("x"))
    rig.settle()
    assert len(rig.s.cluster.filters.devices.ledger.use) == 3
    assert rig.place("late", model("x")) is None
    pods = rig.asks("fits", 3, constraints=needing(model("x")), pod_set="w")
    rig.settle()
    held = sorted((rig.where(key), *rig.devices_of(key)) for key in pods)
    assert held == [("a", "d0"), ("a", "d1"), ("b", "d0")]


def test_a_topology_counts_only_the_devices_that_match():
    rig = Queues()
    rig.put_object("racks", put_topology=topology_pb2.Topology(name="racks", levels=["rack"]))
    for name, rack, kind in (("a", "1", "y"), ("b", "1", "x"), ("c", "2", "x"), ("d", "2", "x")):
        rig.gpu_node(name, [device(model=kind)] * 2, labels={"rack": rack})
    gang(rig, "g", 4, model("x"), topology=topology_pb2.TopologyRequest(required="rack"))
    rig.settle()
    assert {name for name, node in rig.s.partition.nodes.items() if node.asks} == {"c", "d"}


def test_preemption_takes_the_one_victim_that_has_the_device():
    rig = DeviceRig(PREEMPTING)
    rig.gpu_node("n", [device(model=name) for name in "xyz"])
    for name in "xyz":
        rig.place(name, model(name), app="low")
        rig.store(name)
    rig.place("urgent", model("y"), priority=10, may_preempt=True)
    rig.wait(5)
    assert rig.evicted() == ["y"]
    rig.deallocate("y/c")
    rig.release("y")
    assert rig.place("newcomer", model("y")) is None
    assert rig.devices_of("urgent") == ["d1"]


def test_a_claim_that_another_pod_keeps_is_not_freed_by_evicting_one():
    rig = DeviceRig(PREEMPTING)
    rig.gpu_node("n", 1)
    rig.place("holder", claim(key="k"), app="low")
    results = rig.choices("holder")[0].message().results
    rig.put(allocation=pb.DeviceAllocation(key="k", results=results, reserved_for=["holder", "x"]))
    rig.place("urgent", priority=10, may_preempt=True)
    rig.wait(5)
    assert rig.evicted() == []
    rig.put(allocation=pb.DeviceAllocation(key="k", results=results, reserved_for=["holder"]))
    rig.wait(5)
    assert rig.evicted() == ["holder"]


@pytest.mark.parametrize("wanted", [claim(option(2)), model("x", 2)], ids=["any", "selected"])
def test_a_reservation_keeps_devices_from_all_but_those_that_end_in_time(wanted):
    rig = DeviceRig()
    rig.gpu_node(
        "n",
        [device(model="x")] * 2
        + [device(model="y")] * bool(wanted.requests[0].options[0].selectors),
    )
    rig.place("running", max_runtime=100)
    gang(rig, "g", 1, wanted)
    rig.wait(1)
    assert rig.place("long", model("x")) is None
    assert rig.place("short", model("x"), max_runtime=50) == ["d1"]
    rig.release("running", "short")
    rig.settle()
    assert rig.where("long") is None
    assert len(rig.s.cluster.filters.devices.ledger.use) == 2


def test_a_reservation_for_one_kind_of_device_leaves_the_others_to_newcomers():
    rig = DeviceRig()
    rig.gpu_node("n", [device(model=name) for name in "xxy"])
    rig.place("running", model("x"))
    rig.place("large", model("x", 2))
    rig.wait(5)
    assert rig.s.cluster.nodes.reserved
    assert [rig.place(key) for key in "vw"] == [["d2"], None]
    rig.release("running")
    rig.settle()
    assert rig.devices_of("large") == ["d0", "d1"]


def test_with_no_declared_limits_a_full_node_still_drains_for_a_gang():
    rig = DeviceRig()
    rig.gpu_node("n", 2)
    rig.place("x")
    rig.place("y")
    gang(rig, "g", 1, claim(option(2)))
    rig.wait(3600)
    rig.release("x")
    assert rig.place("late") is None


@pytest.mark.parametrize("seed", range(12))
def test_in_any_history_no_device_is_overfull_and_nothing_that_fits_waits(seed):
    chance, rig = (
        random.Random(seed),
        DeviceRig(PREEMPTING),
    )
    asks, devices, stored = rig.s.partition.asks, rig.s.cluster.filters.devices, set()
    wants = [claim(), claim(option(2)), model("x"), claim(option(memory="15Gi")), claim(option(0))]

    def release(key):
        if key in stored:
            rig.deallocate(f"{key}/c")
        rig.release(key)

    for number in range(120):
        name, pods = f"n{chance.randrange(3)}", [k for k, ask in asks.items() if not ask.hold]
        match chance.choice(["pod"] * 4 + ["release"] * 2 + ["store", "slice", "node", "wait"]):
            case "pod":
                fields = {"priority": chance.randrange(3), "max_runtime": chance.choice([0, 50])}
                rig.app(f"a{number}")
                rig.ask(
                    f"p{number}",
                    f"a{number}",
                    1,
                    needing(chance.choice(wants)),
                    may_preempt=True,
                    **fields,
                )
            case "release" if pods:
                release(chance.choice(pods))
            case "store" if bound := [key for key in pods if rig.where(key)]:
                rig.store(key := chance.choice(bound))
                stored.add(key)
            case "slice":
                kinds = [device(model=m, memory="40Gi", shareable=m == "y") for m in "xxyy"]
                rig.publish(name, kinds[: chance.randrange(5)])
            case "node" if name not in rig.s.partition.nodes:
                rig.node(name, 64)
            case "node" if chance.random() < 0.2:
                rig.send(cmd.RemoveNode(name))
            case "wait":
                rig.wait(5)
                for key in rig.evicted():
                    release(key)
        for _ in range(chance.randrange(6)):
            rig.step()
        for use in devices.ledger.use.values():
            assert use.results == 1 if use.whole else use.consumed["memory"] <= 40 * 2**30 * 10**9
    rig.wait(60)
    devices._demands.cache_clear()
    for ask in (ask for ask in asks.values() if ask.binding is None):
        reserved = sum(1 << node.index for node in rig.s.cluster.nodes.reserved)
        assert not rig.s.cluster.nodes.allowed(ask) & ~reserved, ask
