"""Many requests side by side, to find at once those that some room covers."""

from collections.abc import Hashable
from typing import Generic, TypeVar

import numpy as np

from moorage_core.cluster.node_columns import Column
from moorage_core.model import Amounts, Resource
from moorage_core.model.resource import covers

Key = TypeVar("Key", bound=Hashable)

_FEW = 24  # up to here a loop is quicker than numpy


class RequestTable(Generic[Key]):
    def __init__(self) -> None:
        self.rows: dict[Key, int] = {}
        self._entries: list[tuple[Key, Amounts] | None] = []
        self._vacant: list[int] = []
        self._columns: dict[str, Column] = {}
        self._size = 0

    def add(self, key: Key, requests: Amounts) -> None:
        if key in self.rows:
            return
        if self._vacant:
            row = self._vacant.pop()
            self._entries[row] = (key, requests)
            for column in self._columns.values():
                column[row] = 0
        else:
            row = len(self._entries)
            self._entries.append((key, requests))
            if row == self._size:
                self._size = 2 * row + 32
                for name, column in self._columns.items():
                    self._columns[name] = np.pad(column, (0, self._size - row))
        self.rows[key] = row
        for name, amount in requests:
            if name not in self._columns:
                self._columns[name] = np.zeros(self._size, dtype=np.int64)
            self._columns[name][row] = amount

    def discard(self, key: Key) -> None:
        row = self.rows.pop(key, None)
        if row is None:
            return
        self._entries[row] = None
        self._vacant.append(row)
        if not self.rows:
            self._entries, self._vacant, self._columns, self._size = [], [], {}, 0

    def covered_by(self, room: Resource) -> list[Key]:
        if len(self.rows) <= _FEW:
            entries = (self._entries[row] for row in self.rows.values())
            return [entry[0] for entry in entries if entry and covers(room, entry[1])]
        small = np.ones(len(self._entries), dtype=np.bool_)
        for name, column in self._columns.items():
            small &= column[: len(small)] <= room.get(name, 0)
        return [entry[0] for row in small.nonzero()[0].tolist() if (entry := self._entries[row])]
