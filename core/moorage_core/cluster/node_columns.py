"""One amount per node and resource, as numpy columns, for questions about all nodes at once."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from moorage_core.model import Amounts, Node

Column = NDArray[Any]  # of integers, unless it is `zeros` of a device
Flags = NDArray[np.bool_]

# More slots than any gang has members, yet small enough to be summed over all nodes.
UNLIMITED = 1 << 32


def zeros(name: str, size: int) -> Column:
    """Shares of devices come under a name with a domain, or under a flavor's ledger key."""
    return np.zeros(size, dtype=np.float64 if "/" in name or "@" in name else np.int64)


class NodeColumns:
    """Placing a pod only marks its node. Rows are rewritten when a column is next read."""

    def __init__(self, amounts_of: Callable[[Node], Mapping[str, float]]) -> None:
        self._amounts_of = amounts_of
        self._columns: dict[str, Column] = {}
        self.size = 0
        self.changed: dict[Node, None] = {}

    def grow(self, size: int) -> None:
        self.size = size
        for name, column in self._columns.items():
            self._columns[name] = np.pad(column, (0, size - len(column)))

    def clear(self, node: Node) -> None:
        self.changed.pop(node, None)
        for column in self._columns.values():
            column[node.index] = 0

    def column(self, name: str) -> Column:
        """Read-only. An overcommitted node has zero."""
        if self.changed:
            self._rewrite()
        found = self._columns.get(name)
        return zeros(name, self.size) if found is None else found

    def _rewrite(self) -> None:
        columns = self._columns
        for node in self.changed:
            amounts, index = self._amounts_of(node), node.index
            for name in amounts:
                if name not in columns:
                    columns[name] = zeros(name, self.size)
            for name, column in columns.items():
                amount = amounts.get(name, 0)
                column[index] = amount if amount > 0 else 0
        self.changed.clear()


def slots(column_of: Callable[[str], Column], requests: Amounts, among: Flags) -> Column:
    """How many pods with these requests each node of `among` could take."""
    counts: Column = among * np.int64(UNLIMITED)
    for name, amount in requests:
        column = column_of(name)  # For floats `//` is slow, and the cast rounds down anyway.
        fitting = column / amount if column.dtype.kind == "f" else column // amount
        np.minimum(counts, fitting, out=counts, casting="unsafe")
    return np.maximum(counts, 0, out=counts)
