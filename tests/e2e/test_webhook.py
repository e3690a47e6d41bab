"""The webhook under a real API server, with the chart's configurations, account and arguments."""

import asyncio
import base64
import datetime
import gzip
import json
import signal
import subprocess

import pytest

from moorage_api.certificates import new_authority
from moorage_cli.cluster import objects
from moorage_cli.cluster.binaries import binary
from moorage_cli.cluster.process import free_ports
from moorage_shim.kube.client import KubeClient
from moorage_shim.translate.yunikorn import USER_INFO
from moorage_shim.webhook.certificate import ManagedCertificate
from tests.support import ApiError, chart, eventually, job, namespace, pod, pod_spec
from tests.support.crds import install_crds

NAME = "moorage-webhook"
CONFIGURATIONS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
ANY = {"schedulerName": "default-scheduler"}
BOB = json.dumps({"user": "bob"})
QUEUES = "partitions:\n- name: default\n  queues:\n  - name: root\n    submitacl: '*'\n"
ALICE_MAY_DO_ANYTHING = {
    "apiVersion": "rbac.authorization.k8s.io/v1",
    "kind": "ClusterRoleBinding",
    "metadata": {"name": "alice"},
    "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
    "subjects": [
        {"kind": "User", "name": "alice"},
        {"kind": "Group", "name": "system:serviceaccounts"},
    ],
}


@pytest.fixture
def webhook(control_plane, api, moorage):
    """Installs the chart's webhook, with its Service replaced by a local port, and starts it."""

    async def start(*args, **values):
        [port] = free_ports(1)
        await api.create(namespace("team", labels={"moorage.io/managed": "true"}))
        await api.create(namespace("moorage", labels={"moorage.io/managed": "true"}))
        await api.create(ALICE_MAY_DO_ANYTHING)
        objects = chart.render(**values)
        for (kind, name), item in objects.items():
            if kind in CONFIGURATIONS:
                chart.point_at_loopback(item, port)
            if name == NAME and kind != "Service":
                await api.create(item)
        program = await moorage.start(
            *chart.on_loopback(chart.containers(objects["Deployment", NAME])["webhook"]),
            f"--kubeconfig={await chart.account_kubeconfig(control_plane, api, 'moorage', NAME)}",
            f"--listen=127.0.0.1:{port}",
            "--host=127.0.0.1",
            f"--core-http=127.0.0.1:{free_ports(1)[0]}",
            *args,
        )
        await eventually(lambda: chart.hands_over_pods(api, "team"))
        return program

    return start


async def refusal(call):
    """The cause for which the call is refused, or None."""
    try:
        await call
    except ApiError as error:
        return str(error)
    return None


def user_of(template):
    return json.loads(template["metadata"]["annotations"][USER_INFO])["user"]


def template(annotations=None, **spec):
    metadata = {"labels": {"app": "a"}, "annotations": annotations}
    return {"metadata": metadata, "spec": pod_spec(**spec)}


def workload(kind, pods, namespace="team"):
    """An object of this kind around a pod template."""
    running = {**pods, "spec": {**pods["spec"], "restartPolicy": "Always"}}
    one_job = {"spec": {"template": pods}}
    version, spec = {
        "Job": ("batch/v1", {"template": pods}),
        "CronJob": ("batch/v1", {"schedule": "0 0 1 1 *", "jobTemplate": one_job}),
        "JobSet": (
            "jobset.x-k8s.io/v1alpha2",
            {"replicatedJobs": [{"name": "a", "template": one_job}]},
        ),
        "ReplicationController": ("v1", {"template": running}),
    }.get(kind, ("apps/v1", {"selector": {"matchLabels": {"app": "a"}}, "template": running}))
    metadata = {"name": kind.lower(), "namespace": namespace}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}


def queue_file(name="yunikorn-configs", **content):
    metadata = {"name": name, "namespace": "moorage"}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, **content}


async def test_only_a_chosen_namespace_has_its_pods_and_queued_jobs_handed_over(api, webhook):
    await install_crds(api)
    await webhook()

    async def created(manifest, field):
        return (await api.create(manifest))["spec"].get(field)

    other = pod("b", namespace="team", schedulerName="volcano")
    assert await created(pod("a", namespace="team", **ANY), "schedulerName") == "moorage"
    assert await created(other, "schedulerName") == "volcano"
    assert await created(pod("c", **ANY), "schedulerName") == "default-scheduler"

    queued = {"kueue.x-k8s.io/queue-name": "q"}
    job_set = workload("JobSet", template())
    job_set["metadata"]["labels"] = queued
    child = job("child", namespace="team", labels=queued)
    owner = {"apiVersion": job_set["apiVersion"], "kind": "JobSet", "name": "s", "uid": "1"}
    child["metadata"]["ownerReferences"] = [{**owner, "controller": True}]
    assert await created(job("queued", namespace="team", labels=queued), "suspend")
    assert await created(job_set, "suspend")
    assert not await created(job("plain", namespace="team"), "suspend")
    assert not await created(child, "suspend")
    admitted = await api.patch("Job", "queued", {"spec": {"suspend": False}}, "team")
    assert not admitted["spec"]["suspend"]


