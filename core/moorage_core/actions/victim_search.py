"""The one search for victims: remove them, place the gang, and keep the fewest that are needed."""

from collections.abc import Iterable, Iterator
from functools import partial
from heapq import heappop, heappush
from itertools import accumulate, groupby, islice
from math import inf
from operator import or_

import numpy as np

from moorage_core.actions.victims import Candidate, Cost, Victims
from moorage_core.cluster.node_columns import Column
from moorage_core.cluster.ranking import Indexes
from moorage_core.cluster.reservation import Placement
from moorage_core.cluster.running import Kind
from moorage_core.cluster.transaction import Transaction
from moorage_core.filters.bits import NodeSets, union
from moorage_core.jobs.jobs import Jobs
from moorage_core.model import Ask, Node, Resource, Shape
from moorage_core.model.resource import add
from moorage_core.placement.gang import place_as_planned, ways_to_place
from moorage_core.placement.kinds import Columns
from moorage_core.placement.request import Request
from moorage_core.placement.room import Room
from moorage_core.quota.minimal_set import needed
from moorage_core.quota.policy import Victim, VictimRule

NODES_COMPARED = 16
"""Like kube-scheduler, take the best of a sample. It grows if the best does harm."""
_DOMAINS_COMPARED = 4
_PODS_COMPARED = 256  # a small gang with a topology is tried in more domains
_STAGES = 8
_REPRIEVE_WORK = 10_000

Offer = tuple[Cost, int, int, list[Victim]]
"""The cost of room on the node with that index, as of that checkpoint, and the victims."""


