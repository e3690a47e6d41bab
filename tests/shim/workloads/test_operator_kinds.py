"""The rules of Ray's and Kubeflow's kinds, each as its operator has them."""

import copy
from functools import reduce

import msgspec
import pytest

from moorage_shim.workloads import job_control, job_workload, templates
from moorage_shim.workloads.api.queues import Flavor
from moorage_shim.workloads.api.workload import Workload
from moorage_shim.workloads.costing import Costing
from moorage_shim.workloads.facts import Facts, find_obstacle
from moorage_shim.workloads.kinds.base import nested
from moorage_shim.workloads.kinds.trainjob import CLUSTER_RUNTIMES, Runtime
from moorage_shim.workloads.lifecycle import Verdicts, next_status
from moorage_shim.workloads.members import Members
from moorage_shim.workloads.pods import Member, Pods
from moorage_shim.workloads.view import View
from tests.shim.workloads.builders import NOW, admitted, conditions, decoded, pod, running, state
from tests.shim.workloads.kind_manifests import (
    KINDS,
    RAY_CLUSTER,
    SPECS,
    TEMPLATE,
    manifest_of,
    runtime,
    stage,
)

SPOT = {"nodeLabels": {"pool": "spot"}, "tolerations": [{"key": "spot", "operator": "Exists"}]}
VIEW = View(flavors={"spot": decoded(Flavor, {"spec": SPOT})})
MIB = 1 << 20
LEFT = Pods({"uid": Member(running(), "head")})


def stored(kind, status=None, **spec):
    manifest = manifest_of(kind, namespace="team", **spec) | {"status": status or {}}
    manifest["metadata"]["uid"] = "uid"
    return manifest


def read(manifest, runtimes=None, earlier=None):
    job = decoded(KINDS[manifest["kind"]], manifest)
    found = {"plain": runtime()} if runtimes is None else runtimes
    job.resolve({CLUSTER_RUNTIMES: {k: decoded(Runtime, v) for k, v in found.items()}}, earlier)
    return job


def workload_of(job, **states):
    """Admitted on the flavor `spot`."""
    manifest, status = job_workload.create(job, VIEW, ()).body, admitted(**states)
    status["admission"]["podSetAssignments"] = [
        {"name": part.name, "count": part.pods, "flavors": {"cpu": "spot"}} for part in job.parts()
    ]
    return decoded(Workload, manifest | {"status": status})


def sizes(job):
    """By pod set, its count and what one pod costs."""
    costs = Costing(VIEW).of(workload_of(job))
    return {one.message.name: (one.message.count, dict(one.message.requests)) for one in costs}


def patched(manifest, steps):
    manifest = msgspec.json.decode(msgspec.json.encode(manifest))
    for step in steps:
        *path, last = step["path"].split("/")[1:]
        parent = reduce(lambda at, key: at[int(key) if key.isdigit() else key], path, manifest)
        parent[last] = copy.deepcopy(step["value"])
        if step["value"] is None:
            del parent[last]
    return manifest


@pytest.mark.parametrize(
    ("kind", "spec"),
    [
        *((kind, {}) for kind in SPECS),
        ("RayJob", {"submissionMode": "K8sJobMode"}),
        ("RayJob", {"submissionMode": "SidecarMode"}),
        ("SparkApplication", {"nodeSelector": {"zone": "a"}}),
    ],
)
def test_a_job_starts_on_its_flavor_and_is_restored_to_what_was_queued(kind, spec):
    manifest = stored(kind, **spec | nested(KINDS[kind].SUSPEND[1:], True))
    waiting = read(manifest)
    workload, before = workload_of(waiting), sizes(waiting)
    assert [count for count, _ in before.values()][:2] == [1, 2]

    manifest = patched(manifest, job_control.steer(waiting, workload, VIEW).body)
    running = read(manifest)
    assert not running.is_suspended()
    assert sizes(running) == before
    assert templates.matches(running, workload)
    for part in running.parts():
        assert part.template["spec"]["nodeSelector"]["pool"] == "spot"
        assert part.template["spec"]["tolerations"] == SPOT["tolerations"]
    assert "nodeSelector" not in manifest["spec"]  # Spark's operator refuses it beside a role's.

    stop = job_control.stop(running, workload, "").body
    assert read(manifest | {"spec": manifest["spec"] | stop["spec"]}).is_suspended()
    manifest["spec"] |= stop["spec"]
    stopped = read(patched(manifest, job_control.stop(read(manifest), workload, "").body))
    assert templates.is_at_rest(stopped)
    assert templates.matches(stopped, workload)


RAY_POD = {"ray.io/cluster": "a", "ray.io/node-type": "worker", "ray.io/group": "Crew"}
WORKER = {"training.kubeflow.org/job-name": "a", "training.kubeflow.org/replica-type": "worker"}
LAUNCHER = {"training.kubeflow.org/job-name": "a", "training.kubeflow.org/job-role": "launcher"}
NODE = {"jobset.sigs.k8s.io/jobset-name": "a", "jobset.sigs.k8s.io/replicatedjob-name": "node"}


