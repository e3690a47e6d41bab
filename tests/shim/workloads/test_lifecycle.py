import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import to_builtins
from msgspec.structs import replace

from moorage_shim.kube.meta import parse_time
from moorage_shim.workloads.api.workload import Admission
from moorage_shim.workloads.deadlines import NEVER, next_deadline
from moorage_shim.workloads.facts import Facts
from moorage_shim.workloads.lifecycle import Verdicts, next_status, why_not_queued
from moorage_shim.workloads.settings import Readiness
from moorage_shim.workloads.view import Cause
from tests.shim.workloads.builders import (
    NOW,
    admitted,
    conditions,
    job,
    pods,
    running,
    state,
    terminating,
    workload,
)

PREEMPTION = Cause("InClusterQueue", "for another")
LIVE = pods(running())
OUTSIDE = {"ownerReferences": [{"kind": "SparkCluster", "controller": True}]}


def after(item, verdicts=None, now=NOW, **facts):
    return replace(item, status=next_status(item, Facts(now, **facts), verdicts or Verdicts()))


@pytest.mark.parametrize(
    ("facts", "released"),
    [
        ({"job": job(suspend=False)}, False),
        ({"job": job(status={"active": 1})}, False),
        ({"job": job(status={"startTime": "2027-01-01T00:00:00Z"})}, False),
        ({"job": job(), "pods": LIVE}, False),
        ({"job": job(), "pods": pods(terminating(NOW - 299))}, False),
        ({"job": job(), "pods": pods(terminating(NOW - 300), terminating())}, False),
        ({"job": job(), "pods": pods(terminating(NOW - 300))}, True),
        ({"job": job(), "pods": pods(terminating(grace=0))}, True),
        ({"job": None}, False),
        ({"job": job()}, True),
    ],
)
def test_quota_is_given_back_only_by_a_job_that_has_wholly_stopped(facts, released):
    status = after(workload(status=admitted(Evicted="True/Preempted")), **facts).status
    assert (status.admission is None) == released
    assert state(status, "Requeued") == ("True/Preempted" if released else None)


@pytest.mark.parametrize("queue", ["local", "cluster"])
def test_a_drained_job_queues_again_only_when_its_queue_admits(queue):
    def step(item, policy):
        return after(item, job=job(), **{f"{queue}_stop_policy": policy})

    name = f"{queue.title()}Queue"
    assert step(workload(status=admitted()), "Hold").status.reservation
    held = step(step(workload(status=admitted()), "HoldAndDrain"), "Hold")
    assert state(held.status, "Requeued") == f"False/{name}Stopped"
    assert state(step(held, "None").status, "Requeued") == f"True/{name}Restarted"


def test_a_resume_that_overtakes_the_release_is_still_a_resume():
    item = after(workload(status=admitted()), Verdicts(preemption=PREEMPTION), pods=LIVE)
    item = after(item, job=job(), pods=LIVE, suspended=True)
    item = after(after(item, job=job(), pods=LIVE), job=job())
    assert item.status.admission is None
    assert state(item.status, "Requeued") == "True/Resumed"


def test_a_later_preemption_is_not_mistaken_for_the_earlier_resume():
    item = after(after(workload(), job=job(), suspended=True), job=job())
    item = after(item, Verdicts(admission=Admission("cq")), job=job())
    item = after(item, Verdicts(preemption=PREEMPTION), job=job())
    assert state(item.status, "Requeued") == "True/Preempted"


def test_a_suspended_workload_with_no_owner_is_released_but_an_operators_is_not():
    assert after(workload(status=admitted()), suspended=True).status.admission is None
    assert after(workload(status=admitted(), metadata=OUTSIDE), suspended=True).status.admission


@pytest.mark.parametrize(("earlier", "seconds"), [(0, 60), (1, 120), (5, 1920), (10**9, 3600)])
def test_the_backoff_doubles_up_to_its_maximum(earlier, seconds):
    item = workload(status=admitted({"requeueState": {"count": earlier}}))
    assert not after(item, now=NOW + 1799, readiness=Readiness()).status.get("Evicted")
    backoff = after(item, now=NOW + 1800, readiness=Readiness()).status.requeue_state
    assert (backoff.count, parse_time(backoff.requeue_at)) == (earlier + 1, NOW + 1800 + seconds)


def test_a_backoff_holds_also_when_an_outside_owner_says_requeued():
    item = after(workload(status=admitted()), now=NOW + 1800, readiness=Readiness())
    item.status.admission = None
    item.status.set("Requeued", True, "Whatever", "", NOW)
    assert why_not_queued(after(item, now=NOW + 1859).status, Facts(NOW))
    assert not why_not_queued(after(item, now=NOW + 1860).status, Facts(NOW))


