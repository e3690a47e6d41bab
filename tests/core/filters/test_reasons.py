"""Refusals name their rule, and malformed input names its fault."""

import pytest

from moorage_api.v1 import constraints_pb2 as pb
from moorage_core.filters import Filters
from tests.core.filters import manifests as m
from tests.core.filters.manifests import HOST, ZONE, node, pod, term
from tests.core.filters.world import World


def test_a_node_counts_for_its_first_refusal_and_for_every_short_resource():
    usable = {"disk": "ssd", ZONE: "east"}
    spot = [{"key": "spot", "value": "yes", "effect": "NoSchedule"}]
    world = World(
        node("cordoned", unschedulable=True, taints=spot),
        node("tainted", taints=spot),
        node("slow"),
        node("zoneless", labels={"disk": "ssd"}),
        *(node(name, labels=usable) for name in ("busy", "full", "db", "shy", "fine")),
        m.with_ports(pod("server", nodeName="busy"), {"hostPort": 80}),
        pod("db", labels={"app": "db"}, nodeName="db"),
        pod("shy", affinity=m.apart(term(HOST, app="web")), nodeName="shy"),
    )
    probe = pod(
        "p",
        labels={"app": "web"},
        nodeSelector={"disk": "ssd"},
        affinity=m.apart(term(HOST, app="db")),
        topologySpreadConstraints=[m.spread(ZONE, app="web")],
    )
    short = sum(1 << world.nodes[name].index for name in ("full", "busy"))
    lacking = {"Insufficient cpu": short, "Insufficient memory": short}

    assert world.refusals(m.with_ports(probe, {"hostPort": 80}), lacking) == {
        "node(s) were unschedulable": 1,
        "node(s) had untolerated taint {spot: yes}": 1,
        "node(s) didn't match Pod's node affinity/selector": 1,
        "node(s) didn't have free ports for the requested pod ports": 1,
        "Insufficient cpu": 1,
        "Insufficient memory": 1,
        "node(s) didn't match pod topology spread constraints (missing required label)": 1,
        "node(s) didn't match pod anti-affinity rules": 1,
        "node(s) didn't satisfy existing pods anti-affinity rules": 1,
    }


def test_a_pod_with_an_unsupported_rule_fits_nowhere_and_says_why():
    world = World(node("a"))
    probe = pod("p", annotations={"moorage.io/affinity-match": "some"})
    assert world.fits(probe) == set()
    [(reason, nodes)] = world.refusals(probe).items()
    assert ("has the unknown value 'some'" in reason, nodes) == (True, 1)


def node_term(**term_fields):
    return pb.Constraints(node_affinity={"terms": [term_fields]})


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (node_term(labels=[{"key": "k", "operator": "Near"}]), "has the operator 'Near'"),
        (node_term(fields=[{"key": "spec.x", "operator": "In"}]), "not 'spec.x'"),
        (pb.Constraints(tolerations=[{"operator": "Near"}]), "use Equal, Exists, Gt or Lt"),
        (pb.Constraints(host_ports=[{"port": 70000}]), "host port 70000"),
        (pb.Constraints(pod_affinity=[{}]), "no topology key"),
        (pb.Constraints(spread=[{"topology_key": ZONE}]), "max skew of 1 or more"),
    ],
)
def test_malformed_constraints_are_refused_with_the_cause(message, cause):
    with pytest.raises(ValueError, match=cause):
        Filters().compile(message.SerializeToString())


def test_bytes_that_are_no_message_are_refused():
    with pytest.raises(ValueError, match="Constraints message"):
        Filters().compile(b"\xff\xff")


def test_a_malformed_object_changes_nothing():
    world = World(node("a"), m.volume("v"), m.claim("data", volumeName="v"))
    bad = pb.Volume(name="v", node_affinity={"terms": [{"labels": [{"operator": "Near"}]}]})
    for change in (pb.ClusterObject(volume=bad), pb.ClusterObject()):
        with pytest.raises(ValueError, match=r"Near|empty"):
            world.fit.put_object(change)
    assert world.fits(pod("p", volumes=m.mounts("data"))) == {"a"}


def test_appended_constraints_add_a_flavors_labels_and_tolerations():
    spot = [{"key": "spot", "effect": "NoSchedule"}]
    world = World(node("a", labels={"os": "linux", "pool": "spot"}, taints=spot))
    world.put(node("b", labels={"os": "linux"}), node("c", labels={"pool": "spot"}))
    own = pb.Constraints(node_selector=[{"key": "os", "value": "linux"}])
    flavor = pb.Constraints(
        node_selector=[{"key": "pool", "value": "spot"}], tolerations=[{"key": "spot"}]
    )
    rules = world.fit.compile(own.SerializeToString() + flavor.SerializeToString())
    assert world.names(world.fit.static(rules)) == {"a"}


@pytest.mark.parametrize(("operator", "fitting"), [("Gt", {"high"}), ("Lt", {"low"})])
def test_a_toleration_compares_the_taints_number_with_its_own(operator, fitting):
    levels = {"low": "900", "equal": "950", "high": "990", "word": "gold"}
    world = World(
        *(
            node(name, taints=[{"key": "sla", "value": value, "effect": "NoSchedule"}])
            for name, value in levels.items()
        )
    )
    toleration = pb.Toleration(key="sla", operator=operator, value="950")
    rules = world.fit.compile(pb.Constraints(tolerations=[toleration]).SerializeToString())
    assert world.names(world.fit.static(rules)) == fitting
