"""YuniKorn's seven laws, each held against the evictions of the same seeded random clusters.

The judge reads the scenario's own description, and none of the engine's bookkeeping.
"""

import random
from dataclasses import dataclass, field

import pytest

from moorage_core.model.decisions import Bound, Evict, Nominated
from tests.core.actions.preemption.teams import DELAY, Teams, queue

SEEDS = range(150)


@dataclass(eq=False)
class Team:
    name: str
    above: "Team | None"
    guaranteed: int = 0
    offset: int = 0
    priority_fence: bool = False
    policy: str = "default"
    by_priority: bool = False
    children: list = field(default_factory=list)

    def path(self):
        return [self, *(self.above.path() if self.above else [])]

    def apart_from(self, other):
        return [team for team in self.path() if team not in other.path()]

    def as_queue(self):
        return queue(
            self.name,
            self.guaranteed,
            children=[child.as_queue() for child in self.children],
            offset=self.offset,
            fence="fence" if self.priority_fence else "default",
            policy=self.policy,
            by_priority=self.by_priority,
        )


@dataclass(eq=False)
class Pod:
    key: str
    app: str
    team: Team
    size: int
    priority: int
    spare: bool
    node: str = ""


@dataclass
class Preemption:
    preemptor: Pod
    victims: list
    before: list  # the pods that ran, or had been promised room
    ran: list  # the same without the promised ones

    def across_queues(self):
        return [victim for victim in self.victims if victim.team is not self.preemptor.team]


def usage(team, pods):
    return sum(pod.size for pod in pods if team in pod.team.path())


def random_team(rng, name, above, depth):
    team = Team(name, above, offset=rng.choice([0, 0, 0, 1, -1]))
    team.priority_fence = rng.random() < 0.1
    team.policy = rng.choice(["default"] * 6 + ["fence", "disabled"])
    if depth and rng.random() < 0.5:
        team.children = [random_team(rng, f"{name}{n}", team, depth - 1) for n in range(2)]
    team.by_priority = not team.children and rng.random() < 0.25
    below = promised(team)
    team.guaranteed = rng.choice([0, below + rng.randint(1, 5), below + rng.randint(1, 5)])
    return team


def promised(team):
    return team.guaranteed or sum(map(promised, team.children))


def leaves(team):
    return [leaf for child in team.children for leaf in leaves(child)] or [team]


