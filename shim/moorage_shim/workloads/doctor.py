"""Finds what Kueue has left, or would leave, in the way of Moorage. It only reads."""

from collections import Counter
from collections.abc import AsyncIterator
from typing import NamedTuple, TypeVar

import anyio
import msgspec

from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.errors import ApiError, KubeError, NotFoundError
from moorage_shim.kube.meta import Kind
from moorage_shim.kube.watch import pages
from moorage_shim.workloads import crds
from moorage_shim.workloads.api import names
from moorage_shim.workloads.api.checks import AdmissionCheck
from moorage_shim.workloads.api.conditions import Type
from moorage_shim.workloads.api.queues import ClusterQueue, LocalQueue
from moorage_shim.workloads.api.workload import Json, Workload
from moorage_shim.workloads.kinds import built_in_owner, is_of_pods
from moorage_shim.workloads.queue_health import uses_multikueue
from moorage_shim.workloads.view import View

T = TypeVar("T")

LIST_SECONDS = 20.0
INSTALL_CRDS = "moorage crds | kubectl apply -f -"

_DEPLOYMENTS = Kind("apps/v1", "deployments")
_CRDS = Kind("apiextensions.k8s.io/v1", "customresourcedefinitions")
_API_SERVICES = Kind("apiregistration.k8s.io/v1", "apiservices")
_WEBHOOKS = [
    Kind("admissionregistration.k8s.io/v1", f"{verb}webhookconfigurations")
    for verb in ("mutating", "validating")
]
_KUEUES_CONTROLLER = "app.kubernetes.io/name=kueue,control-plane=controller-manager"
_NO_CONVERSION = '{"spec": {"conversion": {"strategy": "None", "webhook": null}}}'


class Finding(NamedTuple):
    problem: str
    #: A command, or a comment where it takes a decision.
    cure: str


async def examine(client: KubeClient) -> list[Finding]:
    """In the order in which to cure them. A check that cannot be made is a finding too."""
    await client.request("GET", "/version")
    findings: list[Finding] = []
    for check in (_lost_features, _webhooks, _controllers, _api_services, _definitions):
        try:
            findings += [finding async for finding in check(client)]
        except KubeError as error:
            findings.append(
                Finding(str(error), "# Cure the rest, and ask again as an administrator")
            )
    return findings


async def _lost_features(client: KubeClient) -> AsyncIterator[Finding]:
    """It lists each of Kueue's kinds that the scheduler does."""
    for kind in (names.FLAVORS, names.TOPOLOGIES, names.COHORTS, names.WORKLOAD_PRIORITY_CLASSES):
        await _list(client, kind, Json)
    await _list(client, names.PROVISIONING_CONFIGS, Json)
    checks = await _list(client, names.ADMISSION_CHECKS, AdmissionCheck)
    view = View(checks={check.metadata.name: check for check in checks})
    for cluster_queue in await _list(client, names.CLUSTER_QUEUES, ClusterQueue):
        if uses_multikueue(cluster_queue, view):
            yield Finding(
                f"ClusterQueue {cluster_queue.metadata.name} uses MultiKueue, so it admits "
                "nothing under Moorage",
                "# Remove that admission check, or stay with Kueue",
            )
    await _list(client, names.LOCAL_QUEUES, LocalQueue)
    workloads = await _list(client, names.WORKLOADS, Workload)
    for kind_name, count in sorted(Counter(filter(None, map(_kueues_kind, workloads))).items()):
        yield Finding(
            f"Moorage cannot start or stop a {kind_name}, and {count} are queued or running",
            "# Let them end before Kueue is stopped",
        )


def _kueues_kind(workload: Workload) -> str:
    """Of an unfinished job that only Kueue's own integration drives."""
    meta = workload.metadata
    by_kueue = names.JOB_UID_LABEL in meta.labels
    is_known = built_in_owner(meta) or is_of_pods(meta)
    if not by_kueue or is_known or workload.status.true(Type.FINISHED):
        return ""
    return next((owner.kind for owner in meta.owner_references), "")


async def _controllers(client: KubeClient) -> AsyncIterator[Finding]:
    for one in await _list(client, _DEPLOYMENTS, Json, _KUEUES_CONTROLLER):
        if one["spec"]["replicas"]:
            namespace, name = one["metadata"]["namespace"], one["metadata"]["name"]
            yield Finding(
                f"Kueue's controller {namespace}/{name} runs, and would admit beside Moorage",
                f"kubectl -n {namespace} scale deployment {name} --replicas=0",
            )


async def _webhooks(client: KubeClient) -> AsyncIterator[Finding]:
    for kind in _WEBHOOKS:
        for one in await _list(client, kind, Json):
            paths = (
                hook["clientConfig"].get("service", {}).get("path", "")
                for hook in one.get("webhooks") or ()
            )
            if any(f"-{names.GROUP.replace('.', '-')}-" in path for path in paths):
                name = one["metadata"]["name"]
                yield Finding(
                    f"Kueue's webhooks in {name} refuse jobs and pods once it is stopped",
                    f"kubectl delete {kind.plural} {name}",
                )


async def _api_services(client: KubeClient) -> AsyncIterator[Finding]:
    for one in await _list(client, _API_SERVICES, Json):
        if one["spec"].get("group") == f"visibility.{names.GROUP}":
            name = one["metadata"]["name"]
            yield Finding(
                f"Only Kueue serves {name}, and without a server no namespace can be deleted",
                f"kubectl delete apiservice {name}",
            )


async def _definitions(client: KubeClient) -> AsyncIterator[Finding]:
    own = {one["metadata"]["name"] for one in crds.definitions()}
    to_replace = []
    for one in await _list(client, _CRDS, Json):
        name, spec = one["metadata"]["name"], one["spec"]
        if spec["group"] != names.GROUP:
            continue
        by_webhook = spec["conversion"]["strategy"] == "Webhook"
        if name in own and (by_webhook or not _keeps_both_spellings(spec["versions"])):
            to_replace.append(spec["names"]["plural"])
        elif by_webhook:
            yield Finding(
                f"{name} may need Kueue's conversion webhook to be listed",
                f"kubectl patch crd {name} --type=merge -p '{_NO_CONVERSION}'",
            )
    if to_replace:
        yield Finding(
            f"The CRDs of {', '.join(to_replace)} are Kueue's. Without its conversion webhook, "
            "what is stored as v1beta1 cannot be listed, or loses fields such as its cohort",
            INSTALL_CRDS,
        )


def _keeps_both_spellings(versions: list[Json]) -> bool:
    schemas = {one["name"]: one["schema"] for one in versions if one["served"]}
    wanted = schemas.get(names.API_VERSION.partition("/")[2])
    return wanted is not None and all(schema == wanted for schema in schemas.values())


async def _list(client: KubeClient, kind: Kind, shape: type[T], selector: str = "") -> list[T]:
    """Empty if the kind is not served."""
    found: list[T] = []
    try:
        with anyio.fail_after(LIST_SECONDS) as limit:
            async for page in pages(client, kind.path(), {"labelSelector": selector}):
                found += [msgspec.json.decode(item, type=shape) for item in page.items or ()]
                limit.deadline = anyio.current_time() + LIST_SECONDS
    except NotFoundError:
        pass
    except (ApiError, TimeoutError, msgspec.ValidationError) as error:
        cause = str(error) or f"no answer in {LIST_SECONDS:g} s"
        raise KubeError(f"Cannot list {kind.plural}: {cause}") from None
    return found
