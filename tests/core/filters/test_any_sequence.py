"""After any sequence of changes, the incremental state equals a plain recomputation."""

import copy

import pytest

from tests.core.filters import manifests as m
from tests.core.filters.generator import NAMESPACES, NODES, Generator
from tests.core.filters.indexes import topology_entries
from tests.core.filters.world import World

STEPS = 60
PROBES = 10


class Story:
    """A world that changes at random while some pods wait in it."""

    def __init__(self, seed):
        self.random = random = Generator(seed)
        self.storage = seed % 2 == 1
        self.world = World(*map(random.node, NODES[:4]))
        if self.storage:
            self.world.put(*random.storage_objects())
        self.probes = [self.pod(f"probe-{i}") for i in range(PROBES)]
        self.asks = [self.world.ask(probe) for probe in self.probes]

    def pod(self, name):
        random = self.random
        pod = random.pod(name, storage=self.storage, busy=0.1 if self.storage else 0.4)
        pod["metadata"]["annotations"] = m.PER_TERM if random.chance(0.4) else {}
        return pod

    def change(self, step):
        random, world = self.random, self.world
        match random.choice(["node", "object", "object", "remove", "remove", "bound", "place"]):
            case "node":
                world.put(random.node(random.choice(NODES)))
            case "object" if self.storage:
                world.put(random.choice(random.storage_objects()))
            case "object" if random.chance(0.3):
                world.put(random.namespace(random.choice(NAMESPACES)))
            case "remove" if world.placed and random.chance(0.6):
                world.remove("Pod", random.choice(list(world.placed)))
            case "remove" if world.manifests and random.chance(0.5):
                world.remove(*random.choice(list(world.manifests)))
            case "place":
                pod = self.pod(f"pod-{step}")
                if feasible := sorted(world.fits(pod)):
                    world.place(pod, random.choice(feasible))
            case _ if world.nodes:
                pod = self.pod(f"pod-{step}")
                if random.chance(0.15):
                    pod["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
                world.place(pod, random.choice(list(world.nodes)), running=True)

    def answers(self):
        return [self.world.scores(ask) for ask in self.asks]

    def recomputed(self):
        """The answers of a new world that is told only the present state."""
        manifests = copy.deepcopy(self.world.manifests)
        pods = {name: manifests.pop(("Pod", name)) for name in self.world.placed}
        fresh = World(*manifests.values())
        for name, (_, node) in self.world.placed.items():
            fresh.place(pods[name], node.name, running=True)
        return [fresh.scores(fresh.ask(probe)) for probe in self.probes]

    def has_assumptions(self):
        return any(self.world.assigned[ask] for ask, _ in self.world.placed.values())


@pytest.mark.parametrize("seed", range(24))
def test_counts_and_bitsets_equal_a_recomputation(seed):
    story = Story(seed)
    for step in range(STEPS):
        story.change(step)
        if story.random.chance(0.3):  # Not always, so that lazy state falls several steps behind.
            story.world.check()
            assert story.has_assumptions() or story.answers() == story.recomputed()


@pytest.mark.parametrize("seed", range(24))
def test_a_sleeping_pod_is_woken_by_every_change_that_opens_a_node(seed):
    story = Story(seed)
    world, fit = story.world, story.world.fit

    def open_nodes(ask):
        return world.names(fit.dynamic(ask.shape.rules, ask.labels))

    requeued = story.asks
    for step in range(STEPS):
        before = {ask: open_nodes(ask) for ask in story.asks}
        for ask in requeued:
            fit.wait(ask, ask.shape.rules, ask.labels)
        story.change(step)
        requeued = fit.waiters.drain()
        assert {ask for ask in story.asks if open_nodes(ask) - before[ask]} <= set(requeued)


@pytest.mark.parametrize("seed", range(12))
def test_a_transaction_leaves_everything_as_it_was_and_requeues_nobody(seed):
    story = Story(seed)
    fit = story.world.fit
    for step in range(STEPS):
        story.change(step)
    placed = [(ask, node) for ask, node in story.world.placed.values()]
    before = story.answers()
    for ask in story.asks:
        fit.wait(ask, ask.shape.rules, ask.labels)

    with story.world.transaction():
        for placement in placed:
            fit.remove_pod(*placement)
        for placement in placed:
            fit.add_pod(*placement)

    story.world.check()
    assert story.answers() == before
    assert not fit.waiters.drain()


@pytest.mark.parametrize("seed", range(12))
def test_the_topology_index_is_empty_once_all_pods_have_gone(seed):
    story = Story(seed)
    for step in range(STEPS):
        story.change(step)
    story.answers()
    for name in list(story.world.placed):
        story.world.remove("Pod", name)
    for ask in story.asks:
        story.world.fit.release(ask.shape.rules)
    story.world.check()
    assert topology_entries(story.world.fit) == 0
