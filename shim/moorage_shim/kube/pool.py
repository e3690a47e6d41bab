"""Kept-alive connections. A request takes the first that is free, whether used or new."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable

from aiohttp.connector import Connection

CONNECT_SECONDS = 10.0
# Shorter than any wait for an answer. So by the time that one connection is found to have died
# silently, no idle one that died with it is left to be tried next.
IDLE_SECONDS = 15.0
# At once. Each costs both sides milliseconds of CPU, and a server that is slow must not get more.
HANDSHAKES = 4
CLOSE_SECONDS = 1.0


class Pool:
    def __init__(self, connect: Callable[[], Awaitable[Connection]]) -> None:
        self._connect, self._loop = connect, asyncio.get_running_loop()
        #: Each with the time at which it expires. The last one used is used next: a connection
        #: keeps the buffers of its largest reply, so a list's pages must not make the rounds.
        self._idle: list[tuple[Connection, float]] = []
        self._waiters: deque[asyncio.Future[Connection]] = deque()
        #: They outlive the requests that began them: uvloop logs an error for a cancelled one.
        self._handshakes: set[asyncio.Task[Connection]] = set()

    async def take(self) -> Connection:
        while self._idle:
            connection, expiry = self._idle.pop()
            if not connection.closed and self._loop.time() < expiry:
                return connection
            connection.close()
        waiter: asyncio.Future[Connection] = self._loop.create_future()
        self._waiters.append(waiter)
        self._open_more()
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                return await asyncio.shield(waiter)
        except BaseException:
            if not waiter.done():
                self._waiters.remove(waiter)
            elif not waiter.exception():
                self.put(waiter.result())
            raise

    def put(self, connection: Connection) -> None:
        if self._waiters:
            self._waiters.popleft().set_result(connection)
        else:
            self._idle.append((connection, self._loop.time() + IDLE_SECONDS))

    async def close(self) -> None:
        if self._handshakes:
            await asyncio.wait(self._handshakes, timeout=CLOSE_SECONDS)
        for handshake in self._handshakes:
            handshake.cancel()
        while self._idle:
            self._idle.pop()[0].close()

    def _open_more(self) -> None:
        while len(self._handshakes) < min(len(self._waiters), HANDSHAKES):
            self._handshakes.add(handshake := self._loop.create_task(self._open()))
            handshake.add_done_callback(self._opened)

    async def _open(self) -> Connection:
        async with asyncio.timeout(CONNECT_SECONDS):
            return await self._connect()

    def _opened(self, handshake: asyncio.Task[Connection]) -> None:
        self._handshakes.remove(handshake)
        if handshake.cancelled():
            return
        if (error := handshake.exception()) is None:
            self.put(handshake.result())
        elif self._waiters:
            self._waiters.popleft().set_exception(error)
        self._open_more()
