"""Gives each pod set one flavor per resource group, as the queue's flavor fungibility says."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from math import ceil
from typing import NamedTuple

from msgspec import Struct

from moorage_api.quantity import MAX_AMOUNT, format_quantity
from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.cluster.transaction import Transaction
from moorage_core.model import Blocker, Resource, WaitReason, ledger_key, split_key
from moorage_core.quota.kueue.flavors import mismatch
from moorage_core.quota.kueue.headroom import Headroom
from moorage_core.quota.kueue.queues import ClusterQueues
from moorage_core.quota.kueue.tree import WorkloadInfo
from moorage_core.quota.kueue.victims import Right, take_for_quota

Choice = tuple[str, str]  # a pod set and a flavor for it
Skipped = Collection[Choice]
PodSets = Sequence[pb.WorkloadPodSet]


class Member(NamedTuple):
    pod_set: pb.WorkloadPodSet
    assigned: pb.PodSetAssignment
    requests: Resource  # of all its pods

    def assign(self, name: str, flavor: str, amount: float) -> None:
        self.assigned.flavors[name], self.assigned.usage[name] = flavor, ceil(amount)
        if isinstance(amount, float):
            self.assigned.exact_usage[name] = amount


class Mode(IntEnum):
    """What it takes to have a flavor, from worst to best."""

    NO_FIT = 0
    NO_VICTIMS = 1
    PREEMPT = 2
    RECLAIM = 3
    FIT = 4


class Shortage(Struct, frozen=True):
    """Why a flavor cannot be had at once."""

    reason: WaitReason
    message: str
    key: str = ""
    amount: float = 0


class Offer(Struct, frozen=True):
    mode: Mode
    borrowing: int = 0
    """The height of the lowest cohort that covers it: 0 within the queue's own quota."""
    shortages: tuple[Shortage, ...] = ()


@dataclass(slots=True)
class Assignment:
    mode: Mode = Mode.FIT
    borrowing: int = 0
    pod_sets: list[pb.PodSetAssignment] = field(default_factory=list)
    usage: Resource = field(default_factory=dict)
    short: set[str] = field(default_factory=set)  # what it has to preempt for
    shortages: list[Shortage] = field(default_factory=list)
    """Of every flavor that was tried in a group that does not fit."""


# If any flavor only lacks unused quota, waiting can help; so that reason comes first.
_HOPE = [WaitReason.QUOTA, WaitReason.EXCEEDS_MAX_QUOTA, WaitReason.NO_MATCHING_FLAVOR]


_CAUSES_SHOWN = 8


def blocker_of(assignment: Assignment, workload: WorkloadInfo) -> Blocker:
    """Why it does not fit. The message holds no amount that changes while it waits."""
    shortages = assignment.shortages
    reasons = (shortage.reason for shortage in shortages)
    reason = min(reasons, key=_HOPE.index, default=WaitReason.NO_MATCHING_FLAVOR)
    causes = list(dict.fromkeys(shortage.message for shortage in shortages))[:_CAUSES_SHOWN]
    return Blocker(
        reason,
        workload.node.root.queue if reason is WaitReason.QUOTA else None,
        detail="; ".join(causes) or "its resources have no flavor",
        wanted=tuple((each.key, each.amount) for each in shortages if each.key),
    )


