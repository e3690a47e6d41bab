import pytest

from tests.shim.workloads.builders import job, job_set

STAGES = {"prepare": None, "train": "prepare"}
READY = {"active": 2, "ready": 2}


@pytest.mark.parametrize(
    ("counts", "ready"),
    [
        ({}, False),
        ({"prepare": {"active": 2, "ready": 1}}, False),
        ({"prepare": READY}, True),
        ({"prepare": {"succeeded": 2}}, True),
        ({"prepare": {"succeeded": 2}, "train": {"active": 2}}, False),
        ({"prepare": {"succeeded": 2}, "train": {"failed": 1}}, False),
        ({"prepare": {"succeeded": 2}, "train": {"suspended": 2}}, False),
        ({"prepare": {"succeeded": 2}, "train": {"ready": 1, "succeeded": 1}}, True),
    ],
)
def test_readiness_counts_only_the_stages_that_have_started(counts, ready):
    assert job_set(STAGES, **counts).is_ready() == ready


def test_a_stage_that_depends_on_nothing_counts_before_it_starts():
    assert not job_set({"lead": None, "crew": None}, lead=READY).is_ready()


def test_a_job_set_takes_quota_for_every_stage_and_returns_that_of_finished_jobs():
    found = job_set(STAGES, prepare={"succeeded": 1})
    assert [(part.name, part.pods) for part in found.parts()] == [("prepare", 6), ("train", 6)]
    assert found.remaining() == {"prepare": 3, "train": 6}


@pytest.mark.parametrize(("completions", "pods"), [(2, 2), (10, 4), (None, 4)])
def test_a_job_asks_for_the_pods_that_can_run_at_once(completions, pods):
    assert job(parallelism=4, completions=completions).parts()[0].pods == pods


def test_a_pod_that_has_succeeded_counts_as_ready_even_before_it_is_tallied():
    assert not job(status={"ready": 1}).is_ready()
    assert job(status={"ready": 1, "uncountedTerminatedPods": {"succeeded": ["uid"]}}).is_ready()
