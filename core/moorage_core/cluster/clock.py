"""The time that the engine was last handed, and things to do later."""

from collections.abc import Callable, Hashable
from heapq import heapify, heappop, heappush
from itertools import count

_Timer = tuple[float, int, Hashable, Callable[[], object]]


class Clock:
    """At most one timer for each name."""

    def __init__(self) -> None:
        self.now = 0.0
        self.heap: list[_Timer] = []
        self._live: dict[Hashable, _Timer] = {}
        self._serials = count()

    def set(self, name: Hashable, when: float, action: Callable[[], object]) -> None:
        """Replaces the timer of that name."""
        self._live[name] = timer = (when, next(self._serials), name, action)
        heappush(self.heap, timer)
        self._prune()

    def cancel(self, name: Hashable) -> None:
        if self._live.pop(name, None):
            self._prune()

    def due(self, name: Hashable) -> float | None:
        timer = self._live.get(name)
        return timer[0] if timer else None

    def fire_first(self) -> None:
        _, _, name, action = self.heap[0]
        self.cancel(name)
        action()

    def _prune(self) -> None:
        heap = self.heap
        if len(heap) > 2 * len(self._live) + 16:
            heap[:] = self._live.values()
            heapify(heap)
        while heap and self._live.get(heap[0][2]) is not heap[0]:
            heappop(heap)
