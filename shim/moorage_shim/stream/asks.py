"""Keeps the core's asks equal to the cluster's pods."""

from contextlib import suppress
from itertools import islice

import msgspec
import structlog

from moorage_api.errors import MoorageError
from moorage_api.v1 import scheduler_pb2 as pb
from moorage_shim.binder.events import MAX_MESSAGE
from moorage_shim.held import UNSCHEDULABLE, HeldError
from moorage_shim.kube.objects import SUBMITTED, Pod
from moorage_shim.stream.applications import Applications, Ran
from moorage_shim.stream.changes import Changes
from moorage_shim.stream.context import Context
from moorage_shim.stream.gang_quota import GangQuota
from moorage_shim.stream.shapes import KnownShape, Shapes
from moorage_shim.translate import yunikorn
from moorage_shim.translate.cost import pod_cost
from moorage_shim.translate.gangs import TASK_GROUP_NAME
from moorage_shim.translate.pods import (
    ask_message,
    bind_time,
    first_max_runtime,
    max_runtime,
    movable,
)
from moorage_shim.translate.shapes import MAX_CONSTRAINT_BYTES, Shape, ShapeCompiler
from moorage_shim.translate.submission import submission

NO_QUEUE_FILE = "InvalidQueueFile"
MAX_LABELS = 2000

log = structlog.get_logger()


class Plan(msgspec.Struct, gc=False):
    """All that can change about an ask. While a pod's plan stays equal, nothing is sent."""

    shape: Shape
    labels: dict[str, str]
    node: str
    terminating: bool
    application: str = ""
    pod_set: str = ""
    originator: bool = False
    spare: bool = False
    movable: pb.Ask.Movable.ValueType = pb.Ask.MOVABLE_UNSPECIFIED
    max_runtime: float = 0
    blocked: str = ""
    rank: int | None = None


class Sent(msgspec.Struct, gc=False):
    plan: Plan
    shape: KnownShape


