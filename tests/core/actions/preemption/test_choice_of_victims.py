"""Which pods go, and that none goes in vain."""

import pytest

from moorage_api.v1 import scheduler_pb2
from moorage_core.actions import preempt
from moorage_core.engine import commands as cmd
from moorage_core.model import GangSpec
from tests.core.actions.preemption.teams import DELAY, Teams, about, queue, role, selecting
from tests.core.engine.rig import START

GPU = "nvidia.com/gpu"


def budget(name, allowed):
    message = scheduler_pb2.DisruptionBudget(
        namespace="ns", name=name, selector=selecting(name), disruptions_allowed=allowed
    )
    return cmd.PutBudget(message)


def test_free_room_counts_and_the_youngest_go():
    rig = Teams()
    rig.run("hog", 3)
    rig.want("owed", size=3)
    rig.wait(DELAY - 1)
    assert rig.evicted() == []
    assert rig.play() == ["hog-1", "hog-2"]
    assert rig.where("owed-0") == "n0"


def test_pods_that_are_leaving_anyway_spare_others():
    rig = Teams(nodes=(2, 2))
    rig.run("hog", 2)
    rig.run("hog", 1, 2, node="n1", name="done", terminating=True)
    rig.want("owed", size=2)
    assert rig.play() == []
    assert rig.note("owed-0") == "node n1 is held for it, and 1 pod(s) are leaving"


def test_one_large_victim_makes_room_for_several_pods():
    rig = Teams()
    rig.run("hog", 1, 4)
    rig.want("owed", 4)
    assert rig.play() == ["hog-0"]
    assert rig.running("owed") == 4


def test_the_smallest_set_that_is_enough_goes():
    rig = Teams(nodes=(6, 3))
    rig.run("hog", 1, 2, name="medium")
    rig.run("hog", 1, 4, name="large")
    rig.run("hog", 1, 3, node="n1", name="alone")
    rig.want("owed", size=2)
    assert rig.play() == ["medium-0"]


@pytest.mark.parametrize("dear", [{"spare": True}, {"originator": True}, {"priority": 1}])
def test_a_dearer_pod_is_passed_over_on_any_node(dear):
    rig = Teams(nodes=[1] * 40)
    rig.run("hog", 1, node="n39", name="cheap")
    for number in range(39):
        rig.ask(f"dear-{number}", "hog", node=f"n{number}", **dear)
    rig.want("owed", priority=1)
    assert rig.play() == ["cheap-0"]


def test_a_search_goes_on_over_several_steps(monkeypatch):
    monkeypatch.setattr(preempt, "NODES_PER_STEP", 2)
    rig = Teams(nodes=[2] * 30)
    for number in range(30):
        rig.run("hog", 1, node=f"n{number}", name=f"low{number}")
        rig.run("hog", 1, node=f"n{number}", name=f"other{number}", priority=number < 29)
    rig.want("owed", size=2)
    assert rig.play() == ["low29-0", "other29-0"]


def test_a_budget_is_broken_only_when_nothing_else_will_do():
    rig = Teams()
    rig.run("hog", 1, name="plain")
    rig.run("hog", 3, name="web", labels=role("web"))
    rig.send(budget("web", 1))
    rig.want("owed", 2)
    assert rig.play() == ["plain-0", "web-2"]
    rig.want("owed", name="more")
    assert rig.play() == ["plain-0", "web-1", "web-2"]


def test_nothing_is_evicted_for_a_pod_that_would_not_fit_anyway():
    rig = Teams()
    rig.run("hog", 3)
    rig.ask("theirs", "", node="n0", labels=role("noisy"))
    rig.want("owed", constraints=about("pod_anti_affinity", "noisy"))
    rig.want("owed", size=4, name="big")
    assert rig.play() == []
    assert "no node would take it" in rig.note("owed-0")
    assert rig.engine.next_deadline() is None


def test_a_pod_that_repels_is_the_victim_even_where_there_is_room():
    rig = Teams()
    rig.run("hog", 1, name="noisy", labels=role("noisy"))
    rig.run("hog", 2)
    rig.want("owed", constraints=about("pod_anti_affinity", "noisy"))
    assert rig.play() == ["noisy-0"]
    assert rig.where("owed-0") == "n0"


def test_a_neighbour_that_the_pod_needs_is_no_victim():
    rig = Teams(nodes=(2,))
    rig.run("hog", 1)
    rig.run("hog", 1, name="cache", labels=role("cache"))
    rig.want("owed", constraints=about("pod_affinity", "cache"))
    assert rig.play() == ["hog-0"]


def test_a_second_preemptor_leaves_the_first_its_neighbour():
    rig = Teams(nodes=(2,))
    rig.run("hog", 1)
    rig.run("hog", 1, name="cache", labels=role("cache"))
    rig.want("owed", priority=1, constraints=about("pod_affinity", "cache"))
    rig.want("owed", name="second", created=START + 1)
    rig.wait(DELAY + 5)
    assert rig.evicted() == ["hog-0"]


