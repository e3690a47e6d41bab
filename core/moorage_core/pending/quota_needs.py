"""What a refused Workload needs of its ClusterQueue and its cohort."""

from collections.abc import Callable, Hashable
from math import inf

from moorage_core.pending.waitlist import Floor, Need, more_than, only_for
from moorage_core.placement.request import Request
from moorage_core.placement.timeline import Timeline, head_of
from moorage_core.quota.kueue.account import account_of
from moorage_core.quota.kueue.headroom import Headroom, Least, can_only_borrow
from moorage_core.quota.kueue.tree import QuotaNode


class Quota(Need):
    """Unused, or held by those that the Workload may preempt."""

    def __init__(
        self, timeline: Timeline, headroom: Headroom, request: Request, least: dict[str, Least]
    ) -> None:
        self._timeline, self._headroom, self._least = timeline, headroom, least
        self._request, self._workload = request, account_of(request.app)
        self._queue, self._root = self._workload.node, self._workload.node.root
        self._keys = frozenset(each.keys for each in least.values())
        terms = request.priority, request.owner in timeline.of
        self.kind = type(self), self._queue, self._keys, terms
        self.amounts = {name: each.amount for name, each in least.items()}

    def sources(self) -> list[Hashable]:
        return [self._root.queue]

    def refusal(self) -> Floor | None:
        """Those after it in its line have no right that it lacks."""
        return {} if self._timeline.is_behind_head(self._request.app) else self._beyond(self._most)

    def split(self) -> list[Need]:
        """Most wait to borrow. They share one waitlist, so a finish does not look at each queue."""
        for name in self._beyond(self._most) or () if _goes_by_age(self._queue) else ():
            least = self._least[name]
            if all(can_only_borrow(self._workload, key, least.amount) for key in least.keys):
                parts = self._timeline, self._headroom, self._request, {name: least}
                return [_Borrowed(*parts), _OwnMeans(*parts)]
        return [self]

    def _most(self, key: str) -> float:
        nominated = self._timeline.nominations.ahead_of(self._request.app, key)
        return self._headroom.most(self._workload, key, nominated)

    def _beyond(self, most_of: Callable[[str], float]) -> Floor | None:
        for name, (amount, keys) in self._least.items():
            if amount > (most := max(map(most_of, keys))):
                return more_than(name, most)
        return None


class _Borrowed(Quota):
    """What the cohort does not use."""

    in_one_line = True

    def __init__(
        self, timeline: Timeline, headroom: Headroom, request: Request, least: dict[str, Least]
    ) -> None:
        super().__init__(timeline, headroom, request, least)
        self.kind = _Borrowed, self._root, self._keys, self.kind[-1]
        self.amounts = {**self.amounts, **only_for(self._queue)}

    def refusal(self) -> Floor | None:
        if (floor := self._beyond(self._unused)) is not None:
            return floor
        floor = super().refusal()
        return None if floor is None else {**floor, **only_for(self._queue)}

    def _unused(self, key: str) -> float:
        nominated = self._timeline.nominations.ahead_of(self._request.app, key)
        return self._root.unused(key) - max(nominated, 0)


class _OwnMeans(Quota):
    """Whatever a change in its own queue brings. The first there goes first, even if it borrows."""

    def sources(self) -> list[Hashable]:
        return [self._queue, head_of(self._queue.queue)]

    def refusal(self) -> Floor | None:
        """If it could do more than borrow, it must have a turn, to wait with another need."""
        is_behind = self._timeline.is_behind_head(self._request.app)
        return {} if is_behind else self._beyond(self._most_or_own)

    def _most_or_own(self, key: str) -> float:
        if not can_only_borrow(self._workload, key, inf):
            return inf
        return max(self._queue.unused(key), self._most(key))


class UnusedQuota(Quota):
    """A preemptor waits for its victims, or for the rate limit, unless enough is free anyway."""

    def __init__(
        self, timeline: Timeline, headroom: Headroom, request: Request, least: dict[str, Least]
    ) -> None:
        super().__init__(timeline, headroom, request, least)
        queue = self._queue
        self._pool = queue if any(each.kept for each in queue.queue.lineage) else self._root
        self.in_one_line = _goes_by_age(queue)
        self.kind = UnusedQuota, self._pool, self._keys

    def refusal(self) -> Floor | None:
        return self._beyond(self._pool.available)

    def split(self) -> list[Need]:
        return [self]


def _goes_by_age(queue: QuotaNode) -> bool:
    """After priority. Only then do its ranks mean the same as another queue's."""
    settings = queue.queue.settings
    return not (queue.by_past_usage or settings.is_balanced or settings.half_life)
