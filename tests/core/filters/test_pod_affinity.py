"""Affinity between pods: Kubernetes' rule, and the per-term rule that it lacks."""

import pytest

from tests.core.filters import manifests as m
from tests.core.filters.generator import NODES, POD_LABELS, Generator
from tests.core.filters.manifests import HOST, PER_TERM, ZONE, near, node, pod, term
from tests.core.filters.world import World

CACHE_AND_DB = near(term(HOST, app="cache"), term(ZONE, app="db"))


@pytest.fixture
def world():
    zones = {"e1": "east", "e2": "east", "w1": "west"}
    return World(*(node(name, labels={ZONE: z}) for name, z in zones.items()), node("nowhere"))


def test_per_term_lets_two_pods_meet_two_terms(world):
    world.put(
        pod("db", labels={"app": "db"}, nodeName="e1"),
        pod("cache", labels={"app": "cache"}, nodeName="e2"),
        pod("far-cache", labels={"app": "cache"}, nodeName="w1"),
    )
    assert world.fits(pod("p", affinity=CACHE_AND_DB)) == set()
    assert world.fits(pod("p", affinity=CACHE_AND_DB, annotations=PER_TERM)) == {"e2"}


def test_a_term_is_waived_only_while_no_labelled_node_has_a_match(world):
    member = pod("p", labels={"app": "ring"}, annotations=PER_TERM)
    member["spec"]["affinity"] = near(term(ZONE, app="ring"))
    world.put(pod("stray", labels={"app": "ring"}, nodeName="nowhere"))
    assert world.fits(member) == {"e1", "e2", "w1"}
    world.put(pod("first", labels={"app": "ring"}, nodeName="w1"))
    assert world.fits(member) == {"w1"}


def test_a_term_that_the_pod_does_not_match_is_never_waived(world):
    cache = pod("p", labels={"app": "cache"}, affinity=CACHE_AND_DB, annotations=PER_TERM)
    assert world.fits(cache) == set()
    world.put(pod("db", labels={"app": "db"}, nodeName="w1"))
    assert world.fits(cache) == {"w1"}


def test_an_unknown_annotation_value_leaves_the_pod_nowhere_with_the_cause(world):
    confused = pod("p", annotations={"moorage.io/affinity-match": "any"})
    assert world.fits(confused) == set()
    (cause,) = world.refusals(confused)
    assert "unknown value 'any'; use per-term or all-terms" in cause


def test_a_negative_namespace_selector_is_exact_only_for_placed_pods(world):
    not_gold = {"matchExpressions": [m.expression("tier", "NotIn", "gold")]}
    avoids_db = m.apart(term(HOST, app="db") | {"namespaceSelector": not_gold})
    gold_db = {"namespace": "gold", "labels": {"app": "db"}}
    world.put(m.namespace("gold", labels={"tier": "gold"}), pod("db", nodeName="e1", **gold_db))
    world.put(pod("shy", affinity=avoids_db, nodeName="e2"))

    assert "e1" not in world.fits(pod("p", affinity=avoids_db))
    assert "e2" in world.fits(pod("p", **gold_db))
    assert "e2" not in world.fits(pod("p", labels={"app": "db"}))


def plainly_met(wanted, probe, host, nodes, pods):
    """The per-term rule for one term and one node, word for word."""
    key, labels = wanted["topologyKey"], wanted["labelSelector"]["matchLabels"]
    homes = [nodes[home] for home, theirs in pods if labels.items() <= theirs.items()]
    domains = {home[key] for home in homes if key in home}
    waived = not domains and labels.items() <= probe.items()
    return key in nodes[host] and (waived or nodes[host][key] in domains)


@pytest.mark.parametrize("seed", range(100))
def test_per_term_affinity_follows_its_definition(seed):
    random = Generator(seed)
    nodes = {n: {HOST: n} | random.labels({ZONE: ["east", "west"]}) for n in NODES}
    pods = [(random.choice(NODES), random.labels(POD_LABELS)) for _ in range(random.randint(0, 5))]
    labels = random.labels(POD_LABELS)
    terms = random.some(
        lambda: term(random.choice([HOST, ZONE]), **random.labels(POD_LABELS, 0.4)), most=3
    )
    world = World(*(node(name, labels=each) for name, each in nodes.items()))
    world.put(*(pod(f"p{i}", nodeName=n, labels=each) for i, (n, each) in enumerate(pods)))

    expected = {n for n in nodes if all(plainly_met(t, labels, n, nodes, pods) for t in terms)}
    probe = pod("probe", labels=labels, annotations=PER_TERM, affinity=near(*terms))
    assert world.fits(probe) == expected