async def test_the_default_queue_takes_new_jobs_of_the_kinds_that_are_on(api, webhook, tmp_path):
    async def queue_of(manifest):
        created = await chart.dry_run(api, manifest)
        labels = created["metadata"].get("labels", {})
        return labels.get("kueue.x-k8s.io/queue-name"), bool(created["spec"].get("suspend"))

    async def is_taken():
        return await queue_of(job("a", namespace="team")) == ("default", True)

    await install_crds(api)
    config = tmp_path / "kueue.yaml"
    config.write_text("integrations: {frameworks: [batch/job]}")
    await webhook(f"--admission-config={config}")
    await api.create(objects.local_queue("default", "cq", "team"))
    await eventually(is_taken)
    assert await queue_of(job("a", namespace="team", queue="q")) == ("q", True)
    assert await queue_of(workload("JobSet", template())) == (None, False)
    part = job("a", namespace="team")
    owner = {"apiVersion": "example.com/v1", "kind": "Wrapper", "name": "w", "uid": "1"}
    part["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    assert await queue_of(part) == (None, False)


async def test_a_list_of_namespaces_replaces_the_label(api, webhook):
    await api.create(namespace("labelled", labels={"moorage.io/managed": "true"}))
    await webhook(namespaces=["team"])
    created = await api.create(pod("a", namespace="labelled", **ANY))
    assert created["spec"]["schedulerName"] == "default-scheduler"


async def test_nobody_can_claim_another_users_identity(api, webhook):
    await install_crds(api)
    await webhook()
    more_groups = json.dumps({"user": "alice", "groups": ["admins"]})
    kinds = "Deployment ReplicaSet StatefulSet DaemonSet ReplicationController Job CronJob JobSet"
    for where in ("team", "default"):  # A namespace that was not chosen is no way around it.
        for claim in (BOB, more_groups, "not JSON"):
            forged = pod("forged", namespace=where, annotations={USER_INFO: claim})
            assert "other than alice's own" in await refusal(api.create(forged, user="alice"))
        for kind in kinds.split():
            forged = workload(kind, template({USER_INFO: BOB}, **ANY), where)
            assert "other than alice's own" in await refusal(api.create(forged, user="alice"))
            created = await api.create(workload(kind, template(), where), user="alice")
            assert json.dumps(created["spec"]).count(r"\"user\":\"alice\"") == 1, kind

        assert user_of(await api.create(pod("own", namespace=where), user="alice")) == "alice"
        as_bob = {"metadata": {"annotations": {USER_INFO: BOB}}}
        assert "other than" in await refusal(api.patch("Pod", "own", as_bob, where))
        new_template = {"spec": {"template": as_bob}}
        edit = api.patch("Deployment", "deployment", new_template, where)
        assert "other than" in await refusal(edit)


async def test_controllers_pass_on_the_user_and_edits_keep_it(control_plane, api, webhook):
    await webhook("--trusted-user=adm*")  # The throwaway cluster's controllers act as `admin`.
    control_plane.start_controllers("job", "deployment", "replicaset")
    for kind in ("Job", "Deployment"):
        await api.create(workload(kind, template(**ANY)), user="alice")

    async def both_pods():
        pods = await api.list_all("Pod", "team")
        return pods if len(pods) == 2 else None

    pods = await eventually(both_pods)
    assert {(user_of(p), p["spec"]["schedulerName"]) for p in pods} == {("alice", "moorage")}
    assert len(await api.list_all("ReplicaSet", "team")) == 1

    erase = {"metadata": {"annotations": None}}
    assert user_of(await api.patch("Pod", pods[0]["metadata"]["name"], erase, "team")) == "alice"


async def test_copied_templates_are_accepted_and_forge_nothing(control_plane, api, webhook):
    await webhook()
    alice = json.dumps({"user": "alice"})
    owner = {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet", "name": "s", "uid": "1"}
    child = workload("Job", template({USER_INFO: alice}))
    child["metadata"] |= {"ownerReferences": [{**owner, "controller": True}]}
    for name in ("jobset-controller", "jobset-controller-manager"):
        child["metadata"]["name"] = name
        lookalike = api.create(child, user=f"system:serviceaccount:team:{name}")
        assert "webhook.trustedUsers" in await refusal(lookalike)
        created = await api.create(child, user=f"system:serviceaccount:jobset-system:{name}")
        assert user_of(created["spec"]["template"]) == "alice"

    await api.create(workload("CronJob", template()), user="alice")
    kubectl = [binary("kubectl"), "--kubeconfig", control_plane.kubeconfig, "-n", "team"]
    kubectl += ["--cache-dir", control_plane.directory / "cache"]
    create = ["create", "job", "now", "--from=cronjob/cronjob"]
    await asyncio.to_thread(subprocess.run, [*kubectl, *create], check=True)
    assert user_of((await api.get("Job", "now", "team"))["spec"]["template"]) == "admin"

    await api.create(workload("Deployment", template(**ANY), "default"))
    moved = workload("Deployment", template(schedulerName="moorage"), "default")
    path = "/apis/apps/v1/namespaces/default/deployments/deployment"
    assert user_of((await api.request("PUT", path, moved))["spec"]["template"]) == "admin"


async def test_a_dead_webhook_blocks_neither_the_system_nor_moorage_nor_others(api, webhook):
    program = await webhook()
    await api.create(pod("running", namespace="team"))
    assert program.stop() == 0

    assert "failed calling webhook" in await refusal(api.create(pod("new", namespace="team")))
    for where in ("kube-system", "moorage"):
        await api.create(pod("vital", namespace=where))
    await api.create(pod("not-ours", **ANY))
    await api.patch("Pod", "running", {"metadata": {"labels": {"a": "b"}}}, "team")
    await api.create(queue_file(data={"queues.yaml": QUEUES}))


async def test_an_invalid_queue_file_is_refused_with_the_cores_cause(api, moorage, webhook):
    core = await moorage.core()
    await webhook(f"--core-http={core.http_address}")
    misspelt = QUEUES.replace("submitacl", "submitakl")
    plain = {"data": {"queues.yaml": misspelt}}
    zipped = {"queues.yaml.gz": base64.b64encode(gzip.compress(misspelt.encode())).decode()}

    cause = await eventually(lambda: refusal(chart.dry_run(api, queue_file(**plain))))
    assert "submitacl" in cause
    assert ":5" in cause
    assert "submitacl" in await refusal(api.create(queue_file(binaryData=zipped)))
    await api.create(queue_file("unrelated", **plain))
    await api.create(queue_file(data={"queues.yaml": QUEUES}))
    assert await refusal(api.patch("ConfigMap", "yunikorn-configs", plain, "moorage"))

    core.kill()
    await api.patch("ConfigMap", "yunikorn-configs", {"data": {"queues.yaml": ""}}, "moorage")
    await api.patch("ConfigMap", "yunikorn-configs", {"data": {"queues.yaml": QUEUES}}, "moorage")


async def test_the_authority_is_shared_renewed_and_repaired(control_plane, api, webhook):
    program = await webhook()
    program.send_signal(signal.SIGSTOP)  # From here on, this test plays a second replica.

    async def stored():
        return base64.b64decode((await api.get("Secret", NAME, "moorage"))["data"]["ca.crt"])

    async def store(certificate, key):
        data = {"ca.crt": certificate, "ca.key": key}
        encoded = {name: base64.b64encode(pem).decode() for name, pem in data.items()}
        await api.patch("Secret", NAME, {"data": encoded}, "moorage")

    async def trusted():
        hooks = [
            hook for kind in CONFIGURATIONS for hook in (await api.get(kind, NAME))["webhooks"]
        ]
        [bundle] = {hook["clientConfig"]["caBundle"] for hook in hooks}
        return base64.b64decode(bundle)

    async with KubeClient.from_kubeconfig(control_plane.kubeconfig) as client:
        replica = ManagedCertificate(client, "moorage", NAME, ["127.0.0.1"])
        first = await stored()
        await replica.refresh()
        assert await stored() == await trusted() == first

        ageing = new_authority("ageing", datetime.timedelta(days=30))
        await store(ageing.certificate, ageing.key)
        await replica.refresh()
        assert await trusted() == await stored() + ageing.certificate

        await store(first, ageing.key)  # The key is not this certificate's.
        await replica.refresh()
        assert await trusted() == await stored() != first

    program.send_signal(signal.SIGCONT)
    await eventually(lambda: chart.hands_over_pods(api, "team"))


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["moorage", "yunikorn"], {"on": "moorage", "off": "default-scheduler"}),
        (["moorage"], {"on": "default-scheduler", "off": "moorage"}),  # YuniKorn may still run.
    ],
)
async def test_in_yunikorns_place_its_annotation_overrides_the_label(api, webhook, names, expected):
    enable = "yunikorn.apache.org/namespace.enableYuniKorn"
    chosen = {"moorage.io/managed": "true"}
    await api.create(namespace("on", annotations={enable: "true"}))
    await api.create(namespace("off", labels=chosen, annotations={enable: "false"}))
    program = await webhook(schedulerNames=names)
    for where, scheduler in expected.items():
        created = await api.create(pod("p", namespace=where, **ANY), user="alice")
        assert created["spec"]["schedulerName"] == scheduler
        assert scheduler != "moorage" or user_of(created) == "alice"
    assert not (await api.create(pod("unmarked", **ANY)))["metadata"].get("annotations")

    await api.patch("Namespace", "off", {"metadata": {"annotations": None}})
    await eventually(lambda: chart.hands_over_pods(api, "off"))
    assert program.stop() == 0
    await api.create(pod("not-ours", **ANY))
