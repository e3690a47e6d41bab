"""Wire commands into the engine's."""

import math
from collections.abc import Callable
from functools import lru_cache
from sys import intern
from typing import Any

from moorage_api.times import MAX_WINDOWS
from moorage_api.v1 import scheduler_pb2 as pb
from moorage_api.v1.topology_pb2 import TopologyRequest
from moorage_core.engine import commands
from moorage_core.engine.commands import Command
from moorage_core.model import (
    NO_LABELS,
    GangSpec,
    Labels,
    Outcome,
    PodSet,
    ShapeSpec,
    Taint,
    amounts_of,
)
from moorage_core.model.decisions import Subject
from moorage_core.model.node import Window
from moorage_core.model.resource import fault_in
from moorage_core.server.duplex import BadItem, refuse_oversized, shared_keys

MAX_SHAPES = 1 << 20
_MOVABLE = {pb.Ask.MOVABLE_YES: True, pb.Ask.MOVABLE_NO: False}

# For each kind of command: what a refusal calls it, and the field that names it.
_SUBJECTS = {
    "add_node": (Subject.NODE, "uid"),
    "update_node": (Subject.NODE, "uid"),
    "remove_node": (Subject.NODE, "uid"),
    "add_application": (Subject.APPLICATION, "id"),
    "update_application": (Subject.APPLICATION, "id"),
    "remove_application": (Subject.APPLICATION, "id"),
    "workload": (Subject.APPLICATION, "application"),
    "define_shape": (Subject.SHAPE, "id"),
    "put_ask": (Subject.ASK, "key"),
    "release_ask": (Subject.ASK, "key"),
    "bind_failed": (Subject.ASK, "key"),
    "put_budget": (Subject.OBJECT, "name"),
    "put_namespace_quota": (Subject.OBJECT, "name"),
}


def subject_of(command: pb.Command) -> tuple[Subject, str]:
    kind = command.WhichOneof("kind") or ""
    if kind not in _SUBJECTS:
        return Subject.OBJECT, kind
    subject, field = _SUBJECTS[kind]
    item = getattr(command, kind)
    return subject, str(getattr(item, field) or getattr(item, "name", ""))


