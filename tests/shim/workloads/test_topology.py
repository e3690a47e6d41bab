import msgspec
import pytest

from moorage_api.v1 import topology_pb2 as pb
from moorage_api.v1 import workloads_pb2
from moorage_shim.translate import topology as t
from moorage_shim.workloads import templates, topology_assignments, topology_requests
from moorage_shim.workloads.costing import Costing
from moorage_shim.workloads.exchange import Exchange
from moorage_shim.workloads.facts import Facts
from moorage_shim.workloads.kinds.jobset import EXCLUSIVE
from moorage_shim.workloads.lifecycle import next_status
from moorage_shim.workloads.view import View
from tests.shim.workloads.builders import NOW, admitted, job, job_set, state, workload
from tests.support import fuzz

RACK = {t.REQUIRED: "rack"}
ASSIGNMENT = pb.TopologyAssignment(
    levels=["block", "rack"],
    domains=[{"values": ["x", "r-1"], "count": 1}, {"values": ["x", "r-10"], "count": 2}],
)


def workload_of(queued):
    parts = topology_requests.parts_of(queued)
    return workload(podSets=[templates.pod_set_of(part) for part in parts])


def test_an_annotation_on_a_job_of_one_pod_set_is_honoured_and_follows_edits():
    queued = job(metadata={"annotations": RACK})
    stored = workload_of(queued)
    wanted = {"required": "rack", "podIndexLabel": t.COMPLETION_INDEX}
    assert stored.spec.pod_sets[0].topology_request == wanted
    assert Costing(View()).of(stored)[0].message.topology.required == "rack"
    assert templates.matches(queued, stored)
    assert not templates.matches(job(), stored)


def test_one_that_cannot_be_honoured_is_refused():
    stages = job_set({"a": None, "b": None})
    stages.metadata.annotations |= RACK
    assert "on the JobSet itself" in topology_requests.fault(stages)
    queued = job(metadata={"annotations": RACK})
    queued.spec.template["metadata"] = {"annotations": {t.REQUIRED: "block"}}
    assert "differs from that of the Job" in topology_requests.fault(queued)


def test_a_group_is_a_leader_and_its_workers():
    def fault(*counts, last="rack"):
        levels = ["rack"] * (len(counts) - 1) + [last]
        return topology_requests.group_fault(
            workloads_pb2.WorkloadPodSet(count=n, topology={"group": "g", "required": level})
            for n, level in zip(counts, levels, strict=True)
        )

    assert not fault(1, 4)
    assert all((fault(2, 4), fault(1), fault(1, 1, 4), fault(1, 4, last="block")))


def test_each_job_of_an_exclusive_job_set_is_a_slice_of_its_own():
    stages = job_set({"a": None})
    stages.metadata.annotations[EXCLUSIVE] = "rack"
    [cost] = Costing(View()).of(workload_of(stages))
    wanted = pb.TopologyRequest(slices=[{"level": "rack", "size": 3}], exclusive=True)
    assert cost.message.topology == wanted
    stages.metadata.annotations["alpha.jobset.sigs.k8s.io/node-selector"] = "true"
    assert not Costing(View()).of(workload_of(stages))[0].message.HasField("topology")


def test_the_gate_and_the_annotation_that_kueue_added_go_with_its_admission():
    queued = job()
    stored = workload_of(queued)
    gates = [{"name": "own"}, {"name": "kueue.x-k8s.io/topology"}]
    queued.spec.template["spec"]["schedulingGates"] = gates
    queued.spec.template["metadata"] = {"annotations": {t.UNCONSTRAINED: "true"}}
    template = templates.restored(queued.parts()[0], stored)
    assert (template["metadata"], template["spec"]["schedulingGates"]) == ({}, gates[:1])


@pytest.mark.parametrize("form", ["slices", "domains"])
def test_an_assignment_is_read_in_the_form_of_either_version(form):
    stored = topology_assignments.stored(ASSIGNMENT)
    written = {"levels": stored["levels"], form: stored[form]}
    assert topology_assignments.message(written) == ASSIGNMENT
    for text in fuzz.replaced(written, most=200):
        try:
            odd = msgspec.json.decode(text, type=dict)
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            continue
        read = topology_assignments.message(odd)
        assert read is None or all(len(one.values) == len(read.levels) for one in read.domains)


def test_a_repair_is_stored_and_a_failed_one_evicts_without_a_preemption():
    exchange, running = (
        Exchange("w"),
        workload(status=admitted({"unhealthyNodes": [{"name": "n"}]})),
    )
    moved = {"pod_sets": [{"name": "main", "topology": ASSIGNMENT}]}
    exchange.hear(workloads_pb2.WorkloadDecision(reassigned=moved))
    status = next_status(running, Facts(NOW), exchange.verdicts)
    [assigned] = status.admission.pod_set_assignments
    assert topology_assignments.message(assigned.topology_assignment) == ASSIGNMENT
    assert (assigned.flavors, status.unhealthy_nodes) == ({"cpu": "spot"}, ())

    lost = {"cause": workloads_pb2.PREEMPTION_CAUSE_NODE_FAILURES}
    exchange.hear(workloads_pb2.WorkloadDecision(preempted=lost))
    status = next_status(running, Facts(NOW), exchange.verdicts)
    assert (state(status, "Evicted"), state(status, "Preempted")) == ("True/NodeFailures", None)
    exchange.update(workloads_pb2.Workload(), "2")
    assert exchange.verdicts.reassigned is None
