"""A job that a task group or a PodGroup declares. Its pods are charged as they are placed."""

from collections.abc import Callable
from math import inf

from moorage_core.cluster.cluster import Cluster
from moorage_core.jobs.job import HOLD_SECONDS, MAX_MEMBERS, Job
from moorage_core.jobs.phases import Event, Phase
from moorage_core.jobs.pod_sets import JobPodSet
from moorage_core.model import Application, Ask, AskState, Blocker, GangSpec, WaitReason
from moorage_core.model.errors import Refusal
from moorage_core.model.topology import fault_in_request


def check_gang(cluster: Cluster, spec: GangSpec | None) -> None:
    if spec is None:
        return
    if spec.min_members + sum(each.count for each in spec.pod_sets) > MAX_MEMBERS:
        raise Refusal(f"a gang has at most {MAX_MEMBERS} members")
    if len({each.name for each in spec.pod_sets}) < len(spec.pod_sets):
        raise Refusal("two pod sets of the gang have the same name")
    for request in filter(None, (spec.topology, *(each.topology for each in spec.pod_sets))):
        if fault := fault_in_request(request):
            raise Refusal(fault)
    if spec.topology is not None and spec.pod_sets:
        raise Refusal("a gang with pod sets gives its topology requests in them")
    for each in spec.pod_sets:
        cluster.shapes.get(each.shape)


class Gang(Job):
    def __init__(
        self,
        cluster: Cluster,
        app: Application,
        changed: dict[Job, None],
        spec: GangSpec,
        fail: Callable[[str], None],
    ) -> None:
        super().__init__(cluster, app, changed)
        self.spec = spec
        self._fail = fail
        self._has_priority = False
        self._file_members(spec.finished)

    def respecify(self, spec: GangSpec) -> None:
        """An empty spec lets its pods go one by one. One that grows does so whole, in its turn."""
        terms = ("pod_sets", "min_members", "timeout", "soft", "topology")
        if any(getattr(spec, name) != getattr(self.spec, name) for name in terms):
            self.spec, self._repairs = spec, False
            self._cluster.clock.cancel((self, Gang))
            self._file_members({name: each.finished for name, each in self.sets.items()})

    def set_active(self, active: bool) -> None:
        self.stop_holding()
        self._cluster.clock.cancel((self, Gang))
        if active and self.phase is Phase.PENDING:
            self._holds_until = inf

    def stop_timeout(self) -> None:
        self._cluster.clock.cancel((self, Gang))

    @property
    def has_timeout_to_start(self) -> bool:
        is_set = self._cluster.clock.due((self, Gang)) is not None
        return bool(self.spec.timeout) and self.phase is Phase.PENDING and not is_set

    def start_timeout(self) -> None:
        """YuniKorn's starts with the first placeholder, so call it once one member could fit."""
        clock = self._cluster.clock
        if self.has_timeout_to_start:
            clock.set((self, Gang), clock.now + self.spec.timeout, self._time_out)

    def set_of(self, ask: Ask) -> JobPodSet:
        return super().set_of(ask) if self.spec.pod_sets else self.sets[""]

    @property
    def hold_seconds(self) -> float:
        return self.spec.timeout or HOLD_SECONDS

    @property
    def may_hold(self) -> bool:
        return self.phase is not Phase.EVICTING

    @property
    def may_bind(self) -> bool:
        return self.phase is not Phase.EVICTING

    @property
    def can_restart(self) -> bool:
        """Only a replacement proves that something makes its pods again."""
        layouts = (each.ranks.layout for each in self.short() if each.ranks and each.waiting)
        return bool(self.running()) and any(each.required or each.slices for each in layouts)

    def follow_topologies(self) -> None:
        for each in self.sets.values():
            self._rank(each, each.template.topology if each.template else self.spec.topology)
        self.review()

    def blocker(self) -> Blocker:
        detail = f"its gang starts when {self.spec.min_members} pods exist"
        if self._backing_off:
            detail = "it waits for a member of its gang whose bind failed"
        return Blocker(WaitReason.GANG, None, detail=detail)

    def wait(self, ask: Ask) -> None:
        if not self._has_priority or ask.priority > self.priority:
            self.priority, self._has_priority = ask.priority, True
        super().wait(ask)

    def close(self) -> None:
        super().close()
        self._cluster.clock.cancel((self, Gang))

    def _count_bound(self, ask: Ask) -> None:
        super()._count_bound(ask)
        if ask.binding and not ask.stays and ask in self.set_of(ask).running:
            self.app.started = min(self.app.started, ask.binding.bind_time)

    def _follow_room(self) -> None:
        """It has quota for as long as it has room, and its next pods need not await its last."""
        sets = self.sets.values()
        if not any(each.running for each in sets):
            self.app.started, self.app.stops_at = inf, 0.0
        if self.phase is Phase.EVICTING:
            if not any(each.waiting for each in sets) and any(each.terminating for each in sets):
                return
            self._on(Event.RELEASE)
        self._on(Event.RESERVE_QUOTA)
        super()._follow_room()
        if self.phase is Phase.QUOTA_RESERVED:
            self._on(Event.RELEASE)
        else:
            self._cluster.clock.cancel((self, Gang))

    def _file_members(self, finished: dict[str, int]) -> None:
        """The gang may be declared, or declared anew, after its pods came."""
        self.sets = {each.name: JobPodSet(each.count, each) for each in self.spec.pod_sets}
        self.sets = self.sets or {"": JobPodSet(self.spec.min_members)}
        for name in self.sets.keys() & finished.keys():
            self.sets[name].finished = finished[name]
        for ask in self.app.asks.values():
            if ask.hold:
                self.set_of(ask).holds[ask] = None
            elif ask.state in (AskState.BOUND, AskState.STRANDED):
                self._count_bound(ask)
            elif ask.lane is not None or ask in self.kept:
                self.set_of(ask).waiting[ask] = None
                self.priority, self._has_priority = max(self.priority, ask.priority), True
        if self._holds_until == inf and any(each.running for each in self.sets.values()):
            self.restore(self._cluster.clock.now)
        for ask in list(self.waiting()):
            self._confine(ask)
        self.follow_topologies()

    def _time_out(self) -> None:
        if self.spec.soft:
            self.respecify(GangSpec())
        else:
            self._fail(f"the gang found no room in {self.spec.timeout:g} s")