def test_two_preemptors_that_repel_each_other_do_not_clear_one_node():
    rig = Teams()
    rig.run("hog", 4)
    rig.want("owed", 2, labels=role("db"), constraints=about("pod_anti_affinity", "db"))
    assert rig.play() == ["hog-3"]


def test_the_guarantee_that_counts_is_in_the_resource_that_lacks():
    def victims(hog):
        owed = queue("owed", {"cpu": 8, GPU: 2})
        rig = Teams(queue("hog", hog), owed, nodes=[{"cpu": 64_000, GPU: 2}])
        rig.run("hog", 2, {"cpu": 8000, GPU: 1})
        rig.want("owed", size={"cpu": 1000, GPU: 1})
        return rig.play()

    assert victims({"cpu": 1, GPU: 2}) == []
    assert victims({"cpu": 32, GPU: 1}) == ["hog-1"]


def test_a_sibling_gives_back_the_quota_of_their_parent():
    org = queue("org", most=4, children=[queue("hog"), queue("owed", 2)])
    rig = Teams(org, queue("outsider"), nodes=(2, 2, 8))
    rig.run("hog", 2)
    rig.run("hog", 2, node="n1", name="more")
    rig.run("outsider", 2, node="n2")
    rig.want("owed", size=2)
    assert rig.play() == ["more-0", "more-1"]
    assert rig.running("owed") == 1


def test_nothing_is_evicted_for_pods_that_a_limit_would_stop():
    owed = queue("owed", 4) | {"limits": [{"users": ["ann"], "maxresources": {"cpu": 2}}]}
    rig = Teams(queue("hog"), owed)
    rig.run("hog", 4)
    rig.want("owed", 4)
    assert len(rig.play()) == rig.running("owed") == 2


def test_nothing_is_evicted_for_more_applications_than_may_run():
    rig = Teams(queue("hog"), queue("owed", 4) | {"maxapplications": 1})
    rig.run("hog", 4)
    rig.app("second", "root.owed")
    rig.want("owed")
    rig.want("second")
    assert len(rig.play()) == 1


def test_a_pod_whose_policy_is_never_evicts_nothing():
    rig = Teams()
    rig.run("hog", 4)
    rig.want("owed", may_preempt=False)
    rig.want("owed", may_preempt=False, name="daemon", required_node="n0")
    assert rig.play() == []
    assert "Never" in rig.note("owed-0")


@pytest.mark.parametrize(("enabled", "victims"), [("true", ["low-0"]), ("false", [])])
def test_priority_preempts_inside_a_queue_only_where_it_is_turned_on(enabled, victims):
    rig = Teams(queue("lab", most=3, by_priority=enabled))
    rig.app("urgent", "root.lab")
    rig.run("lab", 1, name="low", priority=1)
    rig.run("lab", 1, name="equal", priority=5)
    rig.run("urgent", 1, name="own")
    rig.want("urgent", 2, priority=5)
    assert rig.play() == victims


def test_a_pod_that_needs_one_node_evicts_in_a_full_cluster():
    rig = Teams(queue("hog", 4, policy="disabled"), queue("system"), nodes=(3, 1))
    rig.run("hog", 1, name="worker", spare=True)
    rig.run("hog", 1, name="driver", originator=True)
    rig.run("hog", 1, name="agent", required_node="n0")
    rig.run("hog", 1, node="n1", name="elsewhere")
    rig.want("system", required_node="n0")
    rig.settle()
    rig.victims_leave()
    assert (rig.evicted(), rig.where("system-0")) == (["worker-0"], "n0")


def hog_gang(rig, minimum, *counts):
    rig.app("gang", "root.hog", gang=GangSpec(min_members=minimum))
    for number, count in enumerate(counts):
        rig.run("gang", count, node=f"n{number}", name=f"on{number}")


@pytest.mark.parametrize(("size", "victims"), [(1, 1), (2, 4)])
def test_a_gang_loses_only_pods_above_its_minimum_or_goes_whole(size, victims):
    rig = Teams(nodes=(2, 2))
    hog_gang(rig, 3, 2, 2)
    rig.want("owed", size=size)
    assert len(rig.play()) == victims


def test_a_member_that_needs_one_node_does_not_evict_its_own_gang():
    rig = Teams(nodes=(2,))
    hog_gang(rig, 2, 2)
    rig.want("gang", required_node="n0")
    assert rig.play() == []


def test_a_gang_stays_if_its_queue_cannot_spare_all_of_it():
    rig = Teams(queue("hog", 2), queue("owed", 2), nodes=(2, 2))
    hog_gang(rig, 4, 2, 2)
    rig.want("owed")
    assert rig.play() == []


@pytest.mark.parametrize(("members", "victims"), [(2, 4), (3, 0)])
def test_a_gang_preempts_for_all_of_its_members_or_for_none(members, victims):
    rig = Teams(queue("hog"), queue("owed", 6), nodes=(2, 2, 1))
    for number, count in enumerate((2, 2, 1)):
        rig.run("hog", count, node=f"n{number}", name=f"on{number}")
    rig.app("gang", "root.owed", gang=GangSpec(min_members=members))
    rig.want("gang", members, 2)
    assert len(rig.play()) == victims
    assert rig.running("gang") == victims // 2
