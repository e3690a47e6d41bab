"""`moorage explain` against the pair on a real API server."""

import asyncio
import json

import yaml

from moorage_cli.cluster import objects
from tests.e2e.shim.helpers import event
from tests.support import bound, eventually, job, node, pod, run_moorage
from tests.support.crds import install_crds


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
