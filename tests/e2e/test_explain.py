"""`moorage explain` against the pair on a real API server."""

import asyncio
import json

import yaml

from moorage_cli.cluster import objects
from tests.e2e.shim.helpers import event, group_pod, pod_group
from tests.support import bound, eventually, job, namespace, node, pod, run_moorage
from tests.support.crds import install_crds

OVERHEAD = {"podFixed": {"cpu": "4"}}


async def explain(pair, *args):
    command = ("explain", *args, "--json", "--core", pair.grpc_address)
    done = await asyncio.to_thread(run_moorage, *command)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


async def test_explain_agrees_with_what_kubernetes_is_told(api, control_plane, moorage, tmp_path):
    await install_crds(api)
    await api.create_all(
        [
            node("n1", cpu=4),
            objects.resource_flavor("plain"),
            objects.cluster_queue("research", {"cpu": 2, "memory": "1Ti"}, flavor="plain"),
            objects.local_queue("jobs", "research", "default"),
        ]
    )
    pair = await moorage.pair()
    await api.create_all([pod("large", cpu=5), job("train", pods=3, cpu=1, queue="jobs")])

    told = await event(api, "large", "FailedScheduling")
    assert (await explain(pair, "large", "-n", "default"))["summary"] == told

    async def lacks_one_core():
        answer = await explain(pair, "job/train")
        return [short["missing"] for short in answer["shortfalls"]] == [1000]

    await eventually(lacks_one_core)

    file = tmp_path / "jobs.yaml"
    file.write_text(yaml.safe_dump_all([job("fits", pods=2, cpu=1, queue="jobs"), pod("p", cpu=1)]))
    queued, plain = await explain(pair, "-f", file, "--kubeconfig", control_plane.kubeconfig)
    assert (queued["queue"], queued["assumed"]) == ("root.cq=research", [])
    assert queued["placements"] == [{"pod_set": "main", "node": "n1", "pods": 2}]
    await api.create(pod("p", cpu=1))
    assert await bound(api, "p") == plain["placements"][0]["node"]


async def test_a_file_is_tried_as_the_cluster_would_store_it(api, control_plane, moorage, tmp_path):
    def made(version, kind, name, **fields):
        return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **fields}

    await install_crds(api)
    defaults = {"limits": [{"type": "Container", "defaultRequest": {"ephemeral-storage": "1Gi"}}]}
    limit_range = made("v1", "LimitRange", "disk", spec=defaults)
    limit_range["metadata"]["namespace"] = "ranged"
    await api.create(namespace("ranged"))
    await api.create_all(
        [
            node("n1", cpu=4),
            limit_range,
            namespace("capped", annotations={"yunikorn.apache.org/namespace.quota": '{"cpu": 1}'}),
            made("node.k8s.io/v1", "RuntimeClass", "vm", handler="vm", overhead=OVERHEAD),
            pod_group("five", 5),
        ]
    )
    pair = await moorage.pair()
    await api.create(pod("first", cpu="1m"))
    await bound(api, "first")
    jobs = [
        pod("fits"),
        pod("defaulted", namespace="ranged"),
        pod("over-quota", namespace="capped", cpu=2),
        pod("heavy", runtimeClassName="vm"),
        group_pod("member", "five"),
    ]
    (file := tmp_path / "jobs.yaml").write_text(yaml.safe_dump_all(jobs))
    answers = await explain(pair, "-f", file, "--kubeconfig", control_plane.kubeconfig)
    assert [each["outcome"] for each in answers] == ["starts", *["waits"] * 4]
    assert len(await api.list_all("Pod")) == 1

    stranger = control_plane.write_kubeconfig("stranger", {"token": control_plane.token, "as": "x"})
    fits, *_ = await explain(pair, "-f", file, "--kubeconfig", stranger)
    assert fits["outcome"] == "starts"
    assert ["forbidden" in note for note in fits["assumed"]] == [True, True]
