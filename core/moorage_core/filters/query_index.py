"""Finds the few terms that could match a pod, without trying every term in the cluster."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Generic, TypeVar

from moorage_core.model import Labels
from moorage_core.model.selectors import PodQuery

T = TypeVar("T", bound=Hashable)

NAMESPACE = " namespace"
"""Stands for the pod's namespace among its labels; no label key has a space."""
EVERY_POD = (" any", "")

Anchor = tuple[tuple[str, str], ...]
"""Labels with one key, of which a matching pod must have one."""


def marks(pod: Labels) -> tuple[tuple[str, str], ...]:
    """Everything about a pod that an anchor can name."""
    return (*pod.values.items(), (NAMESPACE, pod.namespace), EVERY_POD)


def anchors(queries: Iterable[PodQuery]) -> Iterator[Anchor]:
    """The anchors of the pods that match all of the queries."""
    for query in queries:
        if query.selector is None:
            yield ()
        for requirement in query.selector or ():
            if requirement.operator == "In":
                yield tuple((requirement.key, v) for v in dict.fromkeys(requirement.values))
        if query.namespace_selector is None:
            yield tuple((NAMESPACE, name) for name in dict.fromkeys(query.namespaces))


class QueryIndex(Generic[T]):
    """Each item is filed under the least crowded of its anchors."""

    def __init__(self) -> None:
        self._anchors: dict[T, Anchor] = {}
        self._filed: dict[tuple[str, str], dict[T, None]] = {}

    def add(self, item: T, queries: Iterable[PodQuery]) -> None:
        anchor = min(anchors(queries), key=self._crowd, default=(EVERY_POD,))
        self._anchors[item] = anchor
        for label in anchor:
            self._filed.setdefault(label, {})[item] = None

    def remove(self, item: T) -> None:
        for label in self._anchors.pop(item):
            del self._filed[label][item]
            if not self._filed[label]:
                del self._filed[label]

    def candidates(self, pod: Labels) -> list[T]:
        """Every item that matches the pod, once, and perhaps some that do not."""
        found: list[T] = []
        filed = self._filed
        for label in marks(pod):
            if label in filed:
                found += filed[label]
        return found

    def _crowd(self, anchor: Anchor) -> int:
        return sum(len(self._filed.get(label, ())) for label in anchor)
