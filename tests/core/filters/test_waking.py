"""A refused pod sleeps through the changes that cannot help it."""

import pytest

from tests.core.filters import manifests as m
from tests.core.filters.manifests import HOST, ZONE, node, pod, term
from tests.core.filters.world import World

WEB = {"app": "web"}


@pytest.fixture
def world():
    return World(*(node(zone, labels={ZONE: zone}) for zone in ("east", "west", "north")))


def put_to_sleep(world, manifest):
    ask = world.ask(manifest)
    world.fit.wait("waiter", ask.shape.rules, ask.labels)


def test_affinity_wakes_for_a_matching_pod_and_only_once(world):
    put_to_sleep(world, pod("p", affinity=m.near(term(HOST, **WEB))))
    world.put(pod("db", labels={"app": "db"}, nodeName="east"))
    world.put(pod("foreign", namespace="other", labels=WEB, nodeName="east"))
    world.put(node("east", labels={ZONE: "east"}), m.namespace("other", labels=WEB))
    assert not world.fit.waiters.requeued

    world.put(pod("web", labels=WEB, nodeName="east"))
    assert world.fit.waiters.requeued
    assert world.fit.waiters.drain() == ["waiter"]
    world.put(pod("web-2", labels=WEB, nodeName="west"))
    assert world.fit.waiters.drain() == []


def test_anti_affinity_wakes_when_a_domain_empties_and_not_before(world):
    world.put(*(pod(name, labels=WEB, nodeName="east") for name in "ab"))
    put_to_sleep(world, pod("p", affinity=m.apart(term(ZONE, **WEB))))
    world.put(pod("c", labels=WEB, nodeName="west"))
    world.remove("Pod", "a")
    assert world.fit.waiters.drain() == []
    world.remove("Pod", "b")
    assert world.fit.waiters.drain() == ["waiter"]


def test_spread_wakes_when_the_last_of_the_emptiest_domains_gains_a_pod(world):
    world.put(pod("a", labels=WEB, nodeName="east"))
    put_to_sleep(world, pod("p", labels=WEB, topologySpreadConstraints=[m.spread(ZONE, **WEB)]))
    world.put(pod("b", labels=WEB, nodeName="west"))
    assert world.fit.waiters.drain() == []
    world.put(pod("c", labels=WEB, nodeName="north"))
    assert world.fit.waiters.drain() == ["waiter"]


def test_spread_wakes_when_the_emptiest_domain_loses_its_last_node(world):
    world.put(*(pod(zone, labels=WEB, nodeName=zone) for zone in ("east", "west")))
    put_to_sleep(world, pod("p", labels=WEB, topologySpreadConstraints=[m.spread(ZONE, **WEB)]))
    world.remove("Node", "north")
    assert world.fit.waiters.drain() == ["waiter"]


def test_a_pod_that_came_to_repel_the_sleeper_wakes_it_by_leaving(world):
    put_to_sleep(world, pod("p", labels=WEB))
    world.put(pod("shy", affinity=m.apart(term(ZONE, **WEB)), nodeName="east"))
    world.put(pod("other", affinity=m.apart(term(ZONE, app="db")), nodeName="east"))
    world.remove("Pod", "other")
    assert world.fit.waiters.drain() == []
    world.remove("Pod", "shy")
    assert world.fit.waiters.drain() == ["waiter"]


@pytest.mark.parametrize(
    "relief",
    [
        m.capacity("more", "cloud", {ZONE: "east"}, capacity="1Ti"),
        m.storage("CSIDriver", m.DRIVER, spec={"storageCapacity": False}),
        m.volume("spare", "cloud", host="east"),
    ],
    ids=lambda manifest: manifest["kind"],
)
def test_a_claim_with_no_storage_wakes_when_there_is_some(world, relief):
    reporting = m.storage("CSIDriver", m.DRIVER, spec={"storageCapacity": True})
    world.put(reporting, m.storage_class("cloud"), m.claim("data", "cloud"))
    probe = pod("p", volumes=m.mounts("data"))
    assert world.fits(probe) == set()
    put_to_sleep(world, probe)
    world.put(relief)
    assert world.fit.waiters.drain() == ["waiter"]
    assert "east" in world.fits(probe)


def test_placements_kept_from_a_transaction_wake_their_neighbours_when_announced(world):
    put_to_sleep(world, pod("p", affinity=m.near(term(ZONE, **WEB))))
    with world.transaction():
        for name in "ab":
            world.place(pod(name, labels=WEB), "east")
    assert world.fit.waiters.drain() == []
    ask, host = world.placed["a"]
    world.fit.commit(ask, host)
    assert world.fit.waiters.drain() == ["waiter"]


def test_a_namespace_label_wakes_a_pod_that_selects_namespaces(world):
    world.put(pod("web", namespace="shop", labels=WEB, nodeName="west"))
    in_gold = term(HOST, **WEB) | {"namespaceSelector": {"matchLabels": {"tier": "gold"}}}
    probe = pod("p", affinity=m.near(in_gold))
    put_to_sleep(world, probe)
    world.put(m.namespace("shop", labels={"tier": "gold"}))
    assert world.fit.waiters.drain() == ["waiter"]
    assert world.fits(probe) == {"west"}


def test_a_claim_wakes_only_the_pods_that_use_it(world):
    put_to_sleep(world, pod("p", volumes=m.mounts("data")))
    world.put(m.claim("logs"), m.volume("spare"))
    assert world.fit.waiters.drain() == []
    world.put(m.claim("data", volumeName="spare"))
    assert world.fit.waiters.drain() == ["waiter"]


def test_a_forgotten_pod_is_not_handed_back(world):
    put_to_sleep(world, pod("p", volumes=m.mounts("data")))
    world.put(m.claim("data"))
    world.fit.waiters.forget("waiter")
    assert not world.fit.waiters.requeued
    assert world.fit.waiters.drain() == []
