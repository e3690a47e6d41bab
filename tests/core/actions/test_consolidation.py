"""Moving pods so that a job has free GPUs side by side."""

import random

import pytest

from moorage_api.v1 import scheduler_pb2
from moorage_api.v1 import workloads_pb2 as pb
from moorage_api.v1.topology_pb2 import Topology, TopologyRequest
from moorage_core.engine import commands as cmd
from moorage_core.model import GangSpec, Labels
from moorage_core.model.decisions import Evict, EvictionCause
from moorage_core.placement.timeline import RETURN_SECONDS
from tests.core.actions.admission.owner import Owner, message, pod_set
from tests.core.engine.rig import Rig, queue_file
from tests.core.filters.devices.devices import DeviceRig, claim, device, needing, option
from tests.core.query.reading import Read

GPU = "nvidia.com/gpu"
MOVABLE = {"name": "q", "properties": {"moorage.io/movable": "true"}}
DELAY = 31


def gpus(count):
    return {GPU: count}


def scattered(layout, queue=MOVABLE, pod=None, **partition):
    """Nodes of 8 GPUs, each with pods of these sizes. `a0` is the first pod on node `a`."""
    rig = Read([queue, {"name": "other"}], **partition)
    rig.app("small")
    rig.app("large", "root.other")
    for node, sizes in layout.items():
        rig.node(node, gpus(8))
        for number, size in enumerate(sizes):
            rig.ask(f"{node}{number}", "small", gpus(size), node=node, **(pod or {}))
    return rig


def ask_for_a_node(rig, **fields):
    rig.ask("job", "large", gpus(8), **{"may_preempt": True} | fields)
    rig.wait(DELAY)


def test_a_pod_is_moved_after_the_delay_and_both_then_run():
    rig = scattered({"a": [2], "b": [3, 2]})
    rig.ask("job", "large", gpus(8), may_preempt=True)
    rig.wait(DELAY - 2)
    assert not rig.evicted()
    rig.wait(2)
    assert [(each.key, each.cause) for each in rig.of(Evict)] == [("a0", EvictionCause.MOVED)]
    rig.release("a0")
    rig.ask("replacement", "small", gpus(2))
    rig.settle()
    assert (rig.where("job"), rig.where("replacement")) == ("a", "b")
    assert not rig.s.timeline.of


def test_a_dry_run_names_the_pods_that_would_be_moved():
    rig = scattered({"a": [2], "b": [3, 2]})
    rig.settle()
    answer = rig.try_job(1, gpus(8), "root.other")
    assert answer.summary == "it would move 1 pod after waiting 30 s"
    assert ([each.pod for each in answer.victims], rig.evicted()) == (["a0"], [])


def test_the_fewest_pods_are_moved_though_others_are_smaller_and_come_first():
    layout = {f"n{number}-": [1, 1] for number in range(40)} | {"z": [4]}
    rig = scattered(layout)
    ask_for_a_node(rig)
    assert rig.evicted() == ["z0"]


def test_more_pods_are_moved_if_the_fewest_fit_nowhere_else():
    rig = scattered({"a": [5], "b": [5], "c": [2, 2]})
    ask_for_a_node(rig)
    assert sorted(rig.evicted()) == ["c0", "c1"]


def test_nothing_is_moved_if_each_pod_fits_elsewhere_but_not_all_together():
    rig = scattered({"a": [3, 3], "b": [5], "c": [6], "d": [7]})
    ask_for_a_node(rig)
    assert not rig.evicted()


def test_it_is_tried_again_when_room_for_the_moved_pods_appears():
    rig = scattered({"a": [4], "b": [4, 2]})
    ask_for_a_node(rig)
    assert not rig.evicted()
    rig.release("b1")
    rig.wait(DELAY)
    assert len(rig.evicted()) == 1


@pytest.mark.parametrize(
    ("queue", "pod", "moves"),
    [
        ({"name": "q"}, {}, False),
        ({"name": "q"}, {"movable": True}, True),
        (MOVABLE, {"movable": False}, False),
        (MOVABLE, {"spare": True}, False),
        (MOVABLE, {"priority": 1}, False),
        (
            MOVABLE | {"properties": MOVABLE["properties"] | {"moorage.io/min-runtime": "1h"}},
            {},
            False,
        ),
    ],
)
def test_only_what_is_marked_is_moved(queue, pod, moves):
    rig = scattered({"a": [2], "b": [2]}, queue, pod)
    ask_for_a_node(rig)
    assert len(rig.evicted()) == moves


def test_a_pod_that_is_not_marked_keeps_its_marked_neighbour_in_place():
    rig = scattered({"a": [1], "b": [1]})
    for node in "ab":
        rig.ask(f"fixed-{node}", "small", gpus(1), node=node, movable=False)
    ask_for_a_node(rig)
    assert not rig.evicted()


def test_nothing_is_moved_from_a_queue_that_would_not_take_it_back():
    rig = scattered({"a": [2], "b": [2]})
    rig.send(cmd.SetConfig(queue_file([{"name": "other"}])))
    assert rig.s.partition.queues["root.q"].draining
    for key in ("a0", "b0"):
        rig.ask(key, "small", gpus(2), node=key[0], movable=True)
    ask_for_a_node(rig)
    assert not rig.evicted()


