"""The pauses between attempts at something that keeps failing."""

import random


class Backoff:
    """Doubles from `first` seconds up to `longest`.

    With `jitter`, each pause is cut by up to half, so that clients which failed together do not
    come back together.
    """

    __slots__ = ("_first", "_jitter", "_longest", "_next")

    def __init__(self, first: float, longest: float, *, jitter: bool = False) -> None:
        self._first = self._next = first
        self._longest = longest
        self._jitter = jitter

    @property
    def at_longest(self) -> bool:
        return self._next >= self._longest

    def pause(self) -> float:
        """Count a failure, and return the seconds to wait before the next attempt."""
        seconds = self._next
        self._next = min(2 * seconds, self._longest)
        return seconds * random.uniform(0.5, 1) if self._jitter else seconds

    def reset(self) -> None:
        self._next = self._first
