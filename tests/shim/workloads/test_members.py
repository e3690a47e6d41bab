import pytest

from moorage_cli.cluster.objects import cluster_queue, pod_spec
from moorage_shim.workloads.api.queues import ClusterQueue
from moorage_shim.workloads.costing import Costing
from moorage_shim.workloads.members import Members
from moorage_shim.workloads.view import View
from tests.shim.workloads.builders import admitted, decoded, pod, workload

SPARK_APP = "spark.operator/spark-app-name"
NAMED = {"annotations": {"kueue.x-k8s.io/workload": "w"}}
IN_JOB_SET = {
    "jobset.sigs.k8s.io/jobset-name": "a",
    "jobset.sigs.k8s.io/replicatedjob-name": "crew",
}
VERSIONS = {
    "RayJob": "ray.io/v1",
    "Job": "batch/v1",
    "SparkApplication": "spark.apache.org/v1",
    "JobSet": "jobset.x-k8s.io/v1alpha2",
}
MEMBER = ("w-01234567", "main", None)


def owned_by(kind, uid="uid"):
    owner = {"apiVersion": VERSIONS.get(kind, ""), "kind": kind, "name": "a", "uid": uid}
    return {"ownerReferences": [owner | {"controller": True}]}


def members_of(item):
    queue = decoded(ClusterQueue, cluster_queue("cq", {"cpu": 1, "memory": "1Gi"}))
    members = Members(Costing(View(cluster_queues={"cq": queue}), ("net.example/",)).charges)
    members.on_workload(None, item)
    return members


def follow(members, *versions):
    for old, new in zip((None, *versions), versions, strict=False):
        members.on_pod(old, new)
    return members.member_of(versions[-1])


@pytest.mark.parametrize(
    ("on_workload", "on_pod", "pod_set"),
    [
        ({}, NAMED, "main"),
        (owned_by("RayJob"), NAMED | owned_by("Job", "submitter"), "main"),
        (owned_by("Job"), owned_by("Job"), "main"),
        (owned_by("JobSet"), owned_by("Job", "child") | {"labels": IN_JOB_SET}, "crew"),
        (
            owned_by("SparkApplication"),
            {"labels": {SPARK_APP: "a", "spark-role": "driver"}},
            "driver",
        ),
        (
            {"labels": {SPARK_APP: "a"}},
            {"labels": {SPARK_APP: "a", "spark-role": "executor"}},
            "executor",
        ),
        (owned_by("SparkCluster"), {"labels": {SPARK_APP: "a"}}, None),
        (owned_by("Job") | {"labels": {"kueue.x-k8s.io/job-uid": "uid"}}, NAMED, None),
        (owned_by("Job"), owned_by("Job", uid="namesake"), None),
        (owned_by("Job"), owned_by("Job") | {"namespace": "other"}, None),
        (owned_by("JobSet"), {"labels": IN_JOB_SET}, None),
        (
            owned_by("JobSet"),
            owned_by("Job", "child")
            | {"labels": IN_JOB_SET | {"jobset.sigs.k8s.io/jobset-uid": "x"}},
            None,
        ),
    ],
)
def test_a_pod_finds_its_workload_and_pod_set(on_workload, on_pod, pod_set):
    members = members_of(item := workload(metadata=on_workload))
    assert follow(members, pod(**on_pod)) == (pod_set and ("w-01234567", pod_set, None))
    assert bool(members.pods_of(item).members) == bool(pod_set)


def test_no_edit_moves_a_pod_into_a_workload_or_out_of_it():
    item = workload(status=admitted())
    assert follow(members_of(item), pod(), pod(**NAMED)) is None
    assert follow(members_of(item), pod(**NAMED), pod()) == MEMBER
    gated = pod(spec={"schedulingGates": [{"name": "owner"}]})
    assert follow(members_of(item), gated, pod(**NAMED)) == MEMBER


@pytest.mark.parametrize(
    ("status", "resource", "membership"),
    [
        (admitted(), "net.example/nic", MEMBER),
        (admitted(), "example.com/gpu", None),
        (admitted(Finished="True/Succeeded"), "net.example/nic", None),
        ({}, "net.example/nic", None),
    ],
)
def test_a_pod_that_is_found_running_joins_only_a_workload_that_would_pay_for_it(
    status, resource, membership
):
    found = pod(spec=pod_spec(nodeName="n", resources={resource: 1}), **NAMED)
    assert follow(members_of(workload(status=status)), found) == membership


def test_a_pod_seen_before_its_workload_counts_until_it_ends():
    members, item = members_of(None), workload(metadata=owned_by("Job"), status=admitted())
    members.on_pod(None, pod(**owned_by("Job")))
    members.on_workload(None, item)
    assert members.pods_of(item).members
    assert members.on_pod(pod(status={"phase": "Succeeded"}), None) is item
    assert not members.pods_of(item).members
    assert members.pods_of(item).succeeded == {"main": 1}
    members.on_workload(item, workload(metadata=owned_by("Job")))
    assert not members.pods_of(item).succeeded
