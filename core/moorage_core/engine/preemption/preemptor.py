"""The engine's door to preemption: it plans for blocked work, evicts, and holds what is freed."""

from __future__ import annotations

from math import inf
from typing import TYPE_CHECKING

from moorage_api.v1 import scheduler_pb2
from moorage_core.cluster import gate
from moorage_core.cluster.budgets import Budgets
from moorage_core.config import PartitionConfig
from moorage_core.engine.preemption import over_max
from moorage_core.engine.preemption.outlook import Outlook
from moorage_core.engine.preemption.promises import APPLICATIONS, Promise, Promises
from moorage_core.engine.preemption.rights import needs_one_node, own_limit, rules_for, why_never
from moorage_core.engine.preemption.search import Plan, Search
from moorage_core.engine.preemption.trial import Trial
from moorage_core.engine.preemption.watches import Watch, Watches
from moorage_core.engine.reservations import Holder
from moorage_core.model import Application, Ask, Blocker, Node, Resource, WaitReason
from moorage_core.model.decisions import EvictionCause
from moorage_core.model.resource import add
from moorage_core.pending.lanes import Entry, Job, Lane, PodLane
from moorage_core.pending.order import blocked_entry

if TYPE_CHECKING:
    from moorage_core.engine.scheduler import Scheduler

# Lanes of one bucket differ in priority, user and application, so a few are worth a try.
_LANES_TRIED = 4
_PLANS_PER_STEP = 4