@pytest.mark.parametrize("seed", range(8))
def test_whatever_else_arrives_the_job_starts_and_every_moved_pod_runs_again(seed):
    rng = random.Random(seed)
    rig = scattered({node: rng.choices([1, 1, 2], k=rng.randint(1, 3)) for node in "abcde"})
    rig.app("gang", "root.other", gang=GangSpec(min_members=(members := rng.randint(1, 2))))
    rig.asks("gang", members, gpus(8), may_preempt=True)
    rig.wait(DELAY)
    sizes = {key: dict(rig.s.partition.asks[key].shape.requests) for key in rig.evicted()}
    events = [lambda key=key: rig.release(key) for key in sizes]
    events += [lambda key=key: rig.ask(f"new-{key}", "small", sizes[key]) for key in sizes]
    events += [lambda n=n: rig.ask(f"rival-{n}", "large", gpus(1)) for n in range(30)]
    for event in rng.sample(events, len(events)):
        event()
        rig.wait(0.5)
    assert rig.running("gang") == members
    assert all(rig.where(f"new-{key}") for key in sizes)
    assert rig.evicted() == list(sizes)


def test_a_pod_that_never_preempts_moves_nothing():
    rig = scattered({"a": [2], "b": [2]})
    ask_for_a_node(rig, may_preempt=False)
    assert not rig.evicted()


def test_no_disruption_budget_is_broken():
    rig = scattered({"a": [2], "b": [2]}, pod={"labels": Labels.of("ns", {"app": "web"})})
    budget = scheduler_pb2.DisruptionBudget(namespace="ns", name="web", selector={})
    rig.send(cmd.PutBudget(budget))
    ask_for_a_node(rig)
    assert not rig.evicted()


def test_moves_keep_within_the_eviction_rate_limit():
    limit = {"preemption": {"maxevictionsperminute": 2}}
    rig = scattered({node: [1, 1] for node in "abcd"}, **limit)
    rig.asks("large", 2, gpus(8), may_preempt=True)
    rig.wait(DELAY)
    assert len(rig.evicted()) == 2
    rig.release(*rig.evicted())
    rig.wait(60)
    assert len(rig.evicted()) == 4
    rig = scattered({node: [1, 1, 1] for node in "ab"}, **limit)
    ask_for_a_node(rig)
    assert not rig.evicted()


def test_the_new_room_is_kept_from_others_until_the_replacement_comes():
    rig = scattered({"a": [2], "b": [3, 3]})
    ask_for_a_node(rig)
    rig.release("a0")
    rig.ask("other-queue", "large", gpus(2))
    rig.ask("other-size", "small", gpus(1))
    rig.ask("other-labels", "small", gpus(2), labels=Labels.of("", {"app": "other"}))
    rig.wait(10)
    rig.ask("replacement", "small", gpus(2))
    rig.settle()
    assert rig.bindings() == [("job", "a"), ("replacement", "b")]


def test_room_that_nobody_comes_back_for_is_given_up():
    rig = scattered({"a": [2], "b": [3, 3]})
    ask_for_a_node(rig)
    rig.release("a0")
    rig.ask("late", "large", gpus(2))
    rig.wait(RETURN_SECONDS)
    assert rig.where("late") == "b"


def test_its_quota_is_kept_and_a_replacement_that_comes_early_waits_for_it():
    capped = MOVABLE | {"resources": {"max": {GPU: "7"}}}
    rig = scattered({"a": [2], "b": [3, 2]}, capped)
    rig.ask("waiting", "small", gpus(1))
    ask_for_a_node(rig)
    rig.release("a0")
    rig.wait(5)
    assert rig.where("waiting") is None
    rig.send(cmd.RemoveApplication("small"))
    rig.app("successor")
    rig.ask("too-much", "successor", gpus(6))
    rig.settle()
    assert rig.where("too-much") is None

    rig = scattered({"a": [2], "b": [3, 2]}, capped)
    ask_for_a_node(rig)
    rig.ask("replacement", "small", gpus(2))
    rig.ask("waiting", "large", gpus(3))
    rig.wait(5)
    rig.release("a0")
    rig.settle()
    assert (rig.where("replacement"), rig.where("waiting")) == ("b", None)


def test_nothing_is_moved_that_its_quota_would_not_let_back():
    rig = scattered({"a": [2], "b": [2]}, MOVABLE | {"resources": {"max": {GPU: "3"}}})
    ask_for_a_node(rig)
    assert not rig.evicted()