def test_a_recovery_timeout_of_zero_never_evicts():
    item = workload(status=admitted(PodsReady="False/WaitForRecovery"))
    assert next_deadline(item, Facts(NOW, Readiness(recovery_timeout=5))) == NOW + 5
    assert next_deadline(item, Facts(NOW, Readiness(recovery_timeout=0))) == NEVER


@pytest.mark.parametrize(
    "spelling", ["accumulatedPastExecutionTimeSeconds", "accumulatedPastExexcutionTimeSeconds"]
)
def test_execution_time_adds_up_across_admissions(spelling):
    item = workload(status=admitted({spelling: 30}), maximumExecutionTimeSeconds=100)
    assert next_deadline(item, Facts(NOW)) == NOW + 70
    assert after(item, Verdicts(preemption=PREEMPTION), NOW + 5, job=job()).status.seconds_run == 35


def test_reclaimed_quota_is_not_taken_back_while_admitted():
    item = workload(status=admitted({"reclaimablePods": [{"name": "main", "count": 1}]}))
    assert after(item, job=job(suspend=False)).status.reclaimable == {"main": 1}


def test_a_waiting_workload_keeps_its_stored_cause_until_a_new_core_gives_one():
    stored = conditions(QuotaReserved="False/WaitingForQuota")
    assert state(after(workload(status={"conditions": stored})).status, "QuotaReserved") == (
        "False/WaitingForQuota"
    )


def test_an_admission_is_stored_before_it_is_given_back():
    verdicts = Verdicts(Admission("cq"), preemption=PREEMPTION)
    assert after(workload(), verdicts, job=job()).status.reservation


def switched(item, active):
    return replace(item, spec=replace(item.spec, active=active))


@pytest.mark.parametrize("earlier", [{}, {"Evicted": "True/Preempted"}])
def test_a_deactivation_frees_quota_only_once_stored_and_then_for_good(earlier):
    item = workload(status=admitted(**earlier), metadata=OUTSIDE, active=False)
    assert item.is_charged
    item = after(item, pods=pods(terminating()))
    assert not item.is_charged
    assert not after(switched(item, True), pods=LIVE).is_charged


def test_an_owner_that_ignores_a_deactivation_stays_charged_while_its_pods_run():
    item = after(workload(status=admitted(), metadata=OUTSIDE, active=False), pods=LIVE)
    assert item.is_charged
    assert not after(item, pods=pods(terminating())).is_charged


def test_a_pod_that_starts_after_a_deactivation_has_freed_the_quota_is_charged_if_it_stays():
    item = after(workload(status=admitted(), metadata=OUTSIDE, active=False))
    assert next_deadline(item, Facts(NOW, pods=LIVE)) == NOW + 300
    item = after(item, now=NOW + 300, pods=LIVE)
    assert item.is_charged
    assert not after(item, now=NOW + 301, pods=pods(terminating(NOW + 330))).is_charged


def test_an_owner_that_waits_for_a_pod_on_a_dead_node_keeps_no_quota_past_the_deadline():
    item = workload(status=admitted(Evicted="True/Preempted"), metadata=OUTSIDE)
    stuck = pods(terminating(NOW + 30))
    assert next_deadline(item, Facts(NOW + 300, pods=stuck)) == NOW + 330
    assert after(item, now=NOW + 329, pods=stuck).is_charged
    assert not after(item, now=NOW + 330, pods=stuck).is_charged
    assert after(item, now=NOW + 330).is_charged  # With no pod at all, the owner is only slow.


@pytest.mark.parametrize(
    ("metadata", "owner"),
    [
        ({"labels": {"kueue.x-k8s.io/job-uid": "orphaned"}}, None),
        ({}, job(metadata={"deletionTimestamp": "2027-01-01T00:00:00Z"})),
        ({}, job(status={"conditions": conditions(Complete="True/")})),
    ],
)
def test_pods_that_outlive_their_job_keep_its_quota(metadata, owner):
    item = workload(status=admitted(), metadata=metadata)
    assert after(item, job=owner, pods=LIVE).is_charged
    assert after(item, job=owner).status.true("Finished")


def test_a_job_that_has_ended_keeps_quota_only_for_the_pods_that_it_left_running():
    item, ended = (
        workload(status=admitted()),
        job(status={"conditions": conditions(Failed="True/")}),
    )
    assert after(item, job=ended, pods=pods(running())).status.reclaimable == {"main": 1}


def observed(item, *members, **succeeded):
    return after(item, readiness=Readiness(), pods=pods(*members, **succeeded))


