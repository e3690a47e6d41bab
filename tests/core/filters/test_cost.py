"""Work per pod does not grow with the cluster, and memory comes back when pods go."""

import gc
import sys
import tracemalloc

import pytest

from moorage_core.filters.nodes import REMEMBERED_CHANGES
from tests.core.filters import manifests as m
from tests.core.filters.indexes import topology_entries
from tests.core.filters.manifests import HOST, ZONE, node, pod, term
from tests.core.filters.world import World


def cluster(size):
    return World(*(node(f"n{i}", labels={ZONE: f"z{i % 4}"}) for i in range(size)))


def replica(app, index, **spec):
    return pod(
        f"{app}-{index}",
        labels={"team": "all", "app": app},
        affinity=m.apart(term(HOST, team="all", app=app)),
        topologySpreadConstraints=[m.spread(ZONE, app=app), m.spread(HOST, "ScheduleAnyway")],
        **spec,
    )


def schedule(world, ask):
    """What the engine does for one pod."""
    fit, rules = world.fit, ask.shape.rules
    feasible = fit.static(rules) & fit.dynamic(rules, ask.labels)
    fit.add_pod(ask, world.nodes[f"n{feasible.bit_length() - 1}"])


def lines_run(action):
    lines = 0

    def count(frame, event, argument):
        nonlocal lines
        lines += 1
        return count

    previous = sys.gettrace()
    sys.settrace(count)
    try:
        action()
    finally:
        sys.settrace(previous)
    return lines


def cost_of_one_pod(size):
    """In a cluster with `size` nodes, free local volumes and pods, of size / 5 applications."""
    world = cluster(size)
    world.put(m.storage_class("local", m.NO_PROVISIONER), *(m.claim(c, "local") for c in "xy"))
    for i in range(size):
        world.put(m.volume(f"v{i}", "local", host=f"n{i}"), m.attach_limit(f"n{i}", 8))
        schedule(world, world.ask(replica(f"app{i // 5}", i)))
    first, second = (world.ask(replica("new", c, volumes=m.mounts(c))) for c in "xy")
    schedule(world, first)
    return lines_run(lambda: schedule(world, second))


def test_one_pod_costs_the_same_in_a_cluster_twenty_times_the_size():
    assert cost_of_one_pod(800) <= cost_of_one_pod(40) * 1.1


def test_pods_without_affinity_leave_the_topology_index_empty():
    world = cluster(4)
    for i in range(20):
        plain = m.with_ports(pod(f"p{i}", labels={"app": f"a{i}"}), {"hostPort": 1000 + i})
        schedule(world, world.ask(plain))
    assert topology_entries(world.fit) == 0


def test_the_topology_index_shrinks_as_applications_go_and_its_memory_returns():
    world = cluster(8)
    pods = [replica(f"app{i // 2}", i) for i in range(400)]

    def come_and_go():
        for manifest in pods:
            ask = world.ask(manifest)
            world.place(manifest, min(world.feasible(ask)))
            world.fit.release(ask.shape.rules)
        peak, sizes = tracemalloc.get_traced_memory()[0], []
        for i, name in enumerate(list(world.placed)):
            if i % 100 == 0:
                sizes.append(topology_entries(world.fit))
            world.remove("Pod", name)
        gc.collect()
        return peak, [*sizes, topology_entries(world.fit)]

    come_and_go()  # So that one-time allocations are not mistaken for a leak.
    tracemalloc.start()
    try:
        peak, sizes = come_and_go()
        left = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert sizes == sorted(set(sizes), reverse=True)
    assert sizes[-1] == 0
    assert left < peak / 10


@pytest.mark.parametrize("arrivals", [3, REMEMBERED_CHANGES + 1])
def test_nodes_that_join_an_occupied_domain_are_refused_too(arrivals):
    world = cluster(4)
    world.put(pod("db", labels={"app": "db"}, nodeName="n0"))
    ask = world.ask(pod("p", affinity=m.apart(term(ZONE, app="db"))))
    assert world.feasible(ask) == {"n1", "n2", "n3"}
    world.put(*(node(f"late{i}", labels={ZONE: "z0"}) for i in range(arrivals)))
    assert world.feasible(ask) == {"n1", "n2", "n3"}