class VictimSearch:
    """It is the `Clearing` of its own `place_gang`. The caller rolls the transaction back."""

    def __init__(
        self,
        tx: Transaction,
        jobs: Jobs,
        running: NodeSets[Kind],
        request: Request,
        room: Room,
        rule: VictimRule,
    ) -> None:
        self._tx, self._cluster, self._nodes = tx, tx.cluster, tx.cluster.nodes
        self.request, self._room, self._rule = request, room, rule
        self.victims = Victims(tx, jobs, rule)
        self.patience = inf  # how many more useless nodes it may look at
        self.useless = 0  # how many it has looked at
        self.barren: dict[Shape, int] = {}  # the nodes where no set of victims is enough
        self.lacks_room = False
        self._offers: dict[tuple[Shape, int], list[Offer]] = {}
        self._evicting = True
        reached = sorted((k for k, _ in running.items() if rule.reaches(*k[:2])), key=_tier)
        tiers = groupby(reached, _tier)
        self._tiers = [(key[1], union(running[kind] for kind in kinds)) for key, kinds in tiers]
        if rule.moves:
            movable = union(running[kind] for kind in reached if kind.is_movable)
            self._tiers = [(False, movable)] if movable else []
        filters, samples = tx.cluster.filters, [each.sample for each in request.pod_sets]
        self._filtered = [s for s in samples if filters.dynamic(s.shape.rules, s.labels) != -1]
        self.victims.filtered = bool(self._filtered)
        nominated = (ask for r in room.protected if r.nominated for ask, _ in r.placements)
        self.victims.needed_near = {term for ask in nominated for term in ask.shape.rules.affinity}

    @property
    def has_candidates(self) -> bool:
        return bool(self._tiers) or any(self._rule.quota_holders() or ())

    def run(self) -> list[Placement] | None:
        """Where the pods would go. `victims.taken` are then out, and so are some leaving pods."""
        tx, concerns = self._tx, self._cluster.filters.concerns
        for ask in list(self._cluster.leaving) if self._filtered else ():
            if ask not in tx.removed and any(concerns(sample, ask) for sample in self._filtered):
                tx.remove(ask)
        start, placements = tx.checkpoint(), None
        if self._rule.whole_jobs and self._rule.lacking():  # Kueue's own choice, if it makes room
            if not self._free_quota():
                return None
            if (placements := self._place(evicting=False)) is None:
                tx.rollback(start)
        if placements is None and (placements := self._place(evicting=True)) is None:
            self.lacks_room = True
            return None
        if not self._free_quota():
            return None
        holds, taken = partial(self._holds, placements), list(self.victims.taken)
        if self.victims.filtered and not holds():  # a victim for quota was a neighbour
            self.lacks_room = True
            return None
        if 1 < len(taken) <= _REPRIEVE_WORK // max(len(placements), 1):
            needed(taken, self.victims.take, self.victims.put_back, holds)
        return placements if self._rule.accepts(self.victims.taken) else None

    # Room

    def stages(self) -> list[Columns]:
        """With the pods that are leaving, and then with each tier of victims too."""
        tiers = accumulate((each for _, each in self._tiers if self._evicting), or_, initial=0)
        *cheaper, every = tiers
        return [partial(self._column, each) for each in (*cheaper[:_STAGES], every)]

    def _column(self, cleared: int, name: str) -> Column:
        nodes, room = self._nodes, self._room.column(name)
        most = nodes.allocatable.column(name) - nodes.free.column(name)
        return room + np.where(nodes.flags(cleared), most, nodes.leaving.column(name))

    def clear(self, ask: Ask, within: int) -> Node | None:
        """The room of pods that are leaving anyway comes before any victim."""
        nodes, tx = self._nodes, self._tx
        if self._cluster.leaving:
            among = nodes.flags(nodes.static(ask.shape) & within) & (nodes.leaving.column("") > 0)
            for name, amount in ask.shape.requests:
                among &= self._room.column(name) + nodes.leaving.column(name) >= amount
            for node in nodes.at(among.nonzero()[0]):
                start = tx.checkpoint()
                self._remove_leaving(node)
                if self._room.admits(ask, node):
                    return node
                tx.rollback(start)
        return self._cheapest_node(ask, within) if self._evicting else None

    def _place(self, evicting: bool) -> list[Placement] | None:
        """In the domain where it costs least. The victims stay out, and the pods are not placed."""
        tx, victims, self._evicting = self._tx, self.victims, evicting
        start, before, ways = tx.checkpoint(), len(victims.taken), []
        found = ways_to_place(tx, self.request, self._room, self)
        ranked, count = self.request.has_topology, max(self.request.count, 1)
        compared = max(_PODS_COMPARED // count, 1) if ranked else _DOMAINS_COMPARED
        for placements in islice(found, compared):
            leaving = [ask for ask in tx.removed if ask.leaving]
            ways.append((placements, list(victims.taken)[before:], leaving))
            if len(victims.taken) == before or not (self._filtered or ranked):
                break
        tx.rollback(start)
        if not ways:
            return None
        placements, chosen, leaving = min(ways, key=lambda way: victims.cost(way[1]))
        for ask in leaving:
            if ask not in tx.removed:
                tx.remove(ask)
        for victim in chosen:
            victims.take(victim)
        return placements

    def _cheapest_node(self, ask: Ask, within: int) -> Node | None:
        """Nodes are priced once for all of a gang's members, and again when their turn comes."""
        shape, tx = ask.shape, self._tx
        if shape not in self.barren and self.request.count > 1:
            tx.on_rollback(partial(self.barren.pop, shape, None))
        self.barren.setdefault(shape, 0)
        offers = self._offers.setdefault((shape, within), [])
        tx.on_rollback(offers.clear)
        while offers or self._price(ask, within, offers):
            cost, index, priced, victims = heappop(offers)
            node = self._nodes.by_index[index]
            assert node is not None
            if priced != tx.checkpoint():
                if not (choice := self._victims_on(node, ask)):
                    self.barren[shape] |= 1 << index
                    continue
                cost, victims = choice
                if offers and cost > offers[0][0]:
                    heappush(offers, (cost, index, tx.checkpoint(), victims))
                    continue
            self._remove_leaving(node)
            for victim in victims:
                self.victims.take(victim)
            heappush(offers, (cost, index, -1, []))  # it may have room for another
            return node
        return None

    def _price(self, ask: Ask, within: int, offers: list[Offer]) -> bool:
        """Adds a sample of the nodes on which victims would make room."""
        sample, shape = NODES_COMPARED + 3 * (self.request.count - 1) // 2, ask.shape
        for only_opted_out, node in self._candidates(ask, within & ~self.barren[shape]):
            if len(offers) >= sample:
                # A pod that opted out is the last resort, so look at every node that has others.
                cost, *_, victims = offers[0]
                hope = not only_opted_out and any(a.spare for each in victims for a in each.asks)
                if not hope and (len(offers) >= sample + 7 * NODES_COMPARED or not any(cost.harm)):
                    break
            if choice := self._victims_on(node, ask):
                heappush(offers, (choice[0], node.index, self._tx.checkpoint(), choice[1]))
                continue
            self.barren[shape] |= 1 << node.index
            self.patience, self.useless = self.patience - 1, self.useless + 1
            if self.patience < 0 and not offers:
                break
        return bool(offers)

    def _candidates(self, ask: Ask, within: int) -> Iterator[tuple[bool, Node]]:
        """Those with the cheapest kind of victim first."""
        nodes = self._nodes
        left = nodes.static(ask.shape) & within & ~self._room.conflicts(ask)
        for opted_out, tier in self._tiers:
            among, left = nodes.flags(tier & left), left & ~tier
            for name, amount in ask.shape.requests:
                among &= nodes.allocatable.column(name) >= amount
            indexes = among.nonzero()[0]
            for index in self._by_pods_in_the_way(ask, indexes) if self._rule.moves else indexes:
                if node := nodes.by_index[index]:
                    yield opted_out, node

    def _by_pods_in_the_way(self, ask: Ask, indexes: Indexes) -> Indexes:
        """An estimate, which takes a node's pods to be of one size."""
        nodes, part = self._nodes, np.zeros(len(indexes))
        for name, amount in ask.shape.requests:
            free = nodes.free.column(name)[indexes]
            used = nodes.allocatable.column(name)[indexes] - free
            np.maximum(part, (amount - free) / np.maximum(used, 1e-3), out=part)
        pods = self._cluster.running.pods[indexes]
        return indexes[np.argsort(np.ceil(part * pods), kind="stable")]

    def _victims_on(self, node: Node, ask: Ask) -> tuple[Cost, list[Victim]] | None:
        def lacking() -> Resource:
            free = self._room.on(node)
            gaps = ((name, amount - free.get(name, 0)) for name, amount in ask.shape.requests)
            return {name: gap for name, gap in gaps if gap > 0}

        start, choice, most = self._tx.checkpoint(), None, dict[str, float]()
        self._remove_leaving(node)
        asks = self.victims.eligible(node.asks.values())
        for each in asks:
            add(most, each.shape.requests)
        if all(gap <= most.get(name, 0) for name, gap in lacking().items()):
            if ask.shape.rules.affinity:
                asks = self._without_needed_neighbours(asks, ask, node)
            choice = self.victims.cheapest(asks, lacking, partial(self._room.admits, ask, node))
        self._tx.rollback(start)
        return choice

    def _without_needed_neighbours(self, asks: list[Ask], ask: Ask, node: Node) -> list[Ask]:
        """Those that could all go, and still leave the pod what it must be near to."""
        tx, start, needless = self._tx, self._tx.checkpoint(), []
        if not self._nodes.allowed(ask) >> node.index & 1:
            return asks
        for other in sorted(asks, key=lambda other: (other.spare, other.priority)):
            tx.remove(other)
            if self._nodes.allowed(ask) >> node.index & 1:
                needless.append(other)
            else:
                tx.put_back(other)
        tx.rollback(start)
        return needless

    def _remove_leaving(self, node: Node) -> None:
        for ask in [ask for ask in node.asks.values() if ask.leaving]:
            self._tx.remove(ask)

    # Quota

    def _free_quota(self) -> bool:
        rule, victims = self._rule, self.victims
        if not rule.lacking():
            return True
        choice = victims.cheapest(rule.first_quota_holders(), rule.lacking)
        if choice is None or any(choice[0].harm):
            choices = (victims.cheapest(each, rule.lacking) for each in self._quota_candidates())
            choice = next(filter(None, choices), None)
        for victim in choice[1] if choice else ():
            victims.take(victim)
        return not rule.lacking()

    def _quota_candidates(self) -> Iterator[Iterable[Candidate]]:
        """Victims on any node free quota: first those of a sample, then all."""
        if (holders := self._rule.quota_holders()) is not None:
            yield holders
            return
        nodes = self._nodes
        tiers = (nodes.at(nodes.flags(tier).nonzero()[0]) for _, tier in self._tiers)
        every = list({node: None for tier in tiers for node in tier})
        for count in dict.fromkeys((min(4 * NODES_COMPARED, len(every)), len(every))):
            yield self.victims.eligible(ask for node in every[:count] for ask in node.asks.values())

    def _holds(self, where: list[Placement]) -> bool:
        tx, lacks = self._tx, self._rule.lacking()
        with tx.trying():
            return not lacks and place_as_planned(tx, self.request, self._room, where) is not None


def _tier(kind: Kind) -> tuple[bool, bool, int]:
    return kind.queue.external, kind.spare, kind.priority
