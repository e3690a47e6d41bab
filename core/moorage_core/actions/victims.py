"""From running pods to the cheapest set of victims that is enough."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from math import inf
from typing import NamedTuple

from moorage_core.cluster.budgets import Budget
from moorage_core.cluster.running import could_be_evicted
from moorage_core.cluster.transaction import Transaction
from moorage_core.filters.filters import is_visible
from moorage_core.filters.pod_affinity import selects
from moorage_core.jobs.jobs import Jobs
from moorage_core.jobs.pod_sets import JobPodSet
from moorage_core.model import Amounts, Application, Ask, Resource
from moorage_core.model.constraints import PodTerm
from moorage_core.quota.kueue.account import account_of
from moorage_core.quota.minimal_set import Fits, minimal_set
from moorage_core.quota.policy import Victim, VictimRule

Lacking = Callable[[], Resource]
Candidate = Ask | Application  # a pod, which takes its job along if it must; or a whole Workload


class Cost(NamedTuple):
    """What a set of victims costs, the weightiest part first."""

    tier: tuple[int, ...]
    harm: tuple[int, ...]  # how many pods have opted out, break a budget, or drive an application
    moves: int
    priority: int
    size: float
    pods: int
    age: float


class Victims:
    """Takes victims out in a transaction. A job loses pods above its minimum, or goes whole."""

    def __init__(self, tx: Transaction, jobs: Jobs, rule: VictimRule) -> None:
        self._tx, self._cluster, self._jobs, self._rule = tx, tx.cluster, jobs, rule
        self.taken: dict[Victim, None] = {}
        self.needed_near: Collection[PodTerm] = ()  # what earlier preemptors must be near
        self.filtered = False
        """Whether a pod can be in the way although it takes nothing that lacks."""
        self.matures = inf  # when the first pod that was too young to go will be old enough
        self._out: Counter[Ask] = Counter()  # a pod can be out alone and with its job
        self._out_of_set: Counter[JobPodSet] = Counter()
        self._spent: Counter[Budget] = Counter()
        self._whole: dict[Application, Victim] = {}
        for ask in tx.removed:  # by an earlier pod of a dry run
            if ask.app and not ask.leaving and (job := jobs.of.get(ask.app)):
                self._out_of_set[job.set_of(ask)] += 1

    def eligible(self, asks: Iterable[Ask]) -> list[Ask]:
        return [ask for ask in asks if self._may_go(ask)]

    def victim_of(self, candidate: Candidate) -> Victim:
        if isinstance(candidate, Ask):
            assert candidate.app is not None
            job = self._jobs.of.get(candidate.app)
            pod_set = job.set_of(candidate) if job else None
            spare = pod_set is None or pod_set.surplus > self._out_of_set[pod_set]
            if spare and not (candidate.hold or self._rule.whole_jobs):
                return Victim(candidate.app, (candidate,))
            candidate = candidate.app
        if candidate not in self._whole:
            placed = (ask for ask in candidate.asks.values() if ask.binding is not None)
            asks = tuple(ask for ask in placed if not (ask.evicted or ask.terminating))
            self._whole[candidate] = Victim(candidate, asks, whole=True)
        return self._whole[candidate]

    def take(self, victim: Victim) -> None:
        self._move(victim, 1)

    def put_back(self, victim: Victim) -> None:
        self._move(victim, -1)

    def cheapest(
        self, candidates: Iterable[Candidate], lacking: Lacking, fits: Fits | None = None
    ) -> tuple[Cost, list[Victim]] | None:
        """It takes nothing. `lacking` is what is still wanted, of which a victim must give some."""
        need, start = lacking(), self._tx.checkpoint()
        by_size = fits is not None or not self._rule.whole_jobs  # for quota, Kueue's order stands
        fits = fits or (lambda: not lacking())
        orders = [self._in_order(candidates, {})]
        sizes = {_requests(each) for each in orders[0]} if by_size and need else ()
        if len(sizes) > 1:  # the youngest can be far too big, or use up what their queue can spare
            orders.append(self._in_order(orders[0], need))
        choices = []
        for order in orders:
            found = minimal_set(self._permitted(order, lacking), self.take, self.put_back, fits)
            self._tx.rollback(start)
            if found is not None:
                choices.append((self.cost(found), found))
        return min(choices, key=lambda choice: choice[0], default=None)

    def as_far_as_possible(self, asks: list[Ask], lacking: Lacking) -> list[Victim]:
        """Takes victims in order until nothing lacks or none is left."""
        for victim in self._permitted(self._in_order(asks, {}), lacking):
            if not lacking():
                break
            self.take(victim)
        return list(self.taken)

    def cost(self, victims: Collection[Victim]) -> Cost:
        asks = dict.fromkeys(ask for each in victims for ask in each.asks if not self._out[ask])
        capacity, rule = self._cluster.partition.capacity, self._rule
        requests = (pair for ask in asks for pair in ask.shape.requests if pair[0] != "pods")
        shares = (amount / (capacity.get(name) or 1) for name, amount in requests)
        seniorities = [rule.seniority(each) for each in victims]
        return Cost(
            max((rule.tier(each.app) for each in victims), default=()),
            self._harm(asks, self._cluster.budgets.breaking(asks, self._spent.copy())),
            len(asks) if rule.moves else 0,
            max((priority for priority, _ in seniorities), default=0),
            float(f"{sum(shares):.9g}"),  # so that rounding does not settle what age should
            len(asks),
            -min((since for _, since in seniorities), default=inf),
        )

    def _may_go(self, ask: Ask) -> bool:
        app, binding = ask.app, ask.binding
        if app is None or binding is None or not could_be_evicted(ask) or ask in self._tx.removed:
            return False
        if not self._rule.allows(ask):
            return False
        namespaces = self._cluster.filters.namespaces
        needed = any(selects(term, ask.labels, namespaces) for term in self.needed_near)
        if needed or not self._rule.reaches(app.queue, ask.priority):
            return False
        least = app.queue.settings.min_runtime
        if least and not ask.hold and binding.bind_time + least > self._cluster.clock.now:
            self.matures = min(self.matures, binding.bind_time + least)
            return False
        return True

    def _in_order(self, candidates: Iterable[Candidate], need: Resource) -> list[Candidate]:
        rule, victims = self._rule, {each: self.victim_of(each) for each in candidates}

        def key(candidate: Candidate, broken: Collection[Ask] = ()) -> tuple[object, ...]:
            victim = victims[candidate]
            priority, since = rule.seniority(victim)
            takes_others = len(victim.asks) > 1 and not rule.whole_jobs
            misfit = _misfit(dict(_requests(candidate)), need) if need else None
            ties = -candidate.serial if isinstance(candidate, Ask) else candidate.id
            harm = self._harm(victim.asks, broken)
            return rule.tier(victim.app), harm, takes_others, priority, misfit, -since, ties

        ordered = sorted(victims, key=key)
        in_turn = dict.fromkeys(map(victims.__getitem__, ordered))
        pods = dict.fromkeys(ask for victim in in_turn for ask in victim.asks)
        broken = self._cluster.budgets.breaking(pods, self._spent.copy())
        return sorted(ordered, key=partial(key, broken=broken)) if broken else ordered

    def _permitted(self, candidates: list[Candidate], lacking: Lacking) -> Iterator[Victim]:
        """Lazily, because each victim changes what its queue and its job can spare."""
        need = lacking()
        for candidate in self._rule.in_turn(candidates, _app_of):
            victim = self.victim_of(candidate)
            if victim in self.taken or (isinstance(candidate, Ask) and self._out[candidate]):
                continue
            wanted = lacking()
            frees_some = any(name in wanted for name, _ in _requests(candidate))
            may_repel = self.filtered and isinstance(candidate, Ask) and is_visible(candidate)
            if not (frees_some or may_repel):
                continue
            going = tuple(ask for ask in victim.asks if not self._out[ask])
            if victim.whole and not all(map(self._may_go, going)):
                continue
            if self._rule.permits(victim._replace(asks=going), need):
                yield victim

    def _harm(self, asks: Iterable[Ask], broken: Collection[Ask]) -> tuple[int, ...]:
        spare = breaking = drivers = 0
        for ask in asks:
            spare += ask.spare
            breaking += ask in broken
            drivers += ask.originator and not self._rule.whole_jobs
        if self._rule.moves:  # only pods that agree to it are moved
            return (breaking,)
        return (drivers, spare, breaking) if self._rule.drivers_last else (spare, breaking, drivers)

    def _move(self, victim: Victim, step: int) -> None:
        tx = self._tx
        for ask in victim.asks:
            if self._out[ask] == (step < 0):
                (tx.remove if step > 0 else tx.put_back)(ask)
        if victim.whole and victim.app.queue.external:
            account_of(victim.app).suppose_released(tx, step > 0)
        self._count(victim, step)
        tx.on_rollback(partial(self._count, victim, -step))

    def _count(self, victim: Victim, step: int) -> None:
        job = self._jobs.of.get(victim.app)
        if step > 0:
            self.taken[victim] = None
        else:
            del self.taken[victim]
        for ask in victim.asks:
            self._out[ask] += step
            if self._out[ask] == (step > 0):
                for budget in self._cluster.budgets.covering(ask):
                    self._spent[budget] += step
                if job is not None:
                    self._out_of_set[job.set_of(ask)] += step


def _app_of(candidate: Candidate) -> Application:
    app = candidate.app if isinstance(candidate, Ask) else candidate
    assert app is not None
    return app


def _requests(candidate: Candidate) -> Amounts:
    if isinstance(candidate, Ask):
        return candidate.shape.requests
    return tuple(account_of(candidate).usage.items())


def _misfit(requests: Resource, need: Resource) -> tuple[bool, float]:
    """First the smallest pod that is enough alone, then the others from the largest down."""
    part = min(requests.get(name, 0) / amount for name, amount in need.items())
    return (part < 1, part if part >= 1 else -part)
