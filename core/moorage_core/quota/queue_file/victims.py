"""Who may be a victim. Each reason to evict brings its own rule to the one search."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from math import inf

from moorage_api.quantity import format_quantity
from moorage_core.engine.preemption.promises import total_of
from moorage_core.engine.preemption.trial import Trial
from moorage_core.model import Application, Ask, Queue


class Rule:
    """As it stands, this allows any victim."""

    purpose = ""
    """Completes "preempted ...", for the victim's event."""
    no_victims = ""
    drivers_last = False
    """Whether a driver is a worse choice than a pod that has opted out."""
    spares: Application | None = None
    """Law 3: the preemptor's application, where the rule would reach its pods."""

    def obstacle(self) -> str:
        """Why the rule gives no right to preempt at all, if it gives none."""
        return ""

    def reaches(self, leaf: Queue, priority: int) -> bool:
        """Whether a pod of this queue and priority can be a victim."""
        return True

    def permits(self, going: list[Ask], lacking: Collection[str]) -> bool:
        """Whether these pods of one application may go too, for want of those resources."""
        return going[0].app is not self.spares


class Reclaim(Rule):
    """A queue takes back its guarantee, under YuniKorn's seven laws.

    The search itself keeps law 1: pods that opt out come last. Law 3 follows from law 7's reach,
    which never includes the preemptor's own leaf.
    """

    no_victims = "no queue in its reach is over its guarantee with pods of at most its priority"

    def __init__(self, trial: Trial, app: Application, members: list[Ask]) -> None:
        self._trial = trial
        self._lineage = app.queue.lineage
        self._priority = min(ask.priority for ask in members)
        self._requests = total_of(members)
        self._ceilings: dict[Queue, float] = {}
        self._forks = self._within_fence()
        self.purpose = f"so that queue {app.queue.path} gets its guarantee"

    def obstacle(self) -> str:
        if not self._forks:
            leaf = self._lineage[0]
            if leaf.settings.preemption_policy == "fence":
                return f"queue {leaf.path} is a preemption fence"
            return f"queue {leaf.path} is at its own max"
        problems = [self._claim_against(fork) for fork in self._forks]
        return problems[-1] if all(problems) else ""

    def reaches(self, leaf: Queue, priority: int) -> bool:
        if leaf not in self._ceilings:
            self._ceilings[leaf] = self._ceiling(leaf)
        return priority <= self._ceilings[leaf]

    def permits(self, going: list[Ask], lacking: Collection[str]) -> bool:
        """Law 2: no queue is left below its guarantee."""
        assert going[0].app is not None
        taken = total_of(going)
        for queue in self._guarded(going[0].app.queue):
            named = [name for name in self._requests if name in queue.guaranteed]
            decisive = [name for name in named if name in lacking] or named
            if named and not any(0 < taken.get(n, 0) <= self._excess(queue, n) for n in decisive):
                return False
        return True

    def _within_fence(self) -> list[Queue]:
        """Law 7: the ancestors whose other children hold the victims.

        Under a queue that is at its max, only a victim inside it frees the quota.
        """
        for depth, queue in enumerate(self._lineage):
            fenced = queue.settings.preemption_policy == "fence"
            if fenced or self._trial.over_max(queue, self._requests):
                return list(self._lineage[1 : depth + 1])
        return list(self._lineage[1:])

    def _claim_against(self, fork: Queue) -> str:
        """Law 4: why the preemptor is owed nothing by the other children of `fork`."""
        side, trial = self._lineage[: self._lineage.index(fork)], self._trial
        guaranteed = False
        for name, amount in self._requests.items():
            queue = next((each for each in side if name in each.guaranteed), None)
            if queue is not None:
                guaranteed, owed = True, queue.guaranteed[name]
                if trial.staying(queue, name) + trial.promised(queue, name) + amount > owed:
                    share = f"{format_quantity(name, owed)} {name}"
                    return f"it would take queue {queue.path} over its guarantee of {share}"
        return "" if guaranteed else f"queue {side[0].path} is guaranteed nothing that it asks for"

    def _ceiling(self, leaf: Queue) -> float:
        """The highest priority that a victim in this leaf may have."""
        fork = next(queue for queue in leaf.lineage if queue in self._lineage)
        if fork not in self._forks or fork is leaf or self._claim_against(fork):
            return -inf
        if leaf.external or leaf.settings.preemption_policy == "disabled":
            return -inf
        if not self._is_over_guarantee(leaf):
            return -inf
        # Law 6: carry the priority up to where the paths meet, and down the victim's side.
        priority: float = self._priority
        for queue in self._lineage[: self._lineage.index(fork)]:
            settings = queue.settings
            priority = settings.priority_offset + (0 if settings.priority_fence else priority)
        for queue in reversed(leaf.lineage[: leaf.lineage.index(fork)]):
            priority -= queue.settings.priority_offset
            if queue.settings.priority_fence:
                return inf if priority >= 0 else -inf
        return priority

    def _is_over_guarantee(self, leaf: Queue) -> bool:
        """Law 5, in what the preemptor asks for. No guarantee at all counts as zero."""
        guarded = list(self._guarded(leaf))
        verdicts = [
            any(self._excess(queue, name) > 0 for name in named)
            for queue in guarded
            if (named := self._requests.keys() & queue.guaranteed.keys())
        ]
        return all(verdicts) and (bool(verdicts) or not guarded)

    def _guarded(self, leaf: Queue) -> Iterable[Queue]:
        """A parent that both share neither gains nor loses, so its guarantee has no say."""
        return (each for each in leaf.lineage if each.guaranteed and each not in self._lineage)

    def _excess(self, queue: Queue, name: str) -> int:
        return self._trial.staying(queue, name) - queue.guaranteed[name]


class LowerPriority(Rule):
    """Inside one leaf, a pod displaces less important pods of other applications."""

    purpose = "for a pod of higher priority in its queue"
    no_victims = "its queue runs no pod of lower priority"

    def __init__(self, app: Application, members: list[Ask]) -> None:
        self.spares, self._leaf = app, app.queue
        self._priority = min(ask.priority for ask in members)

    def reaches(self, leaf: Queue, priority: int) -> bool:
        enabled = leaf.settings.preemption_policy != "disabled"
        return leaf is self._leaf and enabled and priority < self._priority


class NeedsNode(Rule):
    """A pod that can run on one node only, such as a DaemonSet's, goes before any guarantee."""

    purpose = "for a pod that can run on no other node"
    no_victims = "its node runs no pod of at most its priority"
    drivers_last = True

    def __init__(self, ask: Ask) -> None:
        self._ask = ask
        # Its own gang would go whole, and it along with it.
        self.spares = ask.app if ask.app and ask.app.steward else None

    def reaches(self, leaf: Queue, priority: int) -> bool:
        return priority <= self._ask.priority


class OverMax(Rule):
    """A queue is brought down to a max that was lowered. Its children keep their guarantees."""

    def __init__(self, trial: Trial, queue: Queue) -> None:
        self._trial = trial
        self._queue = queue
        self.purpose = f"because queue {queue.path} is over its max"

    def reaches(self, leaf: Queue, priority: int) -> bool:
        return self._queue in leaf.lineage and leaf.settings.preemption_policy != "disabled"

    def permits(self, going: list[Ask], lacking: Collection[str]) -> bool:
        assert going[0].app is not None
        lineage, taken = going[0].app.queue.lineage, total_of(going)
        return all(
            self._trial.staying(queue, name) - taken[name] >= queue.guaranteed[name]
            for queue in lineage[: lineage.index(self._queue)]
            for name in lacking
            if name in taken and name in queue.guaranteed
        )
