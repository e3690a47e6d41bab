"""Looks up what a job's file only names: its LocalQueue and its priority class."""

from pathlib import Path
from typing import Any
from urllib.parse import quote

from moorage_cli.look.manifests import Question
from moorage_shim.kube.client import KubeClient
from moorage_shim.workloads.api import names


async def resolve(question: Question, kubeconfig: Path | None) -> None:
    """With no kubeconfig, it assumes, and says so in the question's notes."""
    request = question.request
    if not (question.local_queue or question.priority_class):
        return
    if kubeconfig is None:
        _assume(question)
        return
    async with KubeClient.from_kubeconfig(kubeconfig) as client:

        async def get(*steps: str) -> Any:
            return await client.get("/apis/" + "/".join(steps), dict[str, Any])

        if name := question.priority_class:
            found = await get("scheduling.k8s.io/v1/priorityclasses", quote(name, safe=""))
            request.priority = request.priority or found["value"]
            for pods in request.pod_sets:
                pods.ask.priority = found["value"]
                pods.ask.may_preempt &= found.get("preemptionPolicy") != "Never"
        if name := question.local_queue:
            namespace, name = quote(question.namespace, safe=""), quote(name, safe="")
            found = await get(names.API_VERSION, "namespaces", namespace, "localqueues", name)
            request.cluster_queue = found["spec"]["clusterQueue"]
            if name := question.workload_priority_class:
                found = await get(
                    names.API_VERSION, "workloadpriorityclasses", quote(name, safe="")
                )
                request.priority = found["value"]


def _assume(question: Question) -> None:
    if name := question.local_queue:
        question.request.cluster_queue = name
        question.notes.append(f"LocalQueue {name} leads to the ClusterQueue of the same name.")
    if name := question.workload_priority_class or question.priority_class:
        question.notes.append(f"Priority class {name} has the value 0.")
    question.notes.append("Give --kubeconfig to look that up.")
