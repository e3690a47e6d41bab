"""What `kubectl explain` says of the custom resources and their fields."""

from moorage_shim.workloads.api.workload import Json

_OLD = "v1beta1's spelling of {}."
_IGNORED = "Kept as written. Moorage does not act on it."

#: By the end of a field's path, which starts with its kind. The longest match wins.
_TEXTS = {
    "Workload": "A whole job's request for quota, and the record of what became of it.",
    "LocalQueue": "A namespace's way into a ClusterQueue. Jobs name it in their queue-name label.",
    "ClusterQueue": "A pool of quota, and the rules by which Workloads get it.",
    "Cohort": "ClusterQueues and other cohorts that lend one another unused quota.",
    "ResourceFlavor": "A kind of node that has its own quota.",
    "WorkloadPriorityClass": "A priority for whole jobs, chosen by their priority-class label.",
    "PodGroup": "Pods that start together or not at all.",
    "spec": "What is asked for.",
    "status": "What the scheduler has observed and decided.",
    "conditions": "Its state, each part with a reason and a message.",
    # Workloads
    "podSets": "Groups of equal pods. All of them are admitted together.",
    "podSets.name": "Unique among the pod sets.",
    "podSets.count": "How many pods.",
    "minCount": "The fewest pods that it may be admitted with, if all do not fit.",
    "template": "The pod template, from which one pod's cost and constraints are read.",
    "topologyRequest": "The topology domain that the pods must or should share.",
    "queueName": "The LocalQueue in this namespace.",
    "active": "While it is false, the Workload is evicted and does not queue.",
    "priority": "Higher goes first, and may preempt lower.",
    "priorityClassRef": "The class that the priority came from.",
    "priorityClassName": _OLD.format("priorityClassRef.name"),
    "priorityClassSource": _OLD.format("priorityClassRef's group and kind"),
    "maximumExecutionTimeSeconds": "It is deactivated once it has been admitted this long in all.",
    "admission": "The quota that it holds.",
    "admission.clusterQueue": "The ClusterQueue that it is charged to.",
    "podSetAssignments": "The flavors and quota given to each pod set.",
    "podSetAssignments.count": "How many pods were admitted.",
    "podSetAssignments.flavors": "The flavor for each resource.",
    "resourceUsage": "What the whole pod set is charged.",
    "topologyAssignment": "The topology domains that its pods were given.",
    "resourceRequests": "While it waits: what each pod set asks of the quota.",
    "schedulingStats": "How often it has been evicted, by reason.",
    "requeueState": "How often its pods were not ready in time, and when it queues again.",
    "reclaimablePods": "Pods that are no longer needed. Their quota is free.",
    "accumulatedPastExecutionTimeSeconds": "How long it ran under earlier admissions.",
    "accumulatedPastExexcutionTimeSeconds": _OLD.format("accumulatedPastExecutionTimeSeconds"),
    "status.admissionChecks": "The state of each check that must be Ready before it starts.",
    **dict.fromkeys(
        (
            *("preemptionGates", "nominatedClusterNames"),
            *("clusterName", "concurrentAdmissionPolicy", "pendingWorkloadsStatus"),
            *("status.flavors", "minResources", "scheduleTimeoutSeconds"),
        ),
        _IGNORED,
    ),
    "unhealthyNodes": "Nodes of its topology assignment that have failed.",
    # Queues and cohorts
    "resourceGroups": "The quota. A pod set gets one flavor for all resources of a group.",
    "coveredResources": "The resources of this group, such as cpu and memory.",
    "resourceGroups.flavors": "The flavors, in the order in which they are tried.",
    "flavors.name": "The name of a ResourceFlavor.",
    "flavors.resources": "The quota of each covered resource in this flavor.",
    "nominalQuota": "What it owns.",
    "borrowingLimit": "The most that it may use beyond nominalQuota. Absent: no limit.",
    "lendingLimit": "The most of nominalQuota that others may borrow. Absent: all of it.",
    "cohortName": "The cohort in which it lends and borrows.",
    "cohort": _OLD.format("cohortName"),
    "parentName": "The cohort in which this one lends and borrows.",
    "namespaceSelector": "The namespaces that may use it: {} is all of them, and absent is none.",
    "queueingStrategy": "With StrictFIFO, a Workload that does not fit blocks those behind it.",
    "preemption": "Whom a waiting Workload may evict.",
    "withinClusterQueue": "Victims in this ClusterQueue.",
    "reclaimWithinCohort": "Victims in other ClusterQueues of the cohort that are borrowing.",
    "borrowWithinCohort": "Victims for a Workload that borrows too. Fair sharing ignores it.",
    "maxPriorityThreshold": "The highest priority of such a victim.",
    "flavorFungibility": "Whether to try the next flavor sooner than borrow or preempt.",
    "stopPolicy": "Hold admits nothing more. HoldAndDrain also evicts what is admitted.",
    "spec.fairSharing": "Its claim on what is shared.",
    "weight": "Its share is divided by this. The default is 1, and 0 always goes last.",
    "admissionScope": "UsageBasedAdmissionFairSharing puts the LocalQueue that used least first.",
    "admissionChecksStrategy": "The AdmissionChecks that must be Ready before a Workload starts.",
    "spec.admissionChecks": _OLD.format("admissionChecksStrategy"),
    "spec.clusterQueue": "The ClusterQueue whose quota it uses. It cannot change.",
    "pendingWorkloads": "How many Workloads wait for quota.",
    "reservingWorkloads": "How many Workloads hold quota.",
    "admittedWorkloads": "How many of those have been admitted.",
    "flavorsReservation": "The quota that Workloads hold.",
    "flavorsUsage": "The quota that admitted Workloads hold.",
    "flavorUsage": _OLD.format("flavorsUsage"),
    "status.fairSharing": "weightedShare: what it borrows, in thousandths, over its weight.",
    "LocalQueue.status.fairSharing": "Its past usage, which halves with each half-life.",
    # Admission checks
    "AdmissionCheck": "A controller's say in whether a Workload that has quota may start.",
    "controllerName": "The controller that answers. It cannot change.",
    "AdmissionCheck.spec.parameters": "The object that holds that controller's settings.",
    "retryDelayMinutes": _IGNORED,
    "ProvisioningRequestConfig": "How an admission check asks an autoscaler for a job's nodes.",
    "provisioningClassName": "The autoscaler's way of providing the nodes.",
    "ProvisioningRequestConfig.spec.parameters": "Passed on in each ProvisioningRequest.",
    "managedResources": "Only pod sets that ask for one of these are requested. Empty: all.",
    "retryStrategy": "How often, and how soon, a request that failed is made again.",
    "spec.podSetUpdates": "Node selectors to take from the request's provisioningClassDetails.",
    "podSetMergePolicy": "Which pod sets are requested as one.",
    # The rest
    "nodeLabels": "The labels of its nodes. Admitted pods get them as a node selector.",
    "nodeTaints": "The taints of its nodes. A pod must tolerate them to get this flavor.",
    "tolerations": "Added to the pods that get this flavor.",
    "Topology": "How nodes are grouped: into blocks, racks and hosts, say.",
    "levels": "The node labels that name the domains, the widest first.",
    "topologyName": "The Topology of its nodes.",
    "WorkloadPriorityClass.value": "The priority. Higher goes first.",
    "description": "When to use this class.",
    "minMember": "How many pods must be able to start before any does.",
}


def described(schema: Json, *path: str) -> Json:
    """A copy of the schema at `path`, with a description wherever there is one."""
    endings = (".".join(path[start:]) for start in range(len(path)))
    text = next(filter(None, map(_TEXTS.get, endings)), None)
    result = ({"description": text} if text else {}) | schema
    if fields := schema.get("properties"):
        result["properties"] = {name: described(each, *path, name) for name, each in fields.items()}
    if items := schema.get("items"):
        result["items"] = described(items, *path)
    return result
