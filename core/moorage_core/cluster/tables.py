"""Many amounts side by side in numpy columns, to ask about them all at once."""

from collections.abc import Hashable, Iterator
from math import inf
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from moorage_core.cluster.node_columns import Column, zeros
from moorage_core.model import Resource
from moorage_core.model.resource import MAX_AMOUNT, Pairs

Key = TypeVar("Key", bound=Hashable)


class Table(Generic[Key]):
    """A row may also have a time, and a *place*: a node's index, or a queue's number."""

    def __init__(self) -> None:
        self.rows: dict[Key, int] = {}
        self._keys: dict[int, Key] = {}
        self._vacant: list[int] = []
        self._times: NDArray[np.float64] = np.zeros(0)  # infinite in a vacant row
        self._places: Column = np.zeros(0, dtype=np.int64)
        self._amounts: dict[str, Column] = {}

    def put(self, key: Key, pairs: Pairs, time: float = 0.0, place: int = 0) -> None:
        self.discard(key)
        if not self._vacant:
            self._grow()
        row = self.rows[key] = self._vacant.pop()
        self._keys[row], self._times[row], self._places[row] = key, time, place
        for column in self._amounts.values():
            column[row] = 0
        for name, amount in pairs:
            if name not in self._amounts:
                self._amounts[name] = zeros(name, len(self._times))
            self._amounts[name][row] = min(amount, MAX_AMOUNT)

    def discard(self, key: Key) -> None:
        if (row := self.rows.pop(key, None)) is not None:
            del self._keys[row]
            self._times[row] = inf
            self._vacant.append(row)

    def covered_by(self, room: Resource) -> list[Key]:
        small = self._times < inf
        for name, column in self._amounts.items():
            small &= column <= room.get(name, 0)
        return [self._keys[row] for row in small.nonzero()[0].tolist()]

    def times(self) -> NDArray[np.float64]:
        return self._times[self._times < inf]

    def add_to(self, columns: dict[str, Column], date: float) -> None:
        """Add the rows up to that date to columns that are indexed by place."""
        rows = (self._times <= date).nonzero()[0]
        for name in columns.keys() & self._amounts.keys():
            np.add.at(columns[name], self._places[rows], self._amounts[name][rows])

    def totals(self, date: float, places: int) -> Iterator[tuple[int, Resource]]:
        """The sum of the rows up to that date, for each place that has any."""
        columns = {name: zeros(name, places) for name in self._amounts}
        self.add_to(columns, date)
        lists = {name: column.tolist() for name, column in columns.items()}
        for place in sorted(set(self._places[self._times <= date].tolist())):
            yield place, {name: each[place] for name, each in lists.items() if each[place]}

    def _grow(self) -> None:
        size = len(self._times)
        more = (0, size // 2 + 16)
        self._times = np.pad(self._times, more, constant_values=inf)
        self._places = np.pad(self._places, more)
        self._amounts = {name: np.pad(column, more) for name, column in self._amounts.items()}
        self._vacant = list(reversed(range(size, len(self._times))))
