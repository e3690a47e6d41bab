"""Which nodes have changed, for each reader to catch up on when it is next asked."""

from itertools import takewhile

_KEPT = 1 << 16


class Log:
    def __init__(self) -> None:
        self.version = 1  # so a new reader, at 0, starts with everything
        self._oldest = 1
        self._changed: dict[str, int] = {}

    def add(self, place: str) -> None:
        self.version += 1
        self._changed.pop(place, None)
        self._changed[place] = self.version
        if len(self._changed) > _KEPT:
            self._changed, self._oldest = {}, self.version

    def since(self, version: int) -> list[str] | None:
        """None if that is too long ago."""
        if version < self._oldest:
            return None
        recent = takewhile(lambda item: item[1] > version, reversed(self._changed.items()))
        return [place for place, _ in recent]
