"""Runs a server until it is asked to stop."""

import signal
from collections.abc import Awaitable, Callable

import anyio


def run_until_stopped(server: Callable[[], Awaitable[None]]) -> None:
    """Run `server` on uvloop. SIGTERM or SIGINT cancels it, and this then returns normally."""

    async def main() -> None:
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            async with anyio.create_task_group() as tasks:

                async def serve() -> None:
                    await server()
                    tasks.cancel_scope.cancel()

                tasks.start_soon(serve)
                await anext(signals)
                tasks.cancel_scope.cancel()

    anyio.run(main, backend_options={"use_uvloop": True})