class Preemption:
    def __init__(self, s: Scheduler) -> None:
        self._s = s
        self.outlook = Outlook(s)
        self.budgets = Budgets()
        self.promises = Promises()
        self._watches = Watches(s, self._examine)
        self._tree = s.config.root
        self._reloaded = -inf
        s.sleep.on_room.append(self._watches.room_freed)

    # What the engine tells it

    def configure(self, config: PartitionConfig) -> None:
        """New queues start every delay again, which leaves time to take a mistake back."""
        if config.root != self._tree and self._s.partition.asks:
            self._reloaded = self._s.now
        self._tree = config.root
        over_max.schedule(self._s)

    def put_budget(self, message: scheduler_pb2.DisruptionBudget) -> None:
        self.budgets.put(message)

    def blocked(self, entry: Entry, blocker: Blocker) -> None:
        lane = next(entry.lanes())
        holder, members = _head(lane)
        promise = self.promises.made.get(holder)
        if promise or not why_never(self._s, lane.app.queue, members):
            self._watches.add(entry)
        if promise:
            self._watches.park_on_victims(entry, blocker, promise.remaining())

    def stir(self) -> bool:
        """The cycle is at rest. Returns whether that has given it something to do."""
        return self._watches.stir()

    def nominated(self, ask: Ask, node: Node) -> None:
        """Room was freed for it before a restart. The next search finds what it waits for."""
        assert ask.app is not None
        self.promises.make(ask, Promise(ask.app, {ask: node}, [], self._s.now))

    def claim_ended(self, holder: Holder) -> None:
        self.promises.end(holder)

    # What the engine and its readers ask

    def refresh(self) -> None:
        """Bring the outlook up to date, which every search needs first."""
        self._watches.room_freed()
        self.outlook.refresh()

    def seat_of(self, ask: Ask) -> Node | None:
        """The node that was cleared for a member of a gang, if it fits there now."""
        promise = self.promises.gangs.get(ask.app) if ask.app else None
        node = promise.seats.get(ask) if promise else None
        return node if node and not node.removed and self._s.room.admits(ask, node) else None

    def preview(self, app: Application, members: list[Ask]) -> Plan:
        """Whom they would preempt once their delay is over. They need not have been submitted."""
        if obstacle := why_never(self._s, app.queue, members):
            return Plan(obstacle=obstacle)
        return self._plan(app, members, self._promise_to(members[0]), None)

    def note(self, ask: Ask) -> str:
        """What preemption does for a waiting pod, or could not do, from the last search."""
        s, app = self._s, ask.app
        if app is None or ask.binding is not None:
            return ""
        if promise := self._promise_to(ask):
            node = promise.seats.get(ask)
            where = f"node {node.name}" if node else "room for its gang"
            return f"{where} is held for it, and {len(promise.remaining())} pod(s) are leaving"
        if obstacle := why_never(s, app.queue, [ask]):
            return obstacle
        if self._due(app, [ask]) > s.now:
            return f"it may preempt after {app.queue.settings.preemption_delay:g} s of waiting"
        lanes = [ask.lane] if ask.lane else s.order.lanes_of(app)
        entries = (entry for lane in lanes if (entry := blocked_entry(lane)) in self._watches.all)
        return next((self._watches.all[entry].obstacle for entry in entries if entry), "")

    def check(self) -> None:
        totals = Promises()
        for holder, promise in self.promises.made.items():
            reservation = self._s.reservations.held.get(holder)
            if reservation is None or not reservation.firm:
                raise AssertionError(f"quota is promised to {holder!r}, which has no room held")
            for key in promise.charged:
                add(totals.totals.setdefault(key, {}), promise.amounts.items())
        if {key: total for key, total in totals.totals.items() if total} != self.promises.totals:
            raise AssertionError("the quota that is promised to preemptors is miscounted")

    # Deciding

    def _promise_to(self, ask: Ask) -> Promise | None:
        promises = self.promises
        return promises.made.get(ask) or (promises.gangs.get(ask.app) if ask.app else None)

    def _due(self, app: Application, members: list[Ask]) -> float:
        if needs_one_node(members):
            return -inf
        since = max(min((ask.created for ask in members), default=inf), self._reloaded)
        return since + float(app.queue.settings.preemption_delay)

    def _examine(self, watch: Watch) -> None:
        """Plan for the first lanes of a parked entry, and say when to look again."""
        now, line = self._s.now, watch.line
        is_fresh = not line
        until = self._line_up(watch) if is_fresh else inf
        done = failed = 0
        while line and done < _PLANS_PER_STEP and failed < _LANES_TRIED:
            again = self._serve(watch, line[-1]) if line[-1].parent else None
            if again is not None and again <= now:
                done += 1
                continue
            line.pop()
            if again is not None:
                failed, until = failed + 1, min(until, again)
        if failed >= _LANES_TRIED:
            line.clear()
        if done or not is_fresh:
            self._watches.at(watch, now)
            return
        self._watches.rest(watch, until)
        if watch.barren and watch.version != self.outlook.version:
            self._watches.soon(watch)  # nodes were ruled out before the latest changes
        watch.barren.clear()

    def _line_up(self, watch: Watch) -> float:
        """List the lanes whose delay is over, best last. Returns when the next one's is."""
        blocker, soonest = watch.entry.blocker, inf
        if blocker is None or blocker.reason not in (WaitReason.NO_NODE, WaitReason.QUOTA):
            return inf
        for lane in watch.entry.lanes():
            holder, members = _head(lane)
            due = self._due(lane.app, members)
            if due <= self._s.now or holder in self.promises.made:
                watch.line.append(lane)
            else:
                soonest = min(soonest, due)
        watch.line.sort(key=lambda lane: (lane.priority, -lane.app.created, -lane.app.serial))
        return soonest

    def _serve(self, watch: Watch, lane: Lane) -> float:
        """Try for the lane's first pod or its gang. Returns when another try is worth while."""
        s, app = self._s, lane.app
        holder, members = _head(lane)
        promise = self.promises.made.get(holder)
        if gate.refuses(app) or blocked_entry(lane) is None:
            return inf
        if promise is None:
            if (due := self._due(app, members)) > s.now:
                return due
        elif remaining := promise.remaining():
            if s.now < promise.deadline:
                # It sleeps on a few of its victims, but room may have come from others.
                fewer, promise.awaited = len(remaining) < len(promise.awaited), remaining
                if fewer or self._fits_elsewhere(holder):
                    s.order.retry(lane)
                return promise.deadline
            self.outlook.write_off(remaining)
        plan = Plan(obstacle=why_never(s, app.queue, members))
        if not plan.obstacle:
            plan = self._plan(app, members, promise, watch)
        if plan.unfinished:
            return s.now
        if plan.seats and self._carry_out(holder, app, plan):
            watch.obstacle, watch.pause, watch.not_before = "", 0.0, -inf
            return s.now
        watch.obstacle = plan.obstacle
        if promise is not None:
            s.reservations.drop(holder)
        return plan.retry_at

    def _fits_elsewhere(self, holder: Holder) -> bool:
        if not isinstance(holder, Ask) or holder.app is None or holder.app.account.refuses(holder):
            return False
        room = self._s.room
        return bool(
            room.choose(holder) or room.admits(holder, self.promises.made[holder].seats[holder])
        )

    def _plan(
        self, app: Application, members: list[Ask], own: Promise | None, watch: Watch | None
    ) -> Plan:
        self.refresh()
        trial = Trial(self._s, own)
        has_place = app.started or (
            app in self.promises.per_app and not (own and APPLICATIONS in own.amounts)
        )
        if obstacle := own_limit(trial, app, members, has_place):
            return Plan(obstacle=obstacle)
        if watch and not watch.barren:
            watch.version = self.outlook.version
        failures = []
        for rule in rules_for(trial, app, members):
            if obstacle := rule.obstacle():
                failures.append(Plan(obstacle=obstacle))
                continue
            search = Search(self._s, trial, rule, app, members)
            if not search.has_candidates and own is None:
                failures.append(Plan(obstacle=rule.no_victims))
                continue
            key = (rule.purpose, members[0].priority, rule.spares)
            search.barren = watch.barren.get(key, 0) if watch else 0
            plan = search.run(short_step=watch is not None)
            if watch and len(members) == 1 and search.barren:
                watch.barren[key] = search.barren
            if plan.seats or plan.unfinished:
                return plan
            failures.append(plan)
        obstacle = ", and ".join(dict.fromkeys(plan.obstacle for plan in failures))
        return Plan(obstacle=obstacle, retry_at=min(plan.retry_at for plan in failures))

    def _carry_out(self, holder: Holder, app: Application, plan: Plan) -> bool:
        """Evict and hold the room, or put in the plan why not."""
        s = self._s
        amounts: dict[Node, Resource] = {}
        for ask, node in plan.seats.items():
            add(amounts.setdefault(node, {}), ask.shape.requests)
        in_the_way = [
            each.holder
            for each in s.reservations.by_slot.values()
            if each.holder is not holder and not amounts.keys().isdisjoint(each.claim.amounts)
        ]
        if not (plan.victims or plan.leaving or in_the_way):
            plan.obstacle = "there is nothing to evict for it"
            return False
        who = holder.name or holder.key if isinstance(holder, Ask) else app.id
        message = f"preempted by {who} {plan.purpose}"
        if not s.evictions.evict(plan.victims, EvictionCause.PREEMPTED, message):
            brakes = s.evictions.brakes
            plan.retry_at = brakes.ready_at(sum(not ask.hold for ask in plan.victims), s.now)
            capped = f"the cap of {brakes.cap} evictions a minute is reached"
            plan.obstacle = "evictions are paused" if brakes.paused else capped
            return False
        self.budgets.spend(plan.victims)
        for other in in_the_way:
            s.reservations.drop(other)
        s.reservations.claim(holder, amounts)
        awaited = plan.victims + plan.leaving
        grace = max((ask.grace for ask in awaited), default=0.0)
        deadline = s.now + grace + s.config.victim_deadline
        self.promises.make(holder, Promise(app, plan.seats, awaited, deadline))
        return True


def _head(lane: Lane) -> tuple[Holder, list[Ask]]:
    """What would hold the room, and the pods that need it."""
    if isinstance(lane, PodLane):
        return lane.head(), [lane.head()]
    assert isinstance(lane, Job)
    return lane, lane.members()
