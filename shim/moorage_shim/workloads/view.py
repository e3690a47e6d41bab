"""The watched objects that decide whether, and at what cost, a Workload may queue."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from moorage_shim.devices.api import ClaimTemplate
from moorage_shim.kube.meta import Kind, Meta, Object
from moorage_shim.workloads.api.checks import AdmissionCheck, ProvisioningConfig
from moorage_shim.workloads.api.names import DEFAULT_QUEUE, QUEUE_LABEL
from moorage_shim.workloads.api.policies import Limit, LimitRange, RuntimeClass
from moorage_shim.workloads.api.queues import (
    ClusterQueue,
    Cohort,
    Flavor,
    LocalQueue,
    PriorityClass,
    Topology,
)
from moorage_shim.workloads.api.workload import Workload


class Cause(NamedTuple):
    """A condition's reason, and a message that holds no changing amount."""

    reason: str
    message: str


@dataclass(frozen=True, slots=True)
class View:
    """Each mapping is by `Meta.key`, and is kept current by a watch."""

    namespaces: Mapping[str, Object] = field(default_factory=dict)
    flavors: Mapping[str, Flavor] = field(default_factory=dict)
    topologies: Mapping[str, Topology] = field(default_factory=dict)
    cohorts: Mapping[str, Cohort] = field(default_factory=dict)
    cluster_queues: Mapping[str, ClusterQueue] = field(default_factory=dict)
    local_queues: Mapping[str, LocalQueue] = field(default_factory=dict)
    runtime_classes: Mapping[str, RuntimeClass] = field(default_factory=dict)
    priority_classes: Mapping[str, PriorityClass] = field(default_factory=dict)
    workload_priority_classes: Mapping[str, PriorityClass] = field(default_factory=dict)
    checks: Mapping[str, AdmissionCheck] = field(default_factory=dict)
    provisioning_configs: Mapping[str, ProvisioningConfig] = field(default_factory=dict)
    claim_templates: Mapping[str, ClaimTemplate] = field(default_factory=dict)
    #: What jobs refer to, such as a TrainJob's runtime.
    referenced: Mapping[Kind, Mapping[str, Object]] = field(default_factory=dict)
    #: By namespace, then name.
    limit_ranges: dict[str, dict[str, LimitRange]] = field(default_factory=dict)
    #: Why a ClusterQueue admits nothing, if it has been asked since the last of the above changed.
    problems: dict[str, Cause | None] = field(default_factory=dict)

    def namespace_labels(self, name: str) -> Mapping[str, str] | None:
        namespace = self.namespaces.get(name)
        return namespace.metadata.labels if namespace else None

    def limits(self, namespace: str) -> list[Limit]:
        ranges = sorted(self.limit_ranges.get(namespace, {}).items())
        return [limit for _, one in ranges for limit in one.spec.limits or ()]

    def queue_of(self, meta: Meta) -> str:
        """The LocalQueue named `default` takes what is made after it and names no other."""
        if named := meta.labels.get(QUEUE_LABEL):
            return named
        if not (default := self.local_queues.get(f"{meta.namespace}/{DEFAULT_QUEUE}")):
            return ""
        is_newer = (meta.creation_timestamp or "") >= (default.metadata.creation_timestamp or "")
        return DEFAULT_QUEUE if is_newer else ""

    def local_queue(self, workload: Workload) -> LocalQueue | None:
        return self.local_queues.get(local_queue_key(workload))

    def cluster_queue_name(self, workload: Workload) -> str:
        """Where it holds quota, or else where it would queue."""
        if reservation := workload.status.reservation:
            return reservation.cluster_queue
        local = self.local_queue(workload)
        return local.spec.cluster_queue if local else ""

    def covered_resources(self, workload: Workload) -> set[str]:
        queue = self.cluster_queues.get(self.cluster_queue_name(workload)) or ClusterQueue()
        return {name for group in queue.spec.resource_groups for name in group.covered_resources}


def local_queue_key(workload: Workload) -> str:
    return f"{workload.metadata.namespace}/{workload.spec.queue_name}"
