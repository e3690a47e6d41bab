"""The SparkApplication of Kubeflow's Spark operator. For Apache's, see `spark`."""

import re
from typing import ClassVar

from msgspec import field

from moorage_shim.kube.meta import Fields, Kind, Meta
from moorage_shim.workloads.api.workload import Json
from moorage_shim.workloads.kinds.base import Claim, Outcome, Part, QueuedJob
from moorage_shim.workloads.kinds.spark import ROLE_LABEL
from moorage_shim.workloads.kinds.template_shape import check_template

NAME_LABEL = "sparkoperator.k8s.io/app-name"
DRIVER, EXECUTOR = "driver", "executor"

_MIN_OVERHEAD_MIB = 384
_SIZE = re.compile(r"([0-9]{1,18})(b|[kmgtp]b?)?")
_FACTOR = re.compile(r"[0-9]{0,6}\.?[0-9]+")


class GPU(Fields):
    name: str = ""
    quantity: int = 0


class Role(Fields):
    instances: int | None = None
    cores: int = 0
    core_request: str = ""
    core_limit: str = ""
    memory: str = ""
    memory_overhead: str = ""
    gpu: GPU = field(default_factory=GPU)
    template: Json = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    node_selector: dict[str, str] = field(default_factory=dict)
    tolerations: tuple[Json, ...] = ()
    affinity: Json | None = None
    priority_class_name: str = ""
    init_containers: tuple[Json, ...] = ()
    sidecars: tuple[Json, ...] = ()
    volume_mounts: tuple[Json, ...] = ()

    def __post_init__(self) -> None:
        check_template(self.template)


class DynamicAllocation(Fields):
    enabled: bool = False
    initial_executors: int = 0
    min_executors: int = 0


class SparkSpec(Fields):
    type: str = ""
    mode: str = ""
    driver: Role = field(default_factory=Role)
    executor: Role = field(default_factory=Role)
    spark_conf: dict[str, str] = field(default_factory=dict)
    memory_overhead_factor: str = ""
    dynamic_allocation: DynamicAllocation = field(default_factory=DynamicAllocation)
    node_selector: dict[str, str] = field(default_factory=dict)
    volumes: tuple[Json, ...] = ()
    suspend: bool = False


class State(Fields):
    state: str = ""
    error_message: str = ""


class SparkStatus(Fields):
    application_state: State = field(default_factory=State)
    executor_state: dict[str, str] = field(default_factory=dict)


