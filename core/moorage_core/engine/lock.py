"""The application's lock: while its gang is being placed, its commands wait, in order."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from moorage_core.engine import commands as cmd
from moorage_core.model import Application

if TYPE_CHECKING:
    from moorage_core.engine.scheduler import Scheduler

# Past this many waiting commands the placement is finished at once, which empties the list.
MAX_DEFERRED = 10_000


class ApplicationLock:
    """The cycle places one gang at a time, so at most one application is locked."""

    def __init__(self, s: Scheduler) -> None:
        self._s = s
        self.holder: Application | None = None
        self._deferred: list[cmd.Command] = []
        self._keys: set[str] = set()  # of deferred asks, which the partition may not know yet

    @contextmanager
    def holding(self, app: Application) -> Iterator[None]:
        self.holder, app.locked = app, True
        try:
            yield
        finally:
            app.locked = False

    def replay(self) -> None:
        """Apply what waited. The cycle calls this once the locked work has ended."""
        deferred, self._deferred, self.holder = self._deferred, [], None
        self._keys.clear()
        for command in deferred:
            self._s.apply(command)

    def defers(self, command: cmd.Command) -> bool:
        if not self._concerns_holder(command):
            return False
        self._deferred.append(command)
        if isinstance(command, cmd.PutAsk):
            self._keys.add(command.key)
        if len(self._deferred) >= MAX_DEFERRED:
            self._s.cycle.finish()
        return True

    def _concerns_holder(self, command: cmd.Command) -> bool:
        assert self.holder is not None
        if isinstance(command, cmd.WorkloadCommand):
            return command.message.application == self.holder.id
        key = getattr(command, "key", "")
        if key in self._keys or key in self.holder.asks:
            return True
        return getattr(command, "application", None) == self.holder.id
