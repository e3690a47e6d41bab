"""Refused pods, filed under the changes that could help them."""

from collections.abc import Hashable, Iterable
from enum import Enum, auto

from moorage_core.filters.query_index import EVERY_POD, anchors, marks
from moorage_core.model import Labels
from moorage_core.model.selectors import Namespaces, PodQuery


class Change(Enum):
    """Topics that belong to no one term, port or claim."""

    NODE_PUT = auto()
    NODE_REMOVED = auto()
    NAMESPACE = auto()
    DEVICES = auto()


class Waiters:
    def __init__(self) -> None:
        self.requeued: dict[Hashable, None] = {}
        self.muted = 0
        """How many transactions are open. What they change requeues nobody."""
        self._topics: dict[Hashable, tuple[Hashable, ...]] = {}
        self._tokens: dict[Hashable, dict[Hashable, Labels]] = {}

    def __len__(self) -> int:
        return len(self._topics)

    def wait(self, token: Hashable, pod: Labels, topics: Iterable[Hashable]) -> None:
        """A pod is also filed by its labels: a term that comes to repel it may not exist yet."""
        self.forget(token)
        self._topics[token] = tuple(dict.fromkeys([*topics, *(("pod", m) for m in marks(pod))]))
        for topic in self._topics[token]:
            self._tokens.setdefault(topic, {})[token] = pod

    def drain(self) -> list[Hashable]:
        tokens = list(self.requeued)
        self.requeued.clear()
        return tokens

    def forget(self, token: Hashable) -> None:
        self.requeued.pop(token, None)
        for topic in self._topics.pop(token, ()):
            del self._tokens[topic][token]
            if not self._tokens[topic]:
                del self._tokens[topic]

    def requeue(self, topic: Hashable) -> None:
        if self._tokens and not self.muted:
            self._requeue(list(self._tokens.get(topic, ())))

    def requeue_matching(self, query: PodQuery, namespaces: Namespaces) -> None:
        if not self._tokens or self.muted:
            return
        options = [
            [self._tokens.get(("pod", mark), {}) for mark in anchor]
            for anchor in (*anchors([query]), [EVERY_POD])
        ]
        fewest = min(options, key=lambda groups: sum(map(len, groups)))
        candidates = (waiter for group in fewest for waiter in group.items())
        self._requeue([token for token, pod in candidates if query.matches(pod, namespaces)])

    def _requeue(self, tokens: list[Hashable]) -> None:
        for token in tokens:
            self.forget(token)
            self.requeued[token] = None