class Asks:
    def __init__(self, context: Context, changes: Changes, out: list[pb.Command]) -> None:
        self._cluster = cluster = context.cluster
        self._claims = cluster.resource_claims
        self._settings = settings = context.settings
        self._plugin = context.plugin
        self._actions = context.actions
        self._queue_file = context.queue_file
        self._changes = changes
        self._out = out
        self._compiler = ShapeCompiler(per_term_default=settings.per_term_default)
        self._shapes = Shapes(out)
        self.quota = GangQuota(cluster, changes)
        self.applications = Applications(cluster, settings, self._shapes, self.quota, out)
        self.sent: dict[str, Sent] = {}
        #: Pods that the core will not have, with their condition's reason and message.
        self.refused: dict[str, tuple[str, str]] = {}

    def sync(self, uid: str) -> None:
        """Append whatever brings the core up to date on one pod."""
        pod = self._cluster.pods.get(uid)
        if (retry_after := self._changes.unbound.pop(uid, None)) is not None:
            self._unbind(uid, retry_after)
        self.quota.on_pod(uid, pod)
        if pod is None:
            if (sent := self.sent.get(uid)) and sent.plan.node and self._claims.lingers(uid):
                return
            self._drop(uid, last=self._changes.ended.pop(uid, None))
            self.refused.pop(uid, None)
            return
        node = pod.spec.node_name or self._actions.assumed_node(uid)
        if not node and not self._is_waiting(pod):
            self._drop(uid, last=pod)
            return
        # A running pod stays in its application, or a new label could lift it out of its quota.
        if not node and self.applications.is_outdated(pod):
            self._drop(uid)
        try:
            plan = self._plan(pod, node)
        except Exception as error:
            if not isinstance(error, HeldError | MoorageError):
                log.exception("cannot translate a pod", pod=pod.metadata.key)
            if not node:
                self._hold(pod, error)
                return
            plan = self._bare_plan(pod, node)
        if node:
            plan = _within_limits(plan)
            if uid not in self.sent and plan.application and pod.status.condition(SUBMITTED):
                # A new core hears of the edit as the last did, and a balanced queue refuses it.
                self._put(pod, msgspec.structs.replace(plan, max_runtime=first_max_runtime(pod)))
        self._put(pod, plan)
        if self.applications.has_left(uid, plan.application):
            self.applications.leave(uid)

    def forget(self, uid: str) -> None:
        """The core has dropped this ask, or never took it."""
        if sent := self.sent.pop(uid, None):
            self._shapes.release(sent.shape)
        self._changes.pod(uid)

    def _is_waiting(self, pod: Pod) -> bool:
        meta = pod.metadata
        if meta.deletion_timestamp:
            return False
        return self._settings.schedules(pod) and not yunikorn.is_placeholder(meta)

    def _plan(self, pod: Pod, node: str) -> Plan:
        meta = pod.metadata
        if gates := pod.spec.scheduling_gates:  # The API server has set its condition.
            raise HeldError("", f"it has scheduling gates: {', '.join(g.name for g in gates)}")
        refusal, member = self.refused.get(meta.uid), self._plugin.member_of(pod)
        if refusal and (member or not node):
            raise HeldError(*refusal)
        foreign = member is None and not self._settings.schedules(pod)
        required = "" if foreign or member else self._cluster.daemons.required_node(pod)
        claims = self._claims.constraints(pod, placed=bool(node))
        shape = self._compiler.shape(pod, foreign=foreign, required_node=required, claims=claims)
        if refusal:  # It runs, so it goes without its rules rather than without its queue.
            shape = Shape(shape.requests)
        terminating = bool(meta.deletion_timestamp) or self._actions.is_evicting(meta.uid)
        plan = Plan(shape, meta.labels, node, terminating)
        if foreign:
            return plan
        priority_class = self._cluster.priority_classes.objects.get(pod.spec.priority_class_name)
        plan.spare = not yunikorn.allows_preemption(pod, priority_class)
        plan.max_runtime = max_runtime(pod, running=bool(node))
        plan.movable = movable(pod, running=bool(node))
        if node and not pod.spec.node_name:
            plan.blocked = self._actions.bind_waits_for(meta.uid)[:MAX_MESSAGE]
        if member is not None:
            plan.application, plan.pod_set, plan.rank = member
        elif self._queue_file.fault and not node:
            raise HeldError(NO_QUEUE_FILE, self._queue_file.fault)
        else:
            app = self.applications.join(pod, running=bool(node))
            plan.application, plan.originator = app.id, app.originator == meta.uid
            plan.pod_set = meta.annotations.get(TASK_GROUP_NAME, "")
            plan.rank = app.gang.rank(meta, plan.pod_set) if app.gang else None
            if pod.spec.node_name and app.members[meta.uid] != submission(pod):
                self._actions.remember(pod, app.members[meta.uid])
        return plan

    def _bare_plan(self, pod: Pod, node: str) -> Plan:
        """Whatever is wrong with a running pod, it takes room on its node."""
        try:
            shape = self._compiler.shape(pod, foreign=True)
        except MoorageError:
            shape = Shape.of({})  # no node has that much, so its kubelet will refuse it
        return Plan(shape, pod.metadata.labels, node, bool(pod.metadata.deletion_timestamp))

    def _hold(self, pod: Pod, error: Exception) -> None:
        """The core is told the cause, for `explain`, but no label or rule: it may refuse those."""
        shape, cause = Shape.of({}), str(error) or repr(error)
        with suppress(MoorageError):
            shape = Shape.of(pod_cost(pod.spec, pod.status))
        self._put(pod, Plan(shape, {}, "", False, blocked=cause[:MAX_MESSAGE]))
        self.applications.held(pod.metadata.uid)
        if reason := error.reason if isinstance(error, HeldError) else UNSCHEDULABLE:
            self._actions.wait(pod, reason, cause)

    def _put(self, pod: Pod, plan: Plan) -> None:
        uid = pod.metadata.uid
        before = self.sent.get(uid)
        if before and before.plan == plan:
            before.plan.labels = plan.labels  # lets go of the older version's copy
            return
        shape = self._shapes.acquire(plan.shape)
        if before and before.plan.application != plan.application:
            self._release(uid)
        elif before:
            self._shapes.release(before.shape)
        plan.shape = shape.shape
        self.sent[uid] = Sent(plan, shape)
        ask = ask_message(pod, plan.application, shape.number, plan.labels)
        ask.pod_set, ask.originator = plan.pod_set, plan.originator
        ask.terminating = plan.terminating
        ask.spare, ask.max_runtime = plan.spare, plan.max_runtime
        ask.blocked, ask.movable = plan.blocked, plan.movable
        if plan.rank is not None:
            ask.rank = plan.rank
        if plan.node:
            ask.node = plan.node
            ask.bind_time = bind_time(pod) if pod.spec.node_name else 0
        self._out.append(pb.Command(put_ask=ask))

    def _unbind(self, uid: str, retry_after: float) -> None:
        sent = self.sent.get(uid)
        if sent and sent.plan.node and sent.plan.application:
            sent.plan.node = ""
            failure = pb.BindFailed(key=uid, retry_after=retry_after)
            self._out.append(pb.Command(bind_failed=failure))

    def _drop(self, uid: str, *, last: Pod | None = None) -> None:
        """`last` is the last state of a pod that has ended."""
        sent, finished = self.sent.get(uid), last is not None and last.did_its_work
        self._release(uid, finished=finished)
        ran = Ran(sent.plan.pod_set, sent.plan.shape) if sent and sent.plan.node else None
        self.applications.leave(uid, ran=ran, last=last)

    def _release(self, uid: str, *, finished: bool = False) -> None:
        if sent := self.sent.pop(uid, None):
            self._out.append(pb.Command(release_ask=pb.ReleaseAsk(key=uid, replace=not finished)))
            self._shapes.release(sent.shape)


def _within_limits(plan: Plan) -> Plan:
    """The core refuses an item of over 1 MiB, and a running pod must not drop out of its sight."""
    if len(plan.labels) > MAX_LABELS:
        plan.labels = dict(islice(plan.labels.items(), MAX_LABELS))
    if len(plan.shape.constraints) > MAX_CONSTRAINT_BYTES:
        plan.shape = plan.shape._replace(constraints=b"")
    return plan
