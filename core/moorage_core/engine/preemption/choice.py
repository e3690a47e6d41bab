"""From running pods to the cheapest set of victims that is enough."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from math import inf
from typing import TYPE_CHECKING, NamedTuple

from moorage_core.engine.gangs import Gang
from moorage_core.engine.preemption.outlook import could_go, is_leaving
from moorage_core.engine.preemption.trial import Trial, Victim
from moorage_core.model import Application, Ask, Resource
from moorage_core.quota.minimal_set import minimal_set
from moorage_core.quota.queue_file.victims import Rule

if TYPE_CHECKING:
    from moorage_core.engine.scheduler import Scheduler


class Cost(NamedTuple):
    """What a set of victims costs, the weightiest part first."""

    reluctance: tuple[int, ...]  # pods that opted out, break a budget, or drive an application
    priority: int
    size: float
    pods: int
    age: float


class Choice(NamedTuple):
    cost: Cost
    victims: list[Victim]


class Chooser:
    def __init__(self, s: Scheduler, trial: Trial, rule: Rule) -> None:
        self._s = s
        self._trial = trial
        self._rule = rule
        self.matures = inf  # when the first pod that was too young to go will be old enough
        self._gangs: dict[Application, tuple[Victim, Counter[str]]] = {}

    def eligible(self, asks: Iterable[Ask]) -> list[Ask]:
        """Those that the rule reaches. A hold goes only along with its gang's pods."""
        return [ask for ask in asks if not ask.hold and self._may_go(ask)]

    def cheapest(
        self,
        asks: list[Ask],
        lacking: Callable[[], Resource],
        fits: Callable[[], bool],
    ) -> Choice | None:
        """`lacking` is what is still wanted. A victim must give some of it, if any is."""
        need = lacking()
        orders = [sorted(asks, key=lambda ask: (ask.priority, -ask.created, -ask.serial))]
        if need and len({ask.shape.requests for ask in asks}) > 1:
            # The youngest can be far too big, or use up what their queue can spare.
            orders.append(sorted(orders[0], key=lambda ask: (ask.priority, _misfit(ask, need))))
        choices = []
        for order in orders:
            candidates = self._victims(self._willing_first(order), lacking, need)
            found = minimal_set(candidates, self._trial.take, self._trial.put_back, fits)
            if found is not None:
                choices.append(Choice(self._cost(found), found))
        return min(choices, key=lambda choice: choice.cost, default=None)

    def as_far_as_possible(self, asks: list[Ask], lacking: Callable[[], Resource]) -> list[Victim]:
        """Victims in order until nothing lacks or none is left. They stay out of the trial."""
        order = sorted(asks, key=lambda ask: (ask.priority, -ask.created, -ask.serial))
        taken = []
        for victim in self._victims(self._willing_first(order), lacking, lacking()):
            if not lacking():
                break
            self._trial.take(victim)
            taken.append(victim)
        return taken

    def _may_go(self, ask: Ask) -> bool:
        if ask.app is None or ask.binding is None or ask in self._trial.out or not could_go(ask):
            return False
        if not self._rule.reaches(ask.app.queue, ask.priority):
            return False
        least = ask.app.queue.settings.min_runtime
        if least and not ask.hold and ask.binding.bind_time + least > self._s.now:
            self.matures = min(self.matures, ask.binding.bind_time + least)
            return False
        return True

    def _willing_first(self, asks: list[Ask]) -> list[Ask]:
        asks = sorted(asks, key=lambda ask: self._reluctance([ask], ()))
        broken = self._s.preemption.budgets.breaking(asks, self._trial.spent)

        def key(ask: Ask) -> tuple[object, ...]:
            going = self._with_its_gang(ask)
            return (self._reluctance(going, broken), len(going) > 1)

        return sorted(asks, key=key) if broken or any(_gang_of(ask) for ask in asks) else asks

    def _victims(
        self, asks: list[Ask], lacking: Callable[[], Resource], need: Collection[str]
    ) -> Iterator[Victim]:
        """Lazily, because each victim changes what its queue and its gang can spare."""
        trial = self._trial
        for ask in asks:
            if ask in trial.out:
                continue
            if not trial.neighbours_matter:
                wanted = lacking()
                if not any(name in wanted for name, _ in ask.shape.requests):
                    continue
            victim = self._with_its_gang(ask)
            going = [each for each in victim if each not in trial.out]
            if (len(victim) == 1 or all(map(self._may_go, going))) and self._rule.permits(
                going, need
            ):
                yield victim

    def _with_its_gang(self, ask: Ask) -> Victim:
        """The pod alone if its gang has more than its minimum, and otherwise all of the gang."""
        gang = _gang_of(ask)
        if gang is None:
            return (ask,)
        app = gang.app
        if app not in self._gangs:
            whole = tuple(
                each for each in app.asks.values() if each.binding and not is_leaving(each)
            )
            self._gangs[app] = (whole, Counter(each.pod_set for each in whole if not each.hold))
        whole, running = self._gangs[app]
        sets = [ask.pod_set] if gang.spec.pod_sets else running
        left = sum(running[name] - self._trial.out_of_set[app, name] for name in sets)
        return (ask,) if left > gang.minimum(ask.pod_set) else whole

    def _reluctance(self, asks: Iterable[Ask], broken: Collection[Ask]) -> tuple[int, ...]:
        admitted = spare = breaking = drivers = 0
        for ask in asks:
            admitted += ask.app is not None and ask.app.queue.external
            spare += ask.spare
            breaking += ask in broken
            drivers += ask.originator
        if self._rule.drivers_last:
            return (admitted, drivers, spare, breaking)
        return (admitted, spare, breaking, drivers)

    def _cost(self, victims: list[Victim]) -> Cost:
        asks = dict.fromkeys(ask for each in victims for ask in each if ask not in self._trial.out)
        broken = self._s.preemption.budgets.breaking(asks, self._trial.spent)
        capacity = self._s.partition.capacity
        size = sum(
            amount / (capacity.get(name) or 1)
            for ask in asks
            for name, amount in ask.shape.requests
            if name != "pods"
        )
        return Cost(
            self._reluctance(asks, broken),
            max((ask.priority for ask in asks), default=0),
            float(f"{size:.9g}"),  # so that rounding does not settle what age should
            len(asks),
            -min((ask.created for ask in asks), default=inf),
        )


def _gang_of(ask: Ask) -> Gang | None:
    steward = ask.app.steward if ask.app else None
    return steward if isinstance(steward, Gang) else None


def _misfit(ask: Ask, need: Resource) -> tuple[bool, float]:
    """First the smallest pod that is enough alone, then the others from the largest down."""
    requests = dict(ask.shape.requests)
    part = min(requests.get(name, 0) / amount for name, amount in need.items())
    return (part < 1, part if part >= 1 else -part)