class FlavorAssigner:
    def __init__(
        self,
        tx: Transaction,
        workload: WorkloadInfo,
        queues: ClusterQueues,
        may_preempt: bool = True,
    ) -> None:
        self._tx, self._workload, self._queues = tx, workload, queues
        self._queue, self._spec, self._may_preempt = workload.node, workload.node.spec, may_preempt

    def assign(
        self, pod_sets: Sequence[pb.WorkloadPodSet], counts: Sequence[int], skipped: Skipped = ()
    ) -> Assignment:
        """The preferred assignment that uses none of `skipped`."""
        result, groups = Assignment(), dict[str | int, list[Member]]()
        for position, (pod_set, count) in enumerate(zip(pod_sets, counts, strict=True)):
            result.pod_sets.append(pb.PodSetAssignment(name=pod_set.name, count=count))
            charges = self._workload.charges_of(pod_set)
            requests = {name: charges[name] * count for name in sorted(charges)} | {"pods": count}
            member = Member(pod_set, result.pod_sets[-1], requests)
            groups.setdefault(pod_set.topology.group or position, []).append(member)
        for members in groups.values():
            self._assign_together(result, members, skipped)
            if result.mode is Mode.NO_FIT:
                break
        return result

    def _assign_together(self, result: Assignment, members: list[Member], skipped: Skipped) -> None:
        """One pod set, or the pod sets of one group, which share their flavors."""
        left: Resource = {}
        for each in members:
            for name, amount in each.requests.items():
                left[name] = left.get(name, 0) + amount
        pod_sets = [each.pod_set for each in members]
        left_out = {flavor for name, flavor in skipped if any(p.name == name for p in pod_sets)}
        for group in self._queue.groups:
            wanted = {name: left.pop(name) for name in group.resources if name in left}
            if not wanted:
                continue
            names = [name for name in group.flavors if name not in left_out]
            flavor = self._choose(result, pod_sets, names, wanted)
            if flavor is None:
                return
            for each in members:
                for name, amount in each.requests.items():
                    if name in wanted:
                        each.assign(name, flavor, amount)
            for name, amount in wanted.items():
                key = ledger_key(flavor, name)
                result.usage[key] = result.usage.get(key, 0) + amount
        if uncovered := [name for name, amount in left.items() if amount and name != "pods"]:
            message = f"ClusterQueue {self._queue.name} has no quota for {', '.join(uncovered)}"
            result.mode = Mode.NO_FIT
            result.shortages = [Shortage(WaitReason.NO_MATCHING_FLAVOR, message)]

    def _choose(
        self, result: Assignment, pod_sets: PodSets, names: list[str], wanted: Resource
    ) -> str | None:
        best, chosen = Offer(Mode.NO_FIT), None
        shortages: list[Shortage] = []
        for name in names:
            offer = self._offer(result.usage, pod_sets, name, wanted)
            shortages += offer.shortages
            good_enough = self._ends_search(offer)
            if good_enough or self._merit(offer) > self._merit(best):
                best, chosen = offer, name
            if good_enough:
                break
        if best.mode is Mode.NO_FIT:
            result.shortages = shortages
        elif best.mode is not Mode.FIT:
            result.shortages += shortages
        result.mode = min(result.mode, best.mode)
        result.borrowing = max(result.borrowing, best.borrowing)
        result.short.update(shortage.key for shortage in best.shortages if shortage.key)
        return chosen

    def _ends_search(self, offer: Offer) -> bool:
        return (
            offer.mode >= Mode.PREEMPT
            and (offer.mode is Mode.FIT or self._spec.preempt_before_next_flavor)
            and not (offer.borrowing and self._spec.try_next_flavor_before_borrowing)
        )

    def _merit(self, offer: Offer) -> tuple[int, ...]:
        if offer.mode is Mode.NO_FIT:
            return ()
        possible = offer.mode is not Mode.NO_VICTIMS
        if self._spec.flavor_preference == pb.FLAVOR_PREFERENCE_PREEMPTION_OVER_BORROWING:
            return (possible, -offer.borrowing, offer.mode)
        return (possible, offer.mode, -offer.borrowing)

    def _offer(
        self, earlier: Resource, pod_sets: PodSets, flavor: str, wanted: dict[str, float]
    ) -> Offer:
        """A flavor is as good as it is for its worst resource."""
        for each in pod_sets:
            cause = mismatch(self._queues.flavors[flavor], each.constraints)
            if cause := cause or self._queues.topology_mismatch(self._queue, each, flavor):
                shortage = Shortage(WaitReason.NO_MATCHING_FLAVOR, f"pod set {each.name} {cause}")
                return Offer(Mode.NO_FIT, 0, (shortage,))
        keys = {ledger_key(flavor, name): more for name, more in wanted.items()}
        amounts = {key: earlier.get(key, 0) + more for key, more in keys.items()}
        for key, amount in amounts.items():
            if amount > min(self._queue.most(key), MAX_AMOUNT):
                return Offer(Mode.NO_FIT, 0, (self._too_large(key, amount),))
        offers = [self._offer_resource(key, amount) for key, amount in amounts.items()]
        return Offer(
            min(offer.mode for offer in offers),
            max(offer.borrowing for offer in offers),
            tuple(shortage for offer in offers for shortage in offer.shortages),
        )

    def _too_large(self, key: str, amount: float) -> Shortage:
        flavor, name = split_key(key)
        message = (
            f"it needs {format_quantity(name, amount)} of {name}, and flavor {flavor} can never "
            f"give more than {format_quantity(name, self._queue.most(key))}"
        )
        return Shortage(WaitReason.EXCEEDS_MAX_QUOTA, message, key, amount)

    def _offer_resource(self, key: str, amount: float) -> Offer:
        queue, (flavor, name) = self._queue, split_key(key)
        reach, (available, limiting) = queue.reach(key, amount), queue.bottleneck(key)
        if amount <= available:
            return Offer(Mode.FIT, reach.height)
        message = f"too little unused quota for {name} in flavor {flavor}"
        message += "" if limiting is queue else f" in cohort {limiting.name}"
        shortages = (Shortage(WaitReason.QUOTA, message, key, amount),)
        may_preempt = (
            amount <= queue.pool.get(key, 0)
            or reach.parent is not None
            or self._spec.borrow_within_cohort != pb.VICTIM_POLICY_NEVER
            or (queue.shares_fairly and self._spec.reclaim_within_cohort != pb.VICTIM_POLICY_NEVER)
        )
        if not may_preempt:
            return Offer(Mode.NO_FIT, reach.height, shortages)
        start = self._tx.checkpoint()
        has_hope = self._may_preempt and amount <= Headroom().most(self._workload, key, 0)
        victims = has_hope and take_for_quota(self._tx, self._workload, {key: amount})
        borrowing = queue.reach(key, amount).height
        self._tx.rollback(start)
        if not victims:
            return Offer(Mode.NO_VICTIMS, reach.height, shortages)
        own = any(victim.right is Right.SAME_QUEUE for victim in victims)
        return Offer(Mode.PREEMPT if own else Mode.RECLAIM, borrowing, shortages)
