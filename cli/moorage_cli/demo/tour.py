"""The scenes of the demo. Everything shown is read back from the API server or the core."""

import csv
import os
import textwrap
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

import anyio
from rich.console import Console
from rich.markup import escape

from moorage_api.errors import MoorageError
from moorage_cli.cluster import devices, objects
from moorage_cli.cluster.api import Api, Object
from moorage_cli.cluster.kubelet import Kubelet
from moorage_cli.cluster.objects import GPU, condition
from moorage_cli.cluster.process import MOORAGE
from moorage_shim.translate.topology import REQUIRED
from moorage_shim.workloads.api.names import PRIORITY_CLASS_LABEL, QUEUE_LABEL

T = TypeVar("T")
PATIENCE_SECONDS = 90
_TEAMS = {"web": "web", "lab": "research"}  # each ClusterQueue, and its namespace
_RACK = "example.com/rack"
_GPU_TAINT = {"key": GPU, "effect": "NoSchedule"}

console = Console(highlight=False, soft_wrap=True)


class Tour:
    """`env` tells the `moorage` command where the cluster and the core are.

    `config` is the shim's admission configuration, in a folder that the tour may write in.
    """

    def __init__(self, api: Api, kubelet: Kubelet, env: dict[str, str], config: Path) -> None:
        self._config = config
        self._api = api
        self._kubelet = kubelet
        self._env = {**os.environ, **env}

    async def show(self) -> None:
        await self._build_cluster()
        await self._plain_pods()
        await self._gang()
        await self._preemption()
        await self._resume()
        await self._fair_sharing()
        await self._racks()
        await self._shares()
        _heading("Where things stand")
        await self._moorage("queues")
        await self._moorage("nodes")
        await self._moorage("usage")
        await self._replay()

    async def _build_cluster(self) -> None:
        quota: dict[str, str | int] = {"cpu": 64, "memory": "512Gi", GPU: 16}
        preemption = {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"}
        member: Object = {"cohortName": "ai", "preemption": preemption}
        await self._api.create_all(objects.namespace(name) for name in _TEAMS.values())
        await self._api.create_all(
            [
                *(_node(f"cpu-{n}", "standard", cpu=8, memory="32Gi") for n in (1, 2)),
                *(_node(f"gpu-{n}", "gpu-x8", cpu=32, memory="256Gi", gpus=8) for n in (1, 2)),
                objects.resource_flavor(),
                objects.cohort("ai", quota),
                *(objects.cluster_queue(t, dict.fromkeys(quota, 0), **member) for t in _TEAMS),
                *(objects.local_queue("gpus", *team) for team in _TEAMS.items()),
                objects.workload_priority_class("urgent", 1000),
            ]
        )
        console.print("The cluster has two nodes of 8 CPUs and two of 8 GPUs.")

    async def _plain_pods(self) -> None:
        _heading("Plain pods: four that fit, and one that cannot")
        for number in range(1, 5):
            pod = objects.pod(f"api-{number}", namespace="web", labels={"app": "api"}, cpu=2)
            await self._api.create(pod)
        await self._show_running("api", 4, "web", "app=api")
        await self._api.create(objects.pod("too-big", namespace="web", cpu=12))

        async def refusal() -> str | None:
            pod = await self._api.get("Pod", "too-big", "web")
            return condition(pod, "PodScheduled").get("message")

        _fact("too-big", f"waits: {await _until('too-big is refused', refusal)}")

    async def _gang(self) -> None:
        _heading("A gang: a Job of 4 pods with 4 GPUs each starts whole or not at all")
        await self._api.create(_gpu_job("train", pods=4))
        await self._show_job("train", 4)

    async def _preemption(self) -> None:
        _heading("Preemption: an urgent Job needs 8 of those GPUs")
        await self._api.create(_gpu_job("hotfix", pods=2, priority="urgent"))

        async def eviction() -> Object | None:
            for workload in await self._api.list_all("Workload", "research"):
                if (evicted := condition(workload, "Evicted")).get("status") == "True":
                    return evicted
            return None

        evicted = await _until("train is evicted", eviction)
        _fact("train", f"is evicted whole ({evicted['reason']}), and queues again")
        await self._show_job("hotfix", 2)

    async def _resume(self) -> None:
        _heading("Suspend and resume: its owner holds train back, then lets it go")
        await self._moorage("suspend", "job/train", "--namespace", "research")
        await self._finish("hotfix")
        left = await self._running("research", "job-name=train")
        _fact("train", f"has {len(left)} pods running, though the GPUs are free")
        await self._moorage("resume", "job/train", "--namespace", "research")
        await self._show_job("train", 4)

    async def _fair_sharing(self) -> None:
        _heading("Fair sharing: a Deployment borrows all 16 GPUs, until a training job wants half")
        await self._finish("train")
        await self._api.create(_gpu_deployment("chat", replicas=4))
        await self._show_running("chat", 4, "web", "app=chat")
        await self._api.create(_gpu_job("finetune", pods=2))
        await self._show_job("finetune", 2)
        await self._show_running("chat", 2, "web", "app=chat")

        async def settled() -> list[Object] | None:
            queues = [await self._api.get("ClusterQueue", team) or {} for team in _TEAMS]
            found = [queue["status"] for queue in queues]
            is_even = found[0].get("fairSharing") == found[1].get("fairSharing")
            return found if is_even and found[0]["pendingWorkloads"] == 2 else None

        for team, status in zip(_TEAMS, await _until("the shares are even", settled), strict=True):
            share, waiting = status["fairSharing"]["weightedShare"], status["pendingWorkloads"]
            _fact(team, f"has a share of {share} in 1000, and {waiting} waiting")

    async def _finish(self, name: str) -> None:
        for pod in await self._api.list_all("Pod", "research", labelSelector=f"job-name={name}"):
            await self._kubelet.finish(pod)

        async def completion() -> Object:
            return condition(await self._api.get("Job", name, "research"), "Complete")

        await _until(f"{name} completes", completion)
        _fact(name, "has finished")

    async def _racks(self) -> None:
        _heading("Topology: racks a, b and c get 2, 3 and 1 nodes; two Jobs each need 3 in one")
        pool, quota = {"example.com/pool": "racked"}, {"cpu": "192", "memory": "2Ti", GPU: "24"}
        for name in ("a-1", "a-2", "b-1", "b-2", "b-3", "c-1"):
            node = _node(f"rack-{name}", "gpu-x4", cpu=32, memory="256Gi", gpus=4)
            node["metadata"]["labels"] |= pool | {_RACK: name[0]}
            await self._api.create(node)
        await self._api.create_all(
            [
                objects.topology("racks", _RACK, "kubernetes.io/hostname"),
                objects.resource_flavor("racked", nodeLabels=pool, topologyName="racks"),
                objects.cluster_queue("racked", quota, flavor="racked"),
                objects.local_queue("racked", "racked", "research"),
            ]
        )

        async def submit(name: str) -> None:
            job = _gpu_job(name, pods=3)
            job["metadata"]["labels"][QUEUE_LABEL] = "racked"
            job["spec"]["template"]["metadata"] = {"annotations": {REQUIRED: _RACK}}
            await self._api.create(job)

        async def refusal() -> str | None:
            for workload in await self._api.list_all("Workload", "research"):
                reserved = condition(workload, "QuotaReserved")
                if reserved.get("reason") == "TopologyPlacementFailed":
                    return str(reserved["message"])
            return None

        await submit("llm")
        await self._show_job("llm", 3)
        await submit("llm-2")
        _fact("llm-2", f"waits: {await _until('llm-2 is refused', refusal)}")

    async def _replay(self) -> None:
        _heading("Replay: all of this again, in the simulator")
        files = ("--nodes", "nodes.csv", "--pods", "pods.csv", "--config", "config.yaml")
        await self._moorage("history", "-o", ".", quiet=True)
        await self._moorage("simulate", "--share-gpus", *files, "--out", "runs.csv", quiet=True)
        ran = _order_of_starts(self._config.with_name("pods.csv"), "scheduled_time")
        replayed = _order_of_starts(self._config.with_name("runs.csv"), "start")
        _fact("cluster", f"started {', '.join(ran)}")
        _fact("replay", f"starts {', '.join(replayed)}")

    async def _shares(self) -> None:
        _heading("Shares: two notebooks each claim 30Gi on a node with two 80Gi GPUs")
        await self._api.create_all(
            [
                objects.node("lab-1", labels={"node.kubernetes.io/instance-type": "gpu-x2"}),
                devices.gpu_class(),
                devices.gpu_slice("lab-1", 2, allowMultipleAllocations=True),
                devices.claim_template("share", namespace="research", memory="30Gi"),
            ]
        )
        for name in ("nb-1", "nb-2"):
            claimed = devices.from_template("share")
            await self._api.create(
                objects.pod(name, namespace="research", labels={"app": name}, **claimed)
            )
            [pod] = await _until(f"{name} runs", partial(self._running, "research", f"app={name}"))
            made = pod["status"]["resourceClaimStatuses"][0]["resourceClaimName"]
            claim = await self._api.get("ResourceClaim", made, "research") or {}
            [got] = claim["status"]["allocation"]["devices"]["results"]
            memory = got["consumedCapacity"]["memory"]
            _fact(name, f"runs on {pod['spec']['nodeName']} with {memory} of {got['device']}")

    async def _show_job(self, name: str, pods: int) -> None:
        await self._show_running(name, pods, "research", f"job-name={name}")

    async def _show_running(self, name: str, count: int, namespace: str, selector: str) -> None:
        async def all_running() -> list[Object] | None:
            pods = await self._running(namespace, selector)
            return pods if len(pods) == count else None

        nodes = sorted(pod["spec"]["nodeName"] for pod in await _until(f"{name} runs", all_running))
        _fact(name, f"runs on {', '.join(nodes)}")

    async def _running(self, namespace: str, selector: str) -> list[Object]:
        return await self._api.list_all(
            "Pod", namespace, labelSelector=selector, fieldSelector="status.phase=Running"
        )

    async def _moorage(self, *args: str, quiet: bool = False) -> None:
        console.print(f"  [dim]$ moorage {' '.join(args)}[/]")
        result = await anyio.run_process(
            [*MOORAGE, *args], env=self._env, cwd=self._config.parent, check=False
        )
        if result.returncode != 0:
            raise MoorageError(f"`moorage {args[0]}` failed: {result.stderr.decode().strip()}")
        if not quiet:
            print(textwrap.indent(result.stdout.decode().rstrip(), "  "), flush=True)


def _node(name: str, instance_type: str, *, cpu: int, memory: str, gpus: int = 0) -> Object:
    return objects.node(
        name,
        cpu=cpu,
        memory=memory,
        resources={GPU: gpus} if gpus else {},
        labels={"node.kubernetes.io/instance-type": instance_type},
        taints=[_GPU_TAINT] if gpus else [],
    )


def _gpu_job(name: str, *, pods: int, priority: str = "") -> Object:
    return objects.job(
        name,
        pods=pods,
        namespace="research",
        queue="gpus",
        labels={PRIORITY_CLASS_LABEL: priority} if priority else {},
        cpu=8,
        memory="64Gi",
        resources={GPU: 4},
        tolerations=[{**_GPU_TAINT, "operator": "Exists"}],
    )


def _gpu_deployment(name: str, *, replicas: int) -> Object:
    pod, labels = _gpu_job(name, pods=1)["spec"]["template"]["spec"], {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod | {"restartPolicy": "Always"}}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "namespace": "web", "labels": {QUEUE_LABEL: "gpus"}},
        "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template},
    }


async def _until(what: str, probe: Callable[[], Awaitable[T | None]]) -> T:
    with anyio.move_on_after(PATIENCE_SECONDS):
        while not (result := await probe()):
            await anyio.sleep(0.05)
        return result
    raise MoorageError(f"the demo waited {PATIENCE_SECONDS} s in vain until {what}")


def _order_of_starts(path: Path, column: str) -> list[str]:
    """Pods such as `web/api-1` and `research/train/0`, each under its first word."""
    rows = [row for row in csv.DictReader(path.read_text().splitlines()) if row[column]]
    names = (row["name"] for row in sorted(rows, key=lambda row: float(row[column])))
    return list(dict.fromkeys(name.split("/")[1].partition("-")[0] for name in names))


def _heading(text: str) -> None:
    console.print(f"\n[bold]{text}[/]")


def _fact(subject: str, text: str) -> None:
    lines = textwrap.wrap(text, 68)
    console.print(f"  [cyan]{subject:<8}[/] " + escape(f"\n{'':11}".join(lines)))
