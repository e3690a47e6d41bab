"""Takes the commands about Workloads and their queues. Each states all that there is to know."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.cluster import gate
from moorage_core.engine.admission.evictions import Evictions
from moorage_core.engine.admission.invariants import check_admission
from moorage_core.engine.admission.members import Members
from moorage_core.engine.admission.planning import Planner
from moorage_core.engine.admission.preview import Preview, preview
from moorage_core.engine.admission.rounds import Rounds
from moorage_core.engine.admission.workload import Wait, Workload
from moorage_core.engine.holds import HOLD_SECONDS
from moorage_core.engine.validation import validate
from moorage_core.model import Application, AppState
from moorage_core.model.decisions import WorkloadDecision
from moorage_core.model.errors import Refusal
from moorage_core.quota.kueue.account import WorkloadAccount
from moorage_core.quota.kueue.assignment import Assignment
from moorage_core.quota.kueue.queues import ClusterQueue, Queues

if TYPE_CHECKING:
    from moorage_core.engine.scheduler import Scheduler


class Admission:
    def __init__(self, s: Scheduler) -> None:
        self.s = s
        self.settings = pb.AdmissionSettings()
        self.workloads: dict[str, Workload] = {}
        self.not_ready: dict[Workload, None] = {}
        self.rounds = Rounds(self)
        self.queues = Queues(s, self.rounds.reconfigured)
        self.planner = Planner(self.queues)
        self.evictions = Evictions(self)

    @property
    def busy(self) -> bool:
        return self.rounds.busy

    @property
    def hold_seconds(self) -> float:
        return self.settings.hold_timeout or HOLD_SECONDS

    @property
    def waits_for_pods(self) -> bool:
        return self.settings.block_admission and bool(self.not_ready)

    def next_task(self) -> Iterator[None] | None:
        return self.rounds.step()

    def preview(self, spec: pb.Workload) -> Preview:
        """Call it between tasks. Raises `Refusal` if the Workload is malformed."""
        validate(pb.WorkloadCommand(application="preview", put_workload=spec))
        return preview(self, spec)

    def check(self) -> None:
        check_admission(self)

    def apply(self, command: pb.WorkloadCommand) -> None:
        validate(command)
        kind = command.WhichOneof("command")
        if self.s.lock.holder is not None and self.s.lock.holder.id in self.workloads:
            self.s.cycle.finish()  # a search for room must not straddle a change of quota
        match kind:
            case "put_workload":
                self._put(command.application, command.put_workload)
            case "remove_workload":
                self._remove(command.remove_workload)
            case "put_flavor":
                self.queues.put_flavor(command.put_flavor.name, command.put_flavor)
            case "remove_flavor":
                self.queues.put_flavor(command.remove_flavor, None)
            case "put_cohort":
                self.queues.put_cohort(command.put_cohort.name, command.put_cohort)
            case "remove_cohort":
                self.queues.put_cohort(command.remove_cohort, None)
            case "put_cluster_queue":
                self._put_queue(command.put_cluster_queue.name, command.put_cluster_queue)
            case "remove_cluster_queue":
                self._put_queue(command.remove_cluster_queue, None)
            case "settings":
                self.settings = command.settings
                self.rounds.resume()

    # What the other parts report

    def admit(self, workload: Workload, assignment: Assignment) -> None:
        s, revision = self.s, workload.spec.revision
        workload.unanswered, workload.told = revision, None
        self._book(
            workload,
            pb.Admission(
                cluster_queue=workload.queue.name, pod_sets=assignment.pod_sets, time=s.now
            ),
        )
        s.holds.expire(workload.app, s.now + self.hold_seconds)
        admitted = pb.WorkloadAdmitted(revision=revision, admission=workload.admission)
        self.emit(pb.WorkloadDecision(application=workload.id, admitted=admitted))

    def tell(self, workload: Workload, wait: Wait) -> None:
        before, workload.told = workload.told, wait
        if wait != before:
            waiting = pb.WorkloadWaiting(reason=wait.reason, message=wait.message)
            self.emit(pb.WorkloadDecision(application=workload.id, waiting=waiting))

    def emit(self, decision: pb.WorkloadDecision) -> None:
        self.s.emit(WorkloadDecision(self.s.name, decision))

    def reap(self, workload: Workload) -> None:
        """A removed Workload goes once its pods have gone, since they keep their room till then."""
        if workload.removed and not workload.app.asks:
            self.s.applications.remove(workload.id)

    def closed(self, workload: Workload) -> None:
        """Its application is going."""
        self.rounds.leave(workload)
        self._book(workload, None)
        del self.workloads[workload.id]
        self._unlist(workload)
        # Its queue must outlast the application's removal.
        self.s.timers.set(workload.queue, self.s.now, lambda: self.queues.prune(workload.queue))

    # Commands

    def _put_queue(self, name: str, spec: pb.ClusterQueue | None) -> None:
        known = self.queues.cluster_queues.get(name)
        if known is not None and known.defined and known.spec == spec:
            return
        was_quota_only = known is not None and known.spec.quota_only
        queue = self.queues.put_cluster_queue(name, spec)
        for workload in list(queue.workloads):
            self._limit_runtime(workload)
            if workload.admission is not None and queue.spec.quota_only != was_quota_only:
                workload.members.review()

    def _put(self, application: str, spec: pb.Workload) -> None:
        workload = self.workloads.get(application) or self._register(application, spec)
        workload.removed = False
        if workload.spec != spec:
            self._follow(workload, spec)

    def _remove(self, application: str) -> None:
        if (workload := self.workloads.get(application)) is not None:
            gone = pb.Workload()
            gone.CopyFrom(workload.spec)
            gone.active = False
            workload.removed = True
            self._follow(workload, gone)
            self.reap(workload)

    def _register(self, application: str, spec: pb.Workload) -> Workload:
        s = self.s
        if application in s.partition.applications:
            raise Refusal(f"application {application!r} is known already, and is no Workload")
        queue = self.queues.named(spec.admission.cluster_queue or spec.cluster_queue)
        tags = {"namespace": spec.namespace}
        app = Application(application, queue.queue, spec.user, (), tags, spec.queue_time)
        app.active = False
        workload = Workload(application, spec=pb.Workload(), app=app, queue=queue)
        workload.account = WorkloadAccount(self, workload)
        workload.members = app.steward = Members(self, workload)
        self.workloads[application], queue.workloads[workload] = workload, None
        s.applications.register(app, lambda: workload.account)
        s.applications.set_state(app, AppState.ACCEPTED)
        return workload

    def _follow(self, workload: Workload, spec: pb.Workload) -> None:
        """Every change to a Workload comes through here."""
        admission = self._charged(workload, spec)
        adopted = admission is not None and workload.admission is None
        stays_in_line = admission is None and _queueing(spec) == _queueing(workload.spec)
        if not stays_in_line:
            self.rounds.leave(workload)
        if admission is not None and spec.priority != workload.priority:
            self.rounds.freed(workload.queue)  # it may have become someone's victim
        if workload.spec.evicted and not spec.evicted:
            self.evictions.end(workload)
        workload.spec, workload.priority, workload.queue_time = spec, spec.priority, spec.queue_time
        self._move(workload, admission.cluster_queue if admission else spec.cluster_queue)
        self._limit_runtime(workload)
        self._book(workload, admission)
        if admission is not None and spec.evicted and workload.unanswered is None:
            self.evictions.begin(workload, min(spec.evicted_time or self.s.now, self.s.now))
        active = spec.active and not spec.finished and (admission is not None or not spec.blocked)
        self.s.applications.set_active(workload.app, active)
        if adopted:
            workload.members.restore()
        workload.members.review()
        if spec.finished:  # it is kept only for as long as its object or its pods
            self.s.applications.set_state(workload.app, AppState.COMPLETED)
        if admission is not None or gate.refuses(workload.app):
            workload.told = None
        elif workload.group is None:
            self.rounds.join(workload)

    @staticmethod
    def _charged(workload: Workload, spec: pb.Workload) -> pb.Admission | None:
        """The admission that counts, given a put that may be older than the core's decision."""
        live, stored = spec.active and not spec.finished, spec.HasField("admission")
        in_flight = workload.unanswered is not None and spec.answered < workload.unanswered
        if live and in_flight and not stored:
            return workload.admission
        workload.unanswered = None
        return spec.admission if live and stored else None

    def _book(self, workload: Workload, admission: pb.Admission | None) -> None:
        tenants = workload.queue.tenants
        if admission is None:
            tenants.pop(workload.id, None)
            self.evictions.end(workload)
        else:
            tenants[workload.id] = workload
            if workload.admission is None:  # once stored, the time has lost its fraction
                workload.admitted_time = admission.time or self.s.now
        workload.admission = admission
        workload.account.rebook()
        if admission is not None and not workload.spec.pods_ready:
            self.not_ready[workload] = None
        elif workload in self.not_ready:
            del self.not_ready[workload]
            if not self.not_ready:
                self.rounds.resume()

    def _move(self, workload: Workload, name: str) -> None:
        old = workload.queue
        if old.name != name:
            self._book(workload, None)
            self._unlist(workload)
            workload.queue = new = self.queues.named(name)
            new.workloads[workload] = None
            workload.account.move(new.queue)
            self.queues.prune(old)

    def _unlist(self, workload: Workload) -> None:
        self.rounds.forget(workload)
        del workload.queue.workloads[workload]

    @staticmethod
    def _limit_runtime(workload: Workload) -> None:
        queue: ClusterQueue = workload.queue
        workload.app.max_runtime = workload.spec.max_runtime or queue.spec.default_max_runtime


def _queueing(spec: pb.Workload) -> tuple[object, ...]:
    """All that a waiting Workload's chances depend on."""
    state = (spec.active, spec.finished, spec.blocked)
    return spec.cluster_queue, spec.priority, spec.queue_time, state, spec.pod_sets
