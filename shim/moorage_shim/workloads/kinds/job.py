"""Kubernetes' Job."""

from typing import ClassVar

from msgspec import field

from moorage_shim.kube.meta import Fields, Kind, Meta
from moorage_shim.translate.topology import COMPLETION_INDEX
from moorage_shim.workloads.api.conditions import Conditions
from moorage_shim.workloads.api.names import GROUP
from moorage_shim.workloads.api.workload import Json
from moorage_shim.workloads.kinds.access import Access
from moorage_shim.workloads.kinds.base import Claim, Outcome, Part, QueuedJob, outcome_of

POD_SET = "main"
MIN_PARALLELISM = f"{GROUP}/job-min-parallelism"
COMPLETIONS_FOLLOW = f"{GROUP}/job-completions-equal-parallelism"


class JobSpec(Fields):
    template: Json = field(default_factory=dict)
    parallelism: int = 1
    completions: int | None = None
    suspend: bool = False
    active_deadline_seconds: int = 0

    @property
    def needed(self) -> int:
        return self.parallelism if self.completions is None else self.completions

    @property
    def pods(self) -> int:
        return min(self.parallelism, self.needed)


class Uncounted(Fields):
    succeeded: tuple[str, ...] = ()


class JobStatus(Conditions):
    active: int = 0
    ready: int = 0
    succeeded: int = 0
    failed_indexes: str = ""
    start_time: str | None = None
    uncounted_terminated_pods: Uncounted = field(default_factory=Uncounted)


class Job(QueuedJob):
    KIND: ClassVar[str] = "Job"
    API: ClassVar[Kind] = Kind("batch/v1", "jobs")

    spec: JobSpec = field(default_factory=JobSpec)
    status: JobStatus = field(default_factory=JobStatus)

    @classmethod
    def access(cls) -> list[Access]:
        return [Access(cls.API, ("get", "patch"), status_verbs=("patch",), queued=True)]

    @classmethod
    def claim_of(cls, pod: Meta) -> Claim | None:
        owner = pod.controller
        return Claim(owner.uid, POD_SET) if owner and owner.kind == Job.KIND else None

    def parts(self) -> list[Part]:
        least = self.metadata.annotations.get(MIN_PARALLELISM, "")
        min_pods = min(int(least[:10]), self.spec.pods) if least.isdecimal() else 0
        part = Part(POD_SET, self.spec.pods, self.spec.template, "/spec/template", min_pods)
        return [part._replace(index_label=COMPLETION_INDEX)]

    def is_suspended(self) -> bool:
        return self.spec.suspend

    def is_active(self) -> bool:
        return self.status.active > 0 or bool(self.status.uncounted_terminated_pods.succeeded)

    def is_ready(self) -> bool:
        done = self._done() + len(self.status.uncounted_terminated_pods.succeeded)
        return self.status.ready + done >= self.spec.pods

    def outcome(self) -> Outcome | None:
        return outcome_of(self.status, "Complete")

    def remaining(self) -> dict[str, int]:
        return {POD_SET: max(self.spec.needed - self._done(), 0)}

    def deadline(self) -> int:
        return self.spec.active_deadline_seconds

    def status_reset(self) -> Json:
        return {"startTime": None} if self.status.start_time else {}

    def resized(self, pods: int) -> Json:
        follows = self.metadata.annotations.get(COMPLETIONS_FOLLOW, "").lower() == "true"
        return {"parallelism": pods} | ({"completions": pods} if follows else {})

    def _done(self) -> int:
        """An index that has failed for good, written as in `1,3-5`, gets no pod again either."""
        spans = [span.split("-") for span in self.status.failed_indexes.split(",") if span]
        return self.status.succeeded + sum(int(span[-1]) - int(span[0]) + 1 for span in spans)
