"""The filter: it keeps the parts up to date, asks them about a pod, and assigns its devices."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import lru_cache, reduce
from operator import and_

import numpy as np
from numpy.typing import NDArray

from moorage_api.v1 import devices_pb2 as pb
from moorage_core.filters.bits import Refusal, flags, union
from moorage_core.filters.devices.classes import Classes
from moorage_core.filters.devices.counting import Counting
from moorage_core.filters.devices.demand import Context, Demand, Request
from moorage_core.filters.devices.inventory import Inventory
from moorage_core.filters.devices.ledger import Ledger
from moorage_core.filters.devices.objects import (
    ATTACHED,
    Device,
    DeviceClass,
    Slice,
    TaintRule,
    read_allocation,
)
from moorage_core.filters.devices.reserved import Reserved
from moorage_core.filters.devices.search import Pick, Want
from moorage_core.filters.devices.selections import Selections
from moorage_core.filters.filter import Filter
from moorage_core.filters.nodes import NodeIndex
from moorage_core.filters.requeue import Change, Waiters
from moorage_core.model import Ask, Labels
from moorage_core.model.constraints import Rules
from moorage_core.model.devices import Allocation, ClaimSpec, DeviceChoice, DeviceClaim
from moorage_core.model.selectors import NodeTerm, Requirement

_DEMANDS_KEPT = 1024
_OPTION_SCORE = 200  # for each step up a list of options: as much as a preferred node affinity

Specs = tuple[ClaimSpec, ...]


class Devices(Filter):
    remedy = "Check its claims' classes and selectors against the nodes' ResourceSlices."

    def __init__(self, nodes: NodeIndex, waiters: Waiters) -> None:
        self._nodes, self._waiters = nodes, waiters
        self.inventory = inventory = Inventory(nodes)
        self.ledger = Ledger(inventory, waiters)
        self._selections = selections = Selections(inventory)
        self.classes = Classes(nodes, inventory, selections)
        self.counting = Counting(inventory, selections, self.classes)
        self._context = Context(nodes, inventory, self.classes, self.ledger)
        self._demands = lru_cache(_DEMANDS_KEPT)(self._new_demands)
        self.reserved = Reserved(self._context, self._unallocated, self._demands_of)

    # Where a pod may go

    def applies(self, rules: Rules) -> bool:
        return bool(rules.device_claims)

    def obstacle(self, rules: Rules) -> str:
        for claim in self._unallocated(rules):
            for option in claim.spec.options():
                if (known := self.classes.named.get(option.device_class)) is None:
                    if not any(each.resource for each in claim.spec.requests):
                        return f'device class "{option.device_class}" does not exist'
                    continue
                for text in (*known.selectors, *option.selectors):
                    if fault := self._selections.selector(text).fault:
                        return f"a selector of its device request {option.name} {fault}"
        return ""

    def possible(self, rules: Rules) -> int:
        """The nodes that have such devices, in use or not."""
        demands = self._demands_of(self._unallocated(rules))
        return reduce(and_, (each.follow_inventory().possible for each in demands), -1)

    def refusals(self, rules: Rules, pod: Labels) -> Iterator[Refusal]:
        for claim in rules.device_claims:
            if claim.key and (allocation := self.ledger.allocation(claim.key)):
                reach = reduce(and_, map(self.inventory.selected, allocation.reach), -1)
                yield "node(s) cannot reach the devices that its claim has", ~reach
        for demand in self._demands_of(self._unallocated(rules)):
            demand.follow_ledger()
            fitting = union(demand.by_rank.values())
            yield f"node(s) have no such devices{_why_none(demand.wants)}", ~demand.possible
            terms = " that meet its constraints" * any(want.constraints for want in demand.wants)
            yield f"node(s) have too few such devices free and untainted{terms}", ~fitting

    def preference(self, rules: Rules, candidates: NDArray[np.intp]) -> NDArray[np.int64]:
        """Nodes that can give an earlier option go first."""
        scores, size = np.zeros(len(candidates), np.int64), self._nodes.everyone.bit_length()
        for demand in self._demands_of(self._unallocated(rules)):
            for rank, nodes in demand.follow_ledger().by_rank.items():
                among = flags(nodes & self._nodes.everyone, size)[candidates]
                scores -= _OPTION_SCORE * rank * among.astype(np.int64)
        return scores

    def topics(self, rules: Rules, pod: Labels) -> Iterator[Hashable]:
        """Devices that come free on a node are room, and requeue as any room does."""
        yield Change.DEVICES
        yield from ((Change.DEVICES, claim.key) for claim in rules.device_claims if claim.key)

    def conflicts(self, pod: Ask, reserved: Ask, nodes: int) -> int:
        return self.reserved.conflicts(pod, reserved, nodes)

    # Where pods are

    def add_pod(self, ask: Ask, index: int) -> list[DeviceChoice]:
        """A pod that had devices keeps them. One that runs has only those that are stored."""
        ledger, claims = self.ledger, ask.shape.rules.device_claims
        assigned = ask.binding.assigned if ask.binding else ()
        had = {each.key: each.allocation for each in assigned if isinstance(each, DeviceChoice)}
        keys = {claim: claim.key_in(ask.key) for claim in claims}
        given = {claim: ledger.allocation(key) or had.get(key) for claim, key in keys.items()}
        if not ask.running and (wanted := [claim for claim in claims if given[claim] is None]):
            given |= self._allocate(wanted, index)
        for claim, key in keys.items():
            ledger.add_user(key, given[claim])
        ledger.lift(ask.key, False)
        return [DeviceChoice(c.name, keys[c], each) for c, each in given.items() if each]

    def remove_pod(self, ask: Ask, index: int) -> None:
        if self._waiters.muted:
            self.ledger.lift(ask.key, True)
        for claim in ask.shape.rules.device_claims:
            self.ledger.remove_user(claim.key_in(ask.key))

    def end_transaction(self) -> None:
        self.ledger.end_transaction()

    def _allocate(self, claims: list[DeviceClaim], index: int) -> dict[DeviceClaim, Allocation]:
        node, picks = self._nodes.facts[index].name, list[Pick]()
        cost, wanted = self._cost, self.reserved.wanted_on(index)
        for demand in self._demands_of(claims):
            found = demand.pick(node, index, cost, wanted) if wanted else None
            if found is None and (found := demand.pick(node, index, cost)) is None:
                return {}
            picks += found
        return {
            claim: _allocation(node, own)
            for number, claim in enumerate(claims)
            if (own := [pick for pick in picks if pick.want.claim == number])
            or not claim.spec.requests
        }

    def _cost(self, want: Want, device: Device) -> tuple[float, ...]:
        """Shares take the fullest device, and partitions one that is split, so whole ones last."""
        before, profile = self.ledger.free_part(device), device.profile
        taken = profile.charge(want.consumed(profile) or ()) / 1000 if profile.shareable else 1
        spent = self.ledger.spent(self.inventory.pools[device.id[:2]]) if device.counters else {}
        sets = {name for (name, _), _ in device.counters}
        split = sum(name in sets for name, _ in spent)
        gap = before if taken < 1 else 0
        return device.has_binding_conditions, device.place == ATTACHED, taken, gap, -split

    # Claims, as demands

    def _unallocated(self, rules: Rules) -> Iterator[DeviceClaim]:
        allocation = self.ledger.allocation
        return (each for each in rules.device_claims if not (each.key and allocation(each.key)))

    def _demands_of(self, claims: Iterable[DeviceClaim]) -> Sequence[Demand]:
        apart, together = self._demands(tuple(claim.spec for claim in claims))
        is_apart = len(apart) > 1 and apart[0].drivers().isdisjoint(apart[1].drivers())
        return apart if is_apart else together

    def _new_demands(self, specs: Specs) -> tuple[list[Demand], list[Demand]]:
        """Claims for attached devices go apart if they can, as each changes every node's answer."""
        by_kind: dict[bool, list[Request]] = {}
        every = []
        for number, spec in enumerate(specs):
            requests = list(self._requests(number, spec))
            attached = any(want.selection.attached for each in requests for want in each.wants)
            by_kind.setdefault(attached, []).extend(requests)
            every += requests
        apart = [Demand(self._context, each) for each in by_kind.values()]
        return apart, apart if len(apart) < 2 else [Demand(self._context, every)]

    def _requests(self, number: int, spec: ClaimSpec) -> Iterator[Request]:
        for request in spec.requests:
            wants: list[Want] = []
            for rank, option in enumerate(request.options):
                if (known := self.classes.named.get(option.device_class)) is None:
                    wants = []  # as in kube-scheduler, every option needs its class
                    break
                selection = self._selections.of(known, option.selectors)
                constraints = tuple(each for each in spec.constraints if each.covers(option))
                wants.append(Want(number, rank, option, known, selection, constraints))
            if wants or not request.resource:
                yield Request(wants, request.resource)

    # The cluster

    def node_changed(self, name: str) -> None:
        if self.classes.named or self._demands.cache_info().currsize:
            self.inventory.log.add(name)

    def put(self, change: pb.DeviceObject) -> list[str]:
        """Of a class, a slice or a rule. Returns the places that it affects. Raises ValueError."""
        present, inventory = not change.removed, self.inventory
        match change.WhichOneof("object"):
            case "device_class":
                name = change.device_class.name
                known = DeviceClass.read(change.device_class) if present else None
                if known == self.classes.named.get(name):
                    return []
                self.classes.put(name, known)
                self._demands.cache_clear()
                self._waiters.requeue(Change.DEVICES)
                return list(inventory.at)
            case "slice":
                new = Slice.read(change.slice) if present else None
                return inventory.put_slice(change.slice.name, new)
            case "taint_rule":
                rule = TaintRule.read(change.taint_rule) if present else None
                return inventory.put_rule(change.taint_rule.name, rule)
        raise ValueError("the device object is empty, or of a kind that is not known here")

    def store(self, message: pb.DeviceAllocation, removed: bool) -> list[Allocation]:
        """Returns it as it was and as it is. Raises ValueError."""
        new = None if removed else read_allocation(message)
        return [each for each in (self.ledger.store(message.key, new), new) if each]


def _why_none(wants: list[Want]) -> str:
    for want in wants:
        if error := next((each.error for each in want.selection.selectors if each.error), ""):
            return f" (a selector fails: {error})"
        profiles = want.selection.profiles
        if want.option.capacity and profiles and all(want.consumed(p) is None for p in profiles):
            return f" (none has so much {' and '.join(c.name for c in want.option.capacity)})"
    return ""


def _allocation(node: str, picks: list[Pick]) -> Allocation:
    devices = [pick.device for pick in picks]
    reach = {each.node_selector: None for each in devices if each.node_selector is not None}
    if any(each.place != ATTACHED or each.binds_to_node for each in devices):
        reach = {(NodeTerm((), (Requirement("metadata.name", "In", (node,)),)),): None}
    return Allocation(tuple(want.result(device) for want, device in picks), tuple(reach))
