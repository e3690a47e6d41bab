"""The core's decisions, checked against what has happened since and passed on to be written."""

from sys import intern

import structlog

from moorage_api.v1 import scheduler_pb2 as pb
from moorage_shim.binder.evictions import CAP_NEAR
from moorage_shim.binder.group_checks import Assumption
from moorage_shim.held import UNSCHEDULABLE
from moorage_shim.kube.objects import Pod
from moorage_shim.stream.context import Context
from moorage_shim.stream.mirror import Mirror

# Autoscalers add nodes for `Unschedulable`, so it is kept for what nodes could help.
CONDITION_REASONS = {
    pb.WAIT_REASON_QUOTA: "WaitingForQuota",
    pb.WAIT_REASON_APPLICATION_LIMIT: "WaitingForQuota",
    pb.WAIT_REASON_USER_LIMIT: "WaitingForQuota",
    pb.WAIT_REASON_INACTIVE: "WaitingForAdmission",
    pb.WAIT_REASON_GANG: "WaitingForGang",
}
GANG_TIMED_OUT = "ResourceReservationTimeout"

log = structlog.get_logger()


class Decisions:
    def __init__(self, context: Context, mirror: Mirror) -> None:
        self._pods = context.cluster.pods
        self._actions = context.actions
        self._plugin = context.plugin
        self._stand_ins = context.stand_ins
        self._keeper = context.keeper
        self._mirror = mirror
        self._asks = mirror.asks
        self.rejections = 0
        self.config_refusal = ""
        #: The last batch that the core had applied before it made the decisions now at hand.
        self.applied = 0

    def handle(self, decision: pb.Decision) -> None:
        match decision.WhichOneof("kind"):
            case "binding":
                self._binding(decision.binding)
            case "waiting":
                self._waiting(decision.waiting)
            case "application":
                self._application(decision.application)
            case "rejection":
                self._rejection(decision.rejection)
            case "release":
                self._release(decision.release)
            case "eviction":
                eviction = decision.eviction
                if pod := self._pods.get(eviction.key):
                    capped = eviction.cause == pb.Eviction.CAUSE_RUNTIME_CAP
                    self._actions.evict(pod, eviction.application, eviction.message, capped)
            case "cap_near":
                for pod in filter(None, map(self._pods.get, decision.cap_near.keys)):
                    self._actions.warn(pod, CAP_NEAR, decision.cap_near.message)
            case "nomination":
                if pod := self._pending(decision.nomination.key):
                    self._actions.nominate(pod, decision.nomination.node)
            case "workload":
                self._actions.workload(decision.workload)
            case "stand_ins":
                self._stand_ins.follow(decision.stand_ins)
            case "usage" if self._keeper:
                self._keeper.on_report(decision.usage)
            case "config_applied":
                self.retry_refused()

    def retry_refused(self) -> None:
        self._asks.applications.retry()
        for uid, (reason, _) in list(self._asks.refused.items()):
            if reason != GANG_TIMED_OUT:
                del self._asks.refused[uid]
                self._mirror.changes.pod(uid)

    def _pending(self, uid: str) -> Pod | None:
        """The pod, if it is the core's to place."""
        pod, sent = self._pods.get(uid), self._asks.sent.get(uid)
        return pod if pod and not pod.spec.node_name and sent and sent.plan.application else None

    def _binding(self, binding: pb.Binding) -> None:
        # In each case that is ignored, the command that voids the binding is on its way.
        if (pod := self._pending(binding.key)) is None:
            return
        plan = self._asks.sent[binding.key].plan
        if plan.application != binding.application:
            return
        plan.node = intern(binding.node)
        if self._actions.assumed_node(binding.key):
            self._mirror.changes.pod(binding.key)  # tells the core where the pod is going
            return
        app = self._asks.applications.by_id.get(plan.application)
        if app is None or app.key.group is None:
            self._actions.bind(pod, binding)
        elif app.gang_sent_in > self.applied:
            self._mirror.changes.bind_failed(binding.key, 0)
        else:
            minimum = app.gang.min_members if app.gang else 1
            self._actions.bind(pod, binding, Assumption(app.key.group, minimum))

    def _waiting(self, waiting: pb.Waiting) -> None:
        if waiting.reason == pb.WAIT_REASON_BACKOFF:
            return  # the pod's condition already says why its bind failed
        reason = CONDITION_REASONS.get(waiting.reason, UNSCHEDULABLE)
        message = waiting.message
        for uid in waiting.keys:
            if (pod := self._pending(uid)) and not self._actions.assumed_node(uid):
                self._actions.wait(pod, reason, message)
                self._actions.deallocate(pod, waiting.reason == pb.WAIT_REASON_NO_NODE)

    def _application(self, update: pb.ApplicationUpdate) -> None:
        if update.state == "New":
            self._asks.applications.answered(update.id)
        if update.queue:
            self._asks.applications.placed(update.id, update.queue)

    def _rejection(self, rejection: pb.Rejection) -> None:
        self.rejections += 1
        name, cause = rejection.id, rejection.cause
        log.debug("the core refused an item", name=name, cause=cause)
        if rejection.subject == pb.Rejection.SUBJECT_ASK:
            self._ask_refused(name, cause)
        elif rejection.subject == pb.Rejection.SUBJECT_CONFIG:
            self.config_refusal = cause
        elif rejection.subject == pb.Rejection.SUBJECT_NODE:
            self._mirror.nodes.refused(name, cause)
        elif rejection.subject == pb.Rejection.SUBJECT_APPLICATION:
            self._application_refused(name, cause)
        else:
            log.warning("the core refused an object", name=name, cause=cause)

    def _application_refused(self, name: str, cause: str) -> None:
        if app := self._asks.applications.answered(name, cause):
            for uid in app.members:
                if (sent := self._asks.sent.get(uid)) and sent.plan.application == name:
                    self._asks.forget(uid)
        elif not self._plugin.on_rejection(name, cause):
            log.warning("the core refused a change", application=name, cause=cause)

    def _ask_refused(self, uid: str, cause: str) -> None:
        if (sent := self._asks.sent.get(uid)) is None:
            return
        app = self._asks.applications.by_id.get(sent.plan.application)
        # Decisions are in order, so one that comes before the application's answer is stale.
        if sent.plan.application and (app is None or app.answered):
            self._asks.refused[uid] = UNSCHEDULABLE, cause
            self._mirror.changes.pod(uid)

    def _release(self, release: pb.Release) -> None:
        sent = self._asks.sent.get(release.key)
        if sent is None or sent.plan.application != release.application:
            return
        if release.cause == pb.Release.CAUSE_TIMEOUT and (pod := self._pending(release.key)):
            message = release.message or "its gang found no room in time"
            self._asks.refused[release.key] = GANG_TIMED_OUT, message
            self._asks.applications.close(release.application)
            self._actions.fail(pod, GANG_TIMED_OUT, message)
        self._asks.forget(release.key)
