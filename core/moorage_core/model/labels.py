"""How other pods' selectors see a pod."""

from __future__ import annotations

from collections.abc import Mapping
from weakref import WeakValueDictionary


class Labels:
    """A namespace and a set of labels. Equal ones are one object: make them with `of`."""

    __slots__ = ("__weakref__", "namespace", "values")

    def __init__(self, namespace: str, values: dict[str, str]) -> None:
        self.namespace = namespace
        self.values = values

    @staticmethod
    def of(namespace: str, values: Mapping[str, str]) -> Labels:
        pairs = tuple(sorted(values.items()))
        found = _interned.get((namespace, pairs))
        if found is None:
            found = _interned[namespace, pairs] = Labels(namespace, dict(pairs))
        return found

    def __repr__(self) -> str:
        return f"Labels({self.namespace!r}, {self.values!r})"


_interned: WeakValueDictionary[tuple[str, tuple[tuple[str, str], ...]], Labels] = (
    WeakValueDictionary()
)

NO_LABELS = Labels.of("", {})
