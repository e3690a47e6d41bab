"""Workloads wait before they have pods, and must be seen all the same."""

import pytest

from moorage_api.v1 import query_pb2 as pb
from moorage_core.query.queues import list_queues
from tests.core.actions.admission.owner import LOWER
from tests.core.query.reading import ReadOwner, finish


@pytest.fixture
def rig():
    rig = ReadOwner()
    rig.machine("ample", 100)
    rig.queue("team", 4, within_cluster_queue=LOWER)
    rig.start("running", 3, queue="team")
    return rig


def test_one_that_lacks_quota_is_explained_under_its_jobs_name(rig):
    rig.start("ahead", 4, queue="team")
    rig.start("job-train-1a2b3", 1, 2, queue="team", owner_kind="Job", owner_name="train")
    rig.start("behind", 4, queue="team")
    answer = rig.explain("job/ns/train")
    assert (answer.name, answer.summary) == (
        "ns/job-train-1a2b3",
        rig.why(answer.application).message,
    )
    assert (answer.place_in_line, answer.line_length) == (2, 3)
    (short,) = answer.shortfalls
    assert (short.flavor, short.resource, short.missing) == ("default", "cpu", 1000)
    assert "free too little" in answer.preemption
    assert answer.history[-1].message == f"Waiting: {answer.summary}"


def test_the_backlog_counts_the_pods_that_it_will_have(rig):
    rig.start("waiting", 1, 3, queue="team")
    queues = finish(list_queues(rig.engine, pb.ListQueuesRequest(), rig.now)).queues
    (team,) = [queue for queue in queues if queue.path == "root.cq=team"]
    assert (team.pending_pods, team.pending) == (3, {"cpu": 3000})
    assert (team.used["cpu"], team.guaranteed["cpu"]) == (3000, 4000)
    assert "1 for quota" in rig.explain("team").summary


def test_an_admitted_one_without_pods_says_that_room_is_held(rig):
    rig.start("podless", 1, queue="team")
    answer = rig.explain("podless")
    assert answer.summary == "room is held for 1 pod yet to come"
    assert "schedulerName" in answer.remedies[0]


def test_a_blocked_one_gives_its_senders_cause(rig):
    rig.start("paused", queue="team", blocked="LocalQueue lq is stopped")
    assert rig.explain("paused").summary == "LocalQueue lq is stopped"


def test_one_that_its_cap_stopped_is_not_said_to_be_preempted_or_suspended(rig):
    rig.queue("brief", 4, runtime_cap=100)
    rig.start("long", 1, queue="brief")
    rig.wait(95)
    rig.wait(20)
    said = [event.message.partition(":")[0] for event in rig.explain("long").history]
    assert "Deactivated" in said and "Preempted" not in said
    rig.start("stopped", queue="brief", active=False, blocked="It was stopped")
    assert rig.explain("stopped").remedies[0].startswith("Queue it again")


def test_a_dry_run_admits_waits_or_preempts_and_changes_nothing(rig):
    assert rig.try_job(1, cluster_queue="team").placements[0].node == "ample"
    assert rig.try_job(2, cluster_queue="team").waiting.shortfalls[0].missing == 1000
    assert rig.try_job(2, cluster_queue="team", priority=1).victims[0].application == "ns/running"
    assert "does not exist" in rig.try_job(1, cluster_queue="other").waiting.summary
    rig.settle()
    assert (rig.admitted(), rig.preempted()) == ({"running"}, [])


@pytest.mark.parametrize(("quota", "node"), [(4, 100), (100, 4)], ids=["quota", "room"])
def test_estimates_follow_the_declared_limits_of_those_ahead(quota, node):
    rig = ReadOwner()
    rig.machine("only", node)
    rig.queue("q", quota)
    rig.start("running", 4, max_runtime=200)
    began = rig.now
    for name, limit in (("next", 50), ("endless", 0), ("last", 10)):
        rig.start(name, 4, max_runtime=limit)
    starts = [rig.explain(name).estimated_start for name in ("next", "endless", "last")]
    assert [start.time - began if start.known else None for start in starts] == [200, 250, None]
    rig.settle()


def test_the_estimate_is_unknown_behind_a_workload_with_no_limit(rig):
    rig.start("waiting", 4, queue="team", max_runtime=10)
    assert not rig.explain("waiting").estimated_start.known


def test_one_that_holds_quota_for_its_checks_says_so(rig):
    rig.edit("running", awaits_checks=True)
    answer = rig.explain("workload/ns/running")
    assert answer.summary == "it has quota, and waits for admission checks"
    assert answer.remedies == ["See the Workload's status.admissionChecks."]
