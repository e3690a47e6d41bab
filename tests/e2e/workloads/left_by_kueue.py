"""What an install of Kueue has in a cluster, with nothing running behind it."""

import copy

from moorage_cli.cluster import objects
from moorage_shim.workloads.crds import definitions
from tests.e2e.workloads.owners import metadata_under
from tests.shim.workloads.builders import admitted
from tests.support import ApiError, eventually

CRD, NAMESPACE, OLD = "CustomResourceDefinition", "kueue-system", "kueue.x-k8s.io/v1beta1"
SERVICE = {"namespace": NAMESPACE, "name": "kueue-webhook-service"}
BY_WEBHOOK = {
    "strategy": "Webhook",
    "webhook": {"clientConfig": {"service": SERVICE}, "conversionReviewVersions": ["v1"]},
}
CONVERTED = ("workloads", "clusterqueues", "localqueues", "cohorts", "multikueueclusters")
CONFIGURATION = "apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\n"


async def leave(api):
    """A Job of two CPUs runs in a queue of one, borrowing. Returns its pod."""
    await _define(api, "v1beta1", {"strategy": "None"})
    await api.create_all([objects.namespace(NAMESPACE), objects.node("n", cpu=64)])
    pod = await _old_objects(api)
    await _define(api, "v1beta2", BY_WEBHOOK)
    await api.create_all(_installation())
    return pod


async def _define(api, stored, conversion):
    wanted = {one["spec"]["names"]["plural"]: one for one in definitions()}
    other = wanted["multikueueclusters"] = copy.deepcopy(wanted["cohorts"])
    other["metadata"]["name"] = "multikueueclusters.kueue.x-k8s.io"
    other["spec"]["names"] = {"kind": "MultiKueueCluster", "plural": "multikueueclusters"}
    for definition in map(wanted.get, CONVERTED):
        for version in definition["spec"]["versions"]:
            version["storage"] = version["name"] == stored
        definition["spec"]["conversion"] = conversion
        name = definition["metadata"]["name"]
        if await api.get(CRD, name):
            await api.patch(CRD, name, {"spec": definition["spec"]})
        else:
            await api.create(definition)

    async def is_in_force():
        try:
            groups = await api.request("GET", f"/apis/{OLD}")
            await api.request("GET", f"/apis/{OLD}/multikueueclusters")
        except ApiError:
            return False
        return groups

    await eventually(is_in_force)


async def _old_objects(api):
    queues = [
        objects.cluster_queue(name, {"cpu": cpu, "memory": "1Ti"}, flavor="spot", cohort="all")
        for name, cpu in (("cq", 1), ("lender", 2))
    ]
    for manifest in (objects.resource_flavor("spot"), *queues, objects.local_queue("q", "cq")):
        await api.create(manifest | {"apiVersion": OLD})
    manifest = objects.job("old", queue="q", pods=2)
    job = await api.create(manifest | {"spec": manifest["spec"] | {"suspend": False}})
    metadata = metadata_under(job, "job-old", {"kueue.x-k8s.io/job-uid": job["metadata"]["uid"]})
    spec = {"queueName": "q", "podSets": [{"count": 2, "template": job["spec"]["template"]}]}
    await api.create({"apiVersion": OLD, "kind": "Workload", "metadata": metadata, "spec": spec})
    status = {"status": admitted(PodsReady="True/Started")}
    await api.patch(f"{OLD}/Workload", "job-old", status, subresource="status")
    pod = objects.pod("", nodeName="n")
    return await api.create(pod | {"metadata": metadata_under(job, "old-0", {})})


def _installation():
    def named(api_version, kind, name, **metadata):
        return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name} | metadata}

    labels = {"app.kubernetes.io/name": "kueue", "control-plane": "controller-manager"}
    pods = {"metadata": {"labels": labels}, "spec": objects.pod_spec(restartPolicy="Always")}
    own = {"namespace": NAMESPACE, "labels": labels}
    yield named("apps/v1", "Deployment", "kueue-controller-manager", **own) | {
        "spec": {"selector": {"matchLabels": labels}, "template": pods}
    }
    yield named("v1", "ConfigMap", "kueue-manager-config", **own) | {
        "data": {"controller_manager_config.yaml": CONFIGURATION}
    }
    for kind, verb in (("Mutating", "mutate"), ("Validating", "validate")):
        rule = {"apiGroups": ["kueue.x-k8s.io"], "apiVersions": ["*"], "resources": ["*/*"]}
        hook = {
            "name": "workload.kb.io",
            "clientConfig": {
                "service": SERVICE | {"path": f"/{verb}-kueue-x-k8s-io-v1beta2-workload"}
            },
            "rules": [rule | {"operations": ["CREATE", "UPDATE"]}],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        }
        name = f"kueue-{kind.lower()}-webhook-configuration"
        yield named("admissionregistration.k8s.io/v1", f"{kind}WebhookConfiguration", name) | {
            "webhooks": [hook]
        }
    spec = {"group": "visibility.kueue.x-k8s.io", "version": "v1beta2", "service": SERVICE}
    yield named("apiregistration.k8s.io/v1", "APIService", f"v1beta2.{spec['group']}") | {
        "spec": spec | {"groupPriorityMinimum": 100, "versionPriority": 100}
    }
