"""The heart of every preemption: a set of victims that is enough, with none to spare.

What a victim is, who may be one and in what order is up to the caller's rule.
"""

from collections.abc import Callable, Iterable
from typing import TypeVar

V = TypeVar("V")


def minimal_set(
    candidates: Iterable[V],
    take: Callable[[V], object],
    put_back: Callable[[V], object],
    fits: Callable[[], bool],
) -> list[V] | None:
    """Takes candidates, cheapest first, until `fits`, then spares each that is not needed.

    `candidates` is read lazily, so a rule may look at what has been taken so far. Returns None
    if all of them are not enough. Everything is put back before this returns.
    """
    taken: list[V] = []
    try:
        if fits():
            return []
        for candidate in candidates:
            take(candidate)
            taken.append(candidate)
            if fits():
                break
        else:
            return None
        # The last one made the difference. Of the rest, the dearest gets the first reprieve.
        for index in reversed(range(len(taken) - 1)):
            put_back(taken[index])
            if fits():
                del taken[index]
            else:
                take(taken[index])
        return list(taken)
    finally:
        for victim in reversed(taken):
            put_back(victim)
