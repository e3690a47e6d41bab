"""Kueue's rule for who may be a victim, and in which order they are taken."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from enum import IntEnum

from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.quota.kueue.tree import Amounts, Key, QuotaNode, Tenant, Usage
from moorage_core.quota.minimal_set import minimal_set


class Claim(IntEnum):
    """Why the preemptor may have a victim's quota."""

    NEARER = 0
    """It fits in a part of the tree that the victim borrows from."""
    WHILE_BORROWING = 1
    """`borrowWithinCohort` lets it take from a borrower of lower priority, and borrow too."""
    UNLESS_BORROWING = 2
    """It may take from this borrower only if it ends up within its own nominal quota."""
    SAME_QUEUE = 3


CAUSES = {
    Claim.NEARER: pb.PREEMPTION_CAUSE_IN_COHORT_RECLAMATION,
    Claim.WHILE_BORROWING: pb.PREEMPTION_CAUSE_IN_COHORT_RECLAIM_WHILE_BORROWING,
    Claim.UNLESS_BORROWING: pb.PREEMPTION_CAUSE_IN_COHORT_RECLAMATION,
    Claim.SAME_QUEUE: pb.PREEMPTION_CAUSE_IN_CLUSTER_QUEUE,
}


@dataclass(frozen=True, slots=True)
class Victim:
    tenant: Tenant
    queue: QuotaNode
    claim: Claim
    shared_cohort: QuotaNode | None = None

    def order(self) -> tuple[bool, bool, bool, int, float, str]:
        return (
            not self.tenant.evicted,
            self.claim is Claim.SAME_QUEUE,
            self.claim is not Claim.NEARER,
            self.tenant.priority,
            -self.tenant.admitted_time,
            self.tenant.id,
        )


def permits(policy: int, preemptor: Tenant, victim: Tenant) -> bool:
    if policy == pb.VICTIM_POLICY_LOWER_OR_NEWER_EQUAL_PRIORITY:
        return (victim.priority, preemptor.queue_time) < (preemptor.priority, victim.queue_time)
    if policy == pb.VICTIM_POLICY_LOWER_PRIORITY:
        return victim.priority < preemptor.priority
    return policy == pb.VICTIM_POLICY_ANY


class Nodes:
    """Says whether the preemptor would have room. These always do, so quota alone decides."""

    def take(self, victim: Tenant) -> None:
        """Suppose that its pods have gone."""

    def put_back(self, victim: Tenant) -> None:
        """Undo `take`."""

    def has_room(self) -> bool:
        return True


ANY_NODES = Nodes()


@dataclass(frozen=True, slots=True)
class Preemptor:
    """A waiting Workload, and the usage against which it looks for victims."""

    tenant: Tenant
    queue: QuotaNode
    usage: Usage
    spared: Callable[[Tenant], bool] = lambda _: False

    def victims(
        self,
        wanted: Amounts,
        short: Collection[Key],
        nodes: Nodes = ANY_NODES,
    ) -> list[Victim] | None:
        """A minimal set whose going lets `wanted` fit. Each uses something of what is `short`."""
        candidates = sorted(self._candidates(wanted, short), key=Victim.order)
        for borrowing in self._attempts(candidates, short) if candidates else ():
            found = self._search(candidates, wanted, short, borrowing, nodes)
            if found is not None:
                return found
        return None

    def _search(
        self,
        candidates: list[Victim],
        wanted: Amounts,
        short: Collection[Key],
        borrowing: bool,
        nodes: Nodes,
    ) -> list[Victim] | None:
        def take(victim: Victim) -> None:
            nodes.take(victim.tenant)
            self.usage.remove(victim.queue, victim.tenant.usage)

        def put_back(victim: Victim) -> None:
            nodes.put_back(victim.tenant)
            self.usage.add(victim.queue, victim.tenant.usage)

        def fits() -> bool:
            return (
                (borrowing or self.usage.within_pool(self.queue, wanted))
                and self.usage.fits(self.queue, wanted)
                and nodes.has_room()
            )

        # Lazily, since taking one borrower can bring its queue back within its own quota.
        eligible = (victim for victim in candidates if self._eligible(victim, short, borrowing))
        return minimal_set(eligible, take, put_back, fits)

    def _attempts(self, candidates: list[Victim], short: Collection[Key]) -> tuple[bool, ...]:
        """Whether the preemptor may end up borrowing, in each attempt. Not doing so frees more."""
        claims = {victim.claim for victim in candidates}
        if claims == {Claim.SAME_QUEUE}:
            return (True,)
        if self.queue.spec.borrow_within_cohort == pb.VICTIM_POLICY_NEVER:
            if not self.usage.within_pool(self.queue, dict.fromkeys(short, 1)):
                return (True,)
            if Claim.NEARER not in claims:
                return (False, True)
        return (True, False)

    def _eligible(self, victim: Victim, short: Collection[Key], borrowing: bool) -> bool:
        if victim.claim is Claim.SAME_QUEUE:
            return True
        if borrowing and victim.claim is Claim.UNLESS_BORROWING:
            return False
        node: QuotaNode | None = victim.queue
        while node is not None and node is not victim.shared_cohort:
            if not self._borrows(node, short):
                return False
            node = node.parent
        return True

    def _borrows(self, node: QuotaNode, short: Collection[Key]) -> bool:
        return not self.usage.within_pool(node, dict.fromkeys(short, 0))

    def _candidates(self, wanted: Amounts, short: Collection[Key]) -> Iterator[Victim]:
        spec = self.queue.spec
        for tenant in self._permitted(self.queue, spec.within_cluster_queue, short):
            yield Victim(tenant, self.queue, Claim.SAME_QUEUE)
        if spec.reclaim_within_cohort == pb.VICTIM_POLICY_NEVER:
            return
        below, nearer = self.queue, False
        for cohort in self.queue.ancestors():
            nearer = nearer or self.usage.within_pool(below, wanted)
            wanted = {
                key: max(0, amount - self.usage.kept_unused(below, key))
                for key, amount in wanted.items()
            }
            for queue in self._borrowers([c for c in cohort.children if c is not below], short):
                for tenant in self._permitted(queue, spec.reclaim_within_cohort, short):
                    claim = Claim.NEARER if nearer else self._claim_by_priority(tenant)
                    yield Victim(tenant, queue, claim, cohort)
            below = cohort

    def _borrowers(self, nodes: list[QuotaNode], short: Collection[Key]) -> Iterator[QuotaNode]:
        for node in nodes:
            if self._borrows(node, short) and not node.spec.held:
                yield node
                yield from self._borrowers(node.children, short)

    def _permitted(self, queue: QuotaNode, policy: int, short: Collection[Key]) -> list[Tenant]:
        if policy == pb.VICTIM_POLICY_NEVER:
            return []
        return [
            tenant
            for tenant in queue.tenants.values()
            if permits(policy, self.tenant, tenant)
            and not tenant.usage.keys().isdisjoint(short)
            and not self.spared(tenant)
        ]

    def _claim_by_priority(self, victim: Tenant) -> Claim:
        spec = self.queue.spec
        protected = (
            spec.borrow_within_cohort == pb.VICTIM_POLICY_NEVER
            or victim.priority >= self.tenant.priority
            or (
                spec.HasField("borrow_max_priority_threshold")
                and victim.priority > spec.borrow_max_priority_threshold
            )
        )
        return Claim.UNLESS_BORROWING if protected else Claim.WHILE_BORROWING