class Scenario:
    """A full cluster, then pods that want in. Each victim's replacement wants in as well."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        tops = [random_team(rng, name, None, 2) for name in "abc"]
        self.leaves = [leaf for top in tops for leaf in leaves(top)]
        sizes = [rng.randint(3, 6) for _ in range(3)]
        self.rig = rig = Teams(*(top.as_queue() for top in tops), nodes=sizes)
        self.pods, self.preemptions, self.left_out, self.rounds = {}, [], [], 0
        for leaf in self.leaves:
            rig.app(f"{leaf.name}x", rig.s.partition.applications[leaf.name].queue.path)
        hogs = rng.sample(self.leaves, 2)
        for number, free in enumerate(sizes):
            while free:
                pod = self.random_pod(rng.choice(hogs), min(free, rng.randint(1, 2)))
                self.submit(pod, f"n{number}")
                free -= pod.size
        for _ in range(6):
            self.submit(self.random_pod(rng.choice(self.leaves), rng.randint(1, 3)))
        while self.rounds < 12 and self.round():
            self.rounds += 1

    def random_pod(self, team, size):
        rng = self.rng
        app = team.name + rng.choice(["", "x"])
        return Pod(f"p{len(self.pods)}", app, team, size, rng.randint(0, 2), rng.random() < 0.3)

    def submit(self, pod, node=""):
        self.pods[pod.key] = pod
        fields = {"priority": pod.priority, "spare": pod.spare, "may_preempt": True}
        self.rig.ask(pod.key, pod.app, pod.size, node=node, **fields)

    def round(self):
        rig = self.rig
        rig.settle()
        for pod in self.pods.values():
            pod.node = rig.where(pod.key) or ""
        ran = [pod for pod in self.pods.values() if pod.node]
        rig.decisions.clear()
        rig.wait(DELAY + 5)
        coming, victims = [], []
        for decision in rig.decisions:
            if isinstance(decision, Evict):
                victims.append(self.pods[decision.key])
            elif isinstance(decision, Bound):
                pod = self.pods[decision.key]
                pod.node = decision.binding.node.name
                ran, coming = [*ran, pod], [each for each in coming if each is not pod]
            elif isinstance(decision, Nominated) and decision.node:
                preemptor = self.pods[decision.key]
                if victims:
                    self.preemptions.append(Preemption(preemptor, victims, ran + coming, ran))
                ran = [pod for pod in ran if pod not in victims]
                coming, victims = [*coming, preemptor], []
        evicted = rig.evicted()
        for key in evicted:
            old = self.pods[key]
            self.submit(Pod(f"{key}r", old.app, old.team, old.size, old.priority, old.spare))
            rig.release(key)
            rig.settle()
        self.left_out += [pod for pod in coming if not rig.where(pod.key)]
        return bool(evicted)


@pytest.fixture(scope="module")
def scenarios():
    return [Scenario(seed) for seed in SEEDS]


@pytest.fixture(scope="module")
def preemptions(scenarios):
    found = [each for scenario in scenarios for each in scenario.preemptions]
    assert sum(bool(each.across_queues()) for each in found) > 100
    assert sum(not each.across_queues() for each in found) > 10
    return found


def could_replace(pod, victim, each):
    """Whether a willing pod was as good a victim as this one in every way."""
    preemptor = each.preemptor
    if (pod.team, pod.size, pod.node) != (victim.team, victim.size, victim.node):
        return False
    if pod.team is preemptor.team:
        in_reach = pod.priority < preemptor.priority and pod.app != preemptor.app
    else:
        in_reach = seen_from_outside(pod, preemptor) <= seen_from_outside(preemptor, pod)
    return in_reach and not pod.spare and pod not in each.victims


def test_law_1_opting_out_is_a_strong_suggestion_and_no_guarantee(preemptions):
    unwilling = [(each, v) for each in preemptions for v in each.victims if v.spare]
    assert unwilling
    for each, victim in unwilling:
        assert not any(could_replace(pod, victim, each) for pod in each.ran)


def test_law_2_no_queue_is_left_below_its_guarantee(preemptions):
    for each in preemptions:
        after = [pod for pod in each.ran if pod not in each.victims]
        for victim in each.victims:
            for team in victim.team.apart_from(each.preemptor.team):
                assert usage(team, after) >= team.guaranteed


def test_law_3_no_pod_evicts_one_of_its_own_application(preemptions):
    for each in preemptions:
        assert each.preemptor.app not in {victim.app for victim in each.victims}


def test_law_4_only_a_queue_under_its_guarantee_preempts(preemptions):
    for each in preemptions:
        for victim in each.across_queues():
            owed = [team for team in each.preemptor.team.apart_from(victim.team) if team.guaranteed]
            assert owed
            assert usage(owed[0], each.before) + each.preemptor.size <= owed[0].guaranteed


def test_law_5_only_a_queue_over_its_guarantee_loses_pods(preemptions):
    for each in preemptions:
        for victim in each.victims:
            assert victim.team.policy != "disabled"
            for team in victim.team.apart_from(each.preemptor.team):
                assert usage(team, each.ran) > team.guaranteed


def seen_from_outside(pod, other):
    priority = pod.priority
    for team in pod.team.apart_from(other.team):
        priority = team.offset + (0 if team.priority_fence else priority)
    return priority


def test_law_6_a_victim_has_at_most_the_preemptors_priority(preemptions):
    for each in preemptions:
        preemptor = each.preemptor
        for victim in each.victims:
            assert seen_from_outside(victim, preemptor) <= seen_from_outside(preemptor, victim)
            if victim.team is preemptor.team:
                assert victim.team.by_priority and victim.priority < preemptor.priority


def test_law_7_no_pod_evicts_outside_its_fence(preemptions):
    for each in preemptions:
        for victim in each.victims:
            crossed = each.preemptor.team.apart_from(victim.team)
            assert all(team.policy != "fence" for team in crossed)


def test_every_preemptor_gets_its_room_and_evictions_stop(scenarios):
    assert [scenario.left_out for scenario in scenarios if scenario.left_out] == []
    assert max(scenario.rounds for scenario in scenarios) < 12
