"""What quota alone says of a waiting Workload, given the claims of preemptors ahead of it."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.engine.admission.workload import Wait, Workload
from moorage_core.quota.kueue.assignment import (
    Assignment,
    Choice,
    FlavorAssigner,
    Mode,
    wait_reason,
)
from moorage_core.quota.kueue.queues import ClusterQueue, Queues
from moorage_core.quota.kueue.tree import NO_QUOTA, Amounts, Key, Tenant, Usage
from moorage_core.quota.kueue.victims import Preemptor

Rank = tuple[int, int, float, int]
"""Among the heads of a cohort's queues: the least borrowing first, then priority, then age."""

_CAUSES_SHOWN = 8


@dataclass(slots=True)
class Claim:
    """Quota that the head of a queue is waiting for, and that nothing ranked below it may take."""

    workload: Workload
    rank: Rank
    usage: Amounts
    victims: list[Workload] = field(default_factory=list)
    # Until when it counts on pods that are leaving. 0 for a strict head that has no victims.
    deadline: float = 0.0


class Plan:
    """One Workload's view of the quota. It is good until the next command."""

    def __init__(self, workload: Workload, queues: Queues, ahead: Sequence[Claim]) -> None:
        self.workload = workload
        usage, promised = _after(ahead)

        def spared(tenant: Tenant) -> bool:
            return tenant in promised or (isinstance(tenant, Workload) and tenant.overdue)

        self.preemptor = Preemptor(workload, workload.queue, usage, spared)
        self._assigner = FlavorAssigner(self.preemptor, queues.flavors)
        self.counts = workload.counts()
        self.whole = self.best = self.assign(self.counts)
        if self.whole.mode < Mode.PREEMPT and (fewer := self.fewer(self._has_quota)) is not None:
            self.counts, self.best = fewer, self.assign(fewer)

    @property
    def rank(self) -> Rank:
        return self.best.borrowing, *self.workload.order

    def assign(self, counts: Sequence[int], skipped: Collection[Choice] = ()) -> Assignment:
        return self._assigner.assign(self.workload.spec.pod_sets, counts, skipped)

    def fewer(self, enough: Callable[[list[int]], bool]) -> list[int] | None:
        """The largest counts below the present ones, cut in proportion, that are `enough`."""
        floors = (each.min_count or each.count for each in self.workload.spec.pod_sets)
        slack = [max(count - floor, 0) for count, floor in zip(self.counts, floors, strict=True)]
        total = sum(slack)

        def cut(step: int) -> list[int]:
            return [n - spare * step // total for n, spare in zip(self.counts, slack, strict=True)]

        step = bisect_left(range(total + 1), True, lo=1, key=lambda step: enough(cut(step)))
        return cut(step) if step <= total else None

    def wait(self) -> Wait:
        shortages = tuple(self.whole.shortages)
        causes = list(dict.fromkeys(shortage.message for shortage in shortages))[:_CAUSES_SHOWN]
        if not causes and self.whole.mode is not Mode.NO_FIT:
            message = "the quota that it needs is being freed for another Workload"
            return Wait(pb.WORKLOAD_WAIT_REASON_QUOTA, message)
        message = "; ".join(causes) or "its resources have no flavor"
        return Wait(wait_reason(self.whole), message, shortages)

    def standing_claim(self) -> Claim | None:
        """A strict head that cannot take its quota back keeps more borrowers from coming."""
        queue, usage = self.workload.queue, self.preemptor.usage
        can_reclaim = queue.spec.reclaim_within_cohort == pb.VICTIM_POLICY_ANY
        if not queue.line.strict or can_reclaim or self.best.mode is not Mode.NO_VICTIMS:
            return None
        amounts = {}
        for key, amount in self.best.usage.items():
            quota = queue.quotas.get(key, NO_QUOTA)
            above = quota.borrowing_limit if self.best.borrowing else 0
            most = amount if above is None else quota.nominal + above - usage.used(queue, key)
            amounts[key] = max(min(amount, most), 0)
        return Claim(self.workload, self.rank, amounts)

    def _has_quota(self, counts: list[int]) -> bool:
        return self.assign(counts).mode >= Mode.PREEMPT


class Planner:
    def __init__(self, queues: Queues) -> None:
        self._queues = queues
        self.claims: dict[ClusterQueue, Claim] = {}

    def plan(self, workload: Workload) -> Plan:
        self._queues.settle()
        plan = Plan(workload, self._queues, ())
        ahead = self._ahead(workload, plan.best)
        return Plan(workload, self._queues, ahead) if ahead else plan

    def may_book(self, workload: Workload, assignment: Assignment) -> bool:
        """It fits now and after the claims ahead of it, which are more if this flavor borrows."""
        views = Usage(), _after(self._ahead(workload, assignment))[0]
        return all(usage.fits(workload.queue, assignment.usage) for usage in views)

    def spare(self, queue: ClusterQueue, key: Key) -> int:
        """What is available now, and still will be when every claim has been met."""
        self._queues.settle()
        claimed = _after(self._claims_near(queue))[0]
        return min(Usage().available(queue, key), claimed.available(queue, key))

    def _ahead(self, workload: Workload, assignment: Assignment) -> list[Claim]:
        rank, queue = (assignment.borrowing, *workload.order), workload.queue
        others = (each for each in self._claims_near(queue) if each.workload.queue is not queue)
        return [claim for claim in others if claim.rank < rank]

    def _claims_near(self, queue: ClusterQueue) -> list[Claim]:
        root = queue.root
        return [claim for other, claim in self.claims.items() if other.root is root]


def _after(claims: Sequence[Claim]) -> tuple[Usage, Collection[Tenant]]:
    """The usage once these claims have been met, and the victims that go for them."""
    usage = Usage()
    victims = {each: None for claim in claims for each in claim.victims if each.evicted}
    for claim in claims:
        usage.add(claim.workload.queue, claim.usage)
    for victim in victims:
        usage.remove(victim.queue, victim.usage)
    return usage, victims
