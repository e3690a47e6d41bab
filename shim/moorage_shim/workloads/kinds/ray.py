"""KubeRay's RayCluster, and the RayJob, which makes one."""

from typing import ClassVar

from msgspec import field

from moorage_api.quantity import parse_resources
from moorage_shim.kube.meta import Fields, Kind, Meta
from moorage_shim.workloads.api.names import POD_SET_LABEL
from moorage_shim.workloads.api.workload import Json
from moorage_shim.workloads.kinds.base import Claim, Outcome, Part, QueuedJob
from moorage_shim.workloads.kinds.job import Job
from moorage_shim.workloads.kinds.template_shape import check_template

CLUSTER_LABEL = "ray.io/cluster"
NODE_TYPE_LABEL = "ray.io/node-type"
GROUP_LABEL = "ray.io/group"
FAULT_TOLERANCE = "ray.io/ft-enabled"
HEAD, SUBMITTER = "head", "submitter"

# What KubeRay gives the containers that it adds.
_SUBMITTER: Json = {
    "name": "ray-job-submitter",
    "resources": {
        "requests": {"cpu": "500m", "memory": "200Mi"},
        "limits": {"cpu": "1", "memory": "1Gi"},
    },
}
_AUTOSCALER = {key: {"cpu": "500m", "memory": "512Mi"} for key in ("requests", "limits")}
_REDIS_CLEANUP = {"cpu": "200m", "memory": "256Mi"}


class HeadGroup(Fields):
    template: Json = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_template(self.template)

    @property
    def containers(self) -> list[Json]:
        return list((self.template.get("spec") or {}).get("containers") or ())


class WorkerGroup(Fields):
    group_name: str = ""
    template: Json = field(default_factory=dict)
    replicas: int = 1
    min_replicas: int = 0
    max_replicas: int = 2**31 - 1
    num_of_hosts: int = 1
    suspend: bool = False

    @property
    def pods(self) -> int:
        replicas = max(min(self.replicas, self.max_replicas), self.min_replicas)
        return 0 if self.suspend else replicas * max(self.num_of_hosts, 1)


class ClusterSpec(Fields):
    head_group_spec: HeadGroup = field(default_factory=HeadGroup)
    worker_group_specs: tuple[WorkerGroup, ...] = ()
    enable_in_tree_autoscaling: bool = False
    autoscaler_options: Json = field(default_factory=dict)
    gcs_fault_tolerance_options: Json | None = None
    suspend: bool = False

    def parts(self, pointer: str, owner: Meta, *sidecars: Json) -> list[Part]:
        head = self.head_group_spec
        containers = head.containers
        tolerant = owner.annotations.get(FAULT_TOLERANCE, "").lower() == "true"
        if containers and (tolerant or self.gcs_fault_tolerance_options is not None):
            containers[0] = _at_least(containers[0], _REDIS_CLEANUP)
        if self.enable_in_tree_autoscaling:
            resources = self.autoscaler_options.get("resources", _AUTOSCALER)
            containers.append({"name": "autoscaler", "resources": resources})
        template = _with_containers(head.template, [*containers, *sidecars])
        at = f"{pointer}/headGroupSpec/template"
        return [Part(HEAD, 1, template, at, labels={NODE_TYPE_LABEL: HEAD})] + [
            Part(
                group.group_name.lower(),
                group.pods,
                group.template,
                f"{pointer}/workerGroupSpecs/{index}/template",
                labels={NODE_TYPE_LABEL: "worker", GROUP_LABEL: group.group_name},
            )
            for index, group in enumerate(self.worker_group_specs)
        ]

    def as_written(self, templates: dict[str, Json]) -> dict[str, Json]:
        """Without the head's containers that KubeRay adds by itself."""
        head = _with_containers(templates[HEAD], self.head_group_spec.containers)
        return templates | {HEAD: head}


class ClusterStatus(Fields):
    state: str = ""


class RayCluster(QueuedJob):
    KIND: ClassVar[str] = "RayCluster"
    API: ClassVar[Kind] = Kind("ray.io/v1", "rayclusters")

    spec: ClusterSpec = field(default_factory=ClusterSpec)
    status: ClusterStatus = field(default_factory=ClusterStatus)

    @classmethod
    def claim_of(cls, pod: Meta) -> Claim | None:
        """The pod that cleans Redis up is none of them: it must run once the cluster has gone."""
        by_type = {HEAD: HEAD, "worker": pod.labels.get(GROUP_LABEL, "").lower()}
        pod_set = by_type.get(pod.labels.get(NODE_TYPE_LABEL, ""))
        cluster = pod.labels.get(CLUSTER_LABEL)
        return Claim(cluster, pod_set) if cluster and pod_set else None

    def parts(self) -> list[Part]:
        return self.spec.parts("/spec", self.metadata)

    def edits(self, templates: dict[str, Json]) -> Json:
        return super().edits(self.spec.as_written(templates))

    def fault(self) -> str:
        if self.spec.enable_in_tree_autoscaling:
            return "a queued RayCluster cannot have enableInTreeAutoscaling: a resize evicts it"
        return ""

    def is_suspended(self) -> bool:
        return self.spec.suspend

    def is_active(self) -> bool:
        return self.is_ready()

    def is_ready(self) -> bool:
        return self.status.state == "ready"

    def outcome(self) -> None:
        return None


