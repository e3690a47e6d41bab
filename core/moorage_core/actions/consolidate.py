"""A job waits only because free GPUs are scattered, so the fewest pods are moved out of its way.

It is preemption with one more condition: every victim fits elsewhere. That room is kept for it.
"""

from dataclasses import dataclass
from math import ceil, inf

from moorage_core.actions.evict import Evict
from moorage_core.actions.movable import Movable
from moorage_core.actions.preempt import Preemption
from moorage_core.actions.victim_search import VictimSearch
from moorage_core.cluster.cluster import Cluster
from moorage_core.cluster.reservation import Move, Placement, Reservation
from moorage_core.cluster.transaction import Transaction
from moorage_core.jobs.jobs import Jobs
from moorage_core.model import Shape
from moorage_core.pending.lanes import Searches
from moorage_core.pending.returning import likeness_of
from moorage_core.pending.topics import AnyChange, At
from moorage_core.pending.wait import Wait
from moorage_core.placement.gang import place_as_planned, place_gang
from moorage_core.placement.request import Request
from moorage_core.placement.reserved_quota import charge_nominations
from moorage_core.placement.reserved_room import room_for_preemptor
from moorage_core.placement.timeline import Timeline
from moorage_core.quota.policy import Victim

PAUSE = 10.0  # seconds from a search that found nothing to the next
_PAUSE_PER_NODE = 0.02  # and more for each node that it looked at in vain
_SEARCHES = 8  # in one turn. Each leaves out a victim of the one before, which fitted nowhere.


@dataclass(slots=True, eq=False)
class Consolidate:
    _cluster: Cluster
    _timeline: Timeline
    _jobs: Jobs
    _evict: Evict

    def find(
        self, tx: Transaction, requests: list[Request], wait: Wait, last: Searches | None
    ) -> Preemption | None:
        """For requests that have quota. It changes nothing but `last`."""
        cluster, now = self._cluster, self._cluster.clock.now
        if not (cluster.running.may_move and requests and self._may_ask(requests[0])):
            return None
        if last is not None and (due := self._due(requests[0])) > now:
            wait.sources.append(At(due))
            wait.apart.append(ceil(due))
            return None
        if last is None or now >= last.consolidates_from:
            searches: list[VictimSearch] = []
            for request in filter(self._is_only_scattered, requests):
                if (found := self._search(tx, request, wait, searches)) is None:
                    continue
                if (ready := self._evict.ready_at(found.victims)) <= now:
                    return found
                wait.sources += [At(ready)] if ready < inf else []
                return None
            if last is not None:
                useless = sum(each.useless for each in searches)
                last.consolidates_from = now + PAUSE + _PAUSE_PER_NODE * useless
                last.consolidation_version = cluster.changes.version
        if last is not None:
            wait.sources.append(AnyChange(last.consolidation_version, last.consolidates_from))
        return None

    def _may_ask(self, request: Request) -> bool:
        own = self._timeline.of.get(request.owner)
        wants = any(each.sample.shape.wants_accelerator for each in request.pod_sets)
        may_evict = request.may_preempt or request.app.queue.external
        return wants and may_evict and not (own and own.is_preemptors)

    def _due(self, request: Request) -> float:
        """It first waits a little for pods to end by themselves, and for any that are about to."""
        delay, own = (
            request.app.queue.settings.preemption_delay,
            self._timeline.of.get(request.owner),
        )
        due = (request.since if request.since < inf else request.app.created) + delay
        is_near = own is not None and own.start <= max(due, self._cluster.clock.now) + delay
        return max(due, own.start + delay) if own and is_near else due

    def _is_only_scattered(self, request: Request) -> bool:
        free = self._cluster.nodes.free.column
        return all(free(name).sum(dtype=float) >= n for name, n in request.requests.items())

    def _search(
        self, tx: Transaction, request: Request, wait: Wait, made: list[VictimSearch]
    ) -> Preemption | None:
        timeline, running = self._timeline, self._cluster.running.by_kind()
        room = room_for_preemptor(timeline, request, timeline.binding(request))
        rule = Movable(tx, self._jobs, timeline, request)
        barren: dict[Shape, int] = {}
        for _ in range(_SEARCHES):
            with tx.trying():
                charge_nominations(tx, timeline, request)
                search = VictimSearch(tx, self._jobs, running, request, room, rule)
                search.barren = barren
                made.append(search)
                placements = search.run() if search.has_candidates else None
                victims, leaving = list(search.victims.taken), [a for a in tx.removed if a.leaving]
                if not (placements and 0 < _pods(victims) <= self._evict.rate_limit.cap):
                    return None
                if place_as_planned(tx, request, room, placements) is None:
                    return None
                _charge_workload(tx, request)
                if moves := self._place_again(tx, rule, victims):
                    return Preemption(request, placements, victims, leaving, rule, wait, moves)
        return None

    def _place_again(
        self, tx: Transaction, rule: Movable, victims: list[Victim]
    ) -> list[Reservation]:
        """The largest first. If one does not fit, the rule leaves it out of the next search."""
        moves = []
        for victim in sorted(victims, key=rule.size, reverse=True):
            request = rule.request_of(victim)
            refused = victim.app.account.refuses(request.quota.items())
            placements = None if refused else place_gang(tx, request, rule.room_for(request))
            if placements is None:
                rule.leave_out(victim)
                return []
            _charge_workload(tx, request)
            moves.append(self._room_kept(victim, request, placements))
        return moves

    def _room_kept(self, victim: Victim, request: Request, where: list[Placement]) -> Reservation:
        """Until the work asks again, its owner is the first of the holds that stood for it."""
        kept = Reservation(where[0][0], victim.app, where, inf, inf, {}, request.priority)
        job, serial = self._jobs.of.get(victim.app), next(self._cluster.serials)
        kept.nominated = True
        kept.move = Move(
            victim.asks,
            victim.app.account,
            request.quota,
            serial,
            job is not None,
            likeness_of(job),
        )
        return kept


def _charge_workload(tx: Transaction, request: Request) -> None:
    """In the queue file's queues, placing the pods has done that."""
    if request.app.queue.external:
        tx.charge(request.app.account, request.quota.items())


def _pods(victims: list[Victim]) -> int:
    return sum(len(each.asks) for each in victims)
