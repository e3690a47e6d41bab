"""Rule: no placed pod's required anti-affinity keeps this pod out of the node's domain.

Placed pods' preferences are kept in the same way, in a second ResidentTerms.
"""

from collections.abc import Iterator

from moorage_core.filters.bits import Refusal, bump
from moorage_core.filters.domains import DomainCounts
from moorage_core.filters.filter import Filter
from moorage_core.filters.nodes import NodeIndex
from moorage_core.filters.query_index import QueryIndex
from moorage_core.filters.requeue import Waiters
from moorage_core.model import Labels
from moorage_core.model.constraints import PodTerm, Rules
from moorage_core.model.selectors import Namespaces, PodQuery


class ResidentTerms:
    """For each term that placed pods carry, how many of them are in each domain."""

    def __init__(self, nodes: NodeIndex, namespaces: Namespaces, waiters: Waiters) -> None:
        self.terms: dict[PodTerm, DomainCounts] = {}
        self._carriers: dict[PodTerm, int] = {}
        self._index: QueryIndex[PodTerm] = QueryIndex()
        self._nodes = nodes
        self._namespaces = namespaces
        self._waiters = waiters

    def about(self, pod: Labels) -> list[PodTerm]:
        """The terms that match this pod."""
        candidates = self._index.candidates(pod)
        return [term for term in candidates if term.query.matches(pod, self._namespaces)]

    def covered(self, pod: Labels) -> int:
        """The nodes that share a domain with the carrier of a term that matches this pod."""
        nodes = 0
        for term in self.about(pod):
            nodes |= self.terms[term].above(0)
        return nodes

    def namespace_changed(self, name: str) -> None:
        """Its pods may have slipped out of a term that selects namespaces by label."""
        if any(term.query.namespace_selector for term in self.terms):
            self._waiters.requeue_matching(PodQuery((), (name,)), self._namespaces)

    def count(self, terms: tuple[PodTerm, ...], index: int, step: int) -> None:
        """A pod with these terms came to (+1) or left (-1) a node."""
        for term in terms:
            if term not in self.terms:
                self.terms[term] = DomainCounts(self._nodes, term.key)
                self._index.add(term, (term.query,))
            if self.terms[term].count(index, step) == 0:
                self._waiters.requeue_matching(term.query, self._namespaces)
            if not bump(self._carriers, term, step):
                del self.terms[term]
                self._index.remove(term)
                if not self.terms:  # Fresh tables, since a dictionary keeps its largest size.
                    self.terms, self._carriers, self._index = {}, {}, QueryIndex()


class ExistingAntiAffinity(Filter):
    """The one filter that judges pods with no constraints, so `Filters` asks its index itself."""

    remedy = "Add nodes in other topology domains, or loosen the other pods' anti-affinity."

    def __init__(self, terms: ResidentTerms) -> None:
        self._terms = terms

    def applies(self, rules: Rules) -> bool:
        return False

    def refusals(self, rules: Rules, pod: Labels) -> Iterator[Refusal]:
        yield "node(s) didn't satisfy existing pods anti-affinity rules", self._terms.covered(pod)
