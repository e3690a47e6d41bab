"""Who may be the victim of a pod in a queue of the queue file."""

from collections.abc import Collection, Iterable
from math import inf

from moorage_api.quantity import format_quantity
from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.cluster.transaction import Transaction
from moorage_core.model import Application, Queue, Resource, WaitReason, split_key
from moorage_core.model.resource import add
from moorage_core.quota.policy import Demand, Victim, VictimRule
from moorage_core.quota.queue_file.account import QueueAccount


def staying(queue: Queue, name: str) -> float:
    """The queue's usage without the pods that are leaving."""
    return queue.ledger.used.get(name, 0) - queue.ledger.leaving.get(name, 0)


def over_max(queue: Queue, more: Resource) -> Resource:
    excess = ((name, staying(queue, name) + more.get(name, 0) - n) for name, n in queue.max.items())
    return {name: amount for name, amount in excess if amount > 0}


def _total(victim: Victim) -> Resource:
    total: Resource = {}
    for ask in victim.asks:
        add(total, ask.shape.charges)
    return total


class _ForPods(VictimRule):
    def __init__(self, demand: Demand) -> None:
        self._demand = demand
        self._lineage = demand.app.queue.lineage

    @property
    def is_personal(self) -> bool:
        return super().is_personal or bool(_ForPods.obstacle(self))

    def obstacle(self) -> str:
        """A limit that no eviction lifts, counting the nominations of earlier preemptors."""
        account = self._demand.app.account
        assert isinstance(account, QueueAccount)
        blocker = account.refuses(self._demand.quota.items(), by_max=False)
        if blocker and blocker.reason is WaitReason.USER_LIMIT:
            return f"{blocker.detail} would be over the limit in {blocker.queue}"
        return f"queue {blocker.queue} would be over its maxapplications" if blocker else ""

    def lacking(self) -> Resource:
        total: Resource = {}
        for queue in self._lineage:
            add(total, self._over_max(queue).items())
        return total

    def _over_max(self, queue: Queue) -> Resource:
        quota = self._demand.quota
        return {name: n for name, n in over_max(queue, quota).items() if name in quota}


class Reclaim(_ForPods):
    """A queue takes back its guarantee, under YuniKorn's seven laws.

    The search itself keeps law 1: pods that opt out come last. Law 3 follows from law 7's reach,
    which never includes the preemptor's own leaf.
    """

    no_victims = "no queue in its reach is over its guarantee with pods of at most its priority"

    def __init__(self, demand: Demand, tx: Transaction) -> None:
        super().__init__(demand)
        self._requests = demand.quota
        self._nominated: dict[Queue, Resource] = {}
        for leaf, amounts, times in tx.charges:
            for queue in leaf.lineage:
                add(self._nominated.setdefault(queue, {}), amounts, times)
        self._highest: dict[Queue, float] = {}
        self._forks = self._within_fence()
        # The search places the preemptor's pods as it goes, so law 4 is settled first.
        self._problems = {fork: self._claim_against(fork) for fork in self._forks}
        self.purpose = f"so that queue {demand.app.queue.path} gets its guarantee"

    def obstacle(self) -> str:
        if obstacle := super().obstacle():
            return obstacle
        if not self._forks:
            leaf = self._lineage[0]
            if leaf.settings.preemption_policy == "fence":
                return f"queue {leaf.path} is a preemption fence"
            return f"queue {leaf.path} is at its own max"
        return self._problems[self._forks[-1]] if all(self._problems.values()) else ""

    def reaches(self, leaf: Queue, priority: int) -> bool:
        if leaf not in self._highest:
            self._highest[leaf] = self._highest_priority(leaf)
        return priority <= self._highest[leaf]

    def permits(self, victim: Victim, lacking: Collection[str]) -> bool:
        """Law 2: no queue is left below its guarantee. A Workload need only be borrowing."""
        if victim.app.queue.external:
            return self._borrows(victim.app.queue, lacking or self._requests)
        taken = _total(victim)
        for queue in self._guarded(victim.app.queue):
            named = [name for name in self._requests if name in queue.guaranteed]
            decisive = [name for name in named if name in lacking] or named
            if named and not any(0 < taken.get(n, 0) <= self._spare(queue, n) for n in decisive):
                return False
        return True

    def displaces(self, leaf: Queue) -> bool:
        return leaf is not self._lineage[0]

    def cause(self, app: Application) -> pb.PreemptionCause.ValueType:
        return pb.PREEMPTION_CAUSE_GUARANTEE

    def _within_fence(self) -> list[Queue]:
        """Law 7: the ancestors whose other children hold the victims.

        Under a queue that is at its max, only a victim inside it frees the quota.
        """
        for depth, queue in enumerate(self._lineage):
            if queue.settings.preemption_policy == "fence" or self._over_max(queue):
                return list(self._lineage[1 : depth + 1])
        return list(self._lineage[1:])

    def _claim_against(self, fork: Queue) -> str:
        """Law 4: why the preemptor is owed nothing by the other children of `fork`."""
        side, guaranteed = self._lineage[: self._lineage.index(fork)], False
        for name, amount in self._requests.items():
            queue = next((each for each in side if name in each.guaranteed), None)
            if queue is not None:
                guaranteed = True
                if _excess(queue, name) + amount > 0:
                    share = f"{format_quantity(name, queue.guaranteed[name])} {name}"
                    return f"it would take queue {queue.path} over its guarantee of {share}"
        return "" if guaranteed else f"queue {side[0].path} is guaranteed nothing that it asks for"

    def _highest_priority(self, leaf: Queue) -> float:
        """The highest that a victim in this leaf may have."""
        fork = next(queue for queue in leaf.lineage if queue in self._lineage)
        if fork not in self._forks or fork is leaf or self._problems[fork]:
            return -inf
        if leaf.settings.preemption_policy == "disabled" or not self._is_over_guarantee(leaf):
            return -inf
        # Law 6: carry the priority up to where the paths meet, and down the victim's side.
        priority: float = self._lineage[0].priority_at(fork, self._demand.priority)
        for queue in reversed(leaf.lineage[: leaf.lineage.index(fork)]):
            priority -= queue.settings.priority_offset
            if queue.settings.priority_fence:
                return inf if priority >= 0 else -inf
        return priority

    def _is_over_guarantee(self, leaf: Queue) -> bool:
        """Law 5, in what the preemptor asks for. No guarantee at all counts as zero."""
        if leaf.external:
            return self._borrows(leaf, self._requests)
        guarded = list(self._guarded(leaf))
        verdicts = [
            any(self._spare(queue, name) > 0 for name in named)
            for queue in guarded
            if (named := self._requests.keys() & queue.guaranteed.keys())
        ]
        return all(verdicts) and (bool(verdicts) or not guarded)

    def _spare(self, queue: Queue, name: str) -> float:
        """What runs above its guarantee. Its nominated pods may never come."""
        return _excess(queue, name) - self._nominated.get(queue, {}).get(name, 0)

    @staticmethod
    def _borrows(queue: Queue, names: Collection[str]) -> bool:
        """A ClusterQueue's guarantee is its nominal quota."""
        keys = (key for key in queue.ledger.used if split_key(key)[1] in names)
        return any(_excess(queue, key) > 0 for key in keys)

    def _guarded(self, leaf: Queue) -> Iterable[Queue]:
        """A parent that both share neither gains nor loses, so its guarantee has no say."""
        return (each for each in leaf.lineage if each.guaranteed and each not in self._lineage)


