"""One scenario's share of the cluster: a namespace, with its own nodes, flavor and queues."""

import re
import time
from contextlib import suppress

from moorage_cli.cluster import objects
from moorage_cli.cluster.kubelet import Kubelet
from moorage_shim.kube.meta import format_time
from moorage_shim.workloads.suspension import set_suspended
from tests.e2e.workloads.owners import JOB_SET_NAME, QUEUE_LABEL, SPARK_NAME
from tests.support import ApiError, condition, eventually

PATIENCE = 90
PREEMPTS = {"preemption": {"withinClusterQueue": "LowerPriority"}}
_WRITES = re.compile(
    r'^apiserver_request_total\{.*group="(?:batch|kueue|jobset).*"(?:PATCH|POST|PUT)".* (\S+)$',
    re.MULTILINE,
)


def state(item, kind):
    """A condition as `Status/Reason`."""
    found = condition(item, kind)
    return f"{found['status']}/{found.get('reason', '')}" if found else ""


class _PodsOf:
    """Shows a kubelet only one namespace, so that each scenario can hold its own terminations."""

    def __init__(self, api, namespace):
        self.request, self._watch, self._namespace = api.request, api.watch, namespace

    def watch(self, kind, fieldSelector):
        selector = f"{fieldSelector},metadata.namespace={self._namespace}"
        return self._watch(kind, fieldSelector=selector)


