"""One module for each kind of job."""

from moorage_shim.kube.meta import Meta, OwnerReference
from moorage_shim.workloads.api.names import GROUP_WORKLOAD, JOB_UID_LABEL
from moorage_shim.workloads.kinds.access import Access
from moorage_shim.workloads.kinds.base import QueuedJob
from moorage_shim.workloads.kinds.job import Job
from moorage_shim.workloads.kinds.jobset import JobSet
from moorage_shim.workloads.kinds.kubeflow import TRAINING_KINDS
from moorage_shim.workloads.kinds.kubeflow_spark import SparkApplication
from moorage_shim.workloads.kinds.leaderworkerset import LeaderWorkerSet
from moorage_shim.workloads.kinds.pod import Deployment, SinglePod
from moorage_shim.workloads.kinds.pod_job import PodOwner
from moorage_shim.workloads.kinds.ray import RayCluster, RayJob
from moorage_shim.workloads.kinds.statefulset import StatefulSet
from moorage_shim.workloads.kinds.trainjob import TrainJob

#: The kinds that cannot be suspended.
POD_OWNERS: tuple[type[PodOwner], ...] = (StatefulSet, LeaderWorkerSet)
POD_KINDS: tuple[type[SinglePod | Deployment | PodOwner], ...] = (
    SinglePod,
    Deployment,
    *POD_OWNERS,
)

JOB_KINDS: tuple[type[QueuedJob], ...] = (
    Job,
    JobSet,
    RayCluster,
    RayJob,
    *TRAINING_KINDS,
    TrainJob,
    SparkApplication,
)


def access() -> list[Access]:
    """What all the kinds need."""
    return [need for kind in (*JOB_KINDS, *POD_KINDS) for need in kind.access()]


def is_of_pods(workload: Meta) -> bool:
    """Whether Moorage or Kueue made the Workload for one of `POD_KINDS`."""
    if GROUP_WORKLOAD in workload.annotations:
        return True
    owner = workload.controller
    return owner is not None and owner.kind == SinglePod.KIND and JOB_UID_LABEL in workload.labels


def is_of_job(workload: Meta) -> bool:
    """Whether Moorage or Kueue made it for one of `JOB_KINDS`. An outside integration may too."""
    return JOB_UID_LABEL in workload.labels and built_in_owner(workload) is not None


def built_in_owner(meta: Meta) -> tuple[type[QueuedJob], OwnerReference] | None:
    """The object's controller, if Moorage manages that kind. Volcano, for one, also has a Job."""
    if owner := meta.controller:
        for kind in JOB_KINDS:
            if (owner.api_version, owner.kind) == (kind.API.api_version, kind.KIND):
                return kind, owner
    return None