class RayJobSpec(Fields):
    ray_cluster_spec: ClusterSpec | None = None
    cluster_selector: Json = field(default_factory=dict)
    submission_mode: str = "K8sJobMode"
    submitter_pod_template: Json | None = None
    shutdown_after_job_finishes: bool = False
    ttl_seconds_after_finished: int = 0
    active_deadline_seconds: int = 0
    suspend: bool = False


class RayJobStatus(Fields):
    job_deployment_status: str = ""
    job_status: str = ""
    message: str = ""
    ray_cluster_name: str = ""
    ray_cluster_status: ClusterStatus = field(default_factory=ClusterStatus)


class RayJob(QueuedJob):
    KIND: ClassVar[str] = "RayJob"
    API: ClassVar[Kind] = Kind("ray.io/v1", "rayjobs")

    spec: RayJobSpec = field(default_factory=RayJobSpec)
    status: RayJobStatus = field(default_factory=RayJobStatus)

    @classmethod
    def claim_of(cls, pod: Meta) -> Claim | None:
        """The submitter's Job has the RayJob's name. The other pods are known by their cluster."""
        owner = pod.controller
        if owner and Job.claim_of(pod) and pod.labels.get(POD_SET_LABEL) == SUBMITTER:
            return Claim(owner.name, SUBMITTER)
        return None

    def runs_through(self) -> tuple[str, str] | None:
        name = self.status.ray_cluster_name
        return (RayCluster.KIND, name) if name and self.needs_quota() else None

    def needs_quota(self) -> bool:
        return not self.spec.cluster_selector

    def parts(self) -> list[Part]:
        cluster, mode = self.spec.ray_cluster_spec, self.spec.submission_mode
        if cluster is None:
            return []
        sidecars = [_SUBMITTER] if mode == "SidecarMode" else []
        parts = cluster.parts("/spec/rayClusterSpec", self.metadata, *sidecars)
        if mode == "K8sJobMode":
            image = next(iter(cluster.head_group_spec.containers), {}).get("image", "")
            default = {"containers": [_SUBMITTER | {"image": image}], "restartPolicy": "Never"}
            template = self.spec.submitter_pod_template or {"spec": default}
            parts.append(Part(SUBMITTER, 1, template, "/spec/submitterPodTemplate"))
        return parts

    def edits(self, templates: dict[str, Json]) -> Json:
        assert self.spec.ray_cluster_spec
        return super().edits(self.spec.ray_cluster_spec.as_written(templates))

    def fault(self) -> str:
        if self.spec.ray_cluster_spec is None:
            return "it has no rayClusterSpec"
        if not self.spec.shutdown_after_job_finishes:
            return "a queued RayJob needs shutdownAfterJobFinishes, or its cluster would outlive it"
        if self.status.job_deployment_status == "ValidationFailed":
            return f"KubeRay finds it invalid: {self.status.message}"
        return ""

    def is_suspended(self) -> bool:
        return self.spec.suspend

    def is_active(self) -> bool:
        return self.status.job_deployment_status not in ("", "Suspended", "ValidationFailed")

    def is_ready(self) -> bool:
        return self.status.ray_cluster_status.state == "ready"

    def outcome(self) -> Outcome | None:
        if self.status.job_deployment_status not in ("Complete", "Failed"):
            return None
        return Outcome(self.status.job_status == "SUCCEEDED", self.status.message)

    def pays_for_leftovers(self) -> bool:
        """With no such delay, KubeRay is already deleting the cluster."""
        return self.spec.ttl_seconds_after_finished > 0

    def deadline(self) -> int:
        return self.spec.active_deadline_seconds


def _with_containers(template: Json, containers: list[Json]) -> Json:
    return template | {"spec": (template.get("spec") or {}) | {"containers": containers}}


def _at_least(container: Json, least: dict[str, str]) -> Json:
    resources = container.get("resources") or {}
    requests = resources.get("requests") or {}
    given = parse_resources((resources.get("limits") or {}) | requests)
    more = {
        name: least[name] for name, n in parse_resources(least).items() if n > given.get(name, 0)
    }
    return container | {"resources": resources | {"requests": requests | more}}
