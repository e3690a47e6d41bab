"""Installs the chart with helm, and runs its containers with their own arguments and accounts.

The scenario goes on until the API server's audit log shows every right in use, so the chart's
RBAC is shown to be both enough and no more than enough.
"""

import asyncio
import base64
import contextlib
import itertools
import json
import time

import aiohttp
import msgspec
import pytest

from moorage_api.v1.usage_pb2 import UsageTotals
from moorage_cli.cluster import crds, devices, objects
from moorage_cli.cluster.control_plane import ControlPlane
from moorage_cli.cluster.process import free_ports
from moorage_shim.record import layout
from tests.e2e.shim.helpers import daemon_pod, daemon_set, group_pod, pod_group
from tests.shim.workloads import kind_manifests
from tests.support import (
    GPU,
    ApiError,
    audit,
    bound,
    chart,
    eventually,
    job,
    namespace,
    node,
    pod,
    run_moorage,
)
from tests.support.crds import PROVISIONING_REQUEST, install_crds, schemaless

HOME, OWN = audit.NAMESPACE, "yunikorn"
KUEUE = "kueue.x-k8s.io/v1beta2"
MANAGED = {"moorage.io/managed": "true"}
QUEUE = {"kueue.x-k8s.io/queue-name": "jobs"}
# The log shows a server-side apply as a patch, even when it creates the object.
UNSEEN = {("moorage", "", "configmaps", "create")}
# Kubernetes' own gangs are newer than this API server, so the shim gets no further than a list.
UNSEEN |= set(
    itertools.product(
        ["moorage"], ["scheduling.k8s.io"], ["podgroups", "workloads"], ["get", "watch"]
    )
)
# The API server asks for this one itself, from 1.36.
UNSEEN |= {("moorage", "resource.k8s.io", "resourceclaims/binding", v) for v in ("patch", "update")}
QUEUES = """
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        queues: [{name: from-the-chart}]
    placementrules: [{name: fixed, value: root.from-the-chart}]
"""


