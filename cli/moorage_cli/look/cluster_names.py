"""Adds to a job's file what only the cluster knows. What it has to assume goes into the notes."""

from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec

from moorage_api.errors import MoorageError
from moorage_cli.look.manifests import Question, describe_pods
from moorage_shim.devices import api
from moorage_shim.devices.messages import template_claims
from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.errors import ApiError, ForbiddenError, NotFoundError
from moorage_shim.kube.meta import Kind, Object
from moorage_shim.kube.objects import NAMESPACES, PODS, PodSpec
from moorage_shim.translate import topology
from moorage_shim.translate.yunikorn import namespace_tags
from moorage_shim.workloads.api import names
from moorage_shim.workloads.kinds.base import Part


async def resolve(question: Question, kubeconfig: Path | None) -> None:
    if kubeconfig is None:
        _assume(question)
    else:
        async with KubeClient.from_kubeconfig(kubeconfig) as client:
            parts = [await _as_admitted(client, question, part) for part in question.parts]
            describe_pods(question, parts)
            await _read_priority_and_queue(client, question)
            if not question.local_queue:
                await _read_namespace(client, question)
                await _read_group(client, question)
            await _read_claims(client, question)
    _add_claims(question, "" if kubeconfig else " in the file; --kubeconfig looks in the cluster")
    _form_gang(question)


def _assume(question: Question) -> None:
    if name := question.local_queue:
        question.request.cluster_queue = name
        question.notes.append(f"LocalQueue {name} leads to the ClusterQueue of the same name.")
    if name := question.workload_priority_class or question.priority_class:
        question.notes.append(f"Priority class {name} has the value 0.")
    question.notes.append("No namespace annotation, LimitRange, RuntimeClass or webhook applies.")
    question.notes.append("Give --kubeconfig to look that up.")


async def _as_admitted(client: KubeClient, question: Question, part: Part) -> Part:
    """A dry run of the API server's own: defaults, LimitRanges, RuntimeClasses and webhooks."""
    meta = {key: part.template["metadata"].get(key) for key in ("labels", "annotations")}
    pod = {"metadata": meta | {"generateName": "explain-"}, "spec": part.template["spec"]}
    path = PODS.path(quote(question.namespace, safe=""))
    try:
        reply = await client.request("POST", path, pod, query={"dryRun": "All"})
    except ApiError as error:
        question.notes.append(f"Pod set {part.name} is created as written, though: {error}")
        return part
    return part._replace(template=msgspec.json.decode(reply))


async def _read_priority_and_queue(client: KubeClient, question: Question) -> None:
    request = question.request

    async def get(*steps: str) -> Any:
        return await client.get("/apis/" + "/".join(steps), dict[str, Any])

    if name := question.priority_class:
        found = await get("scheduling.k8s.io/v1/priorityclasses", quote(name, safe=""))
        for pods in request.pod_sets:
            pods.ask.priority = found["value"]
            pods.ask.may_preempt &= found.get("preemptionPolicy") != "Never"
    if name := question.local_queue:
        namespace, name = quote(question.namespace, safe=""), quote(name, safe="")
        found = await get(names.API_VERSION, "namespaces", namespace, "localqueues", name)
        request.cluster_queue = found["spec"]["clusterQueue"]
        if name := question.workload_priority_class:
            found = await get(names.API_VERSION, "workloadpriorityclasses", quote(name, safe=""))
            request.priority = found["value"]
        elif request.pod_sets:
            request.priority = request.priority or request.pod_sets[0].ask.priority


async def _read_namespace(client: KubeClient, question: Question) -> None:
    try:
        found = await client.get(NAMESPACES.path("", quote(question.namespace, safe="")), Object)
    except (ForbiddenError, NotFoundError) as error:
        question.notes.append(f"The namespace has no annotations; it cannot be read: {error}")
    else:
        question.request.application.tags.update(namespace_tags(found.metadata)[0])


async def _read_group(client: KubeClient, question: Question) -> None:
    if (group := question.group) and question.minimum is None:
        for version in group.kind.versions:
            path = version.path(quote(group.namespace, safe=""), quote(group.name, safe=""))
            with suppress(ForbiddenError, NotFoundError):
                question.learn(await client.get(path, group.kind.struct))


def _specs(question: Question) -> dict[str, PodSpec]:
    texts = {part.name: msgspec.json.encode(part.template["spec"]) for part in question.parts}
    return {name: msgspec.json.decode(text, type=PodSpec) for name, text in texts.items()}


async def _read_claims(client: KubeClient, question: Question) -> None:
    async def read(kind: Kind, shape: type[Any], known: dict[str, Any], name: str) -> None:
        if name and (key := f"{question.namespace}/{name}") not in known:
            path = kind.path(quote(question.namespace, safe=""), quote(name, safe=""))
            with suppress(NotFoundError):
                known[key] = await client.get(path, shape)

    for entry in (each for spec in _specs(question).values() for each in api.pod_claims(spec)):
        template = entry.resource_claim_template_name
        await read(api.TEMPLATES, api.ClaimTemplate, question.templates, template)
        await read(api.CLAIMS, api.ResourceClaim, question.claims, entry.resource_claim_name)


def _add_claims(question: Question, searched: str) -> None:
    specs, claims = _specs(question), None if question.local_queue else question.claims
    for pods in (each for each in question.request.pod_sets if each.name in specs):
        try:
            found = template_claims(
                specs[pods.name], question.namespace, question.templates, claims
            )
        except (MoorageError, msgspec.ValidationError) as error:
            where = searched if str(error).endswith("not found") else ""
            raise MoorageError(f"cannot tell which devices it needs: {error}{where}") from None
        pods.shape.constraints.device_claims.extend(found)


def _form_gang(question: Question) -> None:
    request, group, minimum = question.request, question.group, question.minimum
    if group is None:
        return
    count, notes = sum(pods.count for pods in request.pod_sets), question.group_notes
    for part in question.parts:
        notes = topology.merged(notes, topology.notes_in(part.annotations or {}), "its group")
    if (asked := topology.asked_by(notes, minimum or count)) is not None:
        asked.group = group.full_name if len(request.pod_sets) > 1 else ""
        for pods in request.pod_sets:
            pods.topology.CopyFrom(asked)
    elif minimum == 1:
        return
    request.gang = True
    if minimum and minimum != count and len(request.pod_sets) == 1:
        request.pod_sets[0].count = min(minimum, 2**31)  # The core names its own limit.
        question.notes.append(f"The {minimum} pods that {group} starts with are like these.")
    elif minimum != count:
        question.notes.append(f"These {count} pods are the ones that {group} starts with.")
