"""The placed pods, by node and, while some term needs it, by label."""

from collections.abc import Iterable, Iterator

from moorage_core.filters.query_index import NAMESPACE, Anchor, anchors
from moorage_core.model import Ask
from moorage_core.model.selectors import PodQuery

_ByValue = dict[str, dict[Ask, int]]


class Residents:
    def __init__(self) -> None:
        self.on_node: dict[int, dict[Ask, None]] = {}
        self.by_label: dict[str, _ByValue] = {}
        """Only for the keys that a term has selected on."""

    def __iter__(self) -> Iterator[tuple[Ask, int]]:
        return ((ask, index) for index, asks in self.on_node.items() for ask in asks)

    def add(self, ask: Ask, index: int) -> None:
        asks = self.on_node.get(index)
        if asks is None:
            asks = self.on_node[index] = {}
        asks[ask] = None
        for key, by_value in self.by_label.items():
            _file(by_value, key, ask, index)

    def remove(self, ask: Ask, index: int) -> None:
        asks = self.on_node[index]
        del asks[ask]
        if not asks:
            del self.on_node[index]
        for key, by_value in self.by_label.items():
            if (value := _value(ask, key)) is not None:
                del by_value[value][ask]
                if not by_value[value]:
                    del by_value[value]

    def candidates(self, queries: Iterable[PodQuery]) -> Iterable[tuple[Ask, int]]:
        """Every pod that matches all the queries, with its node, and perhaps some that do not."""
        options = [self._having(anchor) for anchor in anchors(queries)]
        if not options:
            return self
        fewest = min(options, key=lambda groups: sum(map(len, groups)))
        return (resident for group in fewest for resident in group.items())

    def _having(self, anchor: Anchor) -> list[dict[Ask, int]]:
        return [self._indexed(key).get(value, {}) for key, value in anchor]

    def _indexed(self, key: str) -> _ByValue:
        if key not in self.by_label:
            self.by_label[key] = self._index(key)
        return self.by_label[key]

    def _index(self, key: str) -> _ByValue:
        by_value: _ByValue = {}
        for ask, index in self:
            _file(by_value, key, ask, index)
        return by_value


def _value(ask: Ask, key: str) -> str | None:
    return ask.labels.namespace if key == NAMESPACE else ask.labels.values.get(key)


def _file(by_value: _ByValue, key: str, ask: Ask, index: int) -> None:
    if (value := _value(ask, key)) is not None:
        by_value.setdefault(value, {})[ask] = index
