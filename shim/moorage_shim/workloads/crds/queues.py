"""The schemas of queues, cohorts and flavors."""

from moorage_shim.translate.topology import LABEL_NAME
from moorage_shim.workloads.crds.schema import (
    ANY_OBJECT,
    CONDITIONS,
    COUNT,
    INT32,
    QUANTITY,
    STRING,
    TIME,
    checked,
    list_of,
    map_of,
    one_of,
    record,
)

_STOP_POLICY = one_of("None", "Hold", "HoldAndDrain")
_FAIR_SHARING = record(weight=QUANTITY)
_EFFECTS = ["NoSchedule", "PreferNoSchedule", "NoExecute"]

_QUOTA = record(
    "name",
    "nominalQuota",
    name=STRING,
    nominalQuota=QUANTITY,
    borrowingLimit=QUANTITY,
    lendingLimit=QUANTITY,
)
_FLAVOR_QUOTA = record(
    "name", "resources", name=STRING, resources=list_of(_QUOTA, key="name", least=1, most=64)
)
_RESOURCE_GROUPS = list_of(
    checked(
        record(
            "coveredResources",
            "flavors",
            coveredResources=list_of(STRING, least=1, most=64),
            flavors=list_of(_FLAVOR_QUOTA, key="name", least=1, most=64),
        ),
        {
            "each flavor needs one quota for each covered resource": (
                "self.flavors.all(one, size(one.resources) == size(self.coveredResources))"
            )
        },
    ),
    most=16,
)

_SELECTOR = record(
    matchLabels=map_of(STRING),
    matchExpressions=list_of(
        record(
            "key",
            "operator",
            key=STRING,
            operator=STRING | {"enum": ["In", "NotIn", "Exists", "DoesNotExist"]},
            values=list_of(STRING),
        )
    ),
)

_PREEMPTION = record(
    withinClusterQueue=one_of("Never", "LowerPriority", "LowerOrNewerEqualPriority"),
    reclaimWithinCohort=one_of("Never", "LowerPriority", "Any"),
    borrowWithinCohort=record(policy=one_of("Never", "LowerPriority"), maxPriorityThreshold=INT32)
    | {"default": {}},
)

_FUNGIBILITY = record(
    whenCanBorrow=one_of("MayStopSearch", "TryNextFlavor", "Borrow"),
    whenCanPreempt=one_of("TryNextFlavor", "MayStopSearch", "Preempt"),
    preference=STRING | {"enum": ["BorrowingOverPreemption", "PreemptionOverBorrowing"]},
)

_CHECK_RULE = record("name", name=STRING, onFlavors=list_of(STRING))

_RESOURCE_USAGE = record("name", name=STRING, total=QUANTITY, borrowed=QUANTITY)
_USAGE = list_of(record("name", "resources", name=STRING, resources=list_of(_RESOURCE_USAGE)))
_STATUS = {
    "conditions": CONDITIONS,
    "pendingWorkloads": COUNT,
    "reservingWorkloads": COUNT,
    "admittedWorkloads": COUNT,
    "flavorsReservation": _USAGE,
    "flavorsUsage": _USAGE,
    "fairSharing": ANY_OBJECT,
}

CLUSTER_QUEUE = record(
    spec=record(
        resourceGroups=_RESOURCE_GROUPS,
        cohortName=STRING,
        cohort=STRING,
        namespaceSelector=_SELECTOR,
        queueingStrategy=one_of("BestEffortFIFO", "StrictFIFO"),
        preemption=_PREEMPTION | {"default": {}},
        flavorFungibility=_FUNGIBILITY | {"default": {}},
        stopPolicy=_STOP_POLICY,
        fairSharing=_FAIR_SHARING,
        admissionChecks=list_of(STRING),
        admissionChecksStrategy=record(admissionChecks=list_of(_CHECK_RULE)),
        admissionScope=record(
            admissionMode=STRING
            | {"enum": ["UsageBasedAdmissionFairSharing", "NoAdmissionFairSharing"]}
        ),
        concurrentAdmissionPolicy=ANY_OBJECT,
    ),
    status=record(**_STATUS, pendingWorkloadsStatus=ANY_OBJECT),
)

LOCAL_QUEUE = record(
    spec=record(
        clusterQueue=checked(STRING, {"clusterQueue cannot change": "self == oldSelf"}),
        stopPolicy=_STOP_POLICY,
        fairSharing=_FAIR_SHARING,
    ),
    status=record(**_STATUS, flavorUsage=_USAGE, flavors=list_of(ANY_OBJECT)),
)

COHORT = record(
    spec=record(parentName=STRING, resourceGroups=_RESOURCE_GROUPS, fairSharing=_FAIR_SHARING),
    status=record(fairSharing=ANY_OBJECT),
)

_TAINT = record(
    "key", "effect", key=STRING, value=STRING, effect=STRING | {"enum": _EFFECTS}, timeAdded=TIME
)
TOLERATION = record(
    key=STRING,
    operator=STRING | {"enum": ["", "Equal", "Exists"]},
    value=STRING,
    effect=STRING | {"enum": ["", *_EFFECTS]},
    tolerationSeconds={"type": "integer", "format": "int64"},
)

FLAVOR = record(
    spec=checked(
        record(
            nodeLabels=map_of(STRING),
            nodeTaints=list_of(_TAINT, most=8),
            tolerations=list_of(TOLERATION, most=8),
            topologyName=STRING | {"maxLength": 253},
        ),
        {
            "a flavor with a topologyName needs at least one of nodeLabels": (
                "!has(self.topologyName) || has(self.nodeLabels) && size(self.nodeLabels) > 0"
            ),
            "topologyName cannot change once it is set": (
                "!has(oldSelf.topologyName)"
                " || has(self.topologyName) && self.topologyName == oldSelf.topologyName"
            ),
        },
    )
)

_HOSTNAME = "kubernetes.io/hostname"
_LEVEL = record("nodeLabel", nodeLabel=STRING | {"maxLength": 316, "pattern": f"^{LABEL_NAME}$"})
_ENDS_AT_HOSTS = "{0}[size({0}) - 1].nodeLabel == '" + _HOSTNAME + "'"

TOPOLOGY = record(
    "spec",
    spec=record(
        "levels",
        levels=checked(
            list_of(_LEVEL, least=1, most=16),
            {
                "the levels must differ": (
                    "self.all(a, self.exists_one(b, a.nodeLabel == b.nodeLabel))"
                ),
                f"{_HOSTNAME} can only be the last level": (
                    f"{_ENDS_AT_HOSTS.format('self')} || self.all(a, a.nodeLabel != '{_HOSTNAME}')"
                ),
                f"the levels can change only if the last is, and stays, {_HOSTNAME}": (
                    f"self == oldSelf || {_ENDS_AT_HOSTS.format('self')}"
                    f" && {_ENDS_AT_HOSTS.format('oldSelf')}"
                ),
            },
        ),
    ),
)