def test_readiness_is_judged_from_the_pods_where_the_owner_does_not_report_it():
    item = observed(workload(status=admitted(), metadata=OUTSIDE), running(), running(False))
    assert not observed(item, running()).status.get("PodsReady")
    assert observed(item, running(), main=1).status.true("PodsReady")
    item = observed(item, running(), running(), running(False))  # The third is an extra.
    assert next_deadline(item, Facts(NOW, Readiness())) == NEVER
    assert observed(item, running()).status == item.status  # It has scaled down.
    lapsed = observed(item, running(), running(False))
    assert next_deadline(lapsed, Facts(NOW, Readiness(recovery_timeout=5))) == NOW + 5
    lapsed.status.admission = None
    assert not observed(lapsed).status.get("PodsReady")


@pytest.mark.parametrize("written", ["True/Started", "False/WaitForStart"])
@pytest.mark.parametrize("ready", [True, False])
def test_an_owners_own_report_of_readiness_stands(written, ready):
    item = workload(status=admitted(PodsReady=written), metadata=OUTSIDE)
    assert observed(item, running(ready), running(ready)).status == item.status


@pytest.mark.parametrize(
    ("whole", "parallelism", "completions", "status", "reclaimable"),
    [
        (2, 4, 2, {}, 0),
        (2, 4, 2, {"succeeded": 1}, 1),
        (3, 3, 10, {"succeeded": 7}, 0),
        (3, 3, 10, {"succeeded": 8}, 1),
        (3, 3, None, {"succeeded": 1}, 1),
        (5, 5, 5, {"succeeded": 1, "failedIndexes": "0,2-3"}, 4),
        (6, 4, 6, {}, 0),
        (6, 4, 6, {"succeeded": 4}, 4),
        (6, 4, None, {"succeeded": 1}, 3),
    ],
)
def test_a_job_holds_quota_only_for_pods_that_it_may_still_need(
    whole, parallelism, completions, status, reclaimable
):
    owner = job(parallelism=parallelism, completions=completions, status=status, suspend=False)
    found = after(workload(count=whole, status=admitted()), job=owner).status
    assert found.reclaimable.get("main", 0) == reclaimable


STEPS = st.fixed_dictionaries(
    {
        "active": st.booleans(),
        "admit": st.booleans(),
        "preemption": st.sampled_from([None, PREEMPTION]),
        "seconds": st.sampled_from([0, 100, 2000]),
        "job": st.sampled_from([None, job(), job(suspend=False, status={"ready": 2})]),
        "pods": st.sampled_from([pods(), LIVE]),
        "suspended": st.booleans(),
        "cluster_stop_policy": st.sampled_from(["None", "None", "Hold", "HoldAndDrain"]),
    }
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(STEPS, max_size=12))
def test_any_history_settles_at_once_and_never_frees_the_quota_of_live_pods(steps):
    item, now = workload(), NOW
    for step in steps:
        facts = dict(step, readiness=Readiness(backoff_limit=2))
        now += facts.pop("seconds")
        item = replace(item, spec=replace(item.spec, active=facts.pop("active")))
        verdicts = Verdicts(preemption=facts.pop("preemption"))
        if facts.pop("admit") and item.spec.active and not item.status.reservation:
            item = after(item, Verdicts(admission=Admission("cq")), now)
        held = item.status.reservation
        item = after(after(item, verdicts, now, **facts), verdicts, now, **facts)
        assert after(item, verdicts, now, **facts).status == item.status
        assert item.status.reservation or not (held and step["pods"].members)


def test_one_that_was_deactivated_for_a_cause_gives_that_cause():
    status = workload().status
    status.set("Requeued", False, "DeactivatedDueToRuntimeCapExceeded", "It passed its cap", NOW)
    assert why_not_queued(status, Facts(NOW)).message == "It passed its cap"


def test_evictions_are_counted_once_each_beside_those_that_kueue_counted():
    earlier = [
        {"reason": "Preempted", "underlyingCause": "", "count": 2},
        {"reason": "Deactivated", "underlyingCause": "AdmissionCheck", "count": 1},
    ]
    item = workload(status=admitted() | {"schedulingStats": {"evictions": earlier}})
    for _ in range(2):
        item = after(item, Verdicts(preemption=PREEMPTION), job=job(suspend=False))
    counted = to_builtins(item.status.scheduling_stats)["evictions"]
    assert list(counted) == [earlier[0] | {"count": 3}, earlier[1]]


def test_a_deactivation_is_counted_with_its_cause():
    status = admitted(DeactivationTarget="True/RequeuingLimitExceeded")
    item = workload(status=status)
    item.spec.active = False
    [counted] = after(item, job=job(suspend=False)).status.scheduling_stats.evictions
    assert (counted.reason, counted.underlying_cause) == ("Deactivated", "RequeuingLimitExceeded")
