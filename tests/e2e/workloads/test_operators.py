"""Ray's and Kubeflow's jobs under a real Moorage. Each test plays the operator."""

from moorage_cli.cluster import objects
from moorage_cli.cluster.crds import install
from tests.e2e.workloads.owners import QUEUE_LABEL, is_true, metadata_under
from tests.e2e.workloads.world import World
from tests.shim.workloads.builders import conditions
from tests.shim.workloads.kind_manifests import DEFINITIONS, TEMPLATE, manifest_of
from tests.support import bound, eventually, run_moorage
from tests.support.crds import JOB_SET

POOL = {"pool": "ray"}
IN_USE = "kueue.x-k8s.io/resource-in-use"


async def open_queue(api, name="q", cpu=4):
    await install(api, JOB_SET, *DEFINITIONS)
    queue = objects.cluster_queue("cq", {"cpu": cpu, "memory": "1Ti"}, flavor="pool")
    flavor = objects.resource_flavor("pool", nodeLabels=POOL)
    node = objects.node("n", cpu=64, labels=POOL)
    await api.create_all([flavor, queue, objects.local_queue(name, "cq"), node])


async def started(api, kind, name):
    async def probe():
        job = await api.get(kind, name)
        return job["spec"].get("suspend") is False and job

    return await eventually(probe)


async def cpu_in_use_becomes(api, total):
    async def probe():
        usage = (await api.get("ClusterQueue", "cq")).get("status", {}).get("flavorsUsage")
        return usage and usage[0]["resources"][0]["total"] == total

    await eventually(probe)


async def owners_of_workloads(api):
    return sorted(
        w["metadata"]["ownerReferences"][0]["name"] for w in await api.list_all("Workload")
    )


async def leave_a_waiting_ray_job(api):
    """With the Workload that Kueue makes for it, in which the submitter has been filled in."""
    job = await api.create(manifest_of("RayJob", suspend=True, submissionMode="K8sJobMode"))
    resources = {"requests": {"cpu": "500m", "memory": "200Mi"}}
    resources["limits"] = {"cpu": "1", "memory": "1Gi"}
    submitter = {"spec": {"containers": [{"name": "ray-job-submitter", "resources": resources}]}}
    sets = (("head", 1, TEMPLATE), ("crew", 2, TEMPLATE), ("submitter", 1, submitter))
    pod_sets = [{"name": name, "count": count, "template": pod} for name, count, pod in sets]
    metadata = metadata_under(job, "rayjob-a-1", {"kueue.x-k8s.io/job-uid": job["metadata"]["uid"]})
    workload = await api.create(
        {
            "apiVersion": "kueue.x-k8s.io/v1beta2",
            "kind": "Workload",
            "metadata": metadata | {"finalizers": [IN_USE]},
            "spec": {"queueName": "q", "podSets": pod_sets},
        }
    )
    status = {"status": {"conditions": conditions(QuotaReserved="False/Pending")}}
    await api.patch("Workload", "rayjob-a-1", status, subresource="status")
    return workload


async def play_kuberay(api, job):
    """Make the cluster, the submitter and their pods, and return the pods' names."""
    spec, status = job["spec"], {"jobDeploymentStatus": "Running", "rayClusterName": "a-x1"}
    await api.patch("RayJob", "a", {"status": status}, subresource="status")
    cluster = manifest_of("RayCluster", **spec["rayClusterSpec"])
    metadata = metadata_under(job, "a-x1", job["metadata"]["labels"])
    cluster = await api.create(cluster | {"metadata": metadata})
    submitter = await api.create(objects.job("a") | {"metadata": metadata_under(job, "a", {})})
    head = cluster["spec"]["headGroupSpec"]["template"]
    worker = cluster["spec"]["workerGroupSpecs"][0]["template"]
    ray = {"ray.io/cluster": "a-x1", "ray.io/group": "Crew", "ray.io/node-type": "worker"}
    pods = {
        "head": (cluster, head, ray | {"ray.io/node-type": "head"}),
        "crew-0": (cluster, worker, ray),
        "crew-1": (cluster, worker, ray),
        "submitter": (submitter, spec["submitterPodTemplate"], {}),
    }
    for name, (owner, template, labels) in pods.items():
        assert template["spec"]["nodeSelector"] == POOL
        metadata = metadata_under(owner, name, template["metadata"]["labels"] | labels)
        spec = template["spec"] | {"schedulerName": "moorage"}
        await api.create(objects.pod(name) | {"metadata": metadata, "spec": spec})
    return list(pods)


