import pytest

from moorage_shim.kube.objects import Pod
from moorage_shim.workloads.members import Members
from tests.shim.workloads.builders import decoded, workload

SPARK_APP = "spark.operator/spark-app-name"


def pod(**metadata):
    return decoded(Pod, {"metadata": {"namespace": "team"} | metadata})


def owned_by(kind, uid="uid"):
    return {"ownerReferences": [{"kind": kind, "name": "a", "uid": uid, "controller": True}]}


@pytest.mark.parametrize(
    ("on_workload", "on_pod", "pod_set"),
    [
        ({}, {"annotations": {"kueue.x-k8s.io/workload": "w"}}, "main"),
        (owned_by("Job"), owned_by("Job"), "main"),
        (
            owned_by("JobSet"),
            {
                "labels": {
                    "jobset.sigs.k8s.io/jobset-name": "a",
                    "jobset.sigs.k8s.io/replicatedjob-name": "crew",
                }
            },
            "crew",
        ),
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
        (owned_by("Job"), owned_by("Job", uid="namesake"), None),
        (owned_by("Job"), owned_by("Job") | {"namespace": "other"}, None),
    ],
)
def test_a_pod_finds_its_workload_and_pod_set(on_workload, on_pod, pod_set):
    members = Members()
    members.on_workload(None, workload(metadata=on_workload))
    assert members.member_of(pod(**on_pod)) == (pod_set and ("w-01234567", pod_set))


def test_a_pod_seen_before_its_workload_counts_until_the_kubelet_is_done_with_it():
    members, item = Members(), workload(metadata=owned_by("Job"))
    running, terminating, done = (
        pod(**owned_by("Job"), deletionGracePeriodSeconds=grace) for grace in (None, 30, 0)
    )
    members.on_pod("uid", running)
    members.on_workload(None, item)
    assert members.on_pod("uid", terminating) == []
    assert members.has_pods(item)
    assert members.on_pod("uid", done) == [item]
    assert not members.has_pods(item)
