"""One Workload's conversation with the core: the puts that go out, the decisions that come back."""

from dataclasses import replace

from moorage_api.v1 import workloads_pb2 as pb
from moorage_shim.workloads.lifecycle import Verdicts
from moorage_shim.workloads.view import Cause
from moorage_shim.workloads.workload_messages import stored_admission

REFUSAL_PAUSE_SECONDS = 10.0

_WAIT_REASONS = {
    pb.WORKLOAD_WAIT_REASON_QUOTA: "WaitingForQuota",
    pb.WORKLOAD_WAIT_REASON_EXCEEDS_MAX_QUOTA: "ExceedsMaxQuota",
    pb.WORKLOAD_WAIT_REASON_NO_MATCHING_FLAVOR: "NoMatchingFlavor",
    pb.WORKLOAD_WAIT_REASON_MISCONFIGURED: "Misconfigured",
    pb.WORKLOAD_WAIT_REASON_QUEUE_HELD: "Suspended",
    pb.WORKLOAD_WAIT_REASON_ROOM: "WaitingForRoom",
    pb.WORKLOAD_WAIT_REASON_PREEMPTION: "WaitingForPreemptedWorkloads",
    pb.WORKLOAD_WAIT_REASON_ORDER: "WaitingInLine",
    pb.WORKLOAD_WAIT_REASON_PODS_READY: "WaitingForPodsReady",
}
_PREEMPTION_REASONS = {
    pb.PREEMPTION_CAUSE_IN_COHORT_RECLAMATION: "InCohortReclamation",
    pb.PREEMPTION_CAUSE_IN_COHORT_RECLAIM_WHILE_BORROWING: "InCohortReclaimWhileBorrowing",
}


class Exchange:
    """An offer of admission is stored only if nothing has changed since the put it was made for.

    Once its write has been sent, the outcome is in doubt until the watch shows a newer version of
    the Workload. Until then the offer is neither answered nor given up, so the core keeps the
    quota booked even if the API server's reply is lost.
    """

    def __init__(self, application: str) -> None:
        self.application = application
        self.refusal: Cause | None = None
        self.refusal_ends = 0.0
        self._verdicts = Verdicts()
        self._state: pb.Workload | None = None
        self._revision = self._answered = 0
        self._offer: pb.WorkloadAdmitted | None = None
        self._written_on = ""
        self._offer_predates_core = False

    @property
    def verdicts(self) -> Verdicts:
        admission = stored_admission(self._offer.admission) if self._offer else None
        return replace(self._verdicts, admission=admission)

    def hear(self, decision: pb.WorkloadDecision) -> None:
        match decision.WhichOneof("decision"):
            case "admitted":
                self._offer, self._written_on = decision.admitted, ""
                self._verdicts = Verdicts()
                self._offer_predates_core = False
            case "waiting":
                reason = _WAIT_REASONS.get(decision.waiting.reason, "Pending")
                self._verdicts.waiting = Cause(reason, decision.waiting.message)
            case "preempted":
                reason = _PREEMPTION_REASONS.get(decision.preempted.cause, "InClusterQueue")
                self._verdicts.preemption = Cause(reason, decision.preempted.message)
            case "eviction_overdue":
                self._verdicts.overdue = decision.eviction_overdue.message

    def writing(self, version: str) -> None:
        """The status, with any offer in it, is about to be written over this version."""
        if self._offer:
            self._written_on = version

    def refused(self, message: str, now: float) -> None:
        """The write was certainly not applied. Let others have the quota for a while."""
        if self._offer:
            self._written_on = ""
            self.refusal = Cause("Misconfigured", f"Its admission was refused: {message}")
            self.refusal_ends = now + REFUSAL_PAUSE_SECONDS

    def reconnect(self) -> None:
        """A new core knows nothing, and must count an admission whose write may yet land."""
        self._state, self._verdicts = None, Verdicts()
        self._offer_predates_core = True

    def update(self, state: pb.Workload, version: str) -> pb.WorkloadCommand | None:
        """The put that tells the core of `state`, or None if it knows."""
        if self._offer and self._written_on == version:
            if self._offer_predates_core:
                state.admission.CopyFrom(self._offer.admission)
        elif self._offer and (state != self._state or self._offer.revision != self._revision):
            self._answered, self._offer, self._state = self._offer.revision, None, None
        if not (self._offer or state.HasField("admission")):
            self._verdicts.preemption, self._verdicts.overdue = None, ""
        if state == self._state:
            return None
        self._state = state
        self._revision += 1
        put = pb.WorkloadCommand(application=self.application, put_workload=state)
        put.put_workload.revision, put.put_workload.answered = self._revision, self._answered
        return put
