"""The collections, labels and annotations that job admission reads and writes."""

import hashlib

from moorage_shim.kube.meta import Kind

GROUP = "kueue.x-k8s.io"
# With no conversion webhook this version also shows what was written through v1beta1.
API_VERSION = f"{GROUP}/v1beta2"

WORKLOADS = Kind(API_VERSION, "workloads")
LOCAL_QUEUES = Kind(API_VERSION, "localqueues")
CLUSTER_QUEUES = Kind(API_VERSION, "clusterqueues")
COHORTS = Kind(API_VERSION, "cohorts")
FLAVORS = Kind(API_VERSION, "resourceflavors")
TOPOLOGIES = Kind(API_VERSION, "topologies")
WORKLOAD_PRIORITY_CLASSES = Kind(API_VERSION, "workloadpriorityclasses")
ADMISSION_CHECKS = Kind(API_VERSION, "admissionchecks")
PROVISIONING_CONFIGS = Kind(API_VERSION, "provisioningrequestconfigs")
PROVISIONING_REQUESTS = Kind("autoscaling.x-k8s.io/v1", "provisioningrequests")
POD_TEMPLATES = Kind("v1", "podtemplates")
PRIORITY_CLASSES = Kind("scheduling.k8s.io/v1", "priorityclasses")
RUNTIME_CLASSES = Kind("node.k8s.io/v1", "runtimeclasses")
LIMIT_RANGES = Kind("v1", "limitranges")

QUEUE_LABEL = f"{GROUP}/queue-name"
PRIORITY_CLASS_LABEL = f"{GROUP}/priority-class"
MAX_EXECUTION_LABEL = f"{GROUP}/max-exec-time-seconds"
JOB_UID_LABEL = f"{GROUP}/job-uid"
POD_SET_LABEL = f"{GROUP}/podset"
LOCAL_QUEUE_LABEL = f"{GROUP}/local-queue-name"
CLUSTER_QUEUE_LABEL = f"{GROUP}/cluster-queue-name"
WORKLOAD_ANNOTATION = f"{GROUP}/workload"
GROUP_WORKLOAD = f"{GROUP}/is-group-workload"
PROVISIONING_PARAMETER_PREFIX = f"provreq.{GROUP}/"
IN_USE_FINALIZER = f"{GROUP}/resource-in-use"
#: A label of queued pods and of ProvisioningRequests, and Kueue's finalizer on those pods.
MANAGED = f"{GROUP}/managed"
ADMISSION_GATE = f"{GROUP}/admission"
TOPOLOGY_GATE = f"{GROUP}/topology"
KUEUES_GATES = (ADMISSION_GATE, TOPOLOGY_GATE)
DEFAULT_QUEUE = "default"

# `spec.suspend` cannot carry a user's wish: every queued job is created with it set.
SUSPENDED_ANNOTATION = "moorage.io/suspended"
MAX_RUNTIME_ANNOTATION = "moorage.io/max-runtime"
RUNTIME_CAP_ANNOTATION = "moorage.io/runtime-cap"
ADMIT_KEY = "moorage.io/admit"
POLICY_KEY = "moorage.io/policy"
# On a Workload: the value of its WorkloadPriorityClass when that was last passed on.
CLASS_VALUE_ANNOTATION = "moorage.io/priority-class-value"

_MAX_PREFIX = 247


def workload_name_for(kind: str, api: Kind, name: str, uid: str) -> str:
    """The name that Kueue would give it, so that neither makes a second one."""
    identity = "\n".join((kind, api.api_version.rpartition("/")[0], name, uid)).encode()
    digest = hashlib.sha1(identity, usedforsecurity=False).hexdigest()
    return f"{kind.lower()}-{name}"[:_MAX_PREFIX] + f"-{digest[:5]}"
