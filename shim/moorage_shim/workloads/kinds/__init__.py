"""One module for each kind of job."""

from moorage_shim.kube.meta import Meta, OwnerReference
from moorage_shim.workloads.kinds.access import Access
from moorage_shim.workloads.kinds.base import QueuedJob
from moorage_shim.workloads.kinds.job import Job
from moorage_shim.workloads.kinds.jobset import JobSet
from moorage_shim.workloads.kinds.kubeflow import TRAINING_KINDS
from moorage_shim.workloads.kinds.kubeflow_spark import SparkApplication
from moorage_shim.workloads.kinds.ray import RayCluster, RayJob
from moorage_shim.workloads.kinds.trainjob import TrainJob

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
    return [need for kind in JOB_KINDS for need in kind.access()]


def built_in_owner(meta: Meta) -> tuple[type[QueuedJob], OwnerReference] | None:
    """The object's controller, if Moorage manages that kind. Volcano, for one, also has a Job."""
    if owner := meta.controller:
        for kind in JOB_KINDS:
            if (owner.api_version, owner.kind) == (kind.API.api_version, kind.KIND):
                return kind, owner
    return None
