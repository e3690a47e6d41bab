"""How an application that is no Workload ended: as its Job says, or else as its pods did."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from moorage_api.v1 import scheduler_pb2 as pb
from moorage_api.v1 import workloads_pb2 as wire
from moorage_shim.kube.meta import Kind, Object
from moorage_shim.kube.objects import CAPPED, Pod
from moorage_shim.owners import OwnedJob, Owners

Outcome: TypeAlias = wire.Outcome.ValueType

# Controllers delete the pods that are left when one has decided the matter, so that says least.
_WEAKEST_FIRST = (
    wire.OUTCOME_DELETED,
    wire.OUTCOME_COMPLETED,
    wire.OUTCOME_FAILED,
    wire.OUTCOME_TIMED_OUT,
    wire.OUTCOME_PREEMPTED,
)
_JOB_CONDITIONS = {
    "Complete": wire.OUTCOME_COMPLETED,
    "SuccessCriteriaMet": wire.OUTCOME_COMPLETED,
    "Failed": wire.OUTCOME_FAILED,
    "FailureTarget": wire.OUTCOME_FAILED,
}


class Ending(NamedTuple):
    outcome: Outcome
    #: The key and the UID of the last pod's Job, if it had one.
    job: str = ""
    uid: str = ""


def after(earlier: Ending | None, pod: Pod) -> Ending | None:
    """What is known once this pod has ended too."""
    meta, owner = pod.metadata, pod.metadata.controller
    if owner and owner.kind == "Pod":
        return earlier  # an executor's end is its driver's business
    outcome = _of_pod(pod)
    if owner and owner.kind == "Job":
        return Ending(outcome, f"{meta.namespace}/{owner.name}", owner.uid)
    return Ending(max(outcome, earlier.outcome, key=_WEAKEST_FIRST.index) if earlier else outcome)


def _of_pod(pod: Pod) -> Outcome:
    if pod.did_its_work:
        return wire.OUTCOME_COMPLETED
    if pod.status.condition(CAPPED):
        return wire.OUTCOME_TIMED_OUT
    mark = pod.status.condition("DisruptionTarget")
    if mark and (mark.status, mark.reason) == ("True", "PreemptionByScheduler"):
        return wire.OUTCOME_PREEMPTED
    failed = pod.finished and not pod.metadata.deletion_timestamp
    return wire.OUTCOME_FAILED if failed else wire.OUTCOME_DELETED


class Outcomes:
    """A Job's status may follow its last pod's end by minutes. `correct` is then told."""

    def __init__(self, owners: Owners, correct: Callable[[pb.RemoveApplication], None]) -> None:
        self._jobs, self._correct = owners.watches["Job"].objects, correct
        #: By the UID of a Job that exists and has not ended: its application, and its pods' end.
        self._undecided: dict[str, tuple[str, Outcome]] = {}
        owners.listeners.append(self._on_owner)

    def removal(self, application: str, ending: Ending | None) -> pb.RemoveApplication:
        if ending is None:  # its pods have moved to another application
            return pb.RemoveApplication(id=application, outcome=wire.OUTCOME_DELETED)
        job = self._jobs.get(ending.job)
        if isinstance(job, OwnedJob) and job.metadata.uid == ending.uid:
            return self._by_job(job, application, ending.outcome)
        return pb.RemoveApplication(id=application, outcome=ending.outcome)

    def _by_job(self, job: OwnedJob, application: str, of_pods: Outcome) -> pb.RemoveApplication:
        held = (each.type for each in job.status.conditions if each.status == "True")
        if outcome := next(filter(None, map(_JOB_CONDITIONS.get, held)), None):
            return pb.RemoveApplication(id=application, outcome=outcome)
        self._undecided[job.metadata.uid] = application, of_pods
        if job.metadata.deletion_timestamp:
            outcome = wire.OUTCOME_DELETED
        elif job.spec.suspend:
            outcome = wire.OUTCOME_SUSPENDED
        elif of_pods in (wire.OUTCOME_FAILED, wire.OUTCOME_DELETED):
            outcome = wire.OUTCOME_RETRYING
        return pb.RemoveApplication(id=application, outcome=outcome or of_pods)

    def _on_owner(self, _: Kind, old: Object | None, new: Object | None) -> None:
        if not (old and (known := self._undecided.pop(old.metadata.uid, None))):
            return
        if isinstance(new, OwnedJob):
            self._correct(self._by_job(new, *known))
        else:
            self._correct(pb.RemoveApplication(id=known[0], outcome=wire.OUTCOME_DELETED))
