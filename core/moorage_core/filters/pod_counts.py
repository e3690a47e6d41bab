"""Counts the placed pods that a waiting pod's terms are about, and only those."""

from collections.abc import Hashable
from enum import Enum, auto

from moorage_core.filters import node_affinity, taints
from moorage_core.filters.domains import DomainCounts
from moorage_core.filters.nodes import NodeIndex
from moorage_core.filters.query_index import QueryIndex
from moorage_core.filters.requeue import Waiters
from moorage_core.filters.residents import Residents
from moorage_core.model import Ask
from moorage_core.model.constraints import NodeRules, Rules
from moorage_core.model.selectors import Namespaces, PodQuery, Value


class Scope(Value, frozen=True):
    """The nodes that take part in a spread constraint."""

    keys: tuple[str, ...]
    selected_by: NodeRules
    tolerations: taints.Tolerations | None
    """None if taints are ignored."""


def in_scope(nodes: NodeIndex, scope: Scope) -> int:
    included = node_affinity.accepted(nodes, scope.selected_by)
    for key in scope.keys:
        included &= nodes.with_key[key]
    if scope.tolerations is not None:
        included &= ~taints.tainted(nodes, scope.tolerations)
    return included


class Question(Value, frozen=True):
    """How many pods that match all of `queries` are in each domain of `key`?"""

    queries: tuple[PodQuery, ...]
    key: str
    scope: Scope | None = None
    """Set for spread, which leaves out other nodes and also terminating pods."""


class Trend(Enum):
    """With a tally, a topic that refused pods can wait on."""

    DOMAIN_ENTERED = auto()
    DOMAIN_EMPTIED = auto()
    ALL_GONE = auto()
    SKEW_EASED = auto()


class Tally(DomainCounts):
    """The answer to a question, shared by all the rules that ask it."""

    __slots__ = ("question", "users")

    def __init__(self, nodes: NodeIndex, question: Question) -> None:
        super().__init__(nodes, question.key)
        self.question = question
        self.users = 0


class PodCounts:
    def __init__(
        self, nodes: NodeIndex, residents: Residents, namespaces: Namespaces, waiters: Waiters
    ) -> None:
        self.nodes = nodes
        self.namespaces = namespaces
        self.tallies: dict[Question, Tally] = {}
        self._opened: dict[Rules, dict[Hashable, Tally]] = {}
        self._residents = residents
        self._waiters = waiters
        self._index: QueryIndex[Tally] = QueryIndex()

    def find(self, rules: Rules, name: Hashable) -> Tally | None:
        opened = self._opened.get(rules)
        return opened.get(name) if opened else None

    def open(self, rules: Rules, name: Hashable, question: Question) -> Tally:
        """Start answering a question, and note the tally for `find`."""
        tally = self.tallies.get(question)
        if tally is None:
            tally = self.tallies[question] = Tally(self.nodes, question)
            self._index.add(tally, question.queries)
            self._count_all(tally, 1)
        tally.users += 1
        self._opened.setdefault(rules, {})[name] = tally
        return tally

    def close(self, rules: Rules) -> None:
        """Drop the tallies that only these rules used."""
        opened = self._opened.pop(rules, {})
        for tally in opened.values():
            tally.users -= 1
            if not tally.users:
                del self.tallies[tally.question]
                self._index.remove(tally)
        if opened and not self.tallies:
            # Fresh tables, since a dictionary keeps its largest size.
            self.tallies, self._index, self._residents.by_label = {}, QueryIndex(), {}

    def count(self, ask: Ask, index: int, step: int) -> None:
        """A pod came to (+1) or left (-1) a node."""
        for tally in self._index.candidates(ask.labels):
            if self._concerns(tally.question, ask, index):
                count = tally.count(index, step)
                if count is not None and self._waiters:
                    self._requeue(tally, count, step)

    def announce(self, ask: Ask, index: int) -> None:
        """Requeue whoever waits for a pod like this one, which was counted in silence."""
        for tally in self._index.candidates(ask.labels):
            if self._concerns(tally.question, ask, index):
                self._waiters.requeue((tally, Trend.DOMAIN_ENTERED))
                self._waiters.requeue((tally, Trend.SKEW_EASED))

    def count_by_namespace_labels(self, step: int) -> None:
        """Count out (-1) before a namespace is relabelled, and in again (+1) afterwards."""
        for question, tally in self.tallies.items():
            if any(query.namespace_selector for query in question.queries):
                self._count_all(tally, step)

    def _count_all(self, tally: Tally, step: int) -> None:
        for ask, index in self._residents.candidates(tally.question.queries):
            if self._concerns(tally.question, ask, index):
                tally.count(index, step)

    def _concerns(self, question: Question, ask: Ask, index: int) -> bool:
        for query in question.queries:
            if not query.matches(ask.labels, self.namespaces):
                return False
        if question.scope is None:
            return True
        return not ask.terminating and bool(
            self.nodes.remember(question.scope, in_scope) >> index & 1
        )

    def _requeue(self, tally: Tally, count: int, step: int) -> None:
        requeue = self._waiters.requeue
        if tally.question.scope is not None:
            if step < 0 or self._raised_the_minimum(tally, tally.question.scope, count):
                requeue((tally, Trend.SKEW_EASED))
        elif count == step:
            requeue((tally, Trend.DOMAIN_ENTERED))
        elif not count:
            requeue((tally, Trend.DOMAIN_EMPTIED))
            if not tally.counts:
                requeue((tally, Trend.ALL_GONE))

    def _raised_the_minimum(self, tally: Tally, scope: Scope, count: int) -> bool:
        return not self.nodes.remember(scope, in_scope) & ~tally.above(count - 1)
