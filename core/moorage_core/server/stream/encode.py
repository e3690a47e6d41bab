"""The engine's decisions onto the wire."""

from collections.abc import Callable
from typing import Any

from moorage_api.v1 import scheduler_pb2 as pb
from moorage_core.model import decisions
from moorage_core.model.decisions import Decision, ReleaseCause
from moorage_core.model.devices import DeviceChoice
from moorage_core.server.duplex import clipped
from moorage_core.server.outbox import MESSAGE_ITEMS, Outbox

Out = Outbox[pb.DecisionBatch]

_RELEASE_CAUSES = {
    ReleaseCause.NODE_REMOVED: pb.Release.CAUSE_NODE_REMOVED,
    ReleaseCause.APPLICATION_REMOVED: pb.Release.CAUSE_APPLICATION_REMOVED,
    ReleaseCause.TIMEOUT: pb.Release.CAUSE_TIMEOUT,
}


def encode(decision: Decision, out: Out) -> None:
    """Adds the decision to the outbox, unless it is of a kind that only si.v1 reports."""
    if write := _WRITERS.get(type(decision)):
        write(decision, out)


def _add(out: Out, **kind: Any) -> None:
    out.message().decisions.add(**kind)


def _bound(bound: decisions.Bound, out: Out) -> None:
    # Setting fields in place takes half the time of building a message and copying it in.
    wire, binding = out.message().decisions.add().binding, bound.binding
    wire.key = bound.key
    wire.application = bound.application
    wire.node = binding.node.name
    wire.node_uid = binding.node.uid
    wire.bind_time = binding.bind_time
    wire.instance_type = binding.instance_type
    for each in binding.assigned:
        if isinstance(each, DeviceChoice):
            wire.devices.append(each.message())
        else:
            wire.volumes.append(each)


def _waiting(waiting: decisions.Waiting, out: Out) -> None:
    for start in range(0, len(waiting.keys), MESSAGE_ITEMS):
        keys = waiting.keys[start : start + MESSAGE_ITEMS]
        fields: Any = {"keys": keys, "reason": waiting.reason, "message": waiting.message}
        out.message(items=len(keys)).decisions.add(waiting=fields)


def _rejected(item: decisions.Rejected, out: Out) -> None:
    fields = {"subject": item.subject, "id": clipped(item.id), "cause": clipped(item.cause)}
    _add(out, rejection=fields)


def _released(item: decisions.Released, out: Out) -> None:
    _add(out, release=_ending(item, _RELEASE_CAUSES.get(item.cause, pb.Release.CAUSE_UNSPECIFIED)))


def _evict(item: decisions.Evict, out: Out) -> None:
    _add(out, eviction=_ending(item, item.cause))


def _ending(item: decisions.Released | decisions.Evict, cause: int) -> dict[str, object]:
    fields = {"key": item.key, "application": item.application, "message": item.message}
    return {**fields, "cause": cause}


def _cap_near(item: decisions.CapNear, out: Out) -> None:
    for start in range(0, len(item.keys), MESSAGE_ITEMS):
        keys = item.keys[start : start + MESSAGE_ITEMS]
        warning = pb.CapNear(keys=keys, message=item.message)
        out.message(items=len(keys)).decisions.add(cap_near=warning)


def _nominated(item: decisions.Nominated, out: Out) -> None:
    _add(out, nomination=pb.Nomination(key=item.key, node=item.node))


def _application_changed(item: decisions.ApplicationChanged, out: Out) -> None:
    update = pb.ApplicationUpdate(
        id=item.application, queue=item.queue, state=item.state.value, message=item.message
    )
    _add(out, application=update)


def _config_applied(item: decisions.ConfigApplied, out: Out) -> None:
    _add(out, config_applied=pb.ConfigApplied(checksum=item.checksum))


def _workload(item: decisions.WorkloadDecision, out: Out) -> None:
    _add(out, workload=item.message)


_WRITERS: dict[type[Decision], Callable[[Any, Out], None]] = {
    decisions.Bound: _bound,
    decisions.Waiting: _waiting,
    decisions.Rejected: _rejected,
    decisions.Released: _released,
    decisions.Evict: _evict,
    decisions.CapNear: _cap_near,
    decisions.Nominated: _nominated,
    decisions.ApplicationChanged: _application_changed,
    decisions.ConfigApplied: _config_applied,
    decisions.StandIns: lambda item, out: _add(out, stand_ins=item.message),
    decisions.UsageReported: lambda item, out: _add(out, usage=item.message),
    decisions.WorkloadDecision: _workload,
}