def _excess(queue: Queue, name: str) -> float:
    return staying(queue, name) - queue.guaranteed.get(name, 0)


class LowerPriority(_ForPods):
    """Inside one leaf, a pod displaces less important pods of other applications."""

    purpose = "for a pod of higher priority in its queue"
    no_victims = "its queue runs no pod of lower priority"

    def __init__(self, demand: Demand) -> None:
        super().__init__(demand)
        self.spares = demand.app

    def reaches(self, leaf: Queue, priority: int) -> bool:
        enabled = leaf.settings.preemption_policy != "disabled"
        return leaf is self._lineage[0] and enabled and priority < self._demand.priority

    def displaces(self, leaf: Queue) -> bool:
        return False


class RequiredNode(_ForPods):
    """A pod that can run on one node only, such as a DaemonSet's, goes before any guarantee."""

    purpose = "for a pod that can run on no other node"
    no_victims = "its node runs no pod of at most its priority"
    drivers_last = True

    def __init__(self, demand: Demand) -> None:
        super().__init__(demand)
        # Its own gang would go whole, and it along with it.
        self.spares = demand.app if demand.app.managed else None

    def reaches(self, leaf: Queue, priority: int) -> bool:
        return priority <= self._demand.priority

    def cause(self, app: Application) -> pb.PreemptionCause.ValueType:
        return pb.PREEMPTION_CAUSE_NODE_REQUIRED


class OverMax(VictimRule):
    """A queue is brought down to a max that was lowered. Its children keep their guarantees."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self.purpose = f"because queue {queue.path} is over its max"

    def lacking(self) -> Resource:
        return over_max(self._queue, {})

    def reaches(self, leaf: Queue, priority: int) -> bool:
        return self._queue in leaf.lineage and leaf.settings.preemption_policy != "disabled"

    def permits(self, victim: Victim, lacking: Collection[str]) -> bool:
        lineage, taken = victim.app.queue.lineage, _total(victim)
        return all(
            taken[name] <= _excess(queue, name)
            for queue in lineage[: lineage.index(self._queue)]
            for name in lacking
            if name in taken and name in queue.guaranteed
        )