@pytest.mark.parametrize(
    ("kind", "owner", "labels", "pod_set"),
    [
        ("RayCluster", "RayCluster", RAY_POD, "crew"),
        ("RayCluster", "RayCluster", RAY_POD | {"ray.io/node-type": "head"}, "head"),
        ("RayCluster", "Job", RAY_POD | {"ray.io/node-type": "redis-cleanup"}, None),
        ("RayJob", "RayCluster", RAY_POD | {"ray.io/cluster": "a-x"}, "crew"),
        ("RayJob", "RayCluster", RAY_POD | {"ray.io/cluster": "a-other"}, None),
        ("RayJob", "Job", {"kueue.x-k8s.io/podset": "submitter"}, "submitter"),
        ("RayJob", "Job", {}, None),
        ("PyTorchJob", "PyTorchJob", WORKER, "worker"),
        ("PyTorchJob", "TFJob", WORKER, None),
        ("MPIJob", "Job", LAUNCHER, "launcher"),
        ("MPIJob", "MPIJob", LAUNCHER | {"training.kubeflow.org/job-role": "worker"}, "worker"),
        ("TrainJob", "Job", NODE | {"jobset.sigs.k8s.io/jobset-uid": "other"}, "node"),
        ("SparkApplication", "Pod", {"sparkoperator.k8s.io/app-name": "a"}, "executor"),
        ("SparkApplication", "Pod", {"spark.operator/spark-app-name": "a"}, None),
    ],
)
@pytest.mark.parametrize("pod_first", [False, True])
def test_a_pod_is_known_by_what_its_operator_gives_it(kind, owner, labels, pod_set, pod_first):
    job = read(stored(kind, {"rayClusterName": "a-x"}))
    reference = {"kind": owner, "name": "a", "uid": "uid", "controller": True}
    member = pod(labels=labels | {"spark-role": "executor"}, ownerReferences=[reference])
    members, workload = Members(lambda *_: True), workload_of(job)
    members.on_workload(None, workload)
    events = [lambda: members.on_job(None, job), lambda: members.on_pod(None, member)]
    for event in reversed(events) if pod_first else events:
        event()
    members.on_job(job, read(stored(kind)))  # KubeRay clears the name before the pods have gone.
    found = [one.pod_set for one in members.pods_of(workload).members.values()]
    assert found == ([pod_set] if pod_set else [])


@pytest.mark.parametrize(
    ("group", "pods"),
    [
        ({"replicas": 2, "numOfHosts": 4}, 8),
        ({"replicas": 0, "minReplicas": 3}, 3),
        ({"replicas": 9, "maxReplicas": 3}, 3),
        ({"replicas": 2, "suspend": True}, 0),
    ],
)
def test_a_ray_group_asks_for_the_pods_that_kuberay_makes(group, pods):
    groups = [{"groupName": "crew", "template": TEMPLATE} | group]
    assert sizes(read(stored("RayCluster", workerGroupSpecs=groups)))["crew"][0] == pods


@pytest.mark.parametrize(
    ("mode", "cluster", "cpus"),
    [
        ("K8sJobMode", {}, {"head": 1000, "submitter": 500}),
        ("SidecarMode", {}, {"head": 1500}),
        ("HTTPMode", {"enableInTreeAutoscaling": True}, {"head": 1500}),
        ("HTTPMode", {"gcsFaultToleranceOptions": {}}, {"head": 1000}),
    ],
)
def test_a_ray_job_pays_for_the_containers_that_kuberay_adds(mode, cluster, cpus):
    found = sizes(read(stored("RayJob", submissionMode=mode, rayClusterSpec=RAY_CLUSTER | cluster)))
    assert {name: cost["cpu"] for name, (_, cost) in found.items()} == cpus | {"crew": 1000}


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        (stored("RayJob", shutdownAfterJobFinishes=False), "shutdownAfterJobFinishes"),
        (stored("RayJob", {"jobDeploymentStatus": "ValidationFailed", "message": "odd"}), "odd"),
        (stored("RayCluster", enableInTreeAutoscaling=True), "enableInTreeAutoscaling"),
        (stored("SparkApplication", mode="client"), "mode: cluster"),
    ],
)
def test_a_job_that_cannot_run_in_a_queue_is_told_why_and_keeps_no_quota(manifest, cause):
    job = read(manifest)
    workload = workload_of(job)
    assert cause in find_obstacle(workload, job, [], VIEW).message
    status = next_status(workload, Facts(NOW, job=job), Verdicts())
    assert state(status, "Evicted") == "True/JobChanged"


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        (stored("TrainJob", runtimeRef={"name": "gone"}), "ClusterTrainingRuntime gone was not"),
        (stored("RayJob", rayClusterSpec=None), "no rayClusterSpec"),
        (stored("SparkApplication", driver={"memory": "1Gi"}), "'1Gi' is not a size"),
        (stored("SparkApplication", memoryOverheadFactor="nan"), "'nan' is not a number"),
    ],
)
def test_a_job_that_cannot_be_sized_is_told_why(manifest, cause):
    with pytest.raises(job_workload.JobError, match=cause):
        workload_of(read(manifest))


