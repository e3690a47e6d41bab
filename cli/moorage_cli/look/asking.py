"""Asks a core one question and prints the answer."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple, TypeVar

import typer

if TYPE_CHECKING:
    from moorage_api.query_client import QueryClient
    from moorage_api.v1.query_pb2 import PartitionStatus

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
            # First, since an old state may also be why a name is not known.
            _warn_if_old(await client.status())
            return await question(client)

    return asyncio.run(call())


def _warn_if_old(partitions: list[PartitionStatus]) -> None:
    from moorage_cli.look.text import duration, literal

    in_use = any(each.current for each in partitions)  # then one that never had a shim is no news
    for each in partitions:
        if not each.current and (each.since or not in_use):
            where = f" in partition {each.partition}" * (len(partitions) > 1)
            age = f"{duration(time.time() - each.since)} old" if each.since else "incomplete"
            warning = f"moorage: warning: the state{where} is {age}: {each.message}"
            print(literal(warning).plain, file=sys.stderr)


def print_json(answer: object) -> None:
    from moorage_api.plain import plain

    print(json.dumps(plain(answer), indent=2))
