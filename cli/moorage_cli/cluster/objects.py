"""Builders for the manifests that a throwaway cluster is filled with."""

from collections.abc import Mapping
from typing import Any

from moorage_cli.cluster.api import Object

Strings = Mapping[str, str]
GPU = "nvidia.com/gpu"


def namespace(
    name: str, *, labels: Strings | None = None, annotations: Strings | None = None
) -> Object:
    return {
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": {"name": name, "labels": labels, "annotations": annotations},
    }


def node(
    name: str,
    *,
    cpu: str | float = 4,
    memory: str = "16Gi",
    resources: Mapping[str, str | int] | None = None,
    labels: Strings | None = None,
    **spec: Any,
) -> Object:
    """A ready node. Other keywords, such as `taints`, go into its spec."""
    amounts = {"cpu": cpu, "memory": memory, "pods": 110, **(resources or {})}
    capacity = {resource: str(amount) for resource, amount in amounts.items()}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, **(labels or {})}},
        "spec": spec,
        "status": {
            "capacity": capacity,
            "allocatable": capacity,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def pod_spec(
    *,
    cpu: str | float = 1,
    memory: str = "128Mi",
    resources: Mapping[str, str | int] | None = None,
    **spec: Any,
) -> Object:
    """One container, for the scheduler `moorage`. Other keywords go into the spec."""
    # Kubernetes wants a limit for every extended resource.
    limits = {resource: str(amount) for resource, amount in (resources or {}).items()}
    needs = {"requests": {"cpu": str(cpu), "memory": memory, **limits}, "limits": limits}
    container = {"name": "main", "image": "pause", "resources": needs}
    return {"schedulerName": "moorage", "restartPolicy": "Never", "containers": [container], **spec}


def pod(
    name: str,
    *,
    namespace: str = "default",
    labels: Strings | None = None,
    annotations: Strings | None = None,
    **spec: Any,
) -> Object:
    """Other keywords are those of `pod_spec`."""
    metadata = {"name": name, "namespace": namespace, "labels": labels, "annotations": annotations}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod_spec(**spec)}


def job(
    name: str,
    *,
    pods: int = 1,
    namespace: str = "default",
    queue: str = "",
    labels: Strings | None = None,
    **spec: Any,
) -> Object:
    """A Job of parallel pods, suspended if it names a LocalQueue. Other keywords: `pod_spec`."""
    queued = {"kueue.x-k8s.io/queue-name": queue} if queue else {}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "namespace": namespace, "labels": {**queued, **(labels or {})}},
        "spec": {
            "parallelism": pods,
            "completions": pods,
            "suspend": bool(queue),
            "template": {"spec": pod_spec(**spec)},
        },
    }


def condition(manifest: Object | None, condition_type: str) -> Object:
    """The status condition of this type, or an empty dictionary."""
    conditions = (manifest or {}).get("status", {}).get("conditions") or []
    return next((item for item in conditions if item["type"] == condition_type), {})


def _kueue(kind: str, metadata: Strings, **fields: Any) -> Object:
    return {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind, "metadata": metadata, **fields}


def topology(name: str, *levels: str) -> Object:
    spec = {"levels": [{"nodeLabel": level} for level in levels]}
    return _kueue("Topology", {"name": name}, spec=spec)


def resource_flavor(name: str = "default", **spec: Any) -> Object:
    return _kueue("ResourceFlavor", {"name": name}, spec=spec)


def cluster_queue(
    name: str, quota: Mapping[str, str | int], *, flavor: str = "default", **spec: Any
) -> Object:
    """One flavor, open to every namespace. Other keywords go into the spec."""
    resources = [{"name": resource, "nominalQuota": amount} for resource, amount in quota.items()]
    group = {"coveredResources": list(quota), "flavors": [{"name": flavor, "resources": resources}]}
    fields = {"namespaceSelector": {}, "resourceGroups": [group], **spec}
    return _kueue("ClusterQueue", {"name": name}, spec=fields)


def cohort(name: str, quota: Mapping[str, str | int], **spec: Any) -> Object:
    """With quota of the flavor `default`. Other keywords go into the spec."""
    groups = cluster_queue(name, quota)["spec"]["resourceGroups"]
    return _kueue("Cohort", {"name": name}, spec={"resourceGroups": groups, **spec})


def local_queue(name: str, cluster_queue: str, namespace: str = "default") -> Object:
    metadata = {"name": name, "namespace": namespace}
    return _kueue("LocalQueue", metadata, spec={"clusterQueue": cluster_queue})


def workload_priority_class(name: str, value: int) -> Object:
    return _kueue("WorkloadPriorityClass", {"name": name}, value=value)
