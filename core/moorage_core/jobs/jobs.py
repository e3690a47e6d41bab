"""The jobs of one partition."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from moorage_core.jobs.job import Job
from moorage_core.jobs.workload import Workload
from moorage_core.model import Application


@dataclass(slots=True, eq=False)
class Jobs:
    """It is also the source of blockers that wait for admitted pods to be ready."""

    of: dict[Application, Job] = field(default_factory=dict)
    changed: dict[Job, None] = field(default_factory=dict)
    """Those whose place in the order must be looked at again."""
    not_ready: dict[Workload, None] = field(default_factory=dict)

    def follow_readiness(self, workload: Workload) -> bool:
        """True if it was the last that was admitted and not ready."""
        if workload.admission is not None and not workload.spec.pods_ready:
            self.not_ready[workload] = None
            return False
        return self.not_ready.pop(workload, True) is None and not self.not_ready

    def workloads(self, apps: Iterable[Application]) -> list[Workload]:
        return list(filter(None, map(self.workload_of, apps)))

    def workload_of(self, app: Application) -> Workload | None:
        job = self.of.get(app)
        return job if isinstance(job, Workload) else None
