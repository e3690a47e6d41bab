"""A job that is admitted on quota before its pods exist, and is stored outside the core."""

from collections.abc import Hashable, Iterable, Mapping
from copy import deepcopy
from math import inf

from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.cluster import gate
from moorage_core.cluster.cluster import Cluster
from moorage_core.cluster.reservation import Placement
from moorage_core.jobs.job import HOLD_SECONDS, Choose, Job
from moorage_core.jobs.phases import Event, Phase
from moorage_core.jobs.pod_sets import JobPodSet
from moorage_core.model import Application, Ask, Blocker, Labels, PodSet, ShapeSpec, WaitReason
from moorage_core.model.decisions import WorkloadDecision
from moorage_core.model.resource import amounts_of
from moorage_core.placement.request import PodSetRequest, PodSetTopology, Request
from moorage_core.quota.kueue.account import WorkloadAccount
from moorage_core.quota.kueue.assignment import Assignment
from moorage_core.quota.kueue.flavors import constrained_by
from moorage_core.quota.kueue.queues import ClusterQueues


class Workload(Job):
    def __init__(
        self,
        cluster: Cluster,
        app: Application,
        changed: dict[Job, None],
        queues: ClusterQueues,
        account: WorkloadAccount,
    ) -> None:
        super().__init__(cluster, app, changed)
        self.account = account
        self.spec = pb.Workload()
        self.admission: pb.Admission | None = None
        self.unanswered: int | None = None
        """The revision that it was admitted on, until the sender says whether that was stored."""
        self.removed = False  # by its sender; it stays for as long as its pods do
        self.awaits_checks = False  # it has quota, and may not start before they are ready
        self.told: Blocker | None = None
        self._declared = 0.0
        self._queues = queues
        self._node_labels: dict[str, dict[str, str]] = {}

    @property
    def title(self) -> str:
        return f"{self.spec.namespace}/{self.spec.name}"

    @property
    def wants_admission(self) -> bool:
        return self.admission is None and gate.refuses(self.app) is None

    @property
    def may_shrink(self) -> bool:
        """It could be admitted with fewer pods."""
        return any(each.min_count for each in self.spec.pod_sets)

    @property
    def needs_room(self) -> bool:
        return not (self.awaits_checks or self.account.node.spec.quota_only)

    @property
    def start_time(self) -> float:
        return max(self.account.admitted_time, self.spec.checked_time)

    def is_checked_on(self, assigned: Iterable[pb.PodSetAssignment]) -> bool:
        """Whether an admission check applies with these flavors."""
        given = {flavor for each in assigned for flavor in each.flavors.values()}
        rules = self.account.node.spec.checks
        return any(not each.flavors or given.intersection(each.flavors) for each in rules)

    @property
    def hold_seconds(self) -> float:
        return self._queues.settings.hold_timeout or HOLD_SECONDS

    @property
    def may_hold(self) -> bool:
        return self.needs_room and self.phase not in (Phase.PENDING, Phase.EVICTING)

    @property
    def may_bind(self) -> bool:
        """Not before the admission is stored: the write may fail, or a deactivation overtake it."""
        is_final = self.unanswered is None and not self.awaits_checks
        return is_final and self.phase not in (Phase.PENDING, Phase.EVICTING)

    def blocker(self) -> Blocker:
        state = "evicted" if self.phase is Phase.EVICTING else "not admitted"
        state = "waiting for a member whose bind failed" if self.may_bind else state
        return Blocker(WaitReason.GANG, None, detail=f"its Workload {self.title} is {state}")

    def counts(self) -> dict[str, int]:
        """How many pods of each set it still needs: no more than were admitted."""
        given = {} if self.admission is None else {a.name: a.count for a in self.admission.pod_sets}
        return {
            each.name: min(max(each.count - each.reclaimable, 0), given.get(each.name, each.count))
            for each in self.spec.pod_sets
        }

    def likeness(self) -> Hashable:
        """Workloads that ask for just the same wait as one. Each has labels of its own."""
        return bool(self.app.max_runtime), *(
            (
                (each.name, each.count - each.reclaimable, each.min_count),
                amounts_of({**each.requests, **each.excluded_requests}),
                each.constraints.SerializeToString(),
                frozenset(each.quota_scopes.items()),
                each.HasField("topology") and each.topology.SerializeToString(),
            )
            for each in self.spec.pod_sets
        )

    def templates(self, assigned: Iterable[pb.PodSetAssignment]) -> list[PodSet]:
        """Its pods as they will be with those flavors."""
        declared, templates = {each.name: each for each in self.spec.pod_sets}, []
        for each in assigned:
            if (pod_set := declared.get(each.name)) is not None:
                flavors = self._flavors(each.flavors)
                constraints = constrained_by(flavors, pod_set.constraints)
                known = self._cluster.nodes.topologies
                levels = next((known[f.topology] for f in flavors if f.topology in known), ())
                requests = amounts_of({**pod_set.requests, **pod_set.excluded_requests, "pods": 1})
                labels = Labels.of(self.spec.namespace, pod_set.labels)
                shape = ShapeSpec(requests, constraints)
                templates.append(
                    PodSet(each.name, each.count, shape, labels, pod_set.topology, levels)
                )
        return templates

    def count_devices(self) -> None:
        """Its pods' devices take quota too, unless the queue leaves their resource out."""
        served, charges = self._cluster.filters.devices.counting.served, {}
        for each in self.spec.pod_sets:
            if each.constraints.device_claims or (served and served.keys() & set(each.requests)):
                spec = ShapeSpec(amounts_of(each.requests), each.constraints.SerializeToString())
                mapped = self._cluster.shapes.get(spec).mapped
                charges[each.name] = {k: n for k, n in mapped if self.account.is_charged_for(k)}
        self.account.with_devices = charges or None

    # Its admission

    def admit(self, assignment: Assignment, placements: list[Placement]) -> None:
        queue, now = self.account.node.name, self._cluster.clock.now
        self.unanswered, self.told, self.account.entered = self.spec.revision, None, True
        self.awaits_checks = self.is_checked_on(assignment.pod_sets)
        self.book(pb.Admission(cluster_queue=queue, pod_sets=assignment.pod_sets, time=now))
        if self.may_hold:
            self.placed(placements)
        self.admission = self._with_topology()
        admitted = pb.WorkloadAdmitted(revision=self.unanswered, admission=self.admission)
        self.emit(pb.WorkloadDecision(admitted=admitted))

    def book(self, admission: pb.Admission | None, same_size: bool = False) -> None:
        """Follow the admission that counts, and all else that its charge depends on.

        `same_size`: its pod sets, and what the admission gives them, are as they were.
        """
        cluster, account, before = self._cluster, self.account, self.admission
        self.admission = admission
        settings = account.queue.settings
        # Its place in a balanced queue came from its limit, so it cannot raise that once it runs.
        is_fixed = settings.is_balanced and None not in (before, admission) and self.app.max_runtime
        if not is_fixed or 0 < self.spec.max_runtime < self.app.max_runtime:
            self._declared = self.spec.max_runtime
        self.app.max_runtime = settings.limit(self._declared)
        # It may hold no room, and still be a victim or change who is one.
        cluster.changes.version += (admission is None) != (before is None)
        if admission is None and before is not None:
            self._on(Event.RELEASE)
            self._end_eviction()
            self.expect_pods_to_leave()
        elif admission is not None and before is None:
            account.admitted_time = admission.time or cluster.clock.now
            self._on(Event.RESERVE_QUOTA)
        runs = admission is not None and not (self.awaits_checks or account.evicted)
        self.app.started = self.start_time if runs else inf
        freed = account.settle() if same_size else self._resize()
        cluster.changes.sources.update(dict.fromkeys(freed))
        cluster.changes.accounts[account] = cluster.changes.sources[account] = None
        if admission is not None and self.app.max_runtime and not self.awaits_checks:
            end = self.start_time + self.app.max_runtime
            cluster.queues.expect_end(account, end, self.app.queue, account.usage.items())
        else:
            cluster.queues.ends.discard(account)
        if not self.may_hold:
            self.stop_holding()
        self.review()

    def evict(self, since: float | None = None) -> None:
        """It stays charged until its owner gives the admission up."""
        clock = self._cluster.clock
        if not self.account.evicted:
            self.account.evicted = True
            clock.set((self, Workload), (since or clock.now) + self._patience, self._overdue)
            super().evict()
            self.book(self.admission, same_size=True)

    def resume(self) -> None:
        """Its admission was not decided here and now, as after a restart, so no room is held."""
        if self.account.evicted:
            self._end_eviction()
            self._on(Event.RELEASE)
            self._on(Event.RESERVE_QUOTA)
        for ask in [ask for each in self.sets.values() for ask in each.terminating]:
            if ask.evicted and not ask.terminating:
                if ask.leaving:
                    self._cluster.write_off(ask)
                ask.evicted = False
                self._count_bound(ask)
        self.stop_holding()
        self.restore(self.start_time)
        self.book(self.admission, same_size=True)

    def emit(self, decision: pb.WorkloadDecision) -> None:
        decision.application = self.app.id
        self._cluster.emit(WorkloadDecision(self._cluster.name, decision))

    # Its pods

    @property
    def can_restart(self) -> bool:
        return True

    def follow_topologies(self) -> None:
        self.book(self.admission)

    def request(self, choose: Choose) -> Request:
        request = super().request(choose)
        request.may_preempt |= request.lost_nodes
        return request

    def first_request(self, template: PodSet) -> PodSetRequest:
        """For a whole pod set, before it is admitted."""
        pod_set = self.absent(template, template.count)
        if layout := self.layout(template.topology, template.levels):
            pod_set.topology, pod_set.ranks = PodSetTopology(layout), range(template.count)
        return pod_set

    def review(self) -> None:
        super().review()
        if any(each.ranks and each.ranks.moved for each in self.sets.values()):
            self.report_assignment()

    def report_assignment(self) -> None:
        """If its pods are not where the stored admission says."""
        is_placed = self.may_bind and not any(each.missing for each in self.sets.values())
        if is_placed and (current := self._with_topology()) != self.admission:
            self.emit(pb.WorkloadDecision(reassigned=current))

    def _with_topology(self) -> pb.Admission | None:
        if self.admission is None or not any(each.ranks for each in self.sets.values()):
            return self.admission
        admission = deepcopy(self.admission)
        for each in admission.pod_sets:
            ranks = self.sets[each.name].ranks if each.name in self.sets else None
            if ranks and (assignment := ranks.assignment()).levels and assignment.domains:
                each.topology.CopyFrom(assignment)
        return admission

    def _flavor_labels(self, ask: Ask) -> dict[str, str]:
        labels = self._node_labels.get(ask.pod_set)
        return self._node_labels.get("", {}) if labels is None else labels

    @property
    def _patience(self) -> float:
        return self._queues.settings.eviction_deadline or self._cluster.config.victim_deadline

    def _flavors(self, by_resource: Mapping[str, str]) -> list[pb.Flavor]:
        known = self._queues.flavors
        return [known[name] for name in sorted(known.keys() & set(by_resource.values()))]

    def _resize(self) -> list[Hashable]:
        """Returns the sources of blockers that this may lift."""
        self.count_devices()
        freed = self.account.book(self.admission, counts := self.counts())
        self._size_pod_sets(counts)
        return freed

    def _size_pod_sets(self, counts: dict[str, int]) -> None:
        assigned = self.admission.pod_sets if self.admission else ()
        for each in self.sets.values():
            each.minimum, each.template = 0, None
            each.finished = each.finished if assigned else 0
        for template in self.templates(assigned):
            each = self.sets.setdefault(template.name, JobPodSet())
            each.minimum, each.template = template.count, template
            each.reclaimable = template.count - counts[template.name]
        stored = {each.name: each.topology for each in assigned}
        for name, each in self.sets.items():
            if each.template is None or self.account.node.spec.quota_only:
                each.ranks = None
            else:
                self._rank(each, each.template.topology, each.template.levels, stored[name])
        by_set = {each.name: each.flavors for each in assigned}
        unlisted = {name: flavor for each in by_set.values() for name, flavor in each.items()}
        before, self._node_labels = (
            self._node_labels,
            {
                name: {key: v for f in self._flavors(flavors) for key, v in f.node_labels.items()}
                for name, flavors in ({"": unlisted} | by_set).items()
            },
        )
        for ask in list(self.waiting()) if before != self._node_labels else ():
            self._confine(ask)

    def _end_eviction(self) -> None:
        self.account.evicted = self.account.overdue = False
        self._cluster.clock.cancel((self, Workload))
        self._cluster.changes.sources[self.app] = None

    def _overdue(self) -> None:
        self.account.overdue = True
        sources = self._cluster.changes.sources
        sources[self.account.node.root.queue] = sources[self.app] = None
        for ask in [ask for ask in self.app.asks.values() if ask.leaving and not ask.terminating]:
            self._cluster.write_off(ask)
        message = (
            f"Its owner has not released it {self._patience:g} s after its eviction; "
            "its quota stays charged, and preemptors look for other victims"
        )
        self.emit(pb.WorkloadDecision(eviction_overdue=pb.WorkloadEvictionOverdue(message=message)))
