"""Finds the first unschedulable work that freed room or quota could help, without trying each.

Buckets that lack the same kind of thing are listed in their order, with the amounts that they ask
for in columns. If one cannot have what it asks, nor can any that asks at least as much, and one
vector operation strikes those out. So a few checks serve for a backlog of any length.
"""

from array import array
from bisect import bisect_left
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from math import inf, nextafter

import numpy as np

from moorage_core.pending.lanes import Branch
from moorage_core.quota.policy import SortKey

Floor = Mapping[str, float]
"""Whoever asks for at least all of these amounts is refused. The empty one refuses everybody."""


def more_than(name: str, most: float) -> Floor:
    return {name: nextafter(max(most, 0), inf)}


def only_for(owner: object) -> Floor:
    """As amounts too. A floor that has them holds only for needs that have the same."""
    return {" owner": id(owner), " -owner": -id(owner)}


class Need:
    """Something without which a bucket's next turn would end as its last one did."""

    kind: tuple[object, ...]
    """Needs of one kind differ only in their amounts."""
    amounts: Mapping[str, float] = {}  # what is no resource has a name that starts with a space
    in_one_line = False  # whether the ranks of its kind can be compared across queues

    def sources(self) -> Sequence[Hashable]:
        """The changes that could meet any need of its kind."""
        raise NotImplementedError

    def refusal(self) -> Floor | None:
        """None promises nothing: only a turn says "yes"."""
        raise NotImplementedError


@dataclass(slots=True)
class Opening(Need):
    """One thing that is there or not, such as a place in a line. Whoever is first may take it."""

    kind: tuple[object, ...]
    opened_by: Sequence[Hashable]
    is_closed: Callable[[], bool]

    def sources(self) -> Sequence[Hashable]:
        return self.opened_by

    def refusal(self) -> Floor | None:
        return {} if self.is_closed() else None


_Place = tuple[int, SortKey, int]  # a line's number, a rank in that line, and a serial


class Waitlist:
    """Ranks are comparable only under one branch, so each has a line of its own."""

    def __init__(self, kind: Hashable) -> None:
        self.kind = kind
        self.sources: tuple[Hashable, ...] = ()
        self.called: dict[Branch, None] = {}  # they are back in the order, on trial
        self._place_of: dict[Branch, _Place] = {}
        self._lines: dict[Branch | None, int] = {}
        self._serials = count()
        # These run side by side, in the order of the places.
        self._places: list[_Place] = []
        self._rows: list[tuple[Branch, Need]] = []
        self._amounts: dict[str, array[float]] = {}
        self._struck = bytearray()

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def sample(self) -> Need:
        return self._rows[0][1]

    def add(self, bucket: Branch, need: Need, rank: SortKey, struck: bool = True) -> None:
        line = None if need.in_one_line else bucket.parent
        if line not in self._lines:
            self._lines[line] = next(self._serials)
        place = self._place_of[bucket] = (self._lines[line], rank, next(self._serials))
        row = bisect_left(self._places, place)
        for name in need.amounts.keys() - self._amounts.keys():
            self._amounts[name] = array("d", bytes(8 * len(self._rows)))
        for name, column in self._amounts.items():
            column.insert(row, need.amounts.get(name, 0))
        self._places.insert(row, place)
        self._rows.insert(row, (bucket, need))
        self._struck.insert(row, struck)

    def remove(self, bucket: Branch) -> None:
        row = self._row_of(bucket)
        del self._place_of[bucket], self._places[row], self._rows[row], self._struck[row]
        for column in self._amounts.values():
            del column[row]
        if len(self._lines) > 2 * len(self._rows) + 16:
            used = {place[0] for place in self._places}
            self._lines = {line: number for line, number in self._lines.items() if number in used}

    def move(self, bucket: Branch, rank: SortKey) -> bool:
        """True if that may change who is called."""
        if self._place_of[bucket][1] == rank:
            return False
        row = self._row_of(bucket)
        need, struck = self._rows[row][1], bool(self._struck[row])
        self.remove(bucket)
        self.add(bucket, need, rank, struck)
        return not struck

    def renew(self, most: Mapping[str, float] | None = None) -> None:
        """There may be more to be had; with `most`, only for those that ask for no more of it."""
        if most is None:
            self._struck = bytearray(len(self._rows))
            return
        too_large = np.zeros(len(self._rows), np.bool_)
        for name, column in self._amounts.items():
            if not name.startswith(" "):
                too_large |= np.frombuffer(column) > float(most.get(name, 0))
        struck = np.frombuffer(self._struck, np.bool_)
        struck &= too_large

    def firsts(self) -> dict[Branch, None]:
        """The first of each line that is not struck out. There is hope for the first of those."""
        while (row := self._struck.find(0)) >= 0 and not self._check(row):
            pass
        firsts: dict[Branch, None] = {}
        while row >= 0:
            firsts[self._rows[row][0]] = None
            next_line = bisect_left(self._places, (self._places[row][0] + 1,), row)
            row = self._struck.find(0, next_line)
        return firsts

    def has_hope_for(self, bucket: Branch) -> bool:
        return self._check(self._row_of(bucket))

    def _row_of(self, bucket: Branch) -> int:
        return bisect_left(self._places, self._place_of[bucket])

    def _check(self, row: int) -> bool:
        floor = self._rows[row][1].refusal()
        if floor is None:
            return True
        refused: np.ndarray | bool = True
        for name, least in floor.items():
            refused = refused & (np.frombuffer(self._amounts[name]) >= least)
        struck = np.frombuffer(self._struck, np.bool_)
        struck |= refused
        struck[row] = True
        return False
