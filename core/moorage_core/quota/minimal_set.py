"""The heart of every preemption: a set of victims that is enough, with none to spare.

What a victim is, who may be one and in what order is up to the caller's rule.
"""

from collections.abc import Callable, Iterable
from typing import TypeVar

V = TypeVar("V")
Move = Callable[[V], object]
Fits = Callable[[], bool]


def minimal_set(
    candidates: Iterable[V], take: Move[V], put_back: Move[V], fits: Fits
) -> list[V] | None:
    """Takes candidates, cheapest first, until `fits`, then spares each that is not needed.

    `candidates` is read lazily, so a rule may look at what has been taken so far. Returns None
    if all of them are not enough. What it has taken stays so until the caller rolls back.
    """
    taken: list[V] = []
    if fits():
        return taken
    for candidate in candidates:
        take(candidate)
        if fits():  # This one made the difference.
            return [*needed(taken, take, put_back, fits), candidate]
        taken.append(candidate)
    return None


def needed(taken: list[V], take: Move[V], put_back: Move[V], fits: Fits) -> list[V]:
    """Puts back each that is not needed. The last is the dearest, and has the first chance."""
    kept = []
    for victim in reversed(taken):
        put_back(victim)
        if not fits():
            take(victim)
            kept.append(victim)
    return kept[::-1]
