"""The one way to tell a client to stop pods. Every eviction passes the partition's brakes."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from moorage_core.actions.rate_limit import Brakes
from moorage_core.model import Ask
from moorage_core.model.decisions import Evict, EvictionCause

if TYPE_CHECKING:
    from moorage_core.engine.scheduler import Scheduler


class Evictions:
    def __init__(self, s: Scheduler) -> None:
        self._s = s
        self.brakes = Brakes(s.config)

    def evict(self, asks: Collection[Ask], cause: EvictionCause, message: str) -> bool:
        """All or none. A pod keeps its room until it is released; a hold goes at once."""
        s = self._s
        pods = [ask for ask in asks if not (ask.hold or ask.evicted or ask.terminating)]
        if pods:
            if not self.brakes.allows(len(pods), s.now):
                return False
            self.brakes.record(len(pods), s.now)
        for ask in pods:
            assert ask.app is not None
            if ask.binding is not None:
                s.room.touched.add(ask.binding.node.index)
            ask.evicted = True
            s.emit(Evict(s.name, ask.key, ask.app.id, cause, message))
        for hold in [ask for ask in asks if ask.hold]:
            s.asks.drop(hold)
        for ask in pods:
            if ask.app is not None and ask.app.steward is not None:
                ask.app.steward.evicted(ask)
        return True
