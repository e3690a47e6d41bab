"""When blocked work looks for victims, and what is held for it while they leave."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from math import ceil, inf

from moorage_core.actions.evict import Evict
from moorage_core.actions.victim_search import VictimSearch
from moorage_core.cluster.cluster import Cluster
from moorage_core.cluster.reservation import Placement, Reservation
from moorage_core.cluster.transaction import Transaction
from moorage_core.jobs.jobs import Jobs
from moorage_core.model import Application, Ask, Blocker, WaitReason
from moorage_core.model.decisions import Nominated
from moorage_core.pending.lanes import Searches
from moorage_core.pending.pending import Pending
from moorage_core.pending.topics import AnyChange, At
from moorage_core.pending.wait import Wait
from moorage_core.pending.waitlist import Floor, Need
from moorage_core.placement.fit import place
from moorage_core.placement.nominations import is_giving_up, victims_of
from moorage_core.placement.planning import reservation_for
from moorage_core.placement.request import Request, lone_request
from moorage_core.placement.reserved_quota import (
    charge_nominations,
    holding_quota,
    suppose_quota_at,
)
from moorage_core.placement.reserved_room import room_for_preemptor
from moorage_core.placement.timeline import Timeline
from moorage_core.quota.kueue.account import account_of
from moorage_core.quota.kueue.assignment import Mode
from moorage_core.quota.policies import Policies
from moorage_core.quota.policy import QuotaPolicy, Victim, VictimRule

# The pause after a search that found nothing. It doubles while the searches keep failing.
FIRST_PAUSE = 0.25
LONGEST_PAUSE = 4.0
LOOK_PAUSE = 1.0  # between two looks for anybody at all who could be a victim
NODES_PER_STEP = 256


@dataclass(slots=True)
class Preemption:
    """The request will fit here once the victims, and pods that are leaving anyway, have gone."""

    request: Request
    placements: list[Placement]
    victims: list[Victim]
    leaving: list[Ask]
    rule: VictimRule
    wait: Wait  # what it comes to if the evictions are not allowed
    moves: Sequence[Reservation] = ()  # of a consolidation: the victims' new room


@dataclass(slots=True, eq=False)
class Preempt:
    _cluster: Cluster
    _policies: Policies
    _timeline: Timeline
    _jobs: Jobs
    _pending: Pending
    _evict: Evict

    def find(
        self, tx: Transaction, requests: list[Request], wait: Wait, last: Searches | None
    ) -> Preemption | None:
        """It changes nothing but `last`. If it finds none, `wait` says why and until when."""
        first, now = requests[0], self._cluster.clock.now
        own, policy = self._timeline.of.get(first.owner), self._policies.of(first.app.queue)
        nominated = own is not None and own.is_preemptors
        if own and nominated and self._awaits_victims(own, wait):
            return None
        if obstacle := policy.why_never_preempts(first):
            wait.preemption, first.may_preempt = wait.preemption or obstacle, False
            return None
        if last is not None and not nominated:
            if (due := policy.preempts_from(first)) > now:
                delay = first.app.queue.settings.preemption_delay
                wait.preemption = f"it may preempt after {delay:g} s of waiting"
                wait.sources.append(At(due))
                wait.apart.append(ceil(due))
                wait.preempts_later = True
                return None
            if now < min(last.not_before, last.retry_at) and not first.app.queue.external:
                self._rest(wait, last, first)
                return None
        found = Searches()
        for request in requests:
            if preemption := self._search(tx, request, wait, found, last):
                return preemption
        if last is None:
            wait.preemption = found.obstacle
        else:
            self._failed(wait, last, found, first)
        return None

    def carry_out(self, preemption: Preemption, last: Searches) -> bool:
        """Evict and nominate, if the rate limit allows. Its next turn sees what it waits for."""
        request, victims, rule = preemption.request, preemption.victims, preemption.rule
        if (ready := self._evict.ready_at(victims)) > self._cluster.clock.now:
            found = Searches(self._evict.obstacle, retry_at=ready)
            self._failed(preemption.wait, last, found, request)
            preemption.wait.preempts_later = True
            if request.assignment is not None:
                detail = "it could preempt others, but evictions are paused or at their cap"
                preemption.wait.blocker = Blocker(WaitReason.QUOTA, None, detail=detail)
            return False
        last.pause, last.not_before, last.barren = 0.0, -inf, {}
        self._evict.evict(victims, self._message(request, rule), rule)
        workloads: list[Application] = []
        if request.app.queue.external:
            account_of(request.app).has_evicted.update(each.app.id for each in victims)
            workloads = self._workloads_awaited(request, victims)
        nomination = self._nominate(request, preemption.placements, workloads)
        pods = (ask for each in victims for ask in each.asks if ask.leaving)
        nomination.awaited = [*preemption.leaving, *pods]
        for kept in preemption.moves:
            kept.awaited = list(nomination.awaited)
            self._timeline.keep_for_moved(kept)
        return True

    def restore_nomination(self, ask: Ask, node_name: str) -> None:
        """Room was freed for it before a restart. The next search finds what it waits for."""
        if node := self._cluster.nodes.by_name.get(node_name):
            self._nominate(lone_request(ask), [(ask, node)], [], known=True)

    def _workloads_awaited(self, request: Request, victims: list[Victim]) -> list[Application]:
        """It may count on the victims of the nominations that stay, too."""
        nominations, queue = self._timeline.nominations, request.app.queue
        replaced = nominations.heads.get(queue) if request.assignment else None
        heads = [head for head in nominations.heads_in(queue.lineage[-2]) if head is not replaced]
        own = (each.app for each in victims if each.whole and each.app.queue.external)
        return [*dict.fromkeys((*own, *victims_of(heads)))]

    def _nominate(
        self,
        request: Request,
        where: list[Placement],
        victims: list[Application],
        known: bool = False,
    ) -> Reservation:
        owner, before = request.owner, self._timeline.of.get(request.owner)
        nomination = reservation_for(request, where, inf)
        nomination.nominated, nomination.is_head = True, request.assignment is not None
        nomination.victims = victims
        self._timeline.add(nomination)
        if not isinstance(owner, Ask):
            self._jobs.changed[self._jobs.of[owner]] = None
            return nomination
        self._pending.enqueue(owner, owner, urgent=True)
        if not (known or (before and before.nominated and before.nodes == nomination.nodes)):
            self._cluster.emit(Nominated(self._cluster.name, owner.key, where[0][1].name))
        return nomination

    def _awaits_victims(self, own: Reservation, wait: Wait) -> bool:
        own.awaited = [ask for ask in own.awaited if ask.leaving]
        evicted = [app for app in own.victims if is_giving_up(app)]
        is_for_these = any(each.count == len(own.placements) for each in wait.requests)
        if not (is_for_these and (own.awaited or evicted)):
            return False
        where = "room for its gang"
        if isinstance(own.owner, Ask):
            where = f"node {own.placements[0][1].name}"
        wait.sources += [*own.awaited[-1:], *evicted[-1:]]  # all must go, so one is enough to watch
        wait.preemption = f"{where} is held for it, and {len(own.awaited)} pod(s) are leaving"
        wait.nominated = True
        if wait.requests[0].assignment is not None:
            detail = "it waits for preempted Workloads, or their pods, to go"
            wait.blocker = Blocker(WaitReason.PREEMPTION, None, detail=detail)
            wait.preemption = "its victims have been told to leave"
        return True

    def _search(
        self, tx: Transaction, request: Request, wait: Wait, found: Searches, last: Searches | None
    ) -> Preemption | None:
        """Tries each rule. What stops them goes into `found`."""
        cluster, timeline, obstacles = self._cluster, self._timeline, []
        if request.mode < Mode.PREEMPT:
            found.obstacle = "the Workloads that it may preempt free too little quota"
            return None
        binding = timeline.binding(request)
        is_nominated = bool((own := timeline.of.get(request.owner)) and own.is_preemptors)
        # Its own quota will be free once the victims of other preemptors have gone.
        is_owed = request.assignment is not None and not (request.refusal or request.borrowing)
        is_owed = is_owed and bool(request.app.account.refuses(request.quota.items()))
        with tx.trying():
            if is_owed and not binding and (placements := place(tx, timeline, request)):
                return Preemption(request, placements, [], [], VictimRule(), wait)
            charge_nominations(tx, timeline, request)
            running = cluster.running.by_kind()
            for rule in self._policies.of(request.app.queue).victim_rules(tx, request):
                start = tx.checkpoint()
                kept = [each for each in binding if not rule.displaces(each.app.queue)]
                holding = [each for each in holding_quota(timeline, request) if each in kept]
                rule.reserved([(each.app.queue, each.quota) for each in holding])
                suppose_quota_at(tx, request.app.queue, -inf, holding)
                room = room_for_preemptor(timeline, request, kept)
                search = VictimSearch(tx, self._jobs, running, request, room, rule)
                obstacle = rule.obstacle()
                if not (obstacle or search.has_candidates or is_owed or is_nominated):
                    obstacle = rule.no_victims
                placements = None if obstacle else _run(search, rule, found, last)
                if placements is not None:
                    victims, leaving = list(search.victims.taken), self._counted_on(tx, request)
                    is_rested = last is None or self._cluster.clock.now >= last.not_before
                    if victims or leaving or is_owed or (len(kept) < len(binding) and is_rested):
                        return Preemption(request, placements, victims, leaving, rule, wait)
                    obstacle = "there is nothing to evict for it"
                elif not obstacle:
                    obstacle = _failure(search)
                    found.retry_at = min(found.retry_at, search.victims.matures)
                    wait.cramped += [request] if search.lacks_room and request.refusal else []
                if rule.is_personal:
                    wait.apart.append(request.app)
                obstacles.append(obstacle)
                tx.rollback(start)
        found.obstacle = found.obstacle or ", and ".join(dict.fromkeys(obstacles))
        return None

    def _counted_on(self, tx: Transaction, request: Request) -> list[Ask]:
        """The pods that are leaving anyway, whose room or quota it needs."""
        leaving = [ask for ask in tx.removed if ask.leaving]
        blocker = request.app.account.refuses(request.quota.items())
        if blocker is not None and not request.app.queue.external:
            rest = (ask for ask in self._cluster.leaving if ask not in tx.removed)
            leaving += (ask for ask in rest if ask.app and blocker.source in ask.app.queue.lineage)
        return leaving

    def _failed(self, wait: Wait, last: Searches, found: Searches, request: Request) -> None:
        now = self._cluster.clock.now
        last.version = last.version if last.barren else self._cluster.changes.version
        last.obstacle, last.retry_at = found.obstacle, found.retry_at
        if found.retry_at <= now:
            last.barren = found.barren
        else:
            last.pause = min(2 * last.pause or FIRST_PAUSE, LONGEST_PAUSE)
            last.barren, last.not_before = {}, now + last.pause
        last.apart = list(wait.apart)
        self._rest(wait, last, request)

    def _rest(self, wait: Wait, last: Searches, request: Request) -> None:
        wait.preemption, wait.apart = last.obstacle, list(last.apart)
        wait.sources += [At(last.retry_at)] if last.retry_at < inf else []
        # A Workload that only quota stops is requeued when quota is freed.
        if wait.cramped or not request.app.queue.external:
            policy, own = self._policies.of(request.app.queue), self._timeline.of.get(request.owner)
            ways = wait.cramped if request.app.queue.external else wait.requests
            is_alike = not (wait.apart or (own and own.is_preemptors))
            needs: list[Need] = [_Victims(self._cluster, policy, each) for each in ways]
            any_change = AnyChange(last.version, last.not_before)
            wait.hopes.append((needs if is_alike else None, [any_change]))

    def _message(self, request: Request, rule: VictimRule) -> str:
        owner, verb = request.owner, "moved for" if rule.moves else "preempted by"
        if workload := self._jobs.workload_of(request.app):
            return f"{'Moved' if rule.moves else 'Preempted'} for {workload.title} {rule.purpose}"
        who = owner.name or owner.key if isinstance(owner, Ask) else owner.name or owner.id
        return f"{verb} {who} {rule.purpose}"


class _Victims(Need):
    """Somebody whom it has a right to evict."""

    def __init__(self, cluster: Cluster, policy: QuotaPolicy, request: Request) -> None:
        self._cluster, self._policy, self._request = cluster, policy, request
        self.amounts, asked = request.quota, frozenset(request.quota)
        self.kind = _Victims, request.app.queue, request.priority, request.required_node, asked

    def sources(self) -> list[Hashable]:
        return [AnyChange(self._cluster.changes.version, self._cluster.clock.now + LOOK_PAUSE)]

    def refusal(self) -> Floor | None:
        return self._policy.lacks_victims(self._request)


def _run(
    search: VictimSearch, rule: VictimRule, found: Searches, last: Searches | None
) -> list[Placement] | None:
    """A lone pod's search stops if many nodes are no use, and goes on in its next turn."""
    if last is None or not isinstance(pod := search.request.owner, Ask):
        return search.run()
    search.patience, search.barren[pod.shape] = NODES_PER_STEP, last.barren.get(rule.purpose, 0)
    placements = search.run()
    found.barren[rule.purpose] = search.barren[pod.shape]
    found.retry_at = -inf if search.patience < 0 else found.retry_at
    return placements


def _failure(search: VictimSearch) -> str:
    obstacle = "the pods that it may evict hold too little of the quota"
    if search.lacks_room:
        obstacle = "no node would take it even without the pods it may evict"
    if search.victims.matures < inf:
        obstacle += "; others have not run for their queue's minimum time"
    return obstacle
