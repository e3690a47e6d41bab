"""The engine's decisions as the responses of the three streams."""

from collections.abc import Iterable

from moorage_api.si import si_pb2 as si
from moorage_core.model import AppState, Ask, Partition
from moorage_core.model import decisions as said
from moorage_core.model.decisions import Decision, ReleaseCause, Subject
from moorage_core.server.duplex import clipped
from moorage_core.server.outbox import Outbox
from moorage_core.server.si.resources import EchoedShape

_NEW = AppState.NEW  # looking a member up on its enum is slow
_TERMINATIONS = {
    ReleaseCause.TIMEOUT: si.TIMEOUT,
    ReleaseCause.PLACEHOLDER_REPLACED: si.PLACEHOLDER_REPLACED,
}
_POLICIES = {
    (spare, may_preempt): si.Allocation(
        preemptionPolicy=si.PreemptionPolicy(
            allowPreemptSelf=not spare, allowPreemptOther=may_preempt
        )
    ).SerializeToString()
    for spare in (False, True)
    for may_preempt in (False, True)
}


class Answers:
    """They wait here while no stream is open to take them."""

    def __init__(self) -> None:
        self.nodes = Outbox(si.NodeResponse)
        self.applications = Outbox(si.ApplicationResponse)
        self.allocations = Outbox(si.AllocationResponse)

    @property
    def overflowed(self) -> bool:
        return self.allocations.overflowed or self.applications.overflowed

    def clear(self) -> None:
        for outbox in (self.nodes, self.applications, self.allocations):
            outbox.clear()

    def add(self, partition: Partition, decisions: Iterable[Decision]) -> None:
        for decision in decisions:
            if type(decision) is said.Bound:
                ask = partition.asks.get(decision.key)
                # Otherwise it was released or moved within the same slice of commands.
                if ask is not None and ask.binding is decision.binding:
                    self.allocated(partition.name, ask)
            elif type(decision) is said.ApplicationChanged:
                self._application_changed(decision)
            else:
                self._add_other(partition.name, decision)

    def allocated(self, partition: str, ask: Ask) -> None:
        shape = ask.shape.spec
        assert isinstance(shape, EchoedShape) and ask.app and ask.binding
        wire = self.allocations.message("new").new.add()
        wire.MergeFromString(shape.echo + _POLICIES[ask.spare, ask.may_preempt])
        wire.allocationKey = ask.key
        wire.applicationID = ask.app.id
        wire.nodeID = ask.binding.node.name
        wire.partitionName = partition
        if ask.pod_set or ask.originator or ask.priority:
            wire.taskGroupName = ask.pod_set
            wire.placeholder = ask.placeholder
            wire.originator = ask.originator
            wire.priority = ask.priority

    def rejected(self, item: said.Rejected) -> None:
        subject, id, cause = item.subject, clipped(item.id), clipped(item.cause)
        if subject is Subject.NODE:
            self.nodes.message("rejected").rejected.add(nodeID=id, reason=cause)
        elif subject is Subject.APPLICATION:
            self.applications.message("rejected").rejected.add(applicationID=id, reason=cause)
        elif subject is Subject.ASK:
            self.allocations.message("rejected").rejectedAllocations.add(
                allocationKey=id, applicationID=clipped(item.application), reason=cause
            )

    def _add_other(self, partition: str, decision: Decision) -> None:
        match decision:
            case said.Released():
                why = _TERMINATIONS.get(decision.cause, si.STOPPED_BY_RM)
                self._released(partition, decision, why)
            case said.Evict():
                self._released(partition, decision, si.PREEMPTED_BY_SCHEDULER)
            case said.NodeAccepted():
                self.nodes.message("accepted").accepted.add(nodeID=decision.uid)
            case said.Rejected():
                self.rejected(decision)

    def _application_changed(self, change: said.ApplicationChanged) -> None:
        if change.state is _NEW:
            self.applications.message("accepted").accepted.add(applicationID=change.application)
            return
        update = self.applications.message("updated").updated.add()
        update.applicationID = change.application
        update.state = change.state
        update.stateTransitionTimestamp = int(change.time * 1e9)
        if change.message:
            update.message = change.message

    def _released(
        self, partition: str, item: said.Released | said.Evict, why: si.TerminationType.ValueType
    ) -> None:
        self.allocations.message("released").released.add(
            partitionName=partition,
            applicationID=item.application,
            allocationKey=item.key,
            terminationType=why,
            message=item.message,
        )
