"""A job starts whole. Whoever asks, it loses only pods above its minimum, or is evicted whole.

It keeps its pods out of the order until all of its minimum has room. For a member that has no
pod yet, the room is kept by a *hold*: an ask that is placed and never published.
"""

from collections.abc import Callable, Iterable, Iterator
from math import inf

from moorage_api.v1.topology_pb2 import TopologyAssignment, TopologyRequest
from moorage_api.v1.usage_pb2 import JobRun
from moorage_core.cluster.cluster import Cluster
from moorage_core.cluster.reservation import Placement
from moorage_core.jobs.confine import confine
from moorage_core.jobs.phases import TRANSITIONS, Event, Phase
from moorage_core.jobs.pod_sets import JobPodSet
from moorage_core.jobs.ranks import Ranks, has_lost_nodes
from moorage_core.model import Application, Ask, Blocker, Node, PodSet, Shape
from moorage_core.model.application import RUN_LIMIT
from moorage_core.model.resource import covers
from moorage_core.model.topology import Layout, Levels, layout_of, named_levels
from moorage_core.placement.request import (
    PodSetRequest,
    Request,
    draft,
    request_for,
)

HOLD_SECONDS = 900.0  # as long as YuniKorn's placeholders last
MAX_MEMBERS = 100_000
REFUSED_SECONDS = 20.0  # how long room is held for members whose binds keep failing
EMPTYING_SECONDS = 60.0  # how long the next pod may take to leave a failed or drained node
_REFUSALS_FORGOTTEN = 300.0

Choose = Callable[[Iterable[Ask]], list[Ask]]


