"""The timeline and the map of nodes."""

from math import inf

import pytest

from moorage_api.v1.topology_pb2 import Topology
from moorage_core.model import GangSpec
from moorage_core.query.node_map import node_map
from moorage_core.query.starts import whole_forecast
from moorage_core.query.timeline import SAMPLES, timeline
from tests.core.actions.admission.owner import message
from tests.core.query.reading import Read, finish


def test_the_timeline_has_the_starts_that_explain_gives_and_adds_up_what_is_taken():
    rig = Read()
    rig.node("n1", 5)
    rig.app("first")
    rig.ask("long", "first", 4, max_runtime=900, node="n1")
    rig.app("service")
    rig.ask("endless", "service", 1, node="n1")
    for name in ("a", "b", "c", "d"):
        rig.app(name, gang=GangSpec(min_members=2), max_runtime=450)
        rig.asks(name, 2, 2)
    rig.app("never")
    rig.ask("huge", "never", 9)
    rig.settle()
    apps, forecast = list(rig.s.partition.applications.values()), whole_forecast(rig.s, rig.now)
    view = finish(timeline(rig.s, apps, finish(forecast), "cpu", 0, 20, rig.now))

    assert [(bar.job.id, bar.end - rig.now) for bar in view.running] == [
        ("first", 900),
        ("service", inf),
    ]
    assert [bar.start - rig.now for bar in view.waiting] == [900, 1350, 1800, 2250, inf]
    for bar in view.waiting[:-1]:
        told = rig.explain(bar.job.id)
        assert (bar.start, bar.reserved) == (
            told.estimated_start.time,
            told.HasField("reservation"),
        )
    assert view.span == 3600

    def taken(seconds):
        return {name: each[seconds * SAMPLES // 3600] for name, each in view.load.items()}

    assert taken(0) == {"running": 5000, "reserved": 0, "estimated": 0}
    assert taken(1000) == {"running": 1000, "reserved": 4000, "estimated": 0}
    assert taken(2400) == {"running": 1000, "reserved": 0, "estimated": 4000}
    assert taken(3000) == {"running": 1000, "reserved": 0, "estimated": 0}


@pytest.mark.parametrize(
    ("levels", "block", "rack"),
    [
        (["region", "pod", "row", "kubernetes.io/hostname"], "pod", "row"),
        ([], "cloud.google.com/gce-topology-block", "cloud.google.com/gce-topology-subblock"),
        ([], "topology.kubernetes.io/zone", "rack"),
    ],
)
def test_the_map_goes_by_a_topology_or_else_by_the_labels_names(levels, block, rack):
    rig = Read()
    if levels:
        rig.send(message(put_topology=Topology(name="network", levels=levels)))
    for name, where in {"n10": ("b", "r2"), "n9": ("b", "r2"), "n1": ("b", "r10")}.items():
        rig.node(name, 1, labels=dict(zip((block, rack), where, strict=True)))
    rig.node("bare", 1)
    found = finish(node_map(rig.s, "", False, rig.now))
    assert found.names == ["n9", "n10", "n1", "bare"]
    assert [(each.name, each.racks) for each in found.blocks] == [
        ("b", [("r2", 2), ("r10", 1)]),
        ("", [("", 1)]),
    ]