class SparkApplication(QueuedJob):
    KIND: ClassVar[str] = "SparkApplication"
    API: ClassVar[Kind] = Kind("sparkoperator.k8s.io/v1beta2", "sparkapplications")
    EDITED_WHILE_ACTIVE: ClassVar[bool] = False

    spec: SparkSpec = field(default_factory=SparkSpec)
    status: SparkStatus = field(default_factory=SparkStatus)

    @classmethod
    def claim_of(cls, pod: Meta) -> Claim | None:
        name, role = pod.labels.get(NAME_LABEL), pod.labels.get(ROLE_LABEL)
        return Claim(name, role) if name and role else None

    def parts(self) -> list[Part]:
        try:
            return self._parts()
        except ValueError:
            return []

    def edits(self, templates: dict[str, Json]) -> Json:
        """The operator refuses a selector for all pods beside one for a role. A null removes it."""
        values: Json = {"/spec/nodeSelector": None} if self.spec.node_selector else {}
        for role, template in templates.items():
            meta, spec = template["metadata"], template["spec"]
            values |= {
                f"/spec/{role}/{key}": meta.get(key, {}) for key in ("labels", "annotations")
            }
            values[f"/spec/{role}/nodeSelector"] = spec.get("nodeSelector", {})
            values[f"/spec/{role}/tolerations"] = spec.get("tolerations", [])
        return values

    def fault(self) -> str:
        if self.spec.mode not in ("", "cluster"):
            return "a queued SparkApplication needs mode: cluster"
        try:
            self._parts()
        except ValueError as error:
            return str(error)
        return ""

    def is_suspended(self) -> bool:
        return self.spec.suspend

    def is_active(self) -> bool:
        return self.status.application_state.state in ("SUBMITTED", "RUNNING", "SUSPENDING")

    def is_ready(self) -> bool:
        """With dynamic allocation, executors that have nothing to do are given up."""
        up = sum(one in ("RUNNING", "COMPLETED") for one in self.status.executor_state.values())
        dynamic = self.spec.dynamic_allocation
        needed = dynamic.min_executors if dynamic.enabled else self._executors()
        return self.status.application_state.state == "RUNNING" and up >= needed

    def outcome(self) -> Outcome | None:
        """SUBMISSION_FAILED is no end: the operator tries again, or goes on to FAILED."""
        now = self.status.application_state
        ended = now.state in ("COMPLETED", "FAILED")
        return Outcome(now.state == "COMPLETED", now.error_message) if ended else None

    def _parts(self) -> list[Part]:
        """Raises ValueError for a size that Spark could not read either."""
        roles = (DRIVER, 1, self.spec.driver), (EXECUTOR, self._executors(), self.spec.executor)
        return [
            Part(
                name,
                pods,
                self._template(name, role),
                f"/spec/{name}",
                labels={NAME_LABEL: self.metadata.name, ROLE_LABEL: name},
            )
            for name, pods, role in roles
        ]

    def _executors(self) -> int:
        dynamic, count = self.spec.dynamic_allocation, self.spec.executor.instances
        if count is None:
            text = self._conf("executor.instances")
            count = int(text[:9]) if text.isdecimal() else 0 if dynamic.enabled else 1
        if dynamic.enabled:
            return max(count, dynamic.initial_executors, dynamic.min_executors)
        return count

    def _template(self, name: str, role: Role) -> Json:
        """The pod as Spark and the operator's webhook make it."""
        meta, spec = role.template.get("metadata") or {}, role.template.get("spec") or {}
        containers, own_name = spec.get("containers") or [{}], f"spark-kubernetes-{name}"
        own = next((one for one in containers if one.get("name") == own_name), containers[0])
        sized = {"name": own_name} | own | {"resources": self._resources(name, role, own)}
        mounted = {mount.get("name") for mount in role.volume_mounts}
        added = {
            "containers": [sized, *(one for one in containers if one is not own), *role.sidecars],
            "initContainers": [*spec.get("initContainers", ()), *role.init_containers],
            "volumes": [
                *spec.get("volumes", ()),
                *(one for one in self.spec.volumes if one.get("name") in mounted),
            ],
            "nodeSelector": spec.get("nodeSelector", {})
            | self.spec.node_selector
            | role.node_selector,
            "tolerations": [
                *(one for one in spec.get("tolerations", ()) if one not in role.tolerations),
                *role.tolerations,
            ],
            "affinity": role.affinity,
            "priorityClassName": role.priority_class_name,
        }
        return {
            "metadata": {
                "labels": meta.get("labels", {}) | role.labels,
                "annotations": meta.get("annotations", {}) | role.annotations,
            },
            "spec": spec | {key: value for key, value in added.items() if value},
        }

    def _resources(self, name: str, role: Role, container: Json) -> Json:
        cores = str(role.cores or self._conf(f"{name}.cores") or 1)
        cpu = role.core_request or self._conf(f"kubernetes.{name}.request.cores") or cores
        limits = {"memory": f"{self._memory(name, role)}Mi"}
        if role.gpu.name and role.gpu.quantity > 0:
            limits[role.gpu.name] = str(role.gpu.quantity)
        given = container.get("resources") or {}
        requests = given.get("requests", {}) | limits | {"cpu": cpu}
        if role.core_limit:
            limits["cpu"] = role.core_limit
        return {"requests": requests, "limits": given.get("limits", {}) | limits}

    def _memory(self, name: str, role: Role) -> int:
        """In MiB: the heap, and all that Spark adds to it."""
        heap = _mib(role.memory or self._conf(f"{name}.memory") or "1g")
        if overhead := role.memory_overhead or self._conf(f"{name}.memoryOverhead"):
            total = heap + _mib(overhead)
        else:
            total = heap + max(int(heap * self._overhead_factor(name)), _MIN_OVERHEAD_MIB)
        if name == EXECUTOR and self.spec.type == "Python":
            total += _mib(self._conf("executor.pyspark.memory") or "0")
        if name == EXECUTOR and self._conf("memory.offHeap.enabled").lower() == "true":
            total += _mib(self._conf("memory.offHeap.size") or "0", unit="b")
        return total

    def _overhead_factor(self, name: str) -> float:
        text = (
            self._conf(f"{name}.memoryOverheadFactor")
            or self.spec.memory_overhead_factor
            or self._conf("kubernetes.memoryOverheadFactor")
            or ("0.4" if self.spec.type in ("Python", "R") else "0.1")
        )
        if not _FACTOR.fullmatch(text[:20]):
            raise ValueError(f"the memory overhead factor {text[:20]!r} is not a number")
        return float(text[:20])

    def _conf(self, key: str) -> str:
        return self.spec.spark_conf.get(f"spark.{key}", "")


def _mib(size: str, unit: str = "m") -> int:
    if not (found := _SIZE.fullmatch(size.strip().lower())):
        raise ValueError(f"{size[:40]!r} is not a size that Spark reads, such as 512m or 2g")
    return int(found[1]) << 10 * "bkmgtp".index((found[2] or unit)[0]) >> 20