class Job:
    def __init__(self, cluster: Cluster, app: Application, changed: dict["Job", None]) -> None:
        self.app = app
        self.phase = Phase.PENDING
        self.priority = 0
        self.sets: dict[str, JobPodSet] = {}
        self.kept: dict[Ask, None] = {}  # its waiting pods that are not in the order by themselves
        self.run: JobRun | None = None  # for the history: see `engine.job_runs`
        self._cluster = cluster
        self._changed = changed
        self._holds_until = inf  # until then it wants room for members that have no pod
        self._repairs = False
        self._last_loss = -inf
        self._backing_off: dict[Ask, None] = {}
        self._refusals = (-inf, -inf)  # when its binds began to fail, and last did
        app.managed = True

    # What each kind of job says

    def set_of(self, ask: Ask) -> JobPodSet:
        if ask.pod_set not in self.sets:
            self.sets[ask.pod_set] = JobPodSet()
        return self.sets[ask.pod_set]

    @property
    def hold_seconds(self) -> float:
        raise NotImplementedError

    @property
    def may_hold(self) -> bool:
        """Whether it looks for room as a whole."""
        raise NotImplementedError

    @property
    def may_bind(self) -> bool:
        raise NotImplementedError

    def blocker(self) -> Blocker:
        """Why its pods wait while it has no place in the order."""
        raise NotImplementedError

    @property
    def can_restart(self) -> bool:
        """Whether it would start again if it were evicted for the nodes that it has lost."""
        raise NotImplementedError

    def follow_topologies(self) -> None:
        """A Topology has come, changed or gone."""
        raise NotImplementedError

    def _flavor_labels(self, ask: Ask) -> dict[str, str]:
        return {}

    def _follow_room(self) -> None:
        running = any(each.running for each in self.sets.values())
        holds = any(each.holds for each in self.sets.values())
        self._on(Event.RUN if running else Event.HOLD if holds else Event.LOSE_ROOM)

    # What it wants

    @property
    def is_urgent(self) -> bool:
        """It had its room once, so it goes before anything that has not started."""
        in_time = self._cluster.clock.now < self._holds_until < inf
        return self._repairs and (in_time or self.phase is Phase.RUNNING)

    def keeps_pods(self) -> bool:
        return not self.may_bind or bool(self.short())

    def short(self) -> list[JobPodSet]:
        """The pod sets that must find room together before any more of its pods are bound."""
        missing = [each for each in self.sets.values() if each.missing] if self.may_hold else []
        if not any(each.waiting for each in missing):
            holding = self._cluster.clock.now < self._holds_until
            return [each for each in missing if holding and each.missing > each.returning]
        has_begun = any(each.running or each.finished for each in self.sets.values())
        if has_begun and self._cluster.clock.now >= self._holds_until:
            return [each for each in missing if each.waiting]  # a later stage may be far off
        return missing

    def can_ask(self) -> bool:
        """Whether it is short of room, and knows what all the members that lack it are like."""
        short = self.short()
        if self._backing_off and self._cluster.clock.now >= self._holds_until:
            return False
        known = (
            each.template
            or max(len(each.without_own_hold()), len(each.lost)) >= each.missing
            or (each.lost and not each.waiting)
            for each in short
        )
        return bool(short) and all(known)

    def has_spare_pods(self) -> bool:
        return any(len(each.waiting) > each.missing for each in self.short())

    def request(self, choose: Choose) -> Request:
        """For the members that lack room. `choose` orders the waiting pods, the best first."""
        waiting = list(self.waiting())
        pod_sets = [p for each in self.short() for p in self._missing(each, choose, bool(waiting))]
        request = request_for(self.app, self.app, pod_sets)
        request.urgent = self.is_urgent
        request.may_preempt = any(ask.may_preempt for ask in waiting)
        request.since = min((ask.created for ask in waiting), default=inf)
        request.lost_nodes = any(has_lost_nodes(self._cluster.nodes, each) for each in pod_sets)
        return request

    def absent(self, template: PodSet, count: int) -> PodSetRequest:
        shape = self._cluster.shapes.get(template.shape)
        sample = draft(self._cluster, self.app, template.name, shape, template.labels)
        sample.priority = self.priority
        return PodSetRequest(sample, count)

    def _missing(self, each: JobPodSet, choose: Choose, any_wait: bool) -> list[PodSetRequest]:
        ranks, pods = each.ranks, choose(each.without_own_hold()) if self.may_bind else []
        if ranks is not None:
            pods.sort(key=lambda ask: not ranks.is_free(ask.index))
        spare, pods = max(len(pods) - each.needed, 0), pods[: each.missing]
        by_shape: dict[Shape, list[Ask]] = {}
        for ask in pods:
            by_shape.setdefault(ask.shape, []).append(ask)
        pod_sets = [PodSetRequest(asks[0], len(asks), asks) for asks in by_shape.values()]
        absent = each.missing - (len(pods) if any_wait else each.returning)
        if each.template is None:
            pod_sets += (self.absent(lost, 1) for lost in each.not_replaced(pods)[:absent])
        elif absent > 0:
            pod_sets.append(self.absent(each.enlarged(each.template), absent))
        if ranks is not None:
            ranks.describe(pod_sets, self._anchor(ranks), spare)
        return pod_sets

    def waiting(self) -> Iterator[Ask]:
        for each in self.sets.values():
            yield from each.waiting

    def running(self) -> list[Ask]:
        """Those that nobody has told to stop."""
        pods = (ask for each in self.sets.values() for ask in (*each.running, *each.terminating))
        return [ask for ask in pods if not (ask.evicted or ask.terminating)]

    # What happens to its members

    def wait(self, ask: Ask) -> None:
        self._confine(ask)
        self.set_of(ask).waiting[ask] = self.kept[ask] = None
        self._backing_off.pop(ask, None)
        self.review()

    def forget(self, ask: Ask) -> None:
        """It is about to change, or to go with no loss to the job."""
        each = self.set_of(ask)
        for members in (each.waiting, each.running, each.terminating, self.kept, self._backing_off):
            members.pop(ask, None)
        if each.ranks is not None:
            each.ranks.leave(ask)
        self._changed[self] = None

    def placed(self, placements: Iterable[Placement]) -> None:
        """Its request has been committed."""
        if self._cluster.clock.now >= self._holds_until or self._holds_until == inf:
            self._hold_for(self.hold_seconds)
        self._on(Event.RESERVE_QUOTA)
        for ask, _ in placements:
            each = self.set_of(ask)
            each.lost = each.lost and each.not_replaced([ask])
            if ask.hold:
                each.holds[ask] = None
                if each.ranks is not None:
                    each.ranks.enter(ask)
            else:
                self._count_bound(ask)
        self.review()

    def bound(self, ask: Ask, since: float = inf) -> None:
        """A pod was published by itself, was reported running, or has changed as it runs."""
        if self._holds_until == inf:  # it started before a restart
            self.restore(ask.binding.bind_time if ask.binding else since)
        self._count_bound(ask)
        self.review()

    def released(self, ask: Ask, replace: bool) -> None:
        each = self.set_of(ask)
        was_running, was_terminating = ask in each.running, ask in each.terminating
        self.forget(ask)
        if was_running and not replace and self.app.active:
            each.finished = min(each.finished + 1, max(each.minimum - len(each.running), 0))
            if each.ranks is not None:
                each.ranks.finished.add(ask.rank)
        elif (was_running or was_terminating) and not ask.evicted and self.app.active:
            self._repair(ask)
        self.review()

    def bind_failed(self, ask: Ask) -> None:
        """Room is held for it, until binds have failed for so long that the room is given back."""
        clock, (first, last) = self._cluster.clock, self._refusals
        first = clock.now if clock.now > last + _REFUSALS_FORGOTTEN else first
        self._refusals = (first, clock.now)
        self.forget(ask)
        self._backing_off[ask] = None
        self._repair(ask)
        clock.set((self, REFUSED_SECONDS), first + REFUSED_SECONDS, self._still_refused)
        self.review()

    def lose_hold(self, hold: Ask) -> None:
        """Its node will not do any more."""
        self.drop_hold(hold)
        self.set_of(hold).lose(hold)
        self._repairs = True
        self.review()

    def outgrow_holds(self, ask: Ask) -> None:
        """No hold suits this member, so room is sought again; if it is larger, for its likes."""
        each = self.set_of(ask)
        holds = list(each.holds)
        if not covers(dict(holds[0].shape.requests), ask.shape.requests) and each.template:
            for name, amount in ask.shape.requests:
                each.largest[name] = max(each.largest.get(name, 0), amount)
        else:
            holds = [next(iter(each.holds_for(ask)), holds[-1])]
        for hold in holds:
            self.lose_hold(hold)

    def drop_hold(self, hold: Ask) -> None:
        each = self.set_of(hold)
        del each.holds[hold]
        if each.ranks is not None:
            each.ranks.leave(hold)
        self._cluster.remove(hold)

    def restore(self, since: float) -> None:
        """Holds are stored nowhere, so after a restart they are placed again, first of all."""
        self._repairs = True
        self._hold_for(min(since - self._cluster.clock.now, 0) + self.hold_seconds)

    def stop_holding(self) -> None:
        self._hold_for(0)
        for each in self.sets.values():
            each.lost = []
            for hold in list(each.holds):
                self.drop_hold(hold)
        self.review()

    def evict(self) -> None:
        """All of it has been told to go."""
        self._on(Event.EVICT)
        self.expect_pods_to_leave()
        self._repairs = False
        for ranks in filter(None, (each.ranks for each in self.sets.values())):
            ranks.places.clear()
        self.stop_holding()

    def close(self) -> None:
        self.stop_holding()
        self._cluster.clock.cancel((self, REFUSED_SECONDS))
        self._changed.pop(self, None)
        self._cluster.clock.cancel((self.app, RUN_LIMIT))
        self.app.managed, self.app.started = False, inf

    def review(self) -> None:
        """Every change ends here."""
        for each in self.sets.values():
            while len(each.holds) > each.needed:
                self.drop_hold(next(reversed(each.holds)))
            if each.ranks or each.domain:
                self._follow_domain(each)
        self._follow_room()
        if self.phase is Phase.RUNNING and not any(each.needed for each in self.sets.values()):
            self._repairs = False
            self._hold_for(0)
        self._changed[self] = None

    def _on(self, event: Event) -> None:
        self.phase = TRANSITIONS[self.phase].get(event, self.phase)

    def _count_bound(self, ask: Ask) -> None:
        each = self.set_of(ask)
        was_running = ask in each.running
        self.forget(ask)
        # Kubernetes deletes the pods of a deleted node within a minute. Its spare may not last.
        if ask.evicted or ask.terminating or (each.ranks and ask.binding is None):
            each.terminating[ask] = None
            self._repairs |= was_running and not ask.evicted
            if was_running and not ask.evicted and each.returning < len(each.terminating):
                self._repair(ask)
        else:
            each.running[ask] = None
            if each.ranks is not None:
                if not was_running and (hold := each.ranks.hold_for(ask)):
                    self.drop_hold(hold)
                each.ranks.enter(ask)
            each.finished = min(each.finished, max(each.minimum - len(each.running), 0))
            del each.lost[each.missing :]

    def expect_pods_to_leave(self) -> None:
        for ask in self.running():
            ask.evicted = True
            self._count_bound(ask)
            if ask.binding is not None:
                self._cluster.expect_to_leave(ask)

    def _repair(self, ask: Ask) -> None:
        each = self.set_of(ask)
        if each.missing and self.phase is not Phase.EVICTING:
            each.lose(ask)
            self._last_loss = self._cluster.clock.now
            self._repairs = True
            self._hold_for(self.hold_seconds)

    def _hold_for(self, seconds: float) -> None:
        clock = self._cluster.clock
        self._holds_until = clock.now + seconds if seconds > 0 else -inf
        if seconds > 0:
            clock.set(self, self._holds_until, self.stop_holding)
        else:
            clock.cancel(self)

    def _still_refused(self) -> None:
        if self._backing_off:
            self.stop_holding()

    # Its topology

    def layout(self, request: TopologyRequest | None, levels: Levels) -> Layout | None:
        """In its flavor's Topology, if it has one."""
        if request is None or not (levels or request.slices or named_levels(request)):
            return None
        return layout_of(request, [levels] if levels else self._cluster.nodes.topologies.values())

    def _rank(
        self,
        each: JobPodSet,
        request: TopologyRequest | None,
        levels: Levels = (),
        stored: TopologyAssignment | None = None,
    ) -> None:
        layout, old = self.layout(request, levels), each.ranks
        if layout is None:
            each.ranks = None
        elif not old or (old.layout, old.levels, old.count) != (layout, levels, each.minimum):
            each.ranks = Ranks(self._cluster.nodes, layout, levels, each.minimum)
            for hold in list(each.holds):  # they were placed by other rules
                self.drop_hold(hold)
                self._repairs = True
            each.ranks.adopt(stored, (ask for ask in each.running if ask.binding))
            for ask in [ask for ask in each.running if ask.binding is None]:
                self._count_bound(ask)

    def may_lose_more_until(self) -> float:
        """Pods leave a node one by one, and until the last has gone it ties their slice there."""
        emptying = any(each.ranks and each.ranks.is_being_emptied() for each in self.sets.values())
        return self._last_loss + EMPTYING_SECONDS if emptying else -inf

    def _anchor(self, ranks: Ranks) -> Node | None:
        return ranks.anchor(each.ranks for each in self.sets.values() if each.ranks)

    def _follow_domain(self, each: JobPodSet) -> None:
        """Its pods that go one by one must stay where the others are."""
        domain = each.ranks.domain_of(self._anchor(each.ranks)) if each.ranks else {}
        if domain != each.domain:
            each.domain = domain
            for ask in each.waiting:
                self._confine(ask)

    def _confine(self, ask: Ask) -> None:
        """A pod whose flavor's selector was left off must not run on that flavor's quota."""
        labels = self._flavor_labels(ask) | self.set_of(ask).domain
        if (labels or ask.as_given) and confine(self._cluster.shapes, ask, labels):
            self.kept[ask] = None
