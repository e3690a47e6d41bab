"""Asks the real kube-scheduler which nodes it finds feasible for a pod.

An extender is shown the nodes that passed every built-in filter. Ours notes them and refuses them
all, so that many pods can be asked about in one cluster without changing it.
"""

import contextlib
import json

import anyio
from aiohttp import web

from moorage_cli.cluster.api import ApiError
from moorage_cli.cluster.process import free_ports
from tests.support import bound, condition, eventually

SCHEDULER = "default-scheduler"
_OTHER_SCORES = ["NodeResourcesFit", "NodeResourcesBalancedAllocation", "ImageLocality"]


class KubeOracle:
    def __init__(self, api):
        self._api = api
        self._shown = {}
        self._to_bind = set()

    async def feasible(self, pods):
        """For each pod: the pod as stored, and its feasible nodes."""
        stored = [await self._submit(pod) for pod in pods]
        uids = {pod["metadata"]["uid"] for pod in stored}

        async def all_refused():
            waiting = await self._api.list_all("Pod", fieldSelector="spec.nodeName=")
            return uids <= {p["metadata"]["uid"] for p in waiting if condition(p, "PodScheduled")}

        await eventually(all_refused, interval=0.02)
        for pod in stored:
            await self.delete(pod)
        return [(pod, self._shown.pop(pod["metadata"]["uid"], set())) for pod in stored]

    async def choice(self, pod):
        """Let it bind a pod that fits somewhere; returns the node."""
        meta = pod["metadata"]
        self._to_bind.add(meta["name"])
        stored = await self._submit(pod)
        node = await bound(self._api, meta["name"], meta["namespace"])
        self._to_bind.remove(meta["name"])
        await self.delete(stored)
        return node

    async def delete(self, manifest):
        kind, meta = manifest["kind"], manifest["metadata"]
        namespace = meta.get("namespace", "default")
        if meta.get("finalizers"):
            await self._api.patch(kind, meta["name"], {"metadata": {"finalizers": None}}, namespace)
        with contextlib.suppress(ApiError):  # One that was terminating went with its finalizers.
            await self._api.delete(kind, meta["name"], namespace)

    async def _submit(self, pod):
        return await self._api.create(pod | {"spec": pod["spec"] | {"schedulerName": SCHEDULER}})

    async def _filter(self, request):
        asked = await request.json()
        meta = asked["Pod"]["metadata"]
        if meta["name"] in self._to_bind:
            return web.json_response({"NodeNames": asked["NodeNames"]})
        self._shown[meta["uid"]] = set(asked["NodeNames"])
        return web.json_response({"NodeNames": []})


@contextlib.asynccontextmanager
async def kube_oracle(control_plane, api):
    oracle, (port,) = KubeOracle(api), free_ports(1)
    application = web.Application()
    application.router.add_post("/filter", oracle._filter)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    plugins = {
        "postFilter": {"disabled": [{"name": "*"}]},
        "score": {"disabled": [{"name": name} for name in _OTHER_SCORES]},
    }
    extender = {"urlPrefix": f"http://127.0.0.1:{port}", "filterVerb": "filter"}
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(control_plane.kubeconfig), "qps": 1e5},
        "percentageOfNodesToScore": 100,
        "profiles": [{"schedulerName": SCHEDULER, "plugins": plugins}],
        "extenders": [extender | {"nodeCacheCapable": True, "httpTimeout": "60s"}],
    }
    path = control_plane.directory / "oracle.json"
    await anyio.Path(path).write_text(json.dumps(config))
    control_plane.start_scheduler(f"--config={path}")
    try:
        yield oracle
    finally:
        control_plane.stop("kube-scheduler")
        await runner.cleanup()
