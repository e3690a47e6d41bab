"""Where the members of one of a job's pod sets are."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from moorage_core.jobs.ranks import Ranks
from moorage_core.model import Ask, PodSet, Resource, amounts_of


@dataclass(slots=True, eq=False)
class JobPodSet:
    """The dictionaries are sets that keep their order."""

    minimum: int = 0
    template: PodSet | None = None
    reclaimable: int = 0
    finished: int = 0  # members that have done their work, and whose places no later pod has taken
    waiting: dict[Ask, None] = field(default_factory=dict)
    running: dict[Ask, None] = field(default_factory=dict)
    terminating: dict[Ask, None] = field(default_factory=dict)
    holds: dict[Ask, None] = field(default_factory=dict)
    lost: list[PodSet] = field(default_factory=list)
    """With no template: what each lost member was like, to hold room for its replacement."""
    largest: Resource = field(default_factory=dict)
    """The requests of members that have turned out larger than the template."""
    ranks: Ranks | None = None  # if it asks for a topology
    domain: dict[str, str] = field(default_factory=dict)  # the labels of its required domain

    @property
    def needed(self) -> int:
        """How many more members must be bound."""
        return max(self.minimum - max(self.finished, self.reclaimable) - len(self.running), 0)

    @property
    def missing(self) -> int:
        """How many of those have no room held."""
        return max(self.needed - len(self.holds), 0)

    @property
    def surplus(self) -> int:
        return len(self.running) - (self.minimum - self.reclaimable)

    @property
    def returning(self) -> int:
        """Members that terminate still have the room that their replacements will want."""
        if self.ranks is None:
            return len(self.terminating)
        return sum(bool(a.binding and not a.binding.node.not_ready) for a in self.terminating)

    def without_own_hold(self) -> Collection[Ask]:
        """The waiting pods that room could be sought for."""
        ranks = self.ranks
        return [ask for ask in self.waiting if not ranks.hold_for(ask)] if ranks else self.waiting

    def holds_for(self, ask: Ask) -> Iterable[Ask]:
        """The hold of its own rank; none if that has yet to be placed; or else any."""
        if self.ranks is None:
            return self.holds
        if own := self.ranks.hold_for(ask):
            return [own]
        return () if self.ranks.is_free(ask.index) else self.holds

    def enlarged(self, template: PodSet) -> PodSet:
        requests = dict(template.shape.requests)
        requests |= {name: n for name, n in self.largest.items() if n > requests.get(name, 0)}
        return replace(template, shape=replace(template.shape, requests=amounts_of(requests)))

    def lose(self, ask: Ask) -> None:
        if self.template is None and len(self.lost) < self.minimum:
            self.lost.append(PodSet(ask.pod_set, 1, ask.shape.spec, ask.labels))

    def not_replaced(self, asks: list[Ask]) -> list[PodSet]:
        """The lost members, less one for each of these: one of its shape if there is any."""
        coming, left = Counter(ask.shape.spec for ask in asks), []
        for each in self.lost:
            if coming[each.shape] > 0:
                coming[each.shape] -= 1
            else:
                left.append(each)
        return left[coming.total() :]
