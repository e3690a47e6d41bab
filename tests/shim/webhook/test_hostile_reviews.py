"""Any pod can call the webhook, and the API server sends it objects that nothing has validated."""

import base64
import json

import aiohttp
import pytest
from aiohttp import web

from moorage_api.address import Address
from moorage_api.http_server import serve_http
from moorage_shim.translate.topology import SLICE_LEVEL, SLICE_SIZE
from moorage_shim.translate.yunikorn import USER_INFO
from moorage_shim.webhook import server
from tests.shim.workloads.kind_manifests import manifest_of
from tests.support import fuzz

TEMPLATE = {"metadata": {"annotations": {USER_INFO: '{"user": "ann"}'}}, "spec": {}}
METADATA = {
    "labels": {"kueue.x-k8s.io/queue-name": "q"},
    "ownerReferences": [{"kind": "JobSet", "controller": True}],
}
JOBS = {"replicatedJobs": [{"template": {"spec": {"template": TEMPLATE}}}]}
SLICED = {"metadata": {"annotations": {SLICE_LEVEL: "rack", SLICE_SIZE: "2"}}}
STAGE = {"name": "a", "template": {"spec": {"parallelism": 2, "template": SLICED}}}
IN_A_RACK = {
    "apiVersion": "jobset.x-k8s.io/v1alpha2",
    "metadata": {"labels": METADATA["labels"]},
    "spec": {"replicatedJobs": [STAGE]},
}
QUEUES = {"data": {"service.policyGroup": "q"}, "binaryData": {"q.yaml.gz": "H4sI"}}


def review(kind, manifest, **fields):
    user = {"username": "ann", "groups": ["lab"]}
    request = {"uid": "1", "kind": {"kind": kind}, "userInfo": user, "object": manifest}
    return {"request": request | fields}


@pytest.fixture
async def post():
    async def allow(_):
        return web.json_response({"allowed": True})

    core, anywhere = web.Application(), Address("127.0.0.1", 0)
    core.router.add_post("/ws/v1/validate-conf", allow)
    async with aiohttp.ClientSession() as http, serve_http(core, anywhere) as core_address:
        settings = server.Settings(anywhere, core_address, "webhook", "moorage", ["moorage"])
        app = server._application(server.Reviewer(settings, http, {}, {}))
        async with serve_http(app, anywhere) as address:

            async def post(path, body):
                async with http.post(f"http://{address}{path}", data=body) as reply:
                    return reply.status, await reply.text()

            yield post


@pytest.mark.parametrize(
    ("path", "good"),
    [
        ("/manage", review("Pod", TEMPLATE, oldObject=TEMPLATE)),
        ("/manage", review("JobSet", {"metadata": METADATA, "spec": JOBS})),
        ("/manage", review("JobSet", IN_A_RACK)),
        ("/check-queues", review("ConfigMap", QUEUES)),
    ],
    ids=["update", "creation", "topology", "queues"],
)
async def test_no_review_makes_it_fail(post, path, good):
    statuses = set()
    for body in [*fuzz.replaced(good, most=500), *fuzz.damaged(json.dumps(good), 100)]:
        status, text = await post(path, body)
        assert status in (200, 400), (body[:2000], text)
        statuses.add(status)
    assert statuses == {200, 400}


@pytest.mark.parametrize("kind", ["RayJob", "PyTorchJob", "SparkApplication"])
async def test_no_job_makes_the_check_of_its_topology_fail(post, kind):
    for body in fuzz.replaced(review(kind, manifest_of(kind)), most=300):
        assert (await post("/manage", body))[0] in (200, 400), body[:2000]


async def test_a_malformed_topology_request_is_refused_with_its_cause(post):
    good = json.dumps(review("JobSet", IN_A_RACK))
    assert json.loads((await post("/manage", good))[1])["response"]["allowed"]
    answer = json.loads((await post("/manage", good.replace('"2"', '"3"')))[1])["response"]
    assert answer["status"]["message"] == "pod set a: a slice of 3 pods is larger than all 2"


async def test_an_object_that_nests_deeply_is_still_reviewed(post):
    body = json.dumps(review("Pod", {"metadata": {"managedFields": "@"}}))
    _, text = await post("/identify", body.replace('"@"', "[" * 5000 + "]" * 5000))
    assert b"ann" in base64.b64decode(json.loads(text)["response"]["patch"])


async def test_a_small_review_cannot_grow_large(post):
    assert (await post("/manage", json.dumps(review("Pod", {"x": [{}] * 260_000}))))[0] == 400
    jobs = {"replicatedJobs": [{"template": {"spec": {"template": {}}}}] * 100}
    crowded = review("JobSet", {"spec": jobs}, userInfo={"groups": ["g" * 100_000]})
    assert "too many pod templates" in (await post("/manage", json.dumps(crowded)))[1]
