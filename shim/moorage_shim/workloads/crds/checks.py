"""The schemas of admission checks, and of their states in a Workload."""

from moorage_shim.workloads.crds.queues import TOLERATION
from moorage_shim.workloads.crds.schema import (
    CONDITIONS,
    COUNT,
    STRING,
    TIME,
    checked,
    list_of,
    map_of,
    record,
)

ADMISSION_CHECK = record(
    spec=record(
        "controllerName",
        controllerName=checked(STRING, {"controllerName cannot change": "self == oldSelf"}),
        parameters=record("apiGroup", "kind", "name", apiGroup=STRING, kind=STRING, name=STRING),
        retryDelayMinutes={"type": "integer", "format": "int64"},
    ),
    status=record(conditions=CONDITIONS),
)

_DETAIL = record(
    "key",
    "valueFromProvisioningClassDetail",
    key=STRING,
    valueFromProvisioningClassDetail=STRING,
)

PROVISIONING_CONFIG = record(
    spec=record(
        "provisioningClassName",
        provisioningClassName=STRING | {"maxLength": 253},
        parameters=map_of(STRING),
        managedResources=list_of(STRING, most=100),
        retryStrategy=record(
            backoffLimitCount=COUNT | {"default": 3},
            backoffBaseSeconds=COUNT | {"default": 60},
            backoffMaxSeconds=COUNT | {"default": 1800},
        )
        | {"default": {}},
        podSetUpdates=record(nodeSelector=list_of(_DETAIL, most=8)),
        podSetMergePolicy=STRING
        | {"enum": ["IdenticalPodTemplates", "IdenticalWorkloadSchedulingRequirements"]},
    )
)

_UPDATE = record(
    "name",
    name=STRING,
    labels=map_of(STRING),
    annotations=map_of(STRING),
    nodeSelector=map_of(STRING),
    tolerations=list_of(TOLERATION),
)

CHECK_STATES = list_of(
    record(
        "name",
        "state",
        name=STRING,
        state=STRING | {"enum": ["Pending", "Ready", "Retry", "Rejected"]},
        message=STRING,
        lastTransitionTime=TIME,
        requeueAfterSeconds=COUNT,
        retryCount=COUNT,
        podSetUpdates=list_of(_UPDATE),
    ),
    key="name",
)
