"""The states that people are shown, and whether they are current."""

import pytest

from moorage_api.v1 import query_pb2 as pb
from moorage_api.v1 import workloads_pb2 as wire
from moorage_api.v1.scheduler_pb2 import Contact
from moorage_core.engine import commands as cmd
from moorage_core.model import GangSpec, Outcome
from moorage_core.query.job_detail import job_detail
from moorage_core.query.status import Contacts
from tests.core.actions.admission.owner import LOWER
from tests.core.query.reading import Read, ReadOwner, finish


def state(rig, name):
    """The listing, its filter and `explain` must agree."""
    (listed,) = [app.state for app in rig.listed() if app.id == name]
    assert name in [app.id for app in rig.listed(state=listed)]
    assert rig.explain(name).state == listed
    return listed


@pytest.fixture
def rig():
    rig = ReadOwner()
    rig.machine("n1", 4)
    rig.queue("q", 4, within_cluster_queue=LOWER)
    return rig


def test_a_preempted_workload_reads_as_that_until_it_is_admitted_again(rig):
    rig.start("low", 4)
    assert state(rig, "low") == "Admitted"
    pods = rig.pods("low", 1, 4)
    rig.settle()
    assert state(rig, "low") == "Running"
    rig.start("high", 4, priority=1)
    assert (state(rig, "low"), state(rig, "high")) == ("Evicting", "Waiting")
    rig.release(*pods)
    rig.edit("low", admission=None, evicted=False, outcome=wire.OUTCOME_PREEMPTED)
    rig.settle()
    assert state(rig, "low") == "Preempted"
    assert [app.id for app in rig.listed(state="waiting")] == ["low"]
    assert "Completing" not in [event.message for event in rig.explain("low").history]
    rig.delete("high")
    rig.settle()
    assert (state(rig, "low"), state(rig, "high")) == ("Admitted", "Deleted")


@pytest.mark.parametrize(
    ("outcome", "shown"), [(wire.OUTCOME_FAILED, "Failed"), (wire.OUTCOME_COMPLETED, "Completed")]
)
def test_a_finished_workload_keeps_its_outcome_when_it_is_deleted(rig, outcome, shown):
    rig.start("job", owner_kind="Job", owner_name="train")
    rig.edit("job", finished=True, outcome=outcome)
    assert state(rig, "job") == shown
    rig.edit("job", outcome=wire.OUTCOME_DELETED, owner_name="")
    rig.delete("job")
    assert (state(rig, "job"), rig.explain("job/train").application) == (shown, "job")


def test_a_suspended_or_deactivated_workload_is_not_just_waiting(rig):
    rig.start("paused", blocked="A user has suspended it", outcome=wire.OUTCOME_SUSPENDED)
    rig.start("off", active=False)
    rig.start("long", active=False, outcome=wire.OUTCOME_TIMED_OUT)
    found = [state(rig, name) for name in ("paused", "off", "long")]
    assert found == ["Suspended", "Deactivated", "TimedOut"]


def test_a_removal_gives_the_outcome_and_a_second_one_corrects_it(rig):
    rig.app("job")
    rig.ask("pod", "job", terminating=True, node="n1")
    assert state(rig, "job") == "Terminating"
    rig.send(cmd.RemoveApplication("job", Outcome.RETRYING))
    assert state(rig, "job") == "Retrying"
    rig.send(cmd.RemoveApplication("job", Outcome.FAILED))
    rig.send(cmd.RemoveApplication("job"))
    assert state(rig, "job") == "Failed"
    rig.app("job")
    rig.ask("pod", "job", 99)
    assert state(rig, "job") == "Waiting"
    assert [app.id for app in rig.listed(state="accepted")] == ["job"]


def test_one_that_a_snapshot_lacks_is_not_called_completed(rig):
    rig.app("job")
    rig.ask("pod", "job", node="n1")
    rig.now += 5
    rig.restart()
    assert (state(rig, "job"), rig.listed()[0].finished) == ("Ended", rig.now)


def waiting_gang(limit):
    rig = Read()
    rig.nodes(n1=4, n2=4)
    rig.app("first")
    rig.ask("big", "first", 4, max_runtime=limit, node="n1")
    rig.app("gang", gang=GangSpec(min_members=2))
    rig.asks("gang", 2, 4)
    rig.wait(10)
    return rig


@pytest.mark.parametrize("limit", [600, 0])
def test_explain_tells_a_job_and_its_pods_of_their_reservation(limit):
    rig = waiting_gang(limit)
    for name in ("gang", "gang-1"):
        held = rig.explain(name).reservation
        assert (held.nodes, held.pods, held.resources) == (["n1", "n2"], 2, {"cpu": 8000})
        assert held.start == (limit and rig.now + limit - 10)
        assert held.summary.startswith("room for 2 pods is reserved for it on n1, n2.")
        assert ("no date" in held.summary) == (not limit)
    assert not rig.explain("first").HasField("reservation")
    assert [app.id for app in rig.listed() if app.reserved] == ["gang"]


def test_an_estimate_that_has_passed_is_overdue():
    rig = waiting_gang(600)
    assert not rig.explain("gang").estimated_start.overdue
    rig.wait(700)
    assert rig.explain("gang").estimated_start.overdue
    assert rig.listed(state="waiting")[0].estimated_start.overdue


def test_the_status_follows_the_shim_and_what_it_can_see():
    rig, contacts = Read(), Contacts()

    def status(now):
        found: pb.PartitionStatus = contacts.status(rig.s, now)
        return found.state, found.current, found.since

    assert status(100) == ("No shim", False, 0)
    contacts.opened("default")
    rig.send(cmd.BeginSnapshot())
    assert status(100) == ("Loading", False, 0)
    rig.send(cmd.EndSnapshot())
    assert status(999) == ("Live", True, 0)  # A client that never reports is never silent.
    contacts.heard("default", 100, Contact())
    assert [status(now) for now in (110, 130)] == [("Live", True, 0), ("Shim silent", False, 100)]
    rig.send(cmd.SetScheduling(False))
    assert status(110) == ("Standby", True, 0)
    contacts.heard("default", 140, Contact(fault="connection refused", seconds=15))
    assert status(141) == ("No API server", False, 125)
    contacts.closed("default", 150)
    assert status(151) == ("No shim", False, 125)


def test_a_workload_that_a_new_core_finds_finished_keeps_its_own_end(rig):
    ended = rig.now - 500
    rig.submit("job", finished=True, finished_time=ended, outcome=wire.OUTCOME_COMPLETED)
    assert rig.listed()[0].finished == ended
    rig.delete("job")
    assert rig.listed()[0].finished == ended


def test_a_queued_deployment_is_explained_by_one_pod_and_says_so(rig):
    for pod, owner in (("a", "chat"), ("b", "chat"), ("c", "chat"), ("d", "other")):
        part = {"part_of_kind": "Deployment", "part_of_name": owner}
        rig.start(f"pod-{pod}", 2, owner_kind="Pod", owner_name=pod, **part)
    rig.pods("pod-a", 1, 2)
    rig.settle()
    assert rig.explain("deployment/chat").summary.startswith(
        "the Deployment's pods are queued one by one (1 Admitted, 1 Running, 1 Waiting). "
        "This is pod ns/c: "
    )
    detail = finish(job_detail(rig.s, rig.s.partition.applications["pod-c"]))
    assert detail.racks == [("", ["n1"])]
    assert "one by one" not in rig.explain("deployment/other").summary
