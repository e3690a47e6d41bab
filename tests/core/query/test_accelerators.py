"""Used, idle and stranded GPUs."""

import pytest

from moorage_api.v1 import accelerators_pb2 as pb
from moorage_core.model.node import Window
from moorage_core.query.accelerators import list_accelerators
from moorage_core.query.errors import NotFound
from tests.core.cluster.test_packing import Packed
from tests.core.filters.devices.devices import GPU, device
from tests.core.query.reading import Read, finish


def listed(rig, node=""):
    return finish(list_accelerators(rig.engine, pb.ListAcceleratorsRequest(node=node), rig.now))


def amounts(answer):
    return {m.model: (m.nodes, m.idle_nodes, m.used, m.idle, m.stranded) for m in answer.models}


def test_gpus_are_stranded_for_want_of_cpu_or_of_a_second_gpu():
    rig = Packed()
    for name, model in (("no-cpu", "A"), ("odd", "B"), ("empty", "B")):
        rig.plain(name, 4, cpu=16, **{f"{GPU}.product": model})
    assert amounts(listed(rig)) == {"A": (1, 1, 0, 4, 0), "B": (2, 2, 0, 8, 0)}
    rig.send_pod("hog", cpu=15, node="no-cpu")
    rig.send_pod("three", gpus=3, cpu=2, node="odd")
    rig.has_seen(1, gpus=2, cpu=2)
    rig.settle()
    assert amounts(listed(rig)) == {"A": (1, 1, 0, 0, 4), "B": (2, 1, 3, 4, 1)}
    assert [[s.pod for s in each.shares] for each in listed(rig, "odd").devices] == [
        *[["three"]] * 3,
        [],
    ]


def test_each_gpu_of_a_node_is_listed_with_its_shares():
    rig = Packed()
    rig.gpu_node("n", [device(memory="100", shareable=True, productName="H100")] * 2)
    rig.run("one", share=60)
    rig.run("two", share=30)
    answer = listed(rig, "n")
    assert amounts(answer) == {"H100": (1, 0, 0.9, 1, 0.1)}
    shares = [(d.name, d.used, [(s.pod, s.share) for s in d.shares]) for d in answer.devices]
    assert shares == [("d0", 0.9, [("one", 0.6), ("two", 0.3)]), ("d1", 0, [])]


def test_an_unknown_node_is_named():
    with pytest.raises(NotFound, match="there is no node 'nope'"):
        listed(Packed(), "nope")


def test_gpus_are_not_idle_on_a_node_that_takes_no_pods():
    rig = Read()
    rig.node("cordoned", {GPU: 1}, "A", unschedulable=True)
    rig.node("down", {GPU: 2}, "A", not_ready=True)
    rig.node("now", {GPU: 4}, "A", windows=(Window(rig.now - 1, rig.now + 9),))
    rig.node("later", {GPU: 8}, "A", windows=(Window(rig.now + 1, rig.now + 9),))
    assert amounts(listed(rig)) == {"A": (4, 1, 0, 8, 7)}