def manifest(api_version, kind, name, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


async def install(plane, api):
    await api.create(namespace(HOME, labels={"pod-security.kubernetes.io/enforce": "restricted"}))
    await api.create(namespace(OWN))
    where = ("--namespace", HOME, "--kubeconfig", plane.kubeconfig)
    values = {"queues": QUEUES, "ownNamespace": OWN}
    await asyncio.to_thread(chart.helm, "install", "moorage", chart.CHART, *where, values=values)
    await count_quota(api, HOME)


async def count_quota(api, home):
    """As the quota controller would. Until then the API server admits no pod under the quota."""
    spec = (await api.get("ResourceQuota", "moorage", home))["spec"]
    status = {"hard": spec["hard"], "used": {"pods": "0"}}
    await api.patch("ResourceQuota", "moorage", {"status": status}, home, "status")


async def create_replica(api, deployment):
    template = deployment["spec"]["template"]
    replica = manifest("v1", "Pod", "replica", spec=template["spec"])
    replica["metadata"] |= {**template["metadata"], "namespace": HOME}

    async def admitted():
        with contextlib.suppress(ApiError):  # until the API server has seen the quota's status
            return await api.create(replica)

    await eventually(admitted)


async def start_scheduler(plane, api, moorage, folder):
    deployment = await api.get("Deployment", "moorage", HOME)
    await create_replica(api, deployment)
    arguments = {
        name: [each.replace("/etc/moorage/http", str(folder)) for each in chart.on_loopback(c)]
        for name, c in chart.containers(deployment).items()
    }
    account = f"--kubeconfig={await chart.account_kubeconfig(plane, api, HOME, 'moorage')}"
    # Two replicas start at once, and must come to the same token.
    outs = [folder / "token", folder / "rival"]
    runs = (asyncio.to_thread(run_moorage, *arguments["token"], account, "--out", o) for o in outs)
    assert [done.stderr for done in await asyncio.gather(*runs)] == ["", ""]
    assert outs[0].read_text() == outs[1].read_text()
    core = await moorage.start(*arguments["core"], "--listen=127.0.0.1:0", "--http=127.0.0.1:0")
    await moorage.start(
        *(argument.replace("$(POD_NAME)", "replica") for argument in arguments["shim"]),
        account,
        f"--core={core.grpc_address}",
        "--shim-http=127.0.0.1:0",
    )
    return core


async def start_webhook(plane, api, moorage, core):
    name, [port] = "moorage-webhook", free_ports(1)
    for kind in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"):
        configuration = await api.get(kind, name)
        chart.point_at_loopback(configuration, port)
        await api.patch(kind, name, {"webhooks": configuration["webhooks"]})
    await moorage.start(
        *chart.on_loopback(chart.containers(await api.get("Deployment", name, HOME))["webhook"]),
        f"--kubeconfig={await chart.account_kubeconfig(plane, api, HOME, name)}",
        f"--listen=127.0.0.1:{port}",
        f"--core-http={core.http_address}",
        "--host=127.0.0.1",
    )
    await api.patch("Namespace", "default", {"metadata": {"labels": MANAGED}})
    await eventually(lambda: chart.hands_over_pods(api, "default"))


async def read_queues_only_with_the_token(api, core):
    token = base64.b64decode((await api.get("Secret", "moorage-http", HOME))["data"]["token"])
    async with aiohttp.ClientSession(f"http://{core.http_address}") as http:
        assert (await http.get("/ws/v1/config")).status == 401
        reply = await http.get(
            "/ws/v1/config", headers={"Authorization": f"Bearer {token.decode()}"}
        )
        assert "from-the-chart" in await reply.text()


async def bind_and_preempt(api):
    await api.create(node("small", cpu=1, labels={"size": "small"}))
    small = {"nodeSelector": {"size": "small"}, "schedulerName": "default-scheduler"}
    await api.create(pod("victim", **small))
    assert await bound(api, "victim") == "small"

    await api.create(daemon_pod("daemon", await api.create(daemon_set("logs")), "small"))
    assert await bound(api, "daemon") == "small"


async def fail_a_bind(api):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    unreachable = {
        "name": "unreachable.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"url": f"https://127.0.0.1:{free_ports(1)[0]}"},
        "rules": [{**rule, "resources": ["pods/binding"]}],
        "matchConditions": [{"name": "one-pod", "expression": "request.name == 'unlucky'"}],
    }
    version = "admissionregistration.k8s.io/v1"
    await api.create(
        manifest(version, "ValidatingWebhookConfiguration", "x", webhooks=[unreachable])
    )

    async def binds_fail():
        binding = {"metadata": {"name": "unlucky"}, "target": {"name": "large"}}
        try:
            await api.request("POST", "/api/v1/namespaces/default/pods/unlucky/binding", binding)
        except ApiError as error:
            return "failed calling webhook" in str(error)

    await eventually(binds_fail)
    await api.create(pod("unlucky"))


async def repeat_a_warning(api):
    await api.create(namespace("odd", annotations={"yunikorn.apache.org/namespace.maxApps": "x"}))
    edits = itertools.count()

    async def counted_up():
        await api.patch("Namespace", "odd", {"metadata": {"labels": {"n": str(next(edits))}}})
        return any(event.get("count", 0) > 1 for event in await api.list_all("Event"))

    await eventually(counted_up)


async def claim_volumes(api):
    size, modes = {"storage": "1Gi"}, ["ReadWriteOnce"]
    volume = {"capacity": size, "accessModes": modes, "hostPath": {"path": "/data"}}
    await api.create(
        manifest("v1", "PersistentVolume", "disk", spec={**volume, "storageClassName": "static"})
    )
    await api.patch("PersistentVolume", "disk", {"status": {"phase": "Available"}}, "", "status")
    for name, provisioner in [("static", "kubernetes.io/no-provisioner"), ("dynamic", "a.b/c")]:
        late = {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"}
        claim = {"storageClassName": name, "accessModes": modes, "resources": {"requests": size}}
        await api.create(manifest("storage.k8s.io/v1", "StorageClass", name, **late))
        await api.create(manifest("v1", "PersistentVolumeClaim", name, spec=claim))
    names = ("static", "dynamic")
    mounted = [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in names]
    await api.create(pod("stateful", volumes=mounted))

    async def selected():
        return (await api.get("PersistentVolumeClaim", "dynamic"))["metadata"].get("annotations")

    await eventually(selected)  # Then its driver gives up, and the shim undoes its writes.
    await api.patch("PersistentVolumeClaim", "dynamic", {"metadata": {"annotations": None}})


async def allocate_devices(api):
    """For an extended resource, where an earlier attempt has left a claim; and for two pods."""
    await api.create_all([devices.gpu_class(), devices.gpu_slice("large", 2)])
    meta = (await api.create(pod("gpu", resources={GPU: 1}, schedulingGates=[{"name": "a.b/c"}])))[
        "metadata"
    ]
    left = devices.claim(f"gpu-extended-resources-{meta['uid'][:8]}", count=2)
    owner = {
        "apiVersion": "v1",
        "kind": "Pod",
        "name": "gpu",
        "uid": meta["uid"],
        "controller": True,
    }
    notes = {"resource.kubernetes.io/extended-resource-claim": "true"}
    left["metadata"] |= {"ownerReferences": [owner], "annotations": notes}
    await api.create(left)
    await api.patch("Pod", "gpu", {"spec": {"schedulingGates": None}})
    assert await bound(api, "gpu") == "large"

    shared = devices.claim("shared")
    shared["spec"]["devices"]["config"] = [{"opaque": {"driver": "a.b", "parameters": {}}}]
    await api.create(shared)
    for name in ("holder", "guest"):
        await api.create(pod(name, resourceClaims=[{"name": "c", "resourceClaimName": "shared"}]))
        await bound(api, name)


async def admit_evict_and_delete_jobs(api):
    queue = objects.cluster_queue("jobs", {"cpu": 8, "memory": "8Gi"})
    await api.create_all([objects.resource_flavor(), queue, objects.local_queue("jobs", "jobs")])
    await api.create(objects.cohort("all", {"cpu": 1}))
    stale = {"status": {"fairSharing": {"weightedShare": 1}}}  # which the shim must clear
    await api.patch("Cohort", "all", stale, subresource="status")
    stage = {"name": "a", "replicas": 1, "template": {"spec": job("stage")["spec"]}}
    job_set = manifest("jobset.x-k8s.io/v1alpha2", "JobSet", "j", spec={"replicatedJobs": [stage]})
    job_set["metadata"]["labels"] = QUEUE
    await api.create_all([job("j", labels=QUEUE), job_set])

    async def suspended(kind, wanted):
        return (await api.get(kind, "j"))["spec"]["suspend"] == wanted

    await eventually(lambda: suspended("Job", False))
    await eventually(lambda: suspended("JobSet", False))
    await api.patch(
        "Job", "j", {"status": {"startTime": "2020-01-01T00:00:00Z"}}, subresource="status"
    )
    for workload in await api.list_all("Workload"):
        await api.patch("Workload", workload["metadata"]["name"], {"spec": {"active": False}})

    async def start_time_cleared():
        return "startTime" not in (await api.get("Job", "j"))["status"]

    await eventually(start_time_cleared)
    await api.delete("Job", "j")
    await api.delete("JobSet", "j")


async def start_a_job_of_each_other_kind(api):
    """Their CRDs may come only now, after Moorage has started."""
    serving = schemaless("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet")
    await crds.install(api, serving, *kind_manifests.DEFINITIONS)
    queue = objects.cluster_queue("kinds", {"cpu": 64, "memory": "1Ti"})
    await api.create_all([queue, objects.local_queue("kinds", "kinds"), node("vast", cpu=64)])
    await api.create(kind_manifests.runtime())
    for name, kind in kind_manifests.KINDS.items():
        created = await api.create(kind_manifests.manifest_of(name, queue="kinds"))
        assert msgspec.convert(created, kind).is_suspended()
    for kind in kind_manifests.KINDS.values():
        name = f"{kind.API.api_version}/{kind.KIND}"

        async def has_started(name=name, kind=kind):
            return not msgspec.convert(await api.get(name, "a"), kind).is_suspended()

        await eventually(has_started)
        await api.delete(name, "a")


def admission_check(name):
    config = {"apiGroup": "kueue.x-k8s.io", "kind": "ProvisioningRequestConfig", "name": name}
    spec = {"controllerName": "kueue.x-k8s.io/provisioning-request", "parameters": config}
    return manifest(KUEUE, "AdmissionCheck", name, spec=spec)


async def ask_for_nodes(api):
    """By a ProvisioningRequest, which is lost once, and by stand-ins."""
    await crds.install(api, PROVISIONING_REQUEST)
    spec = {"provisioningClassName": "atomic"}
    await api.create(manifest(KUEUE, "ProvisioningRequestConfig", "checked", spec=spec))
    await api.create(admission_check("checked"))
    checks = {"admissionChecks": [{"name": "checked"}]}
    for name, more in (("checked", {"admissionChecksStrategy": checks}), ("scaled", {})):
        await api.create(objects.cluster_queue(name, {"cpu": 500, "memory": "1Ti"}, **more))
        await api.create_all([objects.local_queue(name, name), job(name, queue=name, cpu=500)])

    async def requests(other_than=None):
        found = await api.list_all("ProvisioningRequest")
        return [each["metadata"] for each in found if each["metadata"]["uid"] != other_than]

    [first] = await eventually(requests)
    await api.delete("ProvisioningRequest", first["name"])
    await eventually(lambda: requests(other_than=first["uid"]))
    await api.patch(
        "Job", "checked", {"metadata": {"annotations": {"moorage.io/suspended": "true"}}}
    )


async def delete_what_kueue_left(api):
    queues = (objects.resource_flavor("old"), objects.cluster_queue("old", {"cpu": 1}))
    for leftover in (*queues, admission_check("old"), objects.topology("old", "rack")):
        leftover["metadata"]["finalizers"] = ["kueue.x-k8s.io/resource-in-use"]
        await api.create(leftover)
        await api.delete(leftover["kind"], "old")


async def leave_yesterdays_usage(api):
    """The leader moves it to a page."""
    until = time.time() - layout.DAY
    rows = [(layout.Row("root.a", "ann", "", ""), (1, 1, 1))]
    today = layout.Day.of(int(until // layout.DAY) - 1, rows, 1)
    head = layout.Head(UsageTotals(until=until).SerializeToString(), today)
    made = msgspec.to_builtins(layout.manifest("moorage-usage", layout.pack(head), None))
    await api.create(
        made | {"metadata": made["metadata"] | {"namespace": OWN, "resourceVersion": ""}}
    )


async def granted(api):
    """Each (account, API group, resource, verb) in the installed roles."""
    return {
        (binding["subjects"][0]["name"], group, resource, verb)
        for kind in ("Role", "ClusterRole")
        for binding in await api.list_all(f"{kind}Binding")
        if (binding.get("subjects") or [{}])[0].get("namespace") == HOME
        for where in [binding["metadata"].get("namespace", "")]
        for rule in (await api.get(kind, binding["roleRef"]["name"], where))["rules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


async def test_the_installed_chart_works_and_uses_every_right_that_it_grants(
    control_plane, api, kubelet, moorage, tmp_path, tmp_path_factory
):
    await install_crds(api)
    await install(control_plane, api)
    await leave_yesterdays_usage(api)
    core = await start_scheduler(control_plane, api, moorage, tmp_path)
    await start_webhook(control_plane, api, moorage, core)

    await bind_and_preempt(api)
    await read_queues_only_with_the_token(api, core)
    assert await api.get("Lease", "moorage", OWN)
    await api.create(node("large", cpu=32))
    await api.create_all([pod_group("gang", 1), group_pod("member", "gang")])
    await fail_a_bind(api)
    await repeat_a_warning(api)
    await claim_volumes(api)
    await allocate_devices(api)
    await admit_evict_and_delete_jobs(api)
    await start_a_job_of_each_other_kind(api)
    await ask_for_nodes(api)
    await delete_what_kueue_left(api)

    service = await api.get("Service", "moorage", HOME)
    selector = ",".join(f"{key}={value}" for key, value in service["spec"]["selector"].items())
    assert await eventually(lambda: api.list_all("Pod", HOME, labelSelector=selector))

    rights, logs = await granted(api), tmp_path_factory.getbasetemp()

    def all_are_used():
        assert rights - UNSEEN - audit.requests(logs, "allow") == set()
        return True

    await eventually(all_are_used, interval=0.2)
    assert audit.requests(logs, "forbid") == set()


async def test_its_pods_are_admitted_where_critical_pods_need_a_quota_as_on_gke(tmp_path):
    critical = ["system-node-critical", "system-cluster-critical"]
    scope = {"scopeName": "PriorityClass", "operator": "In", "values": critical}
    version = {"apiVersion": "apiserver.config.k8s.io/v1"}
    limited = [{"resource": "pods", "matchScopes": [scope]}]
    quota = {**version, "kind": "ResourceQuotaConfiguration", "limitedResources": limited}
    plugins = [{"name": "ResourceQuota", "configuration": quota}]
    file = tmp_path / "admission.json"
    file.write_text(json.dumps({**version, "kind": "AdmissionConfiguration", "plugins": plugins}))
    rendered = chart.render(namespace=HOME)
    with ControlPlane([f"--admission-control-config-file={file}"]) as plane:
        async with plane.api() as api:
            await api.create(namespace(HOME))
            with pytest.raises(ApiError, match="insufficient quota to match these scopes"):
                await api.create(pod("p", namespace=HOME, priorityClassName=critical[1]))
            await api.create(rendered["ResourceQuota", "moorage"])
            await count_quota(api, HOME)
            await create_replica(api, rendered["Deployment", "moorage"])
