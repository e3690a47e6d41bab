"""The schema of the Workload."""

from moorage_shim.workloads.crds.checks import CHECK_STATES
from moorage_shim.workloads.crds.schema import (
    ANY_OBJECT,
    BOOLEAN,
    CONDITIONS,
    COUNT,
    INT32,
    QUANTITY,
    STRING,
    TIME,
    checked,
    list_of,
    map_of,
    record,
)

MAX_POD_SETS = 18

_NAME = STRING | {"default": "main", "maxLength": 63}
_POSITIVE = INT32 | {"minimum": 1}

_POD_SET = checked(
    record(
        "template",
        name=_NAME,
        count=COUNT | {"default": 1},
        minCount=_POSITIVE,
        template=ANY_OBJECT,
        topologyRequest=ANY_OBJECT,
    ),
    {"minCount cannot exceed count": "!has(self.minCount) || self.minCount <= self.count"},
)

_SPEC = record(
    "podSets",
    podSets=list_of(_POD_SET, key="name", least=1, most=MAX_POD_SETS),
    queueName=STRING | {"maxLength": 253},
    active=BOOLEAN | {"default": True},
    priority=INT32,
    priorityClassRef=record("group", "kind", "name", group=STRING, kind=STRING, name=STRING),
    priorityClassName=STRING,
    priorityClassSource=STRING,
    maximumExecutionTimeSeconds=_POSITIVE,
    preemptionGates=list_of(ANY_OBJECT),
)

_ASSIGNMENT = record(
    name=_NAME,
    count=COUNT,
    flavors=map_of(STRING),
    resourceUsage=map_of(QUANTITY),
    topologyAssignment=ANY_OBJECT,
    delayedTopologyRequest=STRING,
)

_STATUS = record(
    conditions=CONDITIONS,
    admission=record(
        clusterQueue=STRING,
        podSetAssignments=list_of(_ASSIGNMENT, key="name", most=MAX_POD_SETS),
    ),
    requeueState=record(count=COUNT, requeueAt=TIME),
    reclaimablePods=list_of(record("name", "count", name=STRING, count=COUNT), key="name"),
    accumulatedPastExecutionTimeSeconds=INT32,
    accumulatedPastExexcutionTimeSeconds=INT32,
    admissionChecks=CHECK_STATES,
    resourceRequests=list_of(ANY_OBJECT),
    schedulingStats=ANY_OBJECT,
    unhealthyNodes=list_of(ANY_OBJECT),
    preemptionGates=list_of(ANY_OBJECT),
    nominatedClusterNames=list_of(STRING),
    clusterName=STRING,
)

_NOT_ADMITTED = "!has(self.status) || !has(self.status.admission)"
_WAS_NOT_ADMITTED = "!has(oldSelf.status) || !has(oldSelf.status.admission)"

WORKLOAD = checked(
    record("spec", spec=_SPEC, status=_STATUS),
    {
        "the queue cannot change while the Workload holds quota": (
            f"{_NOT_ADMITTED} || {_WAS_NOT_ADMITTED}"
            " || !has(self.spec.queueName) || !has(oldSelf.spec.queueName)"
            " || self.spec.queueName == oldSelf.spec.queueName"
        )
    },
)