def test_a_gang_is_moved_whole_into_one_rack():
    rig = Rig([MOVABLE])
    rig.send(message(put_topology=Topology(name="racks", levels=["rack"])))
    rig.app("fixed")
    for node, rack, used in (
        ("a", "x", 0),
        ("b", "x", 7),
        ("c", "y", 6),
        ("d", "y", 6),
        ("e", "z", 5),
    ):
        rig.node(node, gpus(8), labels={"rack": rack})
        if used:
            rig.ask(f"on-{node}", "fixed", gpus(used), node=node, movable=False)
    rig.app("gang", gang=GangSpec(min_members=2, topology=TopologyRequest(required="rack")))
    rig.asks("gang", 2, gpus(2), node="a")
    rig.app("large")
    ask_for_a_node(rig)
    assert sorted(rig.evicted()) == ["gang-0", "gang-1"]
    rig.release("gang-0", "gang-1")
    rig.ask("intruder", "fixed", gpus(2))
    rig.ask("second", "fixed", gpus(2))
    rig.settle()
    again = rig.asks("gang", 2, gpus(2), name="again")
    rig.settle()
    assert (rig.where("job"), sorted(map(rig.where, again))) == ("a", ["c", "d"])


def test_pods_are_moved_for_a_gang():
    rig = scattered({node: [2] for node in "abc"})
    rig.app("gang", "root.other", gang=GangSpec(min_members=2))
    rig.asks("gang", 2, gpus(8), may_preempt=True)
    rig.wait(DELAY)
    rig.release(*rig.evicted())
    rig.asks("small", 2, gpus(2))
    rig.settle()
    assert (len(rig.evicted()), rig.running("gang"), rig.running("small")) == (2, 2, 3)


def test_shares_are_moved_together_so_that_a_whole_gpu_comes_free():
    rig, share = DeviceRig([MOVABLE]), claim(option(memory="20"))
    for node, pods in (("a", ["a0", "a1"]), ("b", ["b0", "b1", "b2"])):
        rig.gpu_node(node, [device(memory="100", shareable=True)])
        for key in pods:
            rig.place(key, share)
            rig.store(key)
        rig.send(cmd.UpdateNode("a", unschedulable=node == "a"))
    rig.ask("job", "a", constraints=needing(claim()), may_preempt=True)
    rig.wait(DELAY)
    assert sorted(rig.evicted()) == ["a0", "a1"]
    for key in rig.evicted():
        rig.release(key)
        rig.deallocate(f"{key}/c")
    assert not rig.place("intruder", claim(option(memory="10")))
    assert rig.place("first", share)
    assert rig.place("second", share)
    assert [rig.where(key) for key in ("job", "first", "second")] == ["a", "b", "b"]


def gpu_queue(**fields):
    quota = pb.FlavorQuota(flavor="default", resources=[pb.ResourceQuota(resource=GPU, nominal=10)])
    group = pb.ResourceGroup(covered_resources=[GPU], flavors=[quota])
    return pb.ClusterQueue(name="q", resource_groups=[group], **fields)


def workloads(**fields):
    """`small` has 2 GPUs on node a, and a pod that must stay has 6 on node b."""
    c = Owner()
    c.put_object("q", put_cluster_queue=gpu_queue(movable=True, strict_fifo=True))
    c.node("a", {GPU: 8, "pods": 9})
    c.start("small", sets=[pod_set(cpu=gpus(2))], **fields)
    c.pods("small", 1, gpus(2))
    c.settle()
    c.node("b", {GPU: 8, "pods": 9})
    c.ask("fixed", "", gpus(6), node="b")
    c.start("large", sets=[pod_set(cpu=gpus(8))])
    c.start("next", sets=[pod_set(cpu=gpus(1))])
    c.wait(DELAY)
    assert [each.preempted.cause for each in c.heard("preempted")] == [pb.PREEMPTION_CAUSE_MOVED]
    c.release("small-0")
    return c


def test_a_workload_is_admitted_again_in_its_new_room():
    c = workloads()
    c.edit("small", admission=None, evicted=False, blocked="its job is being suspended")
    c.wait(5)
    assert c.admitted() == {"large"}
    c.edit("small", blocked="")
    c.settle()
    assert (c.admitted(), c.held("large"), c.held("small")) == ({"large", "small"}, ["a"], ["b"])


def test_the_workload_of_a_deployments_next_pod_takes_the_room():
    c = workloads(owner_kind="Pod")
    c.delete("small")
    c.start("unlike", sets=[pod_set(cpu=gpus(2))], owner_kind="Job")
    c.start("replacement", sets=[pod_set(cpu=gpus(2))], owner_kind="Pod")
    assert (c.admitted(), c.held("replacement")) == ({"large", "replacement"}, ["b"])


def test_a_gang_of_the_queue_file_is_moved_for_a_workload():
    c = Owner(queues=[MOVABLE])
    c.put_object("q", put_cluster_queue=gpu_queue())
    c.app("gang", gang=GangSpec(min_members=1))
    for node, size, app in (("a", 2, "gang"), ("b", 6, "")):
        c.node(node, {GPU: 8, "pods": 9})
        c.ask(f"on-{node}", app, gpus(size), node=node)
    c.start("large", sets=[pod_set(cpu=gpus(8))])
    c.wait(DELAY)
    c.start("next", sets=[pod_set(cpu=gpus(1))])
    c.release(*c.evicted())
    c.settle()
    assert c.held("large") == ["a"]
