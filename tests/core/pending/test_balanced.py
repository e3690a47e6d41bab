"""The balanced order, and the limits that it enforces."""

import pytest

from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.engine import commands as cmd
from moorage_core.model import GangSpec
from moorage_core.pending.balanced import OVERDUE
from tests.core.actions.admission.owner import Owner
from tests.core.actions.test_backfill import queue, start_of
from tests.core.engine.rig import START, Rig

GPU, HOUR = "nvidia.com/gpu", 3600


def busy(**properties):
    """Nothing starts or reserves: there is no node yet."""
    return Rig([queue(policy="balanced", **properties)])


def job(rig, name, gpus=1, pods=1, hours=1, **fields):
    rig.app(name, gang=GangSpec(min_members=pods) if pods > 1 else None)
    rig.asks(name, pods, {GPU: gpus}, max_runtime=hours * HOUR, **fields)
    rig.settle()


def order(rig):
    """Of the starts, once there is room for all."""
    rig.node("ample", {GPU: 999})
    rig.settle()
    return list(dict.fromkeys(key.rpartition("-")[0] for key, _ in rig.bindings()))


def test_of_equal_waits_the_larger_and_the_shorter_go_first_and_priority_before_both():
    rig = busy()
    job(rig, "long", hours=16)
    job(rig, "plain")
    job(rig, "gang", gpus=8, pods=4)
    job(rig, "short", hours=0.25)
    job(rig, "important", hours=16, priority=1)
    assert order(rig) == ["important", "gang", "short", "plain", "long"]


@pytest.mark.parametrize(("hours", "first"), [(0, "old"), (3, "large")])
def test_a_larger_job_overtakes_an_older_one_as_both_wait(hours, first):
    rig = busy()
    job(rig, "old")
    rig.wait(2 * HOUR)
    job(rig, "large", gpus=16)
    rig.wait(hours * HOUR)
    assert order(rig)[0] == first


def test_jobs_that_have_waited_very_long_go_first_by_age_and_then_set_no_timer():
    rig = busy()
    job(rig, "oldest", hours=24)
    rig.wait(HOUR)
    job(rig, "old", gpus=8)
    rig.wait(OVERDUE)
    assert rig.engine.next_deadline() is None
    job(rig, "huge", gpus=8, pods=64, hours=0.01)
    rig.wait(10 * HOUR)
    assert order(rig) == ["oldest", "old", "huge"]
    rig.release(*rig.s.partition.asks)
    assert not any("Balanced" in repr(timer[2]) for timer in rig.s.clock.heap)


@pytest.mark.parametrize("cap", ["0", "100h"])
def test_declaring_no_limit_is_never_better_than_declaring_one(cap):
    rig = busy(runtime_cap=cap)
    job(rig, "days", hours=100)
    job(rig, "none", hours=0)
    job(rig, "hours", hours=6)
    assert order(rig) == ["hours", "days", "none"]


def test_a_declared_limit_is_enforced_and_cannot_be_raised_or_taken_back():
    rig = busy()
    rig.node("n", {GPU: 8})
    for name in ("raised", "taken-back", "none"):
        job(rig, name, hours=name != "none")
    job(rig, "gang", pods=2)
    rig.ask("raised-0", "raised", {GPU: 1}, max_runtime=99 * HOUR)
    rig.ask("taken-back-0", "taken-back", {GPU: 1})
    rig.wait(HOUR - 1)
    assert rig.evicted() == []
    rig.wait(1)
    assert sorted(rig.evicted()) == ["gang-0", "gang-1", "raised-0", "taken-back-0"]
    rig.wait(99 * HOUR)
    assert "none-0" not in rig.evicted()


def test_a_job_that_raises_its_limit_gives_up_the_reservation_that_it_got_with_it():
    rig = Owner()
    rig.machine("a", 8)
    rig.queue("q", 99, balanced=True)
    rig.start("runs", 8, max_runtime=100)
    rig.submit("honest", 8, max_runtime=HOUR)
    rig.start("liar", 8, max_runtime=1)
    assert start_of(rig, "liar") < start_of(rig, "honest")
    rig.edit("liar", max_runtime=9 * HOUR)
    rig.settle()
    assert start_of(rig, "honest") < start_of(rig, "liar")


def test_estimates_follow_the_order():
    rig = busy()
    rig.node("n", {GPU: 8})
    job(rig, "runs", gpus=8)
    rig.send(cmd.SetScheduling(False))
    job(rig, "long", gpus=8, hours=9)
    job(rig, "short", gpus=8, hours=1)
    assert (start_of(rig, "short"), start_of(rig, "long")) == (START + HOUR, START + 2 * HOUR)


def test_a_cluster_queue_admits_the_short_first_and_stops_it_at_the_limit_it_began_with():
    rig = Owner()
    rig.machine("a", 8)
    rig.queue("q", 1, balanced=True)
    rig.submit("long", max_runtime=9 * HOUR)
    rig.start("short", max_runtime=100)
    assert rig.admitted() == {"short"}
    rig.edit("short", max_runtime=9 * HOUR)
    rig.wait(100)
    assert rig.heard("preempted")[0].preempted.cause == pb.PREEMPTION_CAUSE_RUNTIME_CAP


def test_a_balanced_cluster_queue_gains_nothing_on_its_cohort():
    rig = Owner()
    rig.machine("a", 8)
    rig.cohort("all", 1)
    rig.queue("plain", 0, cohort="all")
    rig.queue("q", 0, cohort="all", balanced=True)
    rig.submit("older", queue="plain")
    rig.start("urgent", max_runtime=1)
    assert rig.admitted() == {"older"}
