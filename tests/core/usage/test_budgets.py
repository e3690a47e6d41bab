from datetime import UTC, datetime

import pytest

from moorage_api.v1 import query_pb2 as pb
from moorage_core.config import ConfigError
from moorage_core.engine import commands as cmd
from moorage_core.model import GangSpec
from moorage_core.model.budget import period_at
from moorage_core.query.queues import list_queues
from tests.core.engine.rig import queue_file
from tests.core.query.reading import finish
from tests.core.usage.store import DAY, GPU, HOUR, MONDAY, Stored, gpus


def budget(hours, period="week", spent="wait"):
    values = {"gpu-hours": str(hours), "period": period, "spent": spent}
    return {"properties": {f"moorage.io/budget-{key}": value for key, value in values.items()}}


def spend(rig, hours, queue="root.q"):
    rig.pod("spender", 1, queue)
    rig.wait(hours * HOUR)
    rig.end("spender")


@pytest.mark.parametrize(
    ("period", "start", "end"),
    [
        ("day", "2026-12-30", "2026-12-31"),
        ("week", "2026-12-28", "2027-01-04"),
        ("month", "2026-12-01", "2027-01-01"),
        ("quarter", "2026-10-01", "2027-01-01"),
        ("year", "2026-01-01", "2027-01-01"),
    ],
)
def test_periods_follow_the_calendar(period, start, end):
    found = period_at(period, MONDAY + 2.5 * DAY)
    assert [f"{datetime.fromtimestamp(each, UTC):%F}" for each in found] == [start, end]


def test_new_gpu_jobs_wait_from_when_it_is_spent_until_it_returns():
    rig = Stored(queues=[{"name": "q", **budget(4)}])
    rig.pod("first", 2)
    rig.wait(2 * HOUR - 1)
    rig.pod("in-time")
    rig.wait(1)
    rig.pod("late")
    rig.pod("no-gpu", 0)
    assert [bool(rig.where(each)) for each in ("first", "in-time", "no-gpu")] == [True] * 3
    answer = rig.explain("late", "pod")
    assert (answer.reason, answer.summary) == ("BUDGET", rig.told("late").message)
    assert "4 GPU-hours a week, which returns on 2027-01-04 at 00:00 UTC" in answer.summary
    rig.wait(MONDAY + 7 * DAY - rig.now - 1)
    assert not rig.where("late")
    rig.wait(1)
    assert rig.where("late")


def test_a_cluster_queues_spent_budget_outlasts_a_restart_and_a_new_cohort():
    rig = Stored()
    rig.cluster_queue("q", budget=1, budget_period="day")
    rig.job("first")
    rig.wait(HOUR)
    rig.release("first-0")
    rig.delete("first")
    rig.save()
    rig.cluster_queue("q", budget=1, budget_period="day", cohort="all")
    rig.job("second")
    rig.reconnect(new_core=True)
    assert not rig.admitted()
    assert "ClusterQueue q has spent its budget" in rig.why("second").message
    assert rig.explain("second").remedies[1].endswith("budget-gpu-hours of ClusterQueue q.")
    rig.cluster_queue("q", budget=2, budget_period="day", cohort="all")
    rig.settle()
    assert rig.admitted() == {"second"}


def test_a_parents_budget_is_for_its_children_together():
    teams = [{"name": "a"}, {"name": "b"}]
    rig = Stored(queues=[{"name": "lab", "queues": teams, **budget(2)}, {"name": "q"}])
    spend(rig, 1, "root.lab.a")
    spend(rig, 1, "root.lab.b")
    rig.pod("held", 1, "root.lab.a")
    rig.pod("other")
    assert (rig.where("held"), rig.where("other")) == (None, "n")
    listed = finish(list_queues(rig.engine, pb.ListQueuesRequest(), rig.now)).queues
    found = {q.path: (q.budget.used_gpu_hours, q.budget.gpu_hours, q.budget.spent) for q in listed}
    assert (found["root.lab"], found["root.lab.a"]) == ((2, 2, True), (1, 0, True))


def test_a_dynamic_queue_does_not_come_back_with_a_new_budget():
    rules = [{"name": "provided", "create": True}]
    rig = Stored(root={"childtemplate": budget(1)}, placementrules=rules)
    spend(rig, 1.5, "root.ann")
    assert "root.ann" not in rig.s.partition.queues
    rig.pod("again", 1, "root.ann")
    rig.pod("other", 1, "root.bob")
    assert (rig.where("again"), rig.where("other")) == (None, "n")


def test_a_gang_that_has_started_gets_its_replacement_and_a_new_one_waits():
    rig = Stored(queues=[{"name": "q", **budget(1)}])
    for name in ("old", "new"):
        rig.app(name, gang=GangSpec(min_members=2))
        rig.asks(name, 2, gpus(1))
        rig.wait(HOUR)
    rig.release("old-0", replace=True)
    rig.ask("old-2", "old", gpus(1))
    rig.settle()
    assert (rig.running("old"), rig.running("new")) == (2, 0)


def test_with_idle_room_only_it_goes_last_and_neither_preempts_nor_reserves():
    guaranteed = {"resources": {"guaranteed": {GPU: 8}}}
    rig = Stored(queues=[{"name": "q", **guaranteed, **budget(1, spent="idle")}, {"name": "b"}])
    spend(rig, 1)
    rig.pod("takes-idle", 4)
    rig.pod("borrower", 4, "root.b")
    rig.pod("urgent", 4, priority=100, may_preempt=True)
    rig.wait(HOUR)
    assert rig.where("takes-idle") and not (rig.evicted() or rig.s.timeline.of)
    assert "takes only idle room" in rig.told("urgent").message
    rig.pod("younger", 4, "root.b")
    rig.send(cmd.ReleaseAsk("borrower"))
    rig.settle()
    assert (rig.where("younger"), rig.where("urgent")) == ("n", None)
    rig.end("takes-idle")
    assert rig.where("urgent")


def test_with_idle_room_only_its_priority_takes_no_reserved_room():
    rig = Stored(queues=[{"name": "q", **budget(0, spent="idle")}, {"name": "b"}])
    rig.pod("running", 4, "root.b", max_runtime=HOUR)
    rig.pod("large", 8, "root.b")
    rig.pod("urgent", 4, priority=100)
    assert rig.s.timeline.of and not rig.where("urgent")


def test_a_workload_with_idle_room_only_preempts_nobody():
    rig = Stored()
    rig.cluster_queue("q", budget=0, budget_spent="idle", within_cluster_queue=1)
    rig.job("low", size=8)
    rig.job("high", size=8, priority=10)
    rig.wait(60)
    assert (rig.admitted(), rig.preempted()) == ({"low"}, [])


@pytest.mark.parametrize("slip", [budget("5OO"), budget(-1), budget(5, period="weekly")])
def test_a_slip_in_a_budget_is_an_error_rather_than_no_budget(slip):
    with pytest.raises(ConfigError, match="io/budget"):
        queue_file([{"name": "q", **slip}])


def test_a_partition_with_no_budget_sets_no_timer():
    rig = Stored()
    rig.pod("p")
    rig.save()
    assert rig.engine.next_deadline() is None


def test_root_and_a_cohort_show_the_hours_of_their_cluster_queues():
    rig = Stored()
    rig.cluster_queue("q", cohort="all")
    rig.job("job")
    spend(rig, 1)
    listed = finish(list_queues(rig.engine, pb.ListQueuesRequest(), rig.now)).queues
    hours = {queue.name: queue.budget.used_gpu_hours for queue in listed}
    assert hours == {"root": 2, "root.q": 1, "all": 1, "q": 1}
