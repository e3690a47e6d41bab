"""Refused pods, filed under the changes that could help them."""

from collections.abc import Hashable, Iterable
from enum import Enum, auto


class Change(Enum):
    """Topics that belong to no one term, port or claim."""

    NODE_PUT = auto()
    NODE_REMOVED = auto()
    NAMESPACE = auto()


class Sleepers:
    def __init__(self) -> None:
        self.woken: dict[Hashable, None] = {}
        self.muted = 0
        """How many trials are under way. What a trial changes is put back, and wakes nobody."""
        self._topics: dict[Hashable, tuple[Hashable, ...]] = {}
        self._tokens: dict[Hashable, dict[Hashable, None]] = {}

    def __len__(self) -> int:
        return len(self._topics)

    def sleep(self, token: Hashable, topics: Iterable[Hashable]) -> None:
        self.forget(token)
        self._topics[token] = tuple(dict.fromkeys(topics))
        for topic in self._topics[token]:
            self._tokens.setdefault(topic, {})[token] = None

    def forget(self, token: Hashable) -> None:
        self.woken.pop(token, None)
        for topic in self._topics.pop(token, ()):
            del self._tokens[topic][token]
            if not self._tokens[topic]:
                del self._tokens[topic]

    def wake(self, topic: Hashable) -> None:
        if self._tokens and not self.muted:
            for token in list(self._tokens.get(topic, ())):
                self.forget(token)
                self.woken[token] = None
