"""Answers on their way to a client, gathered into messages of a bounded size."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from google.protobuf.message import Message

M = TypeVar("M", bound=Message)

MESSAGE_ITEMS = 1000
PUSH_BACK_AT = 100_000
"""With this many items unread, the client's requests are left unread too."""
MAX_ITEMS = 4_000_000
"""Asks that are already in can still be answered. A client this far behind is given up on."""


class Outbox(Generic[M]):
    def __init__(self, new_message: Callable[[], M]) -> None:
        self._new_message = new_message
        self._messages: deque[M] = deque()
        self._sizes: deque[int] = deque()
        self._section = ""
        self._readers: list[object] = []
        self._dismissed: set[object] = set()
        self._changed = asyncio.Event()
        self.unread = 0

    def message(self, section: str = "", items: int = 1) -> M:
        """The message to add the next item to.

        Repeated fields have no order between them, so a change of `section` starts a new message.
        """
        sizes = self._sizes
        if not sizes or sizes[-1] >= MESSAGE_ITEMS or section != self._section:
            self._section = section
            self._messages.append(self._new_message())
            sizes.append(0)
            self._changed.set()
        sizes[-1] += items
        self.unread += items
        return self._messages[-1]

    @property
    def overflowed(self) -> bool:
        return self.unread > MAX_ITEMS

    def clear(self) -> None:
        self._messages.clear()
        self._sizes.clear()
        self.unread = 0
        self._changed.set()

    @contextmanager
    def reader(self) -> Iterator[object]:
        """Of several open streams, the newest gets the messages."""
        self._readers.append(token := object())
        try:
            yield token
        finally:
            self._readers.remove(token)
            self._dismissed.discard(token)
            self._changed.set()

    def dismiss(self, reader: object) -> None:
        """Has `take` give None once there is nothing more for this reader."""
        self._dismissed.add(reader)
        self._changed.set()

    async def take(self, reader: object, gather: Callable[[], Awaitable[None]]) -> M | None:
        """A message that could still grow waits for `gather` first."""

        def has_mail() -> bool:
            return bool(self._messages) and self._readers[-1] is reader

        def is_due() -> bool:
            return has_mail() or reader in self._dismissed

        await self._until(is_due)
        if len(self._sizes) == 1 and self._sizes[0] < MESSAGE_ITEMS:
            await gather()
            await self._until(is_due)
        if not has_mail():
            return None
        self.unread -= self._sizes.popleft()
        self._changed.set()
        return self._messages.popleft()

    async def room(self) -> None:
        await self._until(lambda: self.unread < PUSH_BACK_AT)

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._changed.clear()
            await self._changed.wait()
