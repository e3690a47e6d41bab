"""Long reads, cut into slices.

A view that passes over many objects is a generator: it yields wherever the engine may run, and
returns its answer. The engine may change anything at a yield, so a view walks over a copy of the
list of objects. Each object is then read at one moment, but not all at the same one.
"""

from collections.abc import Callable, Generator, Iterable, Iterator
from typing import TypeAlias, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

Sliced: TypeAlias = Generator[None, None, Result]


def each(items: Iterable[Item], read: Callable[[Item], Result | None]) -> Sliced[list[Result]]:
    """What `read` makes of each item, except None."""
    results = []
    for item in list(items):
        if (result := read(item)) is not None:
            results.append(result)
        yield
    return results


def batches(items: Iterable[Item], size: int = 200) -> Iterator[list[Item]]:
    """For work so small that a yield after every item would cost more than the item."""
    copy = list(items)
    return (copy[start : start + size] for start in range(0, len(copy), size))
