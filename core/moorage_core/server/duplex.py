"""What every two-way stream does: requests in, answers out, and an end with a cause."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import anyio
import grpc
from google.protobuf.message import DecodeError, Message

from moorage_core.server.loop import EngineLoop
from moorage_core.server.outbox import Outbox

M = TypeVar("M", bound=Message)
V = TypeVar("V")
Context = grpc.aio.ServicerContext[Any, Any]

MAX_ITEM_BYTES = 1 << 20
MAX_ECHO = 2048
GATHER_SECONDS = 0.02
"""How long answers wait for those of a busy engine. Fewer messages cost both sides less."""


class Hangup(Exception):
    """The call cannot go on. The client gets the code and the cause."""

    def __init__(self, code: grpc.StatusCode, cause: str) -> None:
        super().__init__(cause)
        self.code = code


class BadItem(Exception):
    """One item of a request is refused. The rest go on."""


def refuse_oversized(item: Message) -> None:
    if (size := item.ByteSize()) > MAX_ITEM_BYTES:
        raise BadItem(f"it takes {size} bytes, and the limit for one item is {MAX_ITEM_BYTES}")


def clipped(text: str) -> str:
    """A client's text, cut to a length that is safe to send back."""
    return text[:MAX_ECHO]


def shared_keys(mapping: Mapping[str, V]) -> dict[str, V]:
    """A wire map as a dict. Thousands of nodes have the same keys, so each is kept once."""
    return {sys.intern(key): mapping[key] for key in mapping}


async def read(context: Context, kind: type[M]) -> tuple[M, bool] | None:
    """The next request, and whether it is large enough to hold an oversized item."""
    data = await context.read()
    if data is grpc.aio.EOF:
        return None
    try:
        return kind.FromString(data), len(data) > MAX_ITEM_BYTES
    except DecodeError:
        raise Hangup(grpc.StatusCode.INVALID_ARGUMENT, f"not a valid {kind.__name__}") from None


async def converse(
    context: Context, loop: EngineLoop, outbox: Outbox[Any], listen: Callable[[], Awaitable[None]]
) -> None:
    """Writes the outbox while `listen` reads requests.

    A client that closes its side still gets the answers to what it has sent.
    """

    gather = partial(loop.settle, GATHER_SECONDS)

    async def write(reader: object) -> None:
        # A write fails only when the client has gone, and gRPC then cancels the whole call.
        with contextlib.suppress(grpc.aio.InternalError):
            while (message := await outbox.take(reader, gather)) is not None:
                await context.write(message.SerializeToString())

    with outbox.reader() as reader:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(write, reader)
            await listen()
            await loop.settle()
            outbox.dismiss(reader)


def ending_with_cause(
    handler: Callable[[Context], Awaitable[None]],
) -> grpc.RpcMethodHandler[Any, Any]:
    """A stream's handler over raw bytes, in which a Hangup becomes the call's status."""

    async def handle(_: object, context: Context) -> None:
        # Left to the first write, a hang-up during that write would send it twice, and fail.
        await context.send_initial_metadata(())
        try:
            await handler(context)
        except (Hangup, ExceptionGroup) as error:
            if (hangup := _hangup_in(error)) is None:
                raise
            await context.abort(hangup.code, clipped(str(hangup)))

    return grpc.stream_stream_rpc_method_handler(handle)


def _hangup_in(error: Exception) -> Hangup | None:
    if isinstance(error, ExceptionGroup):
        return next(filter(None, map(_hangup_in, error.exceptions)), None)
    return error if isinstance(error, Hangup) else None
