"""Stand-ins for JobSet's controller and the Spark operator, each following its protocol."""

import contextlib

from tests.support import ApiError, condition, pod

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
SPARK_NAME = "spark.operator/spark-cluster-name"
JOB_SET_NAME = "jobset.sigs.k8s.io/jobset-name"
STAGE_NAME = "jobset.sigs.k8s.io/replicatedjob-name"
IGNORES_EVICTIONS = "ignoresEvictions"


def is_true(item, kind):
    return condition(item, kind).get("status") == "True"


def metadata_under(owner, name, labels):
    meta = owner["metadata"]
    reference = {key: owner[key] for key in ("apiVersion", "kind")}
    reference |= {"name": meta["name"], "uid": meta["uid"], "controller": True}
    scope = {"name": name, "namespace": meta["namespace"]}
    return scope | {"labels": labels, "ownerReferences": [reference]}


async def run_owners(api, mirror):
    while True:
        namespaces = {await mirror.changed.get()}
        while not mirror.changed.empty():
            namespaces.add(mirror.changed.get_nowait())
        for namespace in namespaces:
            for kind, reconcile in (("JobSet", _job_set), ("SparkCluster", _spark_cluster)):
                for owner in mirror.all(kind, namespace):
                    with contextlib.suppress(ApiError):  # The mirror was behind, and will catch up.
                        await reconcile(api, mirror, owner)


async def _job_set(api, mirror, job_set):
    name, namespace = job_set["metadata"]["name"], job_set["metadata"]["namespace"]
    stages, counts = job_set["spec"]["replicatedJobs"], {}
    for stage in stages:
        child_name = f"{name}-{stage['name']}"
        child = mirror.get("Job", child_name, namespace)
        counts[stage["name"]] = _counts(child)
        may_start = all(counts[other["name"]]["succeeded"] for other in stage.get("dependsOn", ()))
        if job_set["spec"]["suspend"]:
            if child and not child["spec"]["suspend"]:
                await api.patch("Job", child_name, {"spec": {"suspend": True}}, namespace)
        elif may_start and not child:
            await api.create(_child_job(job_set, stage, child_name))
        elif may_start and child["spec"]["suspend"]:
            await _resume(api, child, stage["template"]["spec"]["template"])
    status = {"replicatedJobsStatus": [{"name": key, **counts[key]} for key in reversed(counts)]}
    if all(one["succeeded"] for one in counts.values()):
        status["conditions"] = [{"type": "Completed", "status": "True"}]
    if status != job_set.get("status"):
        await api.patch("JobSet", name, {"status": status}, namespace, "status")


async def _resume(api, child, template):
    """The JobSet's selector is merged into the Job's, and replaces none of its other keys."""
    name, namespace = child["metadata"]["name"], child["metadata"]["namespace"]
    await api.patch("Job", name, {"status": {"startTime": None}}, namespace, "status")
    placement = {"spec": {"nodeSelector": template["spec"].get("nodeSelector", {})}}
    await api.patch("Job", name, {"spec": {"suspend": False, "template": placement}}, namespace)


def _counts(child):
    done = is_true(child, "Complete")
    active = child and (child["status"].get("active") or not child["spec"]["suspend"])
    ready = child and child["status"].get("ready") == child["spec"]["parallelism"]
    return {"active": int(bool(active) and not done), "ready": int(bool(ready)), "succeeded": +done}


def _child_job(job_set, stage, name):
    spec = stage["template"]["spec"]
    own = {JOB_SET_NAME: job_set["metadata"]["name"], STAGE_NAME: stage["name"]}
    meta = spec["template"].get("metadata", {})
    template = spec["template"] | {"metadata": meta | {"labels": meta.get("labels", {}) | own}}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata_under(job_set, name, job_set["metadata"]["labels"] | own),
        "spec": spec | {"template": template},
    }


async def _spark_cluster(api, mirror, cluster):
    """It never clears an admission: it removes its pods, and then the whole Workload."""
    name, namespace = cluster["metadata"]["name"], cluster["metadata"]["namespace"]
    spec, workload = cluster["spec"], mirror.get("Workload", f"sparkcluster-{name}", namespace)
    timed_out = condition(workload, "Evicted").get("reason") == "PodsReadyTimeout"
    evicted = is_true(workload, "Evicted") and not timed_out and not spec.get(IGNORES_EVICTIONS)
    if spec["suspend"] or evicted:
        pods = await api.list_all("Pod", namespace, labelSelector=f"{SPARK_NAME}={name}")
        for one in pods:
            if "deletionTimestamp" not in one["metadata"]:
                await api.delete("Pod", one["metadata"]["name"], namespace, grace=None)
        if workload and not pods and (spec["suspend"] or workload["spec"]["active"]):
            path = (await api.kind("Workload")).path(namespace, workload["metadata"]["name"])
            await api.request(
                "DELETE", path, {"preconditions": {"uid": workload["metadata"]["uid"]}}
            )
    elif not workload:
        await api.create(_spark_workload(cluster))
    elif is_true(workload, "Admitted") and not is_true(workload, "Evicted"):
        for role, count in spec["roles"].items():
            for index in range(count + spec.get("extra", {}).get(role, 0)):
                if not mirror.get("Pod", pod_name := f"{name}-{role}-{index}", namespace):
                    await api.create(await _spark_pod(api, cluster, workload, pod_name, role))


def _spark_workload(cluster):
    name, spec = cluster["metadata"]["name"], cluster["spec"]
    labels = cluster["metadata"]["labels"] | {SPARK_NAME: name}
    pod_sets = [
        {"name": role, "count": count, "template": {"spec": spec["pod"]}}
        for role, count in spec["roles"].items()
    ]
    return {
        "apiVersion": "kueue.x-k8s.io/v1beta2",
        "kind": "Workload",
        "metadata": metadata_under(cluster, f"sparkcluster-{name}", labels),
        "spec": {"queueName": labels[QUEUE_LABEL], "podSets": pod_sets},
    }


async def _spark_pod(api, cluster, workload, name, role):
    """No label names the Workload."""
    assigned = workload["status"]["admission"]["podSetAssignments"][0]["flavors"]["cpu"]
    selector = (await api.get("ResourceFlavor", assigned))["spec"]["nodeLabels"]
    labels = {SPARK_NAME: cluster["metadata"]["name"], "spark-role": role}
    return pod(name) | {
        "metadata": metadata_under(cluster, name, labels),
        "spec": cluster["spec"]["pod"] | {"nodeSelector": selector},
    }
