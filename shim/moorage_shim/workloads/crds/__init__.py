"""The custom resource definitions that `moorage crds` prints.

Kueue converts between v1beta1 and v1beta2 with a webhook. These need none: both versions share one
schema that holds both spellings of each renamed field, and the shim reads either.
"""

from functools import partial

import yaml

from moorage_shim.workloads.api.names import API_VERSION
from moorage_shim.workloads.api.workload import Json
from moorage_shim.workloads.crds import checks, queues
from moorage_shim.workloads.crds.schema import (
    COUNT,
    INT32,
    QUANTITY,
    STRING,
    TIME,
    column,
    definition,
    map_of,
    record,
)
from moorage_shim.workloads.crds.workload import WORKLOAD

_POD_GROUP = record(
    spec=record(minMember=COUNT, minResources=map_of(QUANTITY), scheduleTimeoutSeconds=COUNT),
    status=record(
        phase=STRING,
        occupiedBy=STRING,
        running=COUNT,
        succeeded=COUNT,
        failed=COUNT,
        scheduleStartTime=TIME,
    ),
)

_WIDE = {"priority": 1}  # only with `kubectl get -o wide`
_SHARING = (
    column("Weight", ".spec.fairSharing.weight") | _WIDE,
    column("Share", ".status.fairSharing.weightedShare", "integer") | _WIDE,
)


def _condition(name: str, kind: str, part: str = "status") -> Json:
    return column(name, f".status.conditions[?(@.type=='{kind}')].{part}")


def definitions() -> list[Json]:
    kueue = partial(definition, API_VERSION, older_version="v1beta1")
    queue_columns = (
        _condition("Active", "Active"),
        column("Pending", ".status.pendingWorkloads", "integer"),
        column("Admitted", ".status.admittedWorkloads", "integer"),
    )
    return [
        kueue(
            "Workload",
            WORKLOAD,
            namespaced=True,
            short_names=("wl", "kwl", "kueueworkload", "kueueworkloads"),
            selectable=".status.admission.clusterQueue",
            columns=(
                column("Queue", ".spec.queueName"),
                column("Reserved in", ".status.admission.clusterQueue"),
                column("Priority", ".spec.priority", "integer"),
                _condition("Admitted", "Admitted"),
                _condition("Reason", "QuotaReserved", "reason"),
                _condition("Finished", "Finished"),
                _condition("Message", "QuotaReserved", "message") | _WIDE,
            ),
        ),
        kueue(
            "LocalQueue",
            queues.LOCAL_QUEUE,
            namespaced=True,
            short_names=("queue", "queues", "lq"),
            columns=(column("ClusterQueue", ".spec.clusterQueue"), *queue_columns),
        ),
        kueue(
            "ClusterQueue",
            queues.CLUSTER_QUEUE,
            short_names=("cq",),
            columns=(column("Cohort", ".spec.cohortName"), *queue_columns, *_SHARING),
        ),
        kueue(
            "Cohort",
            queues.COHORT,
            short_names=("co",),
            columns=(column("Parent", ".spec.parentName"), *_SHARING),
        ),
        kueue(
            "ResourceFlavor",
            queues.FLAVOR,
            short_names=("flavor", "flavors", "rf"),
            columns=(column("Node labels", ".spec.nodeLabels"),),
        ),
        kueue(
            "Topology",
            queues.TOPOLOGY,
            short_names=("topo",),
            columns=(column("Levels", ".spec.levels"),),
        ),
        kueue(
            "WorkloadPriorityClass",
            record("value", value=INT32, description=STRING),
            short_names=("wpc",),
            columns=(column("Value", ".value", "integer"),),
        ),
        kueue(
            "AdmissionCheck",
            checks.ADMISSION_CHECK,
            short_names=("ac",),
            columns=(column("Controller", ".spec.controllerName"), _condition("Active", "Active")),
        ),
        kueue(
            "ProvisioningRequestConfig",
            checks.PROVISIONING_CONFIG,
            short_names=("prc",),
            columns=(column("Class", ".spec.provisioningClassName"),),
        ),
        definition(
            "scheduling.x-k8s.io/v1alpha1",
            "PodGroup",
            _POD_GROUP,
            namespaced=True,
            short_names=("pg", "pgs"),
            columns=(column("MinMember", ".spec.minMember", "integer"),),
        ),
    ]


class _NoAliases(yaml.SafeDumper):
    """The schemas share parts, and Helm and kustomize are happier without anchors."""

    def ignore_aliases(self, data: object) -> bool:
        return True


def as_yaml() -> str:
    return yaml.dump_all(definitions(), Dumper=_NoAliases, sort_keys=False, explicit_start=True)
