"""The JobSet. Its status counts Jobs, not pods."""

from typing import ClassVar

from msgspec import field

from moorage_shim.kube.meta import Fields, Kind, Meta
from moorage_shim.translate.topology import COMPLETION_INDEX, notes_in
from moorage_shim.workloads.api.conditions import Conditions
from moorage_shim.workloads.api.workload import Json
from moorage_shim.workloads.kinds.base import Children, Claim, Outcome, Part, QueuedJob, outcome_of
from moorage_shim.workloads.kinds.job import Job, JobSpec

NAME_LABEL = "jobset.sigs.k8s.io/jobset-name"
UID_LABEL = "jobset.sigs.k8s.io/jobset-uid"
STAGE_LABEL = "jobset.sigs.k8s.io/replicatedjob-name"
EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
_BY_NODE_SELECTOR = "alpha.jobset.sigs.k8s.io/node-selector"


class JobTemplate(Fields):
    spec: JobSpec = field(default_factory=JobSpec)
    metadata: Meta = field(default_factory=Meta)


class ReplicatedJob(Fields):
    name: str
    replicas: int = 1
    template: JobTemplate = field(default_factory=JobTemplate)
    depends_on: tuple[Json, ...] = ()


class JobSetSpec(Fields):
    replicated_jobs: tuple[ReplicatedJob, ...] = ()
    suspend: bool = False


class Counts(Fields):
    name: str = ""
    active: int = 0
    ready: int = 0
    succeeded: int = 0
    failed: int = 0
    suspended: int = 0

    @property
    def started(self) -> bool:
        return any((self.active, self.ready, self.succeeded, self.failed, self.suspended))


class JobSetStatus(Conditions):
    replicated_jobs_status: tuple[Counts, ...] = ()


class JobSet(QueuedJob):
    KIND: ClassVar[str] = "JobSet"
    API: ClassVar[Kind] = Kind("jobset.x-k8s.io/v1alpha2", "jobsets")

    spec: JobSetSpec = field(default_factory=JobSetSpec)
    status: JobSetStatus = field(default_factory=JobSetStatus)

    @classmethod
    def claim_of(cls, pod: Meta) -> Claim | None:
        owner = pod.labels.get(UID_LABEL) or pod.labels.get(NAME_LABEL)
        stage = pod.labels.get(STAGE_LABEL, "").lower()
        return Claim(owner, stage) if owner and Job.claim_of(pod) else None

    def parts(self) -> list[Part]:
        return [
            Part(
                stage.name.lower(),
                stage.replicas * stage.template.spec.pods,
                stage.template.spec.template,
                f"/spec/replicatedJobs/{index}/template/spec/template",
                labels={NAME_LABEL: self.metadata.name, STAGE_LABEL: stage.name},
                annotations=notes_in(stage.template.metadata.annotations) | self._exclusive(stage),
                index_label=COMPLETION_INDEX,
                jobs=stage.replicas,
            )
            for index, stage in enumerate(self.spec.replicated_jobs)
        ]

    def is_suspended(self) -> bool:
        return self.spec.suspend

    def is_active(self) -> bool:
        return any(counts.active for counts in self.status.replicated_jobs_status)

    def is_ready(self) -> bool:
        """A stage that waits for another cannot be ready yet, so it counts only once started."""
        return all(
            counts.ready + counts.succeeded >= stage.replicas
            for stage, counts in self._stages()
            if counts.started or not stage.depends_on
        )

    def outcome(self) -> Outcome | None:
        return outcome_of(self.status, "Completed")

    def remaining(self) -> dict[str, int]:
        return {
            stage.name.lower(): max(stage.replicas - counts.succeeded, 0) * stage.template.spec.pods
            for stage, counts in self._stages()
        }

    def children(self) -> Children:
        return Children(Job, f"{NAME_LABEL}={self.metadata.name}")

    def part_of(self, child: Meta) -> str:
        is_own = child.controller and child.controller.uid == self.metadata.uid
        return child.labels.get(STAGE_LABEL, "").lower() if is_own else ""

    def _exclusive(self, stage: ReplicatedJob) -> Json:
        """With the node selector strategy, an administrator has chosen each Job's nodes."""
        places = (stage.template.metadata.annotations, self.metadata.annotations)
        given = [each for each in places if EXCLUSIVE in each]
        if not given or any(_BY_NODE_SELECTOR in each for each in given):
            return {}
        return {EXCLUSIVE: given[0][EXCLUSIVE]}

    def _stages(self) -> list[tuple[ReplicatedJob, Counts]]:
        by_name = {counts.name: counts for counts in self.status.replicated_jobs_status}
        return [(stage, by_name.get(stage.name, Counts())) for stage in self.spec.replicated_jobs]
