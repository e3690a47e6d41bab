"""Kubeflow Trainer's TrainJob: the JobSet of a runtime, with the TrainJob's changes to it."""

from collections.abc import Mapping
from typing import ClassVar

from msgspec import convert, field, structs

from moorage_shim.kube.meta import Fields, Kind, Meta, Object
from moorage_shim.workloads.api.conditions import Conditions
from moorage_shim.workloads.api.names import GROUP, POD_SET_LABEL
from moorage_shim.workloads.api.workload import Json
from moorage_shim.workloads.kinds import jobset
from moorage_shim.workloads.kinds.base import (
    Children,
    Claim,
    Outcome,
    Part,
    QueuedJob,
    Referenced,
    nested,
    outcome_of,
)
from moorage_shim.workloads.kinds.job import Job
from moorage_shim.workloads.kinds.jobset import Counts, JobSet, JobSetSpec, ReplicatedJob
from moorage_shim.workloads.kinds.template_shape import check_template

VERSION = "trainer.kubeflow.org/v1alpha1"
RUNTIMES = Kind(VERSION, "trainingruntimes")
CLUSTER_RUNTIMES = Kind(VERSION, "clustertrainingruntimes")
STEP_LABEL = "trainer.kubeflow.org/trainjob-ancestor-step"
#: Of the entry of `runtimePatches` that holds an admission's additions.
MANAGER = f"{GROUP}/manager"

_NODE, _TRAINER = "node", "trainer"
_STEPS = (_TRAINER, "dataset-initializer", "model-initializer")
_PATCHED_JOBS = ("trainingRuntimeSpec", "template", "spec", "replicatedJobs")
_POD_TEMPLATE = ("template", "spec", "template")
# The lists that a patch adds to by name. It replaces any other.
_BY_NAME = ("containers", "initContainers", "volumes", "schedulingGates")


class MPIPolicy(Fields):
    run_launcher_as_node: bool = False


class MLPolicy(Fields):
    num_nodes: int = 1
    mpi: MPIPolicy | None = None


class JobSetTemplate(Fields):
    spec: JobSetSpec = field(default_factory=JobSetSpec)

    def __post_init__(self) -> None:
        for stage in self.spec.replicated_jobs:
            check_template(stage.template.spec.template)


class RuntimeSpec(Fields):
    ml_policy: MLPolicy | None = None
    template: JobSetTemplate = field(default_factory=JobSetTemplate)


class Runtime(Object):
    spec: RuntimeSpec = field(default_factory=RuntimeSpec)


class RuntimePatch(Fields):
    training_runtime_spec: RuntimeSpec = field(default_factory=RuntimeSpec)


class RuntimeRef(Fields):
    name: str = ""
    kind: str = "ClusterTrainingRuntime"


class Trainer(Fields):
    num_nodes: int | None = None
    resources_per_node: Json = field(default_factory=dict)


class TrainJobSpec(Fields):
    runtime_ref: RuntimeRef = field(default_factory=RuntimeRef)
    trainer: Trainer = field(default_factory=Trainer)
    runtime_patches: tuple[Json, ...] = ()
    active_deadline_seconds: int = 0
    suspend: bool = False

    def __post_init__(self) -> None:
        self.patched_jobs()

    def patched_jobs(self) -> list[ReplicatedJob]:
        """In the order in which they apply."""
        patches = convert(self.runtime_patches, list[RuntimePatch])
        specs = (patch.training_runtime_spec.template.spec for patch in patches)
        return [job for spec in specs for job in spec.replicated_jobs]


class TrainJobStatus(Conditions):
    jobs_status: tuple[Counts, ...] = ()


