"""Maintenance windows: whole nodes, set aside from a time to a time. The timeline heeds them."""

from bisect import bisect_left, bisect_right
from math import inf

import numpy as np
from numpy.typing import NDArray

from moorage_core.cluster.clock import Clock
from moorage_core.filters.bits import union
from moorage_core.model import Application, Ask
from moorage_core.model.node import Window

Dates = NDArray[np.float64]

_ANSWERS_KEPT = 1024
_STRETCHES = 32  # the first so many are tried, and then so many more, evenly spaced


class Windows:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.ahead: dict[Window, int] = {}
        """Those that are not over, each with its nodes."""
        self.version = 0
        self._sorted: tuple[list[float], list[float]] | None = None
        self._answers: dict[tuple[int, int], int] = {}

    def put(self, window: Window, nodes: int) -> None:
        """No nodes remove it."""
        if bool(nodes) != (window in self.ahead):
            self._sorted = None
        self._answers.clear()
        self.version += 1
        if nodes:
            self.ahead[window] = nodes
        else:
            self.ahead.pop(window, None)

    @property
    def starts_and_ends(self) -> tuple[list[float], list[float]]:
        if self._sorted is None:
            self._sorted = sorted(w.start for w in self.ahead), sorted(w.end for w in self.ahead)
        return self._sorted

    def closed(self, app: Application, runtime: float, start: float = -inf) -> int:
        """The nodes whose maintenance would overlap such a run, from now or from a later start."""
        if not self.ahead:
            return 0
        start = max(start, self._clock.now)
        end, job_end = start + runtime, app.started + (app.job_limit or inf)
        end = min(end, job_end) if job_end > start else end  # a late member goes with its job
        return self.between(start, end)

    def between(self, start: float, end: float) -> int:
        starts, ends = self.starts_and_ends
        key = bisect_left(starts, end), bisect_right(ends, start)
        if key not in self._answers:
            if len(self._answers) >= _ANSWERS_KEPT:
                self._answers.clear()
            overlapping = (n for w, n in self.ahead.items() if w.start < end and start < w.end)
            self._answers[key] = union(overlapping)
        return self._answers[key]

    def closed_to(self, ask: Ask) -> int:
        """For the rest of its run. A node's daemons are needed during maintenance too."""
        if ask.app is None or ask.stays:
            return 0
        left = ask.end - self._clock.now if ask.binding else ask.max_runtime or inf
        return self.closed(ask.app, left)

    def first_on(self, nodes: int) -> Window:
        return min(window for window, among in self.ahead.items() if among & nodes)

    def next_start(self, date: float) -> float:
        """Of any window, from that date on."""
        starts = self.starts_and_ends[0]
        index = bisect_left(starts, date)
        return starts[index] if index < len(starts) else inf

    def stretches(self, dates: Dates, runtime: float) -> list[Dates]:
        """Cuts the dates on which a run might start wherever the windows that it meets change."""
        starts, ends = self.starts_and_ends
        met = np.searchsorted(starts, dates + runtime) + np.searchsorted(ends, dates, "right")
        edges = [0, *(np.diff(met).nonzero()[0] + 1).tolist(), len(dates)]
        last = len(edges) - 2
        spaced = (last * step // _STRETCHES for step in range(1, _STRETCHES + 1))
        chosen = sorted({*range(min(last, _STRETCHES)), *spaced})
        return [dates[edges[index] : edges[index + 1]] for index in chosen]
