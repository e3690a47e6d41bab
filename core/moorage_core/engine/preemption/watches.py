"""When to look for victims for blocked work. Nothing polls: a quiet cluster sets no timer."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from math import inf
from typing import TYPE_CHECKING

from msgspec.structs import replace

from moorage_core.model import Ask, Blocker
from moorage_core.pending.lanes import Entry, Lane

if TYPE_CHECKING:
    from moorage_core.engine.scheduler import Scheduler

# The pause after a search that found nothing. It doubles while the searches keep failing.
FIRST_PAUSE = 0.25
LONGEST_PAUSE = 4.0
_VICTIMS_WATCHED = 8


@dataclass(slots=True, eq=False)
class Watch:
    """One parked lane or bucket whose pods might preempt."""

    entry: Entry
    obstacle: str = ""  # what stopped the last search
    line: list[Lane] = field(default_factory=list)  # kept while plans succeed
    pause: float = 0.0
    not_before: float = -inf
    # `Search.barren` for each search that goes on, and the outlook's version when they began.
    barren: dict[Hashable, int] = field(default_factory=dict)
    version: int = 0


class Watches:
    def __init__(self, s: Scheduler, examine: Callable[[Watch], None]) -> None:
        self._s = s
        self._examine = examine
        self.all: dict[Entry, Watch] = {}
        self._dormant: dict[Watch, None] = {}
        self._version = 0
        self._victims: dict[int, dict[Ask, None]] = {}  # that something is parked on, by node

    def add(self, entry: Entry) -> None:
        if entry not in self.all:
            self.all[entry] = Watch(entry)
        self.soon(self.all[entry])

    def soon(self, watch: Watch) -> None:
        self._dormant.pop(watch, None)
        self.at(watch, max(self._s.now, watch.not_before))

    def at(self, watch: Watch, when: float) -> None:
        due = self._s.timers.due(watch)
        if when < (inf if due is None else due):
            self._s.timers.set(watch, when, lambda: self._fire(watch))

    def rest(self, watch: Watch, until: float) -> None:
        """Look again at that time, or after a pause if the cluster changes."""
        watch.pause = min(2 * watch.pause or FIRST_PAUSE, LONGEST_PAUSE)
        watch.not_before = self._s.now + watch.pause
        self._dormant[watch] = None
        self.at(watch, until)

    def park_on_victims(self, entry: Entry, blocker: Blocker, victims: list[Ask]) -> None:
        """Otherwise each victim that left would wake every preemptor of the same shape."""
        watched = victims[-_VICTIMS_WATCHED:]
        for ask in watched:
            assert ask.binding is not None
            self._victims.setdefault(ask.binding.node.index, {})[ask] = None
        if watched:
            self._s.order.park(entry, replace(blocker, source=watched[0]), *watched)

    def room_freed(self) -> None:
        if self._victims:
            for index in [each for each in self._s.room.touched if each in self._victims]:
                self._wake_for_victims(index)
            self._s.preemption.outlook.notice()
        self.stir()

    def _wake_for_victims(self, index: int) -> None:
        victims = self._victims[index]
        for ask in [ask for ask in victims if not ask.binding or ask.binding.node.index != index]:
            del victims[ask]
            self._s.order.wake(ask)
        if not victims:
            del self._victims[index]

    def stir(self) -> bool:
        """If pods have come or gone, have the dormant watches look again, and return True."""
        if not self._dormant or self._s.preemption.outlook.notice() == self._version:
            return False
        self._version = self._s.preemption.outlook.version
        for watch in list(self._dormant):
            self.soon(watch)
        return True

    def _fire(self, watch: Watch) -> None:
        s, entry = self._s, watch.entry
        self._dormant.pop(watch, None)
        if s.room.grown or s.fit.waiters.requeued:  # timers go first, and it may fit by now
            s.sleep.rouse()
        if entry.parent is not None and entry.blocker is not None:
            self._examine(watch)
        if entry.parent is None:
            s.timers.cancel(watch)
            self._dormant.pop(watch, None)
            del self.all[entry]
        elif entry.blocker is None:  # it is watched again if it is refused again
            self._dormant[watch] = None