class TrainJob(QueuedJob):
    KIND: ClassVar[str] = "TrainJob"
    API: ClassVar[Kind] = Kind(VERSION, "trainjobs")
    REFERS_TO: ClassVar[Mapping[Kind, type[Object]]] = {
        RUNTIMES: Runtime,
        CLUSTER_RUNTIMES: Runtime,
    }
    EDITED_WHILE_ACTIVE: ClassVar[bool] = False

    spec: TrainJobSpec = field(default_factory=TrainJobSpec)
    status: TrainJobStatus = field(default_factory=TrainJobStatus)
    #: Not in the object: `resolve` sets it.
    runtime: RuntimeSpec | None = None

    @classmethod
    def claim_of(cls, pod: Meta) -> Claim | None:
        """Its JobSet has its name."""
        claim, name = JobSet.claim_of(pod), pod.labels.get(jobset.NAME_LABEL)
        return Claim(name, claim.pod_set) if claim and name else None

    def resolve(self, referenced: Referenced, earlier: QueuedJob | None) -> None:
        """An edit of the runtime does not reach a JobSet that runs."""
        if isinstance(earlier, TrainJob) and earlier.runtime and not self.is_suspended():
            self.runtime = earlier.runtime
            return
        ref = self.spec.runtime_ref
        if ref.kind == "TrainingRuntime":
            found = referenced.get(RUNTIMES, {}).get(f"{self.metadata.namespace}/{ref.name}")
        else:
            found = referenced.get(CLUSTER_RUNTIMES, {}).get(ref.name)
        self.runtime = found.spec if isinstance(found, Runtime) else None

    def parts(self) -> list[Part]:
        return self._job_set().parts()

    def edits(self, templates: dict[str, Json]) -> Json:
        """The entry goes last, so that no other can undo the flavor's selector."""
        jobs = [
            {"name": name} | nested(_POD_TEMPLATE, _placement(template))
            for name, template in templates.items()
            if POD_SET_LABEL in template["metadata"].get("labels", {})
        ]
        own = nested(_PATCHED_JOBS, jobs) if jobs else nested(_PATCHED_JOBS[:-1], {})
        others = [one for one in self.spec.runtime_patches if one.get("manager") != MANAGER]
        return {"/spec/runtimePatches": [*others, {"manager": MANAGER} | own]}

    def fault(self) -> str:
        ref = self.spec.runtime_ref
        return "" if self.runtime else f"{ref.kind} {ref.name} was not found"

    def is_suspended(self) -> bool:
        return self.spec.suspend

    def is_active(self) -> bool:
        return any(counts.active for counts in self.status.jobs_status)

    def is_ready(self) -> bool:
        return self.runtime is not None and self._job_set().is_ready()

    def outcome(self) -> Outcome | None:
        return outcome_of(self.status, "Complete")

    def remaining(self) -> dict[str, int]:
        return self._job_set().remaining()

    def deadline(self) -> int:
        return self.spec.active_deadline_seconds

    def children(self) -> Children:
        return Children(Job, f"{jobset.NAME_LABEL}={self.metadata.name}")

    def part_of(self, child: Meta) -> str:
        owner = child.controller
        is_own = owner and (owner.kind, owner.name) == (JobSet.KIND, self.metadata.name)
        return child.labels.get(jobset.STAGE_LABEL, "").lower() if is_own else ""

    def _job_set(self) -> JobSet:
        """The one that Trainer makes, in all that bears on room and quota."""
        runtime = self.runtime or RuntimeSpec()
        stages = [
            self._stage(one, runtime.ml_policy) for one in runtime.template.spec.replicated_jobs
        ]
        status = jobset.JobSetStatus(replicated_jobs_status=self.status.jobs_status)
        return JobSet(self.metadata, JobSetSpec(tuple(stages)), status)

    def _stage(self, stage: ReplicatedJob, policy: MLPolicy | None) -> ReplicatedJob:
        step, template = (
            stage.template.metadata.labels.get(STEP_LABEL),
            stage.template.spec.template,
        )
        for patch in self.spec.patched_jobs():
            if patch.name == stage.name:
                template = _merged(template, patch.template.spec.template)
        mpi = policy and policy.mpi
        if policy and (
            step == _TRAINER or (mpi and mpi.run_launcher_as_node and stage.name == _NODE)
        ):
            template = _with_resources(template, self.spec.trainer.resources_per_node)
        pods = self._pods(stage, policy)
        spec = structs.replace(
            stage.template.spec, template=template, parallelism=pods, completions=pods
        )
        return structs.replace(
            stage,
            replicas=1 if step in _STEPS else stage.replicas,
            template=jobset.JobTemplate(spec, stage.template.metadata),
        )

    def _pods(self, stage: ReplicatedJob, policy: MLPolicy | None) -> int:
        is_trainer = stage.template.metadata.labels.get(STEP_LABEL) == _TRAINER
        nodes, mpi = self.spec.trainer.num_nodes, policy.mpi if policy else None
        if nodes is not None and mpi and stage.name == _NODE:
            return max(nodes - 1, 1) if mpi.run_launcher_as_node else nodes
        if nodes is not None and not mpi and is_trainer:
            return nodes
        return policy.num_nodes if policy and is_trainer else stage.template.spec.parallelism


def _placement(template: Json) -> Json:
    """The fields that an admission changes."""
    spec = template["spec"]
    changed = {key: spec[key] for key in ("nodeSelector", "tolerations") if key in spec}
    return {"metadata": template["metadata"], "spec": changed}


def _with_resources(template: Json, resources: Json) -> Json:
    names = [one.get("name") for one in (template.get("spec") or {}).get("containers") or ()]
    patch = {"spec": {"containers": [{"name": _NODE, "resources": resources}]}}
    return _merged(template, patch) if resources and _NODE in names else template


def _merged(base: Json, patch: Json) -> Json:
    """Kubernetes' strategic merge, for the fields that admission reads."""
    result = dict(base)
    for key, new in patch.items():
        old = base.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            result[key] = _merged(old, new)
        elif old and new and key in _BY_NAME:
            named = {one.get("name"): one for one in old}
            named |= {one.get("name"): _merged(named.get(one.get("name"), {}), one) for one in new}
            result[key] = list(named.values())
        else:
            result[key] = new
    return result
