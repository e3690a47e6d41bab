"""Amounts that come free at declared times, as columns, to ask what is free by a date."""

from collections.abc import Hashable, Iterable, Iterator
from math import inf

import numpy as np
from numpy.typing import NDArray

from moorage_core.cluster.node_columns import Column
from moorage_core.model import Resource

Times = NDArray[np.float64]


class Ends:
    """Each row belongs to a *place*, which is a small number: a node's index, or a queue's."""

    def __init__(self) -> None:
        self.rows: dict[Hashable, int] = {}
        self._vacant: list[int] = []
        self._times: Times = np.zeros(0)  # infinite in a vacant row
        self._places: Column = np.zeros(0, dtype=np.int64)
        self._amounts: dict[str, Column] = {}

    def put(self, key: Hashable, end: float, place: int, pairs: Iterable[tuple[str, int]]) -> None:
        self.discard(key)
        if not self._vacant:
            self._grow()
        row = self.rows[key] = self._vacant.pop()
        self._times[row], self._places[row] = end, place
        for column in self._amounts.values():
            column[row] = 0
        for name, amount in pairs:
            if name not in self._amounts:
                self._amounts[name] = np.zeros(len(self._times), dtype=np.int64)
            self._amounts[name][row] = min(amount, 2**63 - 1)

    def discard(self, key: Hashable) -> None:
        if (row := self.rows.pop(key, None)) is not None:
            self._times[row] = inf
            self._vacant.append(row)

    def times(self) -> Times:
        return self._times[self._times < inf]

    def add_to(self, columns: dict[str, Column], date: float) -> None:
        """Add what ends by that date to columns that are indexed by place."""
        rows = (self._times <= date).nonzero()[0]
        for name in columns.keys() & self._amounts.keys():
            np.add.at(columns[name], self._places[rows], self._amounts[name][rows])

    def totals(self, date: float, places: int) -> Iterator[tuple[int, Resource]]:
        """What ends by that date, for each place that has any."""
        columns = {name: np.zeros(places, dtype=np.int64) for name in self._amounts}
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
