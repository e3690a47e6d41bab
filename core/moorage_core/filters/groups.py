"""A one-to-many index."""

from collections.abc import Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V", bound=Hashable)


class Groups(Generic[K, V]):
    """Values grouped by key, in order of arrival. An empty group takes no room."""

    def __init__(self) -> None:
        self._groups: dict[K, dict[V, None]] = {}

    def __getitem__(self, key: K) -> list[V]:
        return list(self._groups.get(key, ()))

    def add(self, key: K, value: V) -> None:
        self._groups.setdefault(key, {})[value] = None

    def remove(self, key: K, value: V) -> None:
        del self._groups[key][value]
        if not self._groups[key]:
            del self._groups[key]
