import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from moorage_shim.kube.meta import parse_time
from moorage_shim.workloads.api.workload import Admission
from moorage_shim.workloads.deadlines import NEVER, next_deadline
from moorage_shim.workloads.facts import Facts
from moorage_shim.workloads.lifecycle import Verdicts, next_status, why_not_queued
from moorage_shim.workloads.settings import Readiness
from moorage_shim.workloads.view import Cause
from tests.shim.workloads.builders import NOW, admitted, conditions, job, state, workload

PREEMPTION = Cause("InClusterQueue", "for another")
OUTSIDE = {"ownerReferences": [{"kind": "SparkCluster", "controller": True}]}


def after(item, verdicts=None, now=NOW, **facts):
    return replace(item, status=next_status(item, Facts(now, **facts), verdicts or Verdicts()))


@pytest.mark.parametrize(
    ("facts", "released"),
    [
        ({"job": job(suspend=False)}, False),
        ({"job": job(status={"active": 1})}, False),
        ({"job": job(status={"startTime": "2027-01-01T00:00:00Z"})}, False),
        ({"job": job(), "has_pods": True}, False),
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
    item = after(workload(status=admitted()), Verdicts(preemption=PREEMPTION), has_pods=True)
    item = after(item, job=job(), has_pods=True, suspended=True)
    item = after(after(item, job=job(), has_pods=True), job=job())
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
    assert next_deadline(item, Readiness(recovery_timeout=5), NOW) == NOW + 5
    assert next_deadline(item, Readiness(recovery_timeout=0), NOW) == NEVER


@pytest.mark.parametrize(
    "spelling", ["accumulatedPastExecutionTimeSeconds", "accumulatedPastExexcutionTimeSeconds"]
)
def test_execution_time_adds_up_across_admissions(spelling):
    item = workload(status=admitted({spelling: 30}), maximumExecutionTimeSeconds=100)
    assert next_deadline(item, None, NOW) == NOW + 70
    assert after(item, Verdicts(preemption=PREEMPTION), NOW + 5, job=job()).status.seconds_run == 35


def test_reclaimed_quota_is_not_taken_back_while_admitted():
    item = workload(status=admitted({"reclaimablePods": [{"name": "main", "count": 1}]}))
    assert after(item, job=job(suspend=False)).status.reclaimable == {"main": 1}


def test_a_waiting_workload_keeps_its_stored_cause_until_a_new_core_gives_one():
    stored = conditions(QuotaReserved="False/WaitingForQuota")
    assert state(after(workload(status={"conditions": stored})).status, "QuotaReserved") == (
        "False/WaitingForQuota"
    )


STEPS = st.fixed_dictionaries(
    {
        "active": st.booleans(),
        "admit": st.booleans(),
        "preemption": st.sampled_from([None, PREEMPTION]),
        "seconds": st.sampled_from([0, 100, 2000]),
        "job": st.sampled_from([None, job(), job(suspend=False, status={"ready": 2})]),
        "has_pods": st.booleans(),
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
        assert item.status.reservation or not (held and step["has_pods"])
