"""Asks a core one question and prints the answer."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple, TypeVar

import typer

if TYPE_CHECKING:
    from moorage_api.query_client import QueryClient

Answer = TypeVar("Answer")

AsJson = Annotated[
    bool, typer.Option("--json", help="Print JSON. In it, cpu is in thousandths of a core.")
]
InPartition = Annotated[str, typer.Option("--partition", help="Look only in this partition.")]


class Target(NamedTuple):
    """A core, and the files for reaching it."""

    address: str
    ca: Path | None
    cert: Path | None
    key: Path | None


def ask(question: Callable[[QueryClient], Awaitable[Answer]], target: Target) -> Answer:
    import asyncio

    from moorage_api.query_client import QueryClient
    from moorage_api.tls import TlsFiles

    async def call() -> Answer:
        tls = TlsFiles.given(target.ca, target.cert, target.key)
        async with QueryClient.connect(target.address, tls) as client:
            return await question(client)

    return asyncio.run(call())


def print_json(answer: object) -> None:
    from moorage_api.plain import plain

    print(json.dumps(plain(answer), indent=2))