class Decoder:
    """Keeps the shapes of one stream. Each kind of command has the method of its name."""

    def __init__(self, partition: str) -> None:
        self._partition = partition
        self.contact: pb.Contact | None = None
        """The latest, until the stream's session takes it."""
        # A shape that was refused leaves its cause, for the asks that name it.
        self._shapes: dict[int, ShapeSpec | str] = {}
        self._methods: dict[str | None, Callable[[Any], Command | None]] = {
            field.name: getattr(self, f"_{field.name}")
            for field in pb.Command.DESCRIPTOR.fields
            if field.name != "set_config"
        }

    def decode(self, command: pb.Command, check_size: bool) -> Command | None:
        """None if the engine need not hear of it. Raises BadItem."""
        kind = command.WhichOneof("kind")
        if kind is None:
            raise BadItem("the command is empty, or of a kind that this core does not know")
        try:
            if check_size:
                refuse_oversized(command)
            return self._methods[kind](getattr(command, kind))
        except BadItem as refusal:
            if kind == "define_shape" and self._has_room_for(command.define_shape.id):
                self._shapes[command.define_shape.id] = str(refusal)
            raise

    def _put_ask(self, ask: pb.Ask) -> Command:
        created, bind_time, max_runtime = ask.created, ask.bind_time, ask.max_runtime
        _check_times(created, bind_time, max_runtime, grace := ask.grace)
        return commands.PutAsk(
            ask.key,
            ask.application,
            self._shape(ask.shape),
            ask.priority,
            created,
            ask.node,
            bind_time,
            _labels(ask),
            ask.name,
            ask.pod_set,
            ask.terminating,
            ask.may_preempt,
            ask.spare,
            ask.originator,
            ask.nominated_node,
            max_runtime,
            grace=grace,
            blocked=ask.blocked,
            rank=ask.rank if ask.HasField("rank") else -1,
            movable=_MOVABLE.get(ask.movable),
            partition=self._partition,
        )

    def _release_ask(self, release: pb.ReleaseAsk) -> Command:
        return commands.ReleaseAsk(release.key, replace=release.replace, partition=self._partition)

    def _bind_failed(self, failure: pb.BindFailed) -> Command:
        _check_times(failure.retry_after)
        return commands.BindFailed(failure.key, failure.retry_after, partition=self._partition)

    def _define_shape(self, shape: pb.Shape) -> None:
        if not self._has_room_for(shape.id):
            raise BadItem(f"a stream may have {MAX_SHAPES} shapes: drop those that are not in use")
        requests = amounts_of(shape.requests)
        if fault := fault_in(requests):
            raise BadItem(fault)
        constraints = shape.constraints.SerializeToString(deterministic=True)
        self._shapes[shape.id] = ShapeSpec(requests, constraints, shape.required_node)

    def _drop_shape(self, id: int) -> None:
        self._shapes.pop(id, None)

    def _has_room_for(self, id: int) -> bool:
        return len(self._shapes) < MAX_SHAPES or id in self._shapes

    def _shape(self, id: int) -> ShapeSpec:
        shape = self._shapes.get(id)
        if shape is None or isinstance(shape, str):
            raise BadItem(shape or f"shape {id} is not defined")
        return shape

    def _add_node(self, node: pb.Node) -> Command:
        return commands.AddNode(intern(node.name), uid=node.uid, **self._node_fields(node))

    def _update_node(self, node: pb.Node) -> Command:
        return commands.UpdateNode(node.uid or node.name, **self._node_fields(node))

    def _node_fields(self, node: pb.Node) -> dict[str, Any]:
        return {
            "capacity": _capacity(tuple(sorted(node.capacity.items()))),
            "labels": {intern(key): intern(value) for key, value in node.labels.items()},
            "taints": tuple(Taint(taint.key, taint.value, taint.effect) for taint in node.taints),
            "unschedulable": node.unschedulable,
            "not_ready": node.not_ready,
            "windows": _windows(node),
            "partition": self._partition,
        }

    def _remove_node(self, node: pb.RemoveNode) -> Command:
        return commands.RemoveNode(node.uid, node.keep_asks, partition=self._partition)

    def _add_application(self, app: pb.Application) -> Command:
        return commands.AddApplication(
            app.id,
            app.queue,
            app.user,
            tuple(app.groups),
            created=app.created,
            counts_as=app.counts_as,
            kind=app.kind,
            name=app.name,
            **self._fields(app),
        )

    def _update_application(self, app: pb.Application) -> Command:
        return commands.UpdateApplication(app.id, **self._fields(app))

    def _fields(self, app: pb.Application) -> dict[str, Any]:
        _check_times(app.created, app.max_runtime, app.gang.timeout)
        return {
            "tags": shared_keys(app.tags),
            "active": not app.inactive,
            "gang": self._gang(app.gang) if app.HasField("gang") else None,
            "max_runtime": app.max_runtime,
            "partition": self._partition,
        }

    def _gang(self, gang: pb.Gang) -> GangSpec:
        pod_sets = tuple(
            PodSet(each.name, each.count, self._shape(each.shape), _labels(each), _topology(each))
            for each in gang.pod_sets
        )
        terms = (gang.min_members, gang.timeout, gang.soft, dict(gang.finished))
        return GangSpec(pod_sets, *terms, _topology(gang))

    def _remove_application(self, app: pb.RemoveApplication) -> Command:
        return commands.RemoveApplication(app.id, Outcome(app.outcome), partition=self._partition)

    def _snapshot_complete(self, _: pb.SnapshotComplete) -> Command:
        return commands.EndSnapshot(partition=self._partition)

    def _contact(self, contact: pb.Contact) -> None:
        _check_times(contact.seconds)
        self.contact = contact

    def _set_scheduling(self, switch: pb.SetScheduling) -> Command:
        most = switch.max_stand_ins if switch.HasField("max_stand_ins") else None
        return commands.SetScheduling(switch.enabled, most, partition=self._partition)

    def _put_object(self, message: Any) -> Command:
        return commands.PutObject(_detached(message), partition=self._partition)

    def _put_device_object(self, message: Any) -> Command:
        return commands.PutDeviceObject(_detached(message), partition=self._partition)

    def _put_budget(self, message: Any) -> Command:
        return commands.PutBudget(_detached(message), partition=self._partition)

    def _put_namespace_quota(self, message: Any) -> Command:
        return commands.PutNamespaceQuota(_detached(message), partition=self._partition)

    def _usage(self, message: Any) -> Command:
        return commands.UpdateUsage(message, partition=self._partition)

    def _workload(self, message: Any) -> Command:
        return commands.WorkloadCommand(_detached(message), partition=self._partition)


def _labels(pod: pb.Ask | pb.PodSet) -> Labels:
    namespace, labels = pod.namespace, pod.labels
    return Labels.of(namespace, labels) if namespace or labels else NO_LABELS


@lru_cache(maxsize=256)
def _capacity(amounts: tuple[tuple[str, int], ...]) -> dict[str, int]:
    """Nodes of one type have one copy."""
    return {intern(name): amount for name, amount in amounts}


def _windows(node: pb.Node) -> tuple[Window, ...]:
    if len(node.maintenance) > MAX_WINDOWS:
        raise BadItem(f"a node has at most {MAX_WINDOWS} maintenance windows")
    for each in node.maintenance:
        _check_times(each.start, each.end)
        if each.end <= each.start:
            raise BadItem("a maintenance window must end after it starts")
    return tuple(Window(each.start, each.end) for each in node.maintenance)


def _topology(owner: pb.Gang | pb.PodSet) -> TopologyRequest | None:
    return _detached(owner.topology) if owner.HasField("topology") else None


def _check_times(*times: float) -> None:
    """A NaN would quietly break every ordering that it entered."""
    for seconds in times:
        if not 0 <= seconds < math.inf:
            raise BadItem(f"{seconds} is not a time or a duration")


def _detached(message: Any) -> Any:
    """A copy that the engine may keep: the original would keep its whole batch in memory."""
    return type(message).FromString(message.SerializeToString())
