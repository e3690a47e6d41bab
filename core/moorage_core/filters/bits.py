"""Sets of nodes as integers: bit i stands for the node whose index is i."""

from collections.abc import Hashable, Iterable, Iterator, KeysView
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

K = TypeVar("K", bound=Hashable)

Refusal = tuple[str, int]
"""A reason, and the nodes that it rules out. The set may be negative: -1 is every node."""


def union(sets: Iterable[int]) -> int:
    """The nodes that are in any of the sets."""
    result = 0
    for each in sets:
        result |= each
    return result


def flags(nodes: int, size: int) -> NDArray[np.uint8]:
    """A 0 or 1 for each index below `size`, which must cover the set."""
    packed = np.frombuffer(nodes.to_bytes((size + 7) // 8, "little"), dtype=np.uint8)
    return np.unpackbits(packed, count=size, bitorder="little")


def from_indexes(indexes: NDArray[np.intp], size: int) -> int:
    """The set of these indexes, all of them below `size`."""
    chosen = np.zeros(size, dtype=np.bool_)
    chosen[indexes] = True
    return int.from_bytes(np.packbits(chosen, bitorder="little").tobytes(), "little")


class NodeSets(Generic[K]):
    """A set of nodes for each key.

    Many keys, such as host names, have one node each. As bitsets those would take memory in the
    square of the cluster's size, so a lone node is stored as the complement of its index.
    """

    __slots__ = ("_sets",)

    def __init__(self) -> None:
        self._sets: dict[K, int] = {}

    def __len__(self) -> int:
        return len(self._sets)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NodeSets) and self._sets == other._sets

    def __getitem__(self, key: K) -> int:
        stored = self._sets.get(key, 0)
        return 1 << ~stored if stored < 0 else stored

    def keys(self) -> KeysView[K]:
        return self._sets.keys()

    def items(self) -> Iterator[tuple[K, int]]:
        return ((key, self[key]) for key in self._sets)

    def add(self, key: K, index: int) -> None:
        """Put in a node that the key's set does not have yet."""
        self._sets[key] = self[key] | 1 << index if key in self._sets else ~index

    def remove(self, key: K, index: int) -> None:
        """Take out a node that the key's set has."""
        stored = self._sets[key]
        if stored < 0:
            del self._sets[key]
            return
        rest = stored ^ 1 << index
        last = rest.bit_length() - 1
        self._sets[key] = ~last if rest == 1 << last else rest


class NodeCounter:
    """A small number for every node, changed for a whole set of nodes at once.

    Digit d is the set of nodes whose number has the binary digit d set.
    """

    __slots__ = ("_digits",)

    def __init__(self, digits: Iterable[int] = ()) -> None:
        self._digits = list(digits)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NodeCounter) and self._digits == other._digits

    def copy(self) -> "NodeCounter":
        return NodeCounter(self._digits)

    def positive(self) -> int:
        """The nodes whose number is above zero."""
        return union(self._digits)

    def increment(self, nodes: int) -> None:
        for place, digit in enumerate(self._digits):
            self._digits[place], nodes = digit ^ nodes, digit & nodes
        if nodes:
            self._digits.append(nodes)

    def decrement(self, nodes: int) -> None:
        """Subtract one on nodes whose numbers are all positive."""
        for place, digit in enumerate(self._digits):
            self._digits[place], nodes = digit ^ nodes, ~digit & nodes
        while self._digits and not self._digits[-1]:
            self._digits.pop()


def bump(counts: dict[K, int], key: K, step: int) -> int:
    """Add to a count and return it. Zeros are dropped, so the table shrinks as things go."""
    count = counts.get(key, 0) + step
    if count:
        counts[key] = count
    else:
        del counts[key]
    return count
