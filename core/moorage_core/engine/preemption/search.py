"""The one preemption search: a node for each member, and the victims that make room and quota.

It changes nothing, so it also answers "whom would this job preempt?".
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby, islice
from math import inf
from typing import TYPE_CHECKING

from moorage_core.engine.preemption.choice import Choice, Chooser
from moorage_core.engine.preemption.promises import total_of
from moorage_core.engine.preemption.trial import Trial, Victim
from moorage_core.filters.bits import union
from moorage_core.model import Application, Ask, Node, Resource
from moorage_core.quota.minimal_set import minimal_set
from moorage_core.quota.queue_file.victims import Rule

if TYPE_CHECKING:
    from moorage_core.engine.scheduler import Scheduler

NODES_COMPARED = 16
"""Like kube-scheduler, take the best of a sample. It grows if the best breaks a budget."""
NODES_PER_STEP = 256
_REPRIEVE_WORK = 10_000


@dataclass(slots=True)
class Plan:
    """Either `seats`, or the `obstacle` in words."""

    seats: dict[Ask, Node] = field(default_factory=dict)
    victims: list[Ask] = field(default_factory=list)
    # Pods that are leaving anyway, on whose room or quota it counts.
    leaving: list[Ask] = field(default_factory=list)
    purpose: str = ""
    obstacle: str = ""
    retry_at: float = inf  # when the obstacle goes by itself
    unfinished: bool = False  # there are nodes that it has not looked at


class Search:
    def __init__(
        self, s: Scheduler, trial: Trial, rule: Rule, app: Application, members: list[Ask]
    ) -> None:
        self._s = s
        self._trial = trial
        self._rule = rule
        self._app = app
        self._members = members
        self._total = total_of(members)
        self._chooser = Chooser(s, trial, rule)
        self._victims: list[Victim] = []
        self._columns = {name: trial.outlook.columns.column(name).copy() for name in self._total}
        self._tiers = self._nodes_with_victims()
        self._patience = inf
        self.barren = 0
        """Nodes where no set of victims is enough. Pass it on to continue an unfinished search."""

    @property
    def has_candidates(self) -> bool:
        return bool(self._tiers)

    def run(self, short_step: bool) -> Plan:
        """With `short_step`, a lone pod's search stops early if many nodes are no use."""
        trial = self._trial
        if short_step and len(self._members) == 1:
            self._patience = NODES_PER_STEP
        with trial.open(self._members):
            if not self._seat_all():
                return self._failure("no node would take it even without the pods it may evict")
            if not self._free_quota():
                return self._failure("the pods that it may evict hold too little of the quota")
            seats = dict(trial.seats)
            trial.unseat_all()
            if not (self._spare_the_needless(seats) and trial.neighbours_stay(seats)):
                return self._failure("it or another preemptor would lack a pod it must be near")
            victims = list(trial.out)
        return Plan(seats, victims, self._counted_on(seats), self._rule.purpose)

    def _nodes_with_victims(self) -> list[tuple[bool, int]]:
        """Whether they opted out, and their nodes: the cheapest kind of victim first."""
        kinds = self._trial.outlook.kinds
        reached = sorted(
            (kind for kind in kinds.keys() if self._rule.reaches(kind.queue, kind.priority)),  # noqa: SIM118
            key=lambda kind: (kind.spare, kind.priority),
        )
        tiers = groupby(reached, key=lambda kind: (kind.spare, kind.priority))
        return [(spare, union(kinds[kind] for kind in tier)) for (spare, _), tier in tiers]

    def _failure(self, obstacle: str) -> Plan:
        if self._chooser.matures < inf:
            obstacle += "; others have not run for their queue's minimum time"
        return Plan(
            obstacle=obstacle, retry_at=self._chooser.matures, unfinished=self._patience < 0
        )

    # Room

    def _seat_all(self) -> bool:
        """The choosiest members go first, unless one may need an earlier one as its neighbour."""
        trial, members = self._trial, self._members
        if len(members) > 1 and not trial.neighbours_matter:
            options = {ask.shape: trial.allowed(ask).bit_count() for ask in members}
            members = sorted(members, key=lambda ask: (options[ask.shape], -self._share(ask)))
        for position, ask in enumerate(members):
            if position and (
                trial.neighbours_matter or ask.shape is not members[position - 1].shape
            ):
                self.barren = 0
            node = self._node_with_room(ask) or self._clear_a_node(ask)
            if node is None:
                return False
            trial.seat(ask, node)
        return True

    def _share(self, ask: Ask) -> float:
        capacity = self._s.partition.capacity
        return max((n / (capacity.get(name) or 1) for name, n in ask.shape.requests), default=0)

    def _node_with_room(self, ask: Ask) -> Node | None:
        """Free room and leaving pods come before any victim, on all nodes at once."""
        trial, order = self._trial, self._s.room.order
        for node in trial.changed:
            for name, column in self._columns.items():
                column[node.index] = max(trial.room(node).get(name, 0), 0)
        trial.changed.clear()
        fitting = order.flags(trial.allowed(ask))
        for name, amount in ask.shape.requests:
            fitting &= self._columns[name] >= amount
        return order.first_of(fitting.nonzero()[0])

    def _clear_a_node(self, ask: Ask) -> Node | None:
        best: tuple[Choice, Node] | None = None
        sample, found = max(2, NODES_COMPARED // len(self._members)), 0
        for only_opted_out, node in self._candidates(ask):
            if best and found >= sample:
                # A pod that opted out is the last resort, so look at every node that has others.
                hope = not only_opted_out and any(v.spare for each in best[0].victims for v in each)
                if not hope and (found >= 8 * sample or not any(best[0].cost.reluctance)):
                    break
            if choice := self._victims_on(node, ask):
                found += 1
                if best is None or choice.cost < best[0].cost:
                    best = (choice, node)
                continue
            self.barren |= 1 << node.index
            self._patience -= 1
            if self._patience < 0 and best is None:
                return None
        if best is None:
            return None
        self._take(best[0])
        return best[1]

    def _candidates(self, ask: Ask) -> Iterator[tuple[bool, Node]]:
        room = self._s.room
        left = room.static(ask.shape) & ~self.barren
        for spare, nodes in self._tiers:
            big_enough = room.ceiling.covering(ask.shape.requests, room.order.flags(nodes & left))
            left &= ~nodes
            for index in big_enough.nonzero()[0]:
                if node := room.order.nodes[index]:
                    yield spare, node

    def _victims_on(self, node: Node, ask: Ask) -> Choice | None:
        trial = self._trial

        def lacking() -> Resource:
            room = trial.room(node)
            gaps = ((name, amount - room.get(name, 0)) for name, amount in ask.shape.requests)
            return {name: gap for name, gap in gaps if gap > 0}

        asks = self._chooser.eligible(node.asks.values())
        most = total_of(asks + [each for each in node.asks.values() if each.hold])
        if any(gap > most.get(name, 0) for name, gap in lacking().items()):
            return None
        if ask.shape.rules.affinity and trial.allowed(ask) >> node.index & 1:
            asks = self._without_needed_neighbours(asks, ask, node)
        return self._chooser.cheapest(asks, lacking, lambda: trial.admits(ask, node))

    def _without_needed_neighbours(self, asks: list[Ask], ask: Ask, node: Node) -> list[Ask]:
        """Those that could all go, and still leave the pod what it must be near to."""
        trial, needless = self._trial, []
        for other in sorted(asks, key=lambda other: (other.spare, other.priority)):
            trial.take((other,))
            if trial.allowed(ask) >> node.index & 1:
                needless.append(other)
            else:
                trial.put_back((other,))
        trial.put_back(tuple(needless))
        return needless

    def _take(self, choice: Choice) -> None:
        self._victims += choice.victims
        for victim in choice.victims:
            self._trial.take(victim)

    # Quota

    def _quota_lacking(self) -> Resource:
        over = (self._trial.over_max(queue, self._total) for queue in self._app.queue.lineage)
        return {name: self._total[name] for names in over for name in names}

    def _free_quota(self) -> bool:
        """Quota is freed by victims on any node: first from a sample, then from all."""
        if not self._quota_lacking():
            return True
        order = self._s.room.order
        indexes = dict.fromkeys(
            index for _, nodes in self._tiers for index in order.flags(nodes).nonzero()[0].tolist()
        )
        for count in dict.fromkeys((min(4 * NODES_COMPARED, len(indexes)), len(indexes))):
            nodes = (node for index in islice(indexes, count) if (node := order.nodes[index]))
            asks = self._chooser.eligible(ask for node in nodes for ask in node.asks.values())
            choice = self._chooser.cheapest(
                asks, self._quota_lacking, lambda: not self._quota_lacking()
            )
            if choice:
                self._take(choice)
                return True
        return False

    # The whole

    def _spare_the_needless(self, seats: dict[Ask, Node]) -> bool:
        """A later victim may have made an earlier one needless, or taken away a neighbour."""
        trial, victims = self._trial, self._victims
        if len(victims) < 2 or len(victims) * len(seats) > _REPRIEVE_WORK:
            return self._holds(seats)
        for victim in victims:
            trial.put_back(victim)
        needed = minimal_set(victims, trial.take, trial.put_back, lambda: self._holds(seats))
        for victim in needed or ():
            trial.take(victim)
        return needed is not None

    def _holds(self, seats: dict[Ask, Node]) -> bool:
        trial = self._trial
        try:
            for ask, node in seats.items():
                if not trial.admits(ask, node):
                    return False
                trial.seat(ask, node)
            return not self._quota_lacking()
        finally:
            trial.unseat_all()

    def _counted_on(self, seats: dict[Ask, Node]) -> list[Ask]:
        outlook = self._trial.outlook
        if self._trial.neighbours_matter:
            return list(outlook.leaving)
        pods = [ask for node in dict.fromkeys(seats.values()) for ask in outlook.leaving_on(node)]
        for queue in self._app.queue.lineage:
            used = queue.ledger.used
            if any(
                used.get(name, 0) + self._trial.promised(queue, name) + self._total[name] > most
                for name, most in queue.max.items()
                if name in self._total
            ):
                pods += (
                    ask for ask in outlook.leaving if ask.app and queue in ask.app.queue.lineage
                )
        return list(dict.fromkeys(pods))
