"""Pod specs become constraints; what the rules then do is tested with the core."""

import pytest

from moorage_api.v1.constraints_pb2 import Constraints, Toleration
from tests.core.filters import manifests as m
from tests.core.filters.manifests import HOST, ZONE, pod, term
from tests.core.filters.world import constraints_of


def message(manifest, **options):
    return Constraints.FromString(constraints_of(manifest, **options))


def test_a_plain_pod_has_no_constraints():
    token = [{"name": "token", "projected": {"sources": []}}]
    assert constraints_of(m.with_ports(pod("p", affinity={}, volumes=token), {})) == b""


def test_pods_that_ask_the_same_in_another_order_share_their_bytes():
    tolerations = [{"key": "a", "operator": "Equal"}, {"key": "b", "operator": "Exists"}]
    terms = [term(HOST, app="web", tier="front"), term(ZONE, app="db")]
    one = pod("one", nodeSelector={"a": "1", "b": "2"}, tolerations=tolerations)
    other = pod("other", nodeSelector={"b": "2", "a": "1"}, tolerations=tolerations[::-1])
    one["spec"]["affinity"], other["spec"]["affinity"] = m.apart(*terms), m.apart(*terms[::-1])
    assert constraints_of(one) == constraints_of(other)


def test_a_bound_pod_keeps_only_what_can_affect_others():
    shared = {"affinity": m.apart(term(HOST, app="web")), "volumes": m.mounts("data")}
    own = {"nodeSelector": {"a": "1"}, "topologySpreadConstraints": [m.spread(ZONE)]}
    bound = constraints_of(pod("p", resourceClaims=[{"name": "gpu"}], **shared, **own), bound=True)
    assert bound == constraints_of(pod("p", **shared))


@pytest.mark.parametrize(
    ("asked", "default", "per_term"),
    [
        (None, False, False),
        (None, True, True),
        ("per-term", False, True),
        ("all-terms", True, False),
    ],
)
def test_the_annotation_overrides_the_clusters_default(asked, default, per_term):
    annotations = {"moorage.io/affinity-match": asked} if asked else {}
    manifest = pod("p", annotations=annotations, affinity=m.near(term(HOST, app="db")))
    assert message(manifest, per_term_default=default).per_term is per_term


def test_label_keys_are_merged_for_a_template_since_no_api_server_has_done_it():
    keyed = term(HOST) | {"matchLabelKeys": ["rev", "absent"], "mismatchLabelKeys": ["team"]}
    manifest = pod("p", labels={"rev": "2", "team": "ml"}, affinity=m.apart(keyed))
    merged = message(manifest, template=True).pod_anti_affinity[0].selector.requirements
    assert [(r.key, r.operator, *r.values) for r in merged] == [
        ("rev", "In", "2"),
        ("team", "NotIn", "ml"),
    ]
    assert not message(manifest).pod_anti_affinity[0].selector.requirements


def test_host_ports_come_from_containers_sidecars_and_the_host_network():
    setup = {"ports": [{"containerPort": 1, "hostPort": 1}]}
    sidecar = {"ports": [{"containerPort": 2, "hostPort": 2}], "restartPolicy": "Always"}
    manifest = m.with_ports(pod("p", hostNetwork=True, initContainers=[setup, sidecar]), {})
    assert [each.port for each in message(manifest).host_ports] == [2, 80]


@pytest.mark.parametrize("operator", ["Gt", "Lt"])
def test_a_toleration_that_compares_numbers_reaches_the_core_as_it_is(operator):
    written = {"key": "sla", "operator": operator, "value": "950", "effect": "NoSchedule"}
    assert list(message(pod("p", tolerations=[written])).tolerations) == [Toleration(**written)]