async def test_a_ray_job_that_kueue_left_waiting_starts_and_leaks_no_quota(api, moorage):
    async def is_let_go():
        workload = await api.get("Workload", "rayjob-a-1")
        return is_true(workload, "Finished") and not workload["metadata"].get("finalizers")

    await open_queue(api)
    left = await leave_a_waiting_ray_job(api)
    core = await moorage.pair()
    pods = await play_kuberay(api, await started(api, "RayJob", "a"))
    for name in pods:
        await bound(api, name)
    await cpu_in_use_becomes(api, "3500m")
    [workload] = await api.list_all("Workload")
    assert workload["metadata"]["uid"] == left["metadata"]["uid"]
    assert workload["spec"]["podSets"] == left["spec"]["podSets"]
    explained = run_moorage("explain", "rayjob/a", "--core", core.grpc_address)
    assert "rayjob-a-1" in explained.stdout, explained

    await api.create(manifest_of("RayCluster", "next", suspend=True))
    status = {"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED"}
    await api.patch("RayJob", "a", {"status": status}, subresource="status")
    for name in pods:
        await api.request(
            "DELETE", f"/api/v1/namespaces/default/pods/{name}", {"gracePeriodSeconds": 0}
        )
    await eventually(is_let_go)
    cluster = await started(api, "RayCluster", "next")
    await cpu_in_use_becomes(api, "3")

    # KubeRay keeps a deleted cluster until a pod has cleaned its Redis up.
    await api.patch("RayCluster", "next", {"metadata": {"finalizers": ["ray.io/redis"]}})
    await api.delete("RayCluster", "next")
    await cpu_in_use_becomes(api, "0")
    cleanup = await api.create(objects.job("") | {"metadata": metadata_under(cluster, "redis", {})})
    labels = {"ray.io/cluster": "next", "ray.io/node-type": "redis-cleanup"}
    await api.create(objects.pod("") | {"metadata": metadata_under(cleanup, "redis-0", labels)})
    await bound(api, "redis-0")
    await cpu_in_use_becomes(api, "1")


async def test_the_default_queue_takes_new_jobs_and_only_the_top_labelled_job_queues(api, moorage):
    async def part_of(parent, name, labels):
        manifest = objects.job(name) | {"metadata": metadata_under(parent, name, labels)}
        return await api.create(manifest)

    await open_queue(api, "default", cpu=16)
    stage = World.stage("crew")
    job_set = {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet"}
    job_set |= {"metadata": {"name": "running"}, "spec": {"replicatedJobs": [stage]}}
    job_set["spec"]["suspend"] = False
    await api.create(job_set)
    unqueued = await api.patch("JobSet", "running", {"spec": {"startupPolicy": {}}})
    await api.create(manifest_of("RayCluster", "early", queue="", suspend=True))
    await moorage.pair()

    await api.create(manifest_of("RayJob", "new", queue=""))
    new = await started(api, "RayJob", "new")
    assert new["metadata"]["labels"][QUEUE_LABEL] == "default"
    await part_of(new, "on-its-parents-quota", {QUEUE_LABEL: "default"})
    await part_of(unqueued, "unlabelled", {})
    await part_of(unqueued, "labelled", {QUEUE_LABEL: "default"})
    await started(api, "RayCluster", "early")

    # A RayJob on an existing cluster has no Workload, so its submitter queues by itself.
    shared = {"rayClusterSpec": None, "clusterSelector": {"ray.io/cluster": "early"}}
    guest = await api.create(manifest_of("RayJob", "guest", queue="default", **shared))
    submitter = await part_of(guest, "guest", {})
    await api.create(objects.pod("") | {"metadata": metadata_under(submitter, "guest-0", {})})
    await bound(api, "guest-0")

    async def all_have_queued():
        return await owners_of_workloads(api) == ["early", "guest-0", "labelled", "new"]

    await eventually(all_have_queued)
    assert await api.get("JobSet", "running") == unqueued
    assert await api.get("RayJob", "guest") == guest
