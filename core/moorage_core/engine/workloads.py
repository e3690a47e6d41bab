"""The commands about Workloads and their queues. Each states all that there is to know."""

from dataclasses import dataclass

from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.actions.caps import Caps
from moorage_core.cluster.cluster import Cluster
from moorage_core.engine.applications import Applications
from moorage_core.engine.job_runs import JobRuns
from moorage_core.engine.states import States
from moorage_core.engine.validation import validate
from moorage_core.jobs.jobs import Jobs
from moorage_core.jobs.workload import Workload
from moorage_core.model import Application, AppState, Outcome, OwnerName
from moorage_core.model.errors import Refusal
from moorage_core.model.topology import Levels
from moorage_core.pending.pending import Pending
from moorage_core.quota.kueue.account import WorkloadAccount
from moorage_core.quota.kueue.queues import ClusterQueues
from moorage_core.quota.kueue.usage import Usage


@dataclass(slots=True, eq=False)
class Workloads:
    _cluster: Cluster
    _queues: ClusterQueues
    _usage: Usage
    _jobs: Jobs
    _pending: Pending
    _states: States
    _applications: Applications
    _caps: Caps
    _runs: JobRuns

    def apply(self, command: pb.WorkloadCommand) -> None:
        validate(command)
        queues = self._queues
        match command.WhichOneof("command"):
            case "put_workload":
                self._put(command.application, command.put_workload)
            case "remove_workload":
                self._remove(command.remove_workload)
            case "put_flavor":
                queues.put_flavor(command.put_flavor.name, command.put_flavor)
                self._rebook_where(command.put_flavor.name)
            case "remove_flavor":
                queues.put_flavor(command.remove_flavor, None)
            case "put_topology":
                self._put_topology(command.put_topology.name, tuple(command.put_topology.levels))
            case "remove_topology":
                self._put_topology(command.remove_topology, ())
            case "put_cohort":
                queues.put_cohort(command.put_cohort.name, command.put_cohort)
                self._usage.report_all()
            case "remove_cohort":
                queues.put_cohort(command.remove_cohort, None)
                self._usage.report_all()
            case "put_local_queue":
                self._usage.put_local_queue(command.put_local_queue.name, command.put_local_queue)
            case "remove_local_queue":
                self._usage.put_local_queue(command.remove_local_queue, None)
            case "put_cluster_queue":
                self._put_queue(command.put_cluster_queue.name, command.put_cluster_queue)
            case "remove_cluster_queue":
                self._put_queue(command.remove_cluster_queue, None)
            case "settings" if command.settings != queues.settings:
                queues.settings.CopyFrom(command.settings)
                self._cluster.changes.queues = self._cluster.changes.devices = True
                self._cluster.filters.devices.counting.map(queues.settings.device_class_mappings)
                self._usage.configured()

    def _put_queue(self, name: str, spec: pb.ClusterQueue | None) -> None:
        known = self._queues.cluster_queues.get(name)
        self._usage.report_all()
        if known is not None and known.defined and known.spec == spec:
            return
        held_no_room = known is not None and known.spec.quota_only
        with self._caps.reconfiguring(known.queue.applications.values() if known else ()):
            queue = self._queues.put_cluster_queue(name, spec)
            for workload in self._jobs.workloads(queue.queue.applications.values()):
                workload.book(workload.admission)
                if held_no_room and workload.may_hold:
                    workload.restore(workload.start_time)

    def _put_topology(self, name: str, levels: Levels) -> None:
        if self._queues.put_topology(name, levels):
            for job in list(self._jobs.of.values()):
                job.follow_topologies()

    def _rebook_where(self, flavor: str) -> None:
        """A snapshot may bring a flavor after the Workloads that were admitted on it."""
        for workload in self._jobs.workloads(self._jobs.of):
            given = workload.admission.pod_sets if workload.admission else ()
            if any(flavor in each.flavors.values() for each in given):
                workload.book(workload.admission)

    def _put(self, application: str, spec: pb.Workload) -> None:
        workload = self._known(application) or self._register(application, spec)
        if workload.removed:
            workload.removed, workload.app.outcome = False, Outcome.NONE
        if workload.spec != spec:
            self._follow(workload, spec)

    def _remove(self, application: str) -> None:
        """It stays until its pods have gone, since they keep their room till then."""
        if workload := self._known(application):
            gone = pb.Workload()
            gone.CopyFrom(workload.spec)
            gone.active, workload.removed = False, True
            gone.outcome = gone.outcome if gone.finished else pb.OUTCOME_DELETED
            self._follow(workload, gone)
            if not workload.app.asks:
                self._applications.remove(workload.app)

    def _known(self, application: str) -> Workload | None:
        app = self._cluster.partition.applications.get(application)
        return self._jobs.workload_of(app) if app else None

    def _register(self, application: str, spec: pb.Workload) -> Workload:
        if application in self._cluster.partition.applications:
            raise Refusal(f"application {application!r} is known already, and is no Workload")
        node = self._queues.named(spec.admission.cluster_queue or spec.cluster_queue)
        tags = {"namespace": spec.namespace}
        app = Application(application, node.queue, spec.user, (), tags, spec.queue_time)
        app.active, account = False, WorkloadAccount(application, node, self._queues.settings)
        self._applications.register(app, account)
        workload = Workload(self._cluster, app, self._jobs.changed, self._queues, account)
        self._jobs.of[app] = workload
        self._states.set(app, AppState.ACCEPTED)
        return workload

    def _follow(self, workload: Workload, spec: pb.Workload) -> None:
        """Every change to a Workload comes through here."""
        app, account, now = workload.app, workload.account, self._cluster.clock.now
        admission, sources = _charged(workload, spec), self._cluster.changes.sources
        if self._cluster.meter.stored:
            self._runs.workload_changes(workload, spec, bool(workload.admission and not admission))
        has_moved = self._move(workload, (admission or spec).cluster_queue)
        before, was_evicted = workload.admission, workload.spec.evicted
        is_as_given = _given(before) == _given(admission)
        same_size = is_as_given and not has_moved and _asked(workload.spec) == _asked(spec)
        has_ended = workload.spec.finished or app.outcome is Outcome.DELETED
        if admission is not None and spec.priority != workload.priority:
            sources[account.node.root.queue] = None  # it may have become someone's victim
        if admission is not None and before is None:
            self._pending.withdraw(app)
        if self._usage.join(account, spec.local_queue) and admission is None:
            self._pending.withdraw(app)
        account.provisional = spec.awaits_checks or not spec.HasField("admission")
        workload.spec, workload.priority = spec, spec.priority
        awaited_checks = workload.awaits_checks
        if workload.unanswered is None:
            workload.awaits_checks = admission is not None and spec.awaits_checks
        account.priority, account.queue_time = spec.priority, spec.queue_time
        app.kind, app.name = "Workload", workload.title
        app.outcome = app.outcome if has_ended else Outcome(spec.outcome)
        app.owners, app.finished_time = _owners(spec, app.owners), spec.finished_time
        active = spec.active and not spec.finished and (admission is not None or not spec.blocked)
        self._applications.set_active(app, active)
        workload.book(admission, same_size)
        if admission is not None:
            is_new = before is None or not (
                is_as_given or _quota_of(before) == _quota_of(admission)
            )
            if spec.evicted and workload.unanswered is None:
                workload.evict(min(spec.evicted_time or now, now))
            elif is_new or was_evicted or awaited_checks != workload.awaits_checks:
                workload.resume()
            workload.report_assignment()
        self._caps.follow(app)
        if self._jobs.follow_readiness(workload):
            sources[self._jobs] = None
        if spec.finished:  # it is kept only for as long as its object or its pods
            self._states.set(app, AppState.COMPLETED)
        if not workload.wants_admission:
            workload.told = None

    def _move(self, workload: Workload, name: str) -> bool:
        old = workload.account.node
        if old.name != name:
            workload.book(None)
            self._pending.withdraw(workload.app)
            workload.account.node = self._queues.named(name)
            self._applications.move(workload.app, workload.account.node.queue)
            self._queues.prune(old)
        return old.name != name


def _owners(spec: pb.Workload, known: tuple[OwnerName, ...]) -> tuple[OwnerName, ...]:
    """An owner that has been deleted still gives it its name."""
    named = ((spec.owner_kind, spec.owner_name), (spec.part_of_kind, spec.part_of_name))
    owners = tuple(OwnerName(kind, f"{spec.namespace}/{name}") for kind, name in named if name)
    return max(owners, known, key=len)


def _asked(spec: pb.Workload) -> object:
    return spec.namespace, spec.pod_sets


def _given(admission: pb.Admission | None) -> object:
    return admission and admission.pod_sets


def _quota_of(admission: pb.Admission) -> list[object]:
    return [(each.name, each.count, each.flavors, each.usage) for each in admission.pod_sets]


def _charged(workload: Workload, spec: pb.Workload) -> pb.Admission | None:
    """The admission that counts, given a put that may be older than the core's decision."""
    live, stored = spec.active and not spec.finished, spec.HasField("admission")
    in_flight = workload.unanswered is not None and spec.answered < workload.unanswered
    if live and in_flight and not stored:
        return workload.admission
    workload.unanswered = None
    return spec.admission if live and stored else None