@pytest.mark.parametrize(
    ("spec", "cpu", "mib"),
    [
        ({}, 1000, 1024 + 384),
        ({"executor": {"cores": 4, "memory": "10g"}}, 4000, 11 * 1024),
        ({"executor": {"cores": 4, "coreRequest": "500m", "memoryOverhead": "100"}}, 500, 1124),
        ({"type": "Python", "sparkConf": {"spark.executor.pyspark.memory": "1g"}}, 1000, 2457),
        ({"sparkConf": {"spark.executor.cores": "2", "spark.executor.memory": "2G"}}, 2000, 2432),
    ],
)
def test_a_spark_executor_costs_what_spark_asks_for_it(spec, cpu, mib):
    cost = sizes(read(stored("SparkApplication", **spec)))["executor"][1]
    assert (cost["cpu"], cost["memory"]) == (cpu, mib * MIB)


@pytest.mark.parametrize(
    ("kind", "status", "active", "ready", "succeeded"),
    [
        ("RayJob", {"jobDeploymentStatus": "Suspending"}, True, False, None),
        ("RayJob", {"jobDeploymentStatus": "Complete", "jobStatus": "STOPPED"}, True, False, False),
        ("RayCluster", {"state": "ready"}, True, True, None),
        ("TFJob", {"replicaStatuses": {"PS": {"active": 1}}}, True, False, None),
        ("MPIJob", {"conditions": conditions(Succeeded="True/")}, False, False, True),
        ("TrainJob", {"jobsStatus": [{"name": "data", "active": 1}]}, True, False, None),
        ("SparkApplication", {"applicationState": {"state": "RUNNING"}}, True, False, None),
        ("SparkApplication", {"applicationState": {"state": "FAILED"}}, False, False, False),
    ],
)
def test_each_status_is_read_as_its_operator_means_it(kind, status, active, ready, succeeded):
    job = read(stored(kind, status))
    outcome = job.outcome()
    assert (job.is_active(), job.is_ready()) == (active, ready)
    assert (outcome and outcome.succeeded) == succeeded


@pytest.mark.parametrize(
    ("manifest", "finished"),
    [
        (stored("TFJob", {"conditions": conditions(Succeeded="True/")}), True),
        (stored("RayJob", {"jobDeploymentStatus": "Complete"}), True),
        (stored("RayJob", {"jobDeploymentStatus": "Complete"}, ttlSecondsAfterFinished=9), False),
    ],
)
def test_of_the_pods_left_at_the_end_only_a_ray_cluster_that_is_kept_is_charged(manifest, finished):
    job = read(manifest)
    status = next_status(workload_of(job), Facts(NOW, job=job, pods=LEFT), Verdicts())
    assert bool(status.true("Finished")) == finished


@pytest.mark.parametrize(("as_node", "nodes"), [(False, 3), (True, 2)])
def test_an_mpi_runtime_may_count_its_launcher_as_a_node(as_node, nodes):
    mpi = runtime(stage("launcher", "trainer"), stage("node"), mpi={"runLauncherAsNode": as_node})
    trainer = {"numNodes": 3, "resourcesPerNode": {"requests": {"cpu": "4"}}}
    found = sizes(read(stored("TrainJob", trainer=trainer), {"plain": mpi}))
    assert {name: (count, cost["cpu"]) for name, (count, cost) in found.items()} == {
        "launcher": (1, 4000),
        "node": (nodes, 4000 if as_node else 1000),
    }
    assert found["launcher"][1]["memory"] == 1024 * MIB  # The runtime's own stays.


def test_a_train_job_keeps_its_users_patch_and_is_not_edited_while_it_stops():
    path = ("trainingRuntimeSpec", "template", "spec", "replicatedJobs")
    selector = nested(("template", "spec", "template", "spec", "nodeSelector"), {"zone": "a"})
    own = {"manager": "me"} | nested(path, [{"name": "node"} | selector])
    manifest = stored("TrainJob", suspend=True, runtimePatches=[own])
    workload = workload_of(read(manifest))
    manifest = patched(manifest, job_control.steer(read(manifest), workload, VIEW).body)
    assert manifest["spec"]["runtimePatches"][0] == own
    assert read(manifest).parts()[1].template["spec"]["nodeSelector"].keys() == {"zone", "pool"}
    manifest["spec"]["suspend"] = True
    stopping = manifest | {"status": {"jobsStatus": [{"name": "node", "active": 1}]}}
    assert job_control.stop(read(stopping), workload, "") is None


def test_a_train_job_that_runs_outlives_its_runtime_and_frees_what_has_finished():
    running = read(stored("TrainJob"))
    later = read(
        stored("TrainJob", {"jobsStatus": [{"name": "data", "succeeded": 1}]}), {}, running
    )
    assert later.remaining() == {"data": 0, "node": 2}
    assert read(stored("TrainJob", suspend=True), {}, later).fault()
