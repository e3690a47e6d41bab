import pytest

from moorage_api.v1 import workloads_pb2 as pb
from moorage_shim.workloads.exchange import Exchange
from moorage_shim.workloads.lifecycle import Verdicts

ADMISSION = pb.Admission(cluster_queue="cq")


def waiting(**changes):
    return pb.Workload(**{"name": "w", "active": True} | changes)


def offered():
    exchange = Exchange("w")
    revision = exchange.update(waiting(), "1").put_workload.revision
    exchange.hear(pb.WorkloadDecision(admitted={"revision": revision, "admission": ADMISSION}))
    return exchange


def test_the_core_is_told_only_of_changes():
    exchange = offered()
    assert exchange.update(waiting(), "2") is None
    assert exchange.verdicts.admission.cluster_queue == "cq"


def test_an_offer_made_before_a_change_is_given_up():
    exchange = offered()
    put = exchange.update(waiting(active=False), "2").put_workload
    assert (put.answered, put.HasField("admission")) == (1, False)
    assert exchange.verdicts.admission is None


def test_an_offer_that_crosses_a_newer_put_is_given_up():
    exchange = Exchange("w")
    exchange.update(waiting(), "1")
    exchange.update(waiting(active=False), "2")
    exchange.hear(pb.WorkloadDecision(admitted={"revision": 1, "admission": ADMISSION}))
    assert exchange.update(waiting(active=False), "2").put_workload.answered == 1
    assert exchange.verdicts.admission is None


def test_a_write_in_doubt_is_answered_only_once_the_watch_shows_its_outcome():
    exchange = offered()
    exchange.writing("1")
    assert exchange.update(waiting(blocked="stopped"), "1").put_workload.answered == 0
    put = exchange.update(waiting(admission=ADMISSION), "2").put_workload
    assert (put.answered, put.admission) == (1, ADMISSION)


def test_a_new_core_counts_a_write_in_doubt_until_it_is_known_to_have_failed():
    exchange = offered()
    exchange.writing("1")
    exchange.reconnect()
    assert exchange.update(waiting(), "1").put_workload.admission == ADMISSION
    assert not exchange.update(waiting(), "2").put_workload.HasField("admission")


def test_an_earlier_cores_unwritten_offer_is_void():
    exchange = offered()
    exchange.reconnect()
    assert not exchange.update(waiting(), "1").put_workload.HasField("admission")
    assert exchange.verdicts.admission is None


def test_a_written_offer_is_answered_even_if_the_workload_looks_as_it_did_before():
    exchange = offered()
    exchange.writing("1")
    assert exchange.update(waiting(), "4").put_workload.answered == 1


def test_an_offer_that_is_preempted_before_it_is_written_is_given_up():
    exchange = offered()
    exchange.hear(pb.WorkloadDecision(preempted={"message": "for another"}))
    put = exchange.update(waiting(), "1").put_workload
    assert (put.answered, put.HasField("admission")) == (1, False)
    assert exchange.verdicts == Verdicts()


@pytest.mark.parametrize("cause", pb.PreemptionCause.values()[2:])
def test_each_cause_of_preemption_has_a_reason_of_its_own(cause):
    def reason(cause):
        exchange = Exchange("w")
        exchange.hear(pb.WorkloadDecision(preempted={"cause": cause}))
        return exchange.verdicts.preemption.reason

    assert list(map(reason, pb.PreemptionCause.values())).count(reason(cause)) == 1


def test_a_preemption_lasts_as_long_as_the_admission_that_it_was_for():
    exchange = offered()
    exchange.writing("1")
    exchange.hear(pb.WorkloadDecision(preempted={"message": "for another"}))
    exchange.update(waiting(admission=ADMISSION), "2")
    assert exchange.verdicts.preemption
    exchange.update(waiting(), "3")
    assert exchange.verdicts.preemption is None