class World:
    def __init__(self, name, api, kubelet_api, client, mirror, batch):
        self.name, self.api, self.mirror, self.batch = name, api, mirror, batch
        self.kubelet = Kubelet(_PodsOf(kubelet_api, name))
        self._client = client

    async def open(self, *, quota=4, nodes=(64,), **queue):
        """Nodes are given by their CPUs. Other keywords go into the ClusterQueue's spec."""
        for index, cpu in enumerate(nodes):
            await self.add_node(index, cpu)
        await self.add_flavor()
        await self.api.create(self.cluster_queue(quota, **queue))
        await self.api.create(objects.local_queue("q", self.name, self.name))
        await self.until(lambda: state(self.get("LocalQueue", "q"), "Active") == "True/Ready")

    async def add_node(self, index, cpu=64):
        await self.api.create(objects.node(f"{self.name}-{index}", cpu=cpu, labels=self.pool))

    async def add_flavor(self):
        await self.api.create(objects.resource_flavor(self.name, nodeLabels=self.pool))

    async def remove_flavor(self):
        """By force, as its ClusterQueue names it."""
        await self.api.delete("ResourceFlavor", self.name)
        with suppress(ApiError):  # it had no finalizer yet
            await self.api.patch("ResourceFlavor", self.name, {"metadata": {"finalizers": None}})

    @property
    def pool(self):
        return {"pool": self.name}

    def cluster_queue(self, quota, **spec):
        amounts = {"cpu": quota, "memory": "1Ti"}
        return objects.cluster_queue(self.name, amounts, flavor=self.name, **spec)

    async def submit(self, kind, name, *, pods=2, labels=None, spec=None, **pod):
        """A job of one-CPU pods, unless `pod` says otherwise. `spec` adds to the job's spec."""
        manifest = objects.job(
            name, pods=pods, namespace=self.name, queue="q", labels=labels, **pod
        )
        template = manifest["spec"]["template"]
        if kind == "JobSet":
            stages = [self.stage("crew", pods=pods, **pod)]
            manifest |= {"apiVersion": "jobset.x-k8s.io/v1alpha2"}
            manifest["spec"] = {"suspend": True, "replicatedJobs": stages}
        elif kind == "SparkCluster":
            roles = {"master": 1, "worker": pods - 1}
            manifest |= {"apiVersion": "spark.apache.org/v1"}
            manifest["spec"] = {"suspend": False, "roles": roles, "pod": template["spec"]}
        elif kind == "Workload":
            del manifest["metadata"]["labels"][QUEUE_LABEL]
            manifest |= {"apiVersion": "kueue.x-k8s.io/v1beta2"}
            manifest["spec"] = {
                "queueName": "q",
                "podSets": [{"count": pods, "template": template}],
            }
        manifest["spec"] |= spec or {}
        return await self.api.create(manifest | {"kind": kind})

    async def run(self, kind, name, *, pods=2, **options):
        await self.submit(kind, name, pods=pods, **options)
        await self.running(name, pods)

    @staticmethod
    def stage(name, *, pods=1, after=None, **pod):
        spec = {"parallelism": pods, "completions": pods}
        stage = {
            "name": name,
            "template": {"spec": spec | {"template": {"spec": objects.pod_spec(**pod)}}},
        }
        return stage | ({"dependsOn": [{"name": after, "status": "Complete"}]} if after else {})

    async def patch(self, kind, name, **spec):
        await self.api.patch(kind, name, {"spec": spec}, self.name)

    async def patch_workload(self, name, **spec):
        await self.patch("Workload", (await self.sees(name))["metadata"]["name"], **spec)

    async def edit_status(self, name, edit):
        async def attempt():
            item = await self.sees(name)
            item = await self.api.get("Workload", item["metadata"]["name"], self.name)
            edit(item["status"])
            path = (await self.api.kind("Workload")).path(self.name, item["metadata"]["name"])
            try:
                return await self.api.request("PUT", f"{path}/status", item)
            except ApiError as error:
                assert error.status != 409
                raise

        await self.until(attempt)

    async def age(self, name, kind, seconds):
        """Date a condition back. Deadlines count from stored times, so no test has to wait."""
        then = {"lastTransitionTime": format_time(time.time() - seconds)}
        await self.edit_status(
            name, lambda status: condition({"status": status}, kind).update(then)
        )

    async def set_suspended(self, kind, name, suspended):
        """Moorage does not own a SparkCluster, so the user names its Workload."""
        if kind == "SparkCluster":
            kind, name = "Workload", f"sparkcluster-{name}"
        return await set_suspended(self._client, kind, self.name, name, suspended=suspended)

    def get(self, kind, name):
        return self.mirror.get(kind, name, None if kind == "ClusterQueue" else self.name)

    def versions(self, name):
        """Of every Workload that the job of this name has had."""
        return [w for w in self.mirror.history("Workload", self.name) if _job_of(w) == name]

    def states(self, name, kind):
        return {state(version, kind) for version in self.versions(name)}

    def workload(self, name):
        return next((w for w in self.mirror.all("Workload", self.name) if _job_of(w) == name), None)

    def pods(self, name):
        keys = (SPARK_NAME, JOB_SET_NAME, "batch.kubernetes.io/job-name")
        pods = self.mirror.all("Pod", self.name)
        return [pod for pod in pods if name in map(pod["metadata"].get("labels", {}).get, keys)]

    def cpu_in_use(self):
        usage = self.get("ClusterQueue", self.name).get("status", {}).get("flavorsUsage")
        return usage and usage[0]["resources"][0]["total"]

    async def events(self, name):
        found = await self.api.list_all(
            "Event", self.name, fieldSelector=f"involvedObject.name={name}"
        )
        return {event["reason"]: event["message"] for event in found}

    async def event(self, name, reason):
        async def message():
            return (await self.events(name)).get(reason)

        return await eventually(message, PATIENCE, interval=0.3)

    async def write_requests(self):
        """The API server's own count, which includes writes that change nothing."""
        metrics = (await self._client.request("GET", "/metrics")).decode()
        return sum(map(float, _WRITES.findall(metrics)))

    async def until(self, probe):
        return await eventually(probe, PATIENCE)

    async def sees(self, name, **conditions):
        """Wait until the job's Workload has conditions that start with these, and return it."""

        def probe():
            found = self.workload(name)
            assert found, f"{name} has no Workload"
            for kind, wanted in conditions.items():
                assert state(found, kind).startswith(wanted), (name, kind, found.get("status"))
            return found

        return await self.until(probe)

    async def running(self, name, count=2):
        def probe():
            pods = [pod for pod in self.pods(name) if "deletionTimestamp" not in pod["metadata"]]
            running = [pod for pod in pods if pod["status"]["phase"] == "Running"]
            status = (self.workload(name) or {}).get("status")
            assert len(running) == count, (name, status, [pod["status"] for pod in pods])
            return running

        return await self.until(probe)

    async def terminating(self, name):
        def probe():
            marks = ["deletionTimestamp" in pod["metadata"] for pod in self.pods(name)]
            return marks and all(marks)

        await self.until(probe)

    async def stopped(self, name):
        await self.until(lambda: not self.pods(name))


def _job_of(workload):
    meta = workload["metadata"]
    return meta.get("ownerReferences", [meta])[0]["name"]
