"""One Workload's conversation with the core: the puts that go out, the decisions that come back."""

from copy import copy
from dataclasses import replace

from moorage_api.v1 import workloads_pb2 as pb
from moorage_shim.workloads.api.conditions import Reason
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
    pb.WORKLOAD_WAIT_REASON_TOPOLOGY: "TopologyPlacementFailed",
}
_PREEMPTION_REASONS = {
    pb.PREEMPTION_CAUSE_IN_COHORT_RECLAMATION: "InCohortReclamation",
    pb.PREEMPTION_CAUSE_IN_COHORT_RECLAIM_WHILE_BORROWING: "InCohortReclaimWhileBorrowing",
    pb.PREEMPTION_CAUSE_IN_COHORT_FAIR_SHARING: "InCohortFairSharing",
    pb.PREEMPTION_CAUSE_NODE_REQUIRED: "NodeRequired",
    pb.PREEMPTION_CAUSE_ROOM_DUE: "ReservedRoomDue",
    pb.PREEMPTION_CAUSE_MOVED: "Consolidation",
    pb.PREEMPTION_CAUSE_GUARANTEE: "GuaranteeReclamation",
    pb.PREEMPTION_CAUSE_NODE_FAILURES: Reason.NODE_FAILURES,
    pb.PREEMPTION_CAUSE_RUNTIME_CAP: Reason.RUNTIME_CAP,
}


class Exchange:
    """The core keeps an offer's quota booked until it is answered, so every offer is.

    - Before its write is sent, it is given up if anything has changed since the put that it was
      made for, or if it has been preempted.
    - After that its outcome is in doubt, even if a reply comes, until the watch shows a newer
      version of the Workload. It is answered then, whatever that version says.
    """

    def __init__(self, application: str) -> None:
        self.application = application
        self.refusal = ""
        self.refusal_ends = 0.0
        #: As it was when it last had an admission; if none has been seen, as it is.
        self.admitted: pb.Workload | None = None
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
            case "reassigned":
                self._verdicts.reassigned = stored_admission(decision.reassigned)
            case "eviction_overdue":
                self._verdicts.overdue = decision.eviction_overdue.message

    def writing(self, version: str) -> bool:
        """The status is about to be written over this version. Returns whether with an offer."""
        if self._offer:
            self._written_on = version
        return self._offer is not None

    def write_refused(self, message: str, now: float) -> None:
        """The write was certainly not applied. Let others have the quota for a while."""
        if self._offer and self._written_on:
            self._written_on = ""
            self.refuse(f"Its admission was refused: {message}", now)

    def refuse(self, message: str, now: float) -> None:
        """Keep it out of the queue for a while."""
        self.refusal, self.refusal_ends = message, now + REFUSAL_PAUSE_SECONDS

    def renew(self) -> None:
        """Put it again, which voids any offer that is unwritten or still on its way."""
        self._state = None

    def reconnect(self) -> None:
        """A new core knows nothing, and must count an admission whose write may yet land."""
        self._state, self._verdicts = None, Verdicts()
        self._offer_predates_core = True

    def update(self, state: pb.Workload, version: str) -> pb.WorkloadCommand | None:
        """The put that tells the core of `state`, or None if it knows."""
        if offer := self._offer:
            outdated = state != self._state or offer.revision != self._revision
            if self._written_on == version:
                if self._offer_predates_core:
                    state = copy(state)
                    state.admission.CopyFrom(offer.admission)
            elif self._written_on or outdated or self._verdicts.preemption:
                self._answered, self._offer, self._state = offer.revision, None, None
        if not (self._offer or state.HasField("admission")):
            self._verdicts.preemption, self._verdicts.overdue = None, ""
            self._verdicts.reassigned = None
        if state.HasField("admission") or not (
            self.admitted and self.admitted.HasField("admission")
        ):
            self.admitted = state
        if state == self._state:
            return None
        self._state = state
        self._revision += 1
        put = pb.WorkloadCommand(application=self.application, put_workload=state)
        put.put_workload.revision, put.put_workload.answered = self._revision, self._answered
        return put
