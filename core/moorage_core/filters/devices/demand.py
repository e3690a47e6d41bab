"""The nodes on which some claims could be allocated, as bitsets that follow what changes."""

from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from moorage_core.filters.devices.classes import Classes
from moorage_core.filters.devices.inventory import Inventory
from moorage_core.filters.devices.ledger import Ledger
from moorage_core.filters.devices.objects import ATTACHED, Device
from moorage_core.filters.devices.search import Offer, Pick, Search, TooHard, Want
from moorage_core.filters.nodes import NodeIndex

STEPS = 20_000  # a node on which so many find no answer counts as having none
HARD_SEARCHES = 8  # after so many such nodes in one pass, the rest get only a quick search
_PROBLEMS_KEPT = 4096

Cost = Callable[[Want, Device], tuple[float, ...]]


class Context(NamedTuple):
    nodes: NodeIndex
    inventory: Inventory
    classes: Classes
    ledger: Ledger


class Request(NamedTuple):
    wants: Sequence[Want]
    resource: str


class Demand:
    """Only nodes that changed are looked at again, and only when it is next asked."""

    def __init__(self, context: Context, requests: Sequence[Request]) -> None:
        self.wants = [want for request in requests for want in request.wants]
        self.possible = 0
        """The nodes that have enough such devices, in use or not."""
        self.touches = 0
        """Those with any device of their own that it could take."""
        self.plain = 0
        """Those where it takes any whole device of its classes, so that counting says it all."""
        self.by_rank: dict[int, int] = {}
        """The nodes where it fits now, by how far down its lists of options it must go."""
        self._context, self._requests = context, requests
        self._seen_inventory = self._seen_ledger = self._hard_searches = 0
        self._ranks: dict[Hashable, int | None] = {}

    @property
    def is_attached(self) -> bool:
        return any(want.selection.attached for want in self.wants)

    def follow_inventory(self) -> "Demand":
        log = self._context.inventory.log
        if self._seen_inventory != log.version:
            for want in self.wants:
                want.selection.refresh()
            changed, self._seen_inventory = log.since(self._seen_inventory), log.version
            if changed is not None and ATTACHED in changed:
                changed = None
            for node, index, nodes in self._alike(changed):
                self._survey(node, index, nodes)
            if changed is None:
                self._seen_ledger = 0
            else:
                self._fit(changed)
        return self

    def follow_ledger(self) -> "Demand":
        log = self.follow_inventory()._context.ledger.log
        if self._seen_ledger != log.version:
            changed, self._seen_ledger = log.since(self._seen_ledger), log.version
            everywhere = changed is not None and ATTACHED in changed and self.is_attached
            self._fit(None if everywhere else changed)
        return self

    def drivers(self) -> set[str]:
        wants = self.follow_inventory().wants
        return {profile.driver for want in wants for profile in want.selection.profiles}

    def candidates(self, node: str, index: int) -> Iterator[Device]:
        """Whether they are in use or not."""
        requests = self.follow_inventory()._offers(node, index)
        return (device for offers in requests for offer in offers for device in offer.devices)

    def pick(
        self, node: str, index: int, cost: Cost = lambda *_: (), avoiding: Container[Device] = ()
    ) -> list[Pick] | None:
        """The cheapest devices first. If that takes too long, in the order that found it to fit."""
        requests = self._free(self.follow_inventory()._offers(node, index), avoiding)
        cheapest = [
            [o._replace(devices=sorted(o.devices, key=lambda d: cost(o.want, d))) for o in offers]
            for offers in requests
        ]
        for each in (cheapest, requests):
            try:
                return Search(self._context.ledger, each).run(STEPS)
            except TooHard:
                continue
        return None

    def _alike(self, names: list[str] | None) -> Iterator[tuple[str, int, int]]:
        """A node's name and index, and the nodes that it stands for. None is all nodes."""
        nodes, inventory, classes, _ = self._context
        rest = nodes.everyone if names is None else 0
        if names is None:
            selections = [want.selection for want in self.wants]
            for wants, resource in self._requests:  # where its class has devices, it counts
                selections += [classes.devices(wants[0].device_class)] if resource else []
            names = list({place: None for each in selections for place in each.at})
        for name in names:
            if bit := nodes.named[name]:
                rest &= ~bit
                yield name, bit.bit_length() - 1, bit
        groups = [rest] if rest else []
        for others in self._divisions(inventory) if rest else ():
            groups = [part for each in groups for part in (each & others, each & ~others) if part]
        for group in groups:
            index = group.bit_length() - 1
            yield nodes.facts[index].name, index, group

    def _divisions(self, inventory: Inventory) -> Iterable[int]:
        """What can tell apart nodes that have no such device of their own."""
        nodes = self._context.nodes
        selectors = {each.node_selector for want in self.wants for each in want.selection.attached}
        yield from map(inventory.selected, selectors)
        if self.is_attached and any(
            r.resource or not r.wants[0].option.count for r in self._requests
        ):
            yield from (1 << index for index in nodes.facts)

    def _offers(self, node: str, index: int) -> list[list[Offer]]:
        """For each request that counts on the node, the options that it has enough devices for."""
        _, inventory, classes, _ = self._context
        requests = []
        for wants, resource in self._requests:
            if resource and classes.provider(resource, node, index) != wants[0].device_class:
                continue
            offers = []
            for want in wants:
                near = want.selection.at.get(node, ())
                for device in want.selection.attached:
                    near += (device,) * (inventory.selected(device.node_selector) >> index & 1)
                devices = [each for each in near if want.consumed(each.profile) is not None]
                count = want.option.count or len(devices) * inventory.is_complete_on(node, index)
                if 0 < count <= len(devices):
                    offers.append(Offer(want, count, devices))
            requests.append(offers)
        return requests

    def _free(
        self, requests: list[list[Offer]], avoiding: Container[Device] = ()
    ) -> list[list[Offer]]:
        ledger, enough = self._context.ledger, list[list[Offer]]()
        for offers in requests:
            enough.append([])
            for want, count, devices in offers:
                free = [d for d in devices if d not in avoiding and want.could_have(d, ledger)]
                if len(free) >= count:
                    enough[-1].append(Offer(want, count, free))
        return enough

    def _survey(self, node: str, index: int, nodes: int) -> None:
        requests = self._offers(node, index)
        offers = [offer for offers in requests for offer in offers]
        self.possible = _with(self.possible, nodes, all(requests))
        touches = any(each.place == node for offer in offers for each in offer.devices)
        self.touches = _with(self.touches, nodes, touches)
        plain = (
            touches
            and len(offers) == len(requests)
            and all(self._is_plain(node, o) for o in offers)
        )
        self.plain = _with(self.plain, nodes, plain)

    def _is_plain(self, node: str, offer: Offer) -> bool:
        want, _, devices = offer
        of_class = self._context.classes.devices(want.device_class).at.get(node, ())
        special = any(each.taints or each.counters or each.profile.shareable for each in devices)
        simple = want.option.count and not (want.constraints or special)
        return bool(simple) and len(devices) == len(of_class)

    def _fit(self, names: list[str] | None) -> None:
        by_rank, self._hard_searches = self.by_rank, HARD_SEARCHES
        for node, index, nodes in self._alike(names):
            rank = self._rank(node, index) if self.possible & nodes else None
            if rank is not None:
                by_rank.setdefault(rank, 0)
            for each, fitting in by_rank.items():
                by_rank[each] = _with(fitting, nodes, each == rank)

    def _rank(self, node: str, index: int) -> int | None:
        requests = self._free(self._offers(node, index))
        if not all(requests):
            return None
        search = Search(self._context.ledger, requests)
        try:  # most searches never turn back
            return _rank_of(search.run(sum(len(offers[0].devices) for offers in requests) + 1))
        except TooHard:
            problem = search.problem()
        if problem not in self._ranks:
            if not self._hard_searches:
                return None
            if len(self._ranks) >= _PROBLEMS_KEPT:
                self._ranks.clear()
            try:
                self._ranks[problem] = _rank_of(search.run(STEPS))
            except TooHard:
                self._ranks[problem] = None
                self._hard_searches -= 1
        return self._ranks[problem]


def _with(bitset: int, nodes: int, present: bool) -> int:
    return bitset | nodes if present else bitset & ~nodes


def _rank_of(picks: list[Pick] | None) -> int | None:
    return None if picks is None else sum(want.rank for want in {pick.want for pick in picks})
