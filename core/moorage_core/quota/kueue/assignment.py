"""Gives each pod set one flavor per resource group, as the queue's flavor fungibility says."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from moorage_api.quantity import MAX_AMOUNT, format_quantity
from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.cluster.transaction import Transaction
from moorage_core.model import Blocker, Resource, WaitReason, ledger_key, split_key
from moorage_core.quota.kueue.flavors import mismatch
from moorage_core.quota.kueue.tree import WorkloadInfo
from moorage_core.quota.kueue.victims import Right, take_for_quota

Choice = tuple[str, str]  # a pod set and a flavor for it
Skipped = Collection[Choice]


class Mode(IntEnum):
    """What it takes to have a flavor, from worst to best."""

    NO_FIT = 0
    NO_VICTIMS = 1
    PREEMPT = 2
    RECLAIM = 3
    FIT = 4


@dataclass(frozen=True, slots=True)
class Shortage:
    """Why a flavor cannot be had at once."""

    reason: WaitReason
    message: str
    key: str = ""
    amount: int = 0


@dataclass(frozen=True, slots=True)
class Offer:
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
        flavors: Mapping[str, pb.Flavor],
        may_preempt: bool = True,
    ) -> None:
        self._tx, self._workload, self._flavors = tx, workload, flavors
        self._queue, self._spec, self._may_preempt = workload.node, workload.node.spec, may_preempt

    def assign(
        self, pod_sets: Sequence[pb.WorkloadPodSet], counts: Sequence[int], skipped: Skipped = ()
    ) -> Assignment:
        """The preferred assignment that uses none of `skipped`."""
        result = Assignment()
        for pod_set, count in zip(pod_sets, counts, strict=True):
            self._assign_set(result, pod_set, count, skipped)
            if result.mode is Mode.NO_FIT:
                break
        return result

    def _assign_set(
        self, result: Assignment, pod_set: pb.WorkloadPodSet, count: int, skipped: Skipped
    ) -> None:
        left = {name: amount * count for name, amount in sorted(pod_set.requests.items())}
        left["pods"] = count
        assigned = pb.PodSetAssignment(name=pod_set.name, count=count)
        result.pod_sets.append(assigned)
        for group in self._spec.resource_groups:
            wanted = {name: left.pop(name) for name in group.covered_resources if name in left}
            if not wanted:
                continue
            names = [f.flavor for f in group.flavors if (pod_set.name, f.flavor) not in skipped]
            flavor = self._choose(result, pod_set, names, wanted)
            if flavor is None:
                return
            for name, amount in wanted.items():
                assigned.flavors[name], assigned.usage[name] = flavor, amount
                key = ledger_key(flavor, name)
                result.usage[key] = result.usage.get(key, 0) + amount
        if uncovered := [name for name, amount in left.items() if amount and name != "pods"]:
            message = f"ClusterQueue {self._queue.name} has no quota for {', '.join(uncovered)}"
            result.mode = Mode.NO_FIT
            result.shortages = [Shortage(WaitReason.NO_MATCHING_FLAVOR, message)]

    def _choose(
        self, result: Assignment, pod_set: pb.WorkloadPodSet, names: list[str], wanted: Resource
    ) -> str | None:
        best, chosen = Offer(Mode.NO_FIT), None
        shortages: list[Shortage] = []
        for name in names:
            offer = self._offer(result.usage, pod_set, name, wanted)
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
        self, earlier: Resource, pod_set: pb.WorkloadPodSet, flavor: str, wanted: dict[str, int]
    ) -> Offer:
        """A flavor is as good as it is for its worst resource."""
        if cause := mismatch(self._flavors[flavor], pod_set.constraints):
            message = f"pod set {pod_set.name} {cause}"
            shortage = Shortage(WaitReason.NO_MATCHING_FLAVOR, message)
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

    def _too_large(self, key: str, amount: int) -> Shortage:
        flavor, name = split_key(key)
        message = (
            f"it needs {format_quantity(name, amount)} of {name}, and flavor {flavor} can never "
            f"give more than {format_quantity(name, self._queue.most(key))}"
        )
        return Shortage(WaitReason.EXCEEDS_MAX_QUOTA, message, key, amount)

    def _offer_resource(self, key: str, amount: int) -> Offer:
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
        victims = self._may_preempt and take_for_quota(self._tx, self._workload, {key: amount})
        borrowing = queue.reach(key, amount).height
        self._tx.rollback(start)
        if not victims:
            return Offer(Mode.NO_VICTIMS, reach.height, shortages)
        own = any(victim.right is Right.SAME_QUEUE for victim in victims)
        return Offer(Mode.PREEMPT if own else Mode.RECLAIM, borrowing, shortages)
