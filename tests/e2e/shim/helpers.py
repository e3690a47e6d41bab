import json

import aiohttp

from moorage_shim.translate.gangs import POLICY, TASK_GROUP_NAME, TASK_GROUPS
from moorage_shim.translate.pod_groups import POD_GROUP_LABEL
from tests.support import ApiError, condition, eventually, pod, pod_spec

WRITES = "^(POST|PUT|PATCH|DELETE) "


async def waits(api, name, reason, namespace="default"):
    """Wait until the pod is pending for this reason, and return the message."""

    async def message():
        found = condition(await api.get("Pod", name, namespace), "PodScheduled")
        assert (found.get("status"), found.get("reason")) == ("False", reason), found
        return found["message"]

    return await eventually(message)


async def event(api, name, reason):
    async def message():
        events = await api.list_all("Event", fieldSelector=f"involvedObject.name={name}")
        return next((each["message"] for each in events if each["reason"] == reason), None)

    return await eventually(message)


async def placed(api, count):
    """Wait until so many pods are bound, and return their nodes by name."""

    async def placements():
        found = await api.placements()
        assert len(found) == count, found
        return found

    return await eventually(placements)


async def gone(api, name):
    async def is_gone():
        return await api.get("Pod", name) is None

    await eventually(is_gone)


async def fetch(address, path):
    async with aiohttp.ClientSession() as http, http.get(f"http://{address}{path}") as reply:
        return reply.status, await reply.text()


async def rest(program, path):
    status, text = await fetch(program.http_address, f"/ws/v1{path}")
    assert status == 200, text
    return json.loads(text)


def queue_file(*queues, rules=({"name": "provided"},), preemption=None, **root):
    tree = {"name": "root", "submitacl": "*", "queues": queues, **root}
    partition = {"name": "default", "placementrules": rules, "queues": [tree]}
    if preemption:
        partition["preemption"] = preemption
    return json.dumps({"partitions": [partition]})


def config_map(text):
    head = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "yunikorn-configs"}}
    return {**head, "data": {"queues.yaml": text}}


def daemon_set(name, **spec):
    labels = {"of": name}
    template = {"metadata": {"labels": labels}, "spec": pod_spec(restartPolicy="Always", **spec)}
    head = {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": name}}
    return {**head, "spec": {"selector": {"matchLabels": labels}, "template": template}}


def daemon_pod(name, owner, node, **spec):
    """As the DaemonSet controller makes it, or as anyone can who has read `owner`."""
    only = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [only]}}
    made = pod(name, affinity={"nodeAffinity": required}, **spec)
    reference = {"apiVersion": "apps/v1", "kind": "DaemonSet", "controller": True}
    reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
    made["metadata"]["ownerReferences"] = [reference]
    return made


def task_group_pod(name, app, *, members=0, policy="", notes=None, **spec):
    """A member of the task group `workers`; with `members`, it also defines the group."""
    annotations = {TASK_GROUP_NAME: "workers", POLICY: policy, **(notes or {})}
    if members:
        size = {"cpu": "1", "memory": "128Mi"}
        group = {"name": "workers", "minMember": members, "minResource": size}
        group["nodeSelector"] = spec.get("nodeSelector", {})
        annotations[TASK_GROUPS] = json.dumps([group])
    return pod(name, labels={"applicationId": app}, annotations=annotations, **spec)


def group_pod(name, group, queue="", **spec):
    return pod(name, labels={POD_GROUP_LABEL: group, "queue": queue}, **spec)


def pod_group(name, members):
    return {
        "apiVersion": "scheduling.x-k8s.io/v1alpha1",
        "kind": "PodGroup",
        "metadata": {"name": name},
        "spec": {"minMember": members},
    }


async def install_pod_groups(api):
    from moorage_shim.workloads.crds import definitions

    crd = next(each for each in definitions() if each["spec"]["names"]["kind"] == "PodGroup")
    if not await api.get("CustomResourceDefinition", crd["metadata"]["name"]):
        await api.create(crd)

    async def served():
        try:
            return await api.request("GET", "/apis/scheduling.x-k8s.io/v1alpha1/podgroups")
        except ApiError:
            return None

    await eventually(served)
