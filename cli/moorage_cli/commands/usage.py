"""`moorage usage`."""

from datetime import UTC, datetime
from typing import Annotated

import typer

from moorage_api.errors import MoorageError
from moorage_cli.commands._suspension import AsJson, Kubeconfig
from moorage_cli.usage.options import OwnNamespace, RecordName, day_of

app = typer.Typer()

_KEYS = ("queue", "user", "type", "flavor", "day")


@app.command()
def usage(
    since: Annotated[
        str, typer.Option(help="The first day, in UTC; or so many up to the last, as 7d or 4w.")
    ] = "7d",
    until: Annotated[str, typer.Option(help="The last day.", show_default="today")] = "1d",
    by: Annotated[
        list[str] | None,
        typer.Option(help=f"{', '.join(_KEYS)}. Repeatable.", show_default="queue"),
    ] = None,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    namespace: OwnNamespace = "",
    record: RecordName = "moorage-usage",
    kubeconfig: Kubeconfig = None,
) -> None:
    """Show who used what, in hours of GPUs, cores and GiB. It reads only the API server."""
    import asyncio

    from moorage_cli.usage import reading, sums

    keys = list(dict.fromkeys(key for each in by or ["queue"] for key in each.split(",")))
    if unknown := [key for key in keys if key not in _KEYS]:
        raise MoorageError(f"--by {unknown[0][:40]!r}: the choices are {', '.join(_KEYS)}")
    if as_json and as_csv:
        raise MoorageError("give --json or --csv, not both")
    today = datetime.now(UTC).date()
    last = day_of("--until", until, today)
    first = day_of("--since", since, last)
    if first > last:
        raise MoorageError(f"--since is {first}, which is after the last day, {last}")

    async def read() -> tuple[sums.Sums, float]:
        async with reading.opened(kubeconfig, namespace, record) as (_, store, stored):
            return await sums.add_up(
                store.days(stored.head), first, last, keys
            ), stored.totals.until

    found, recorded = asyncio.run(read())
    if as_json:
        facts = {"since": str(first), "until": str(last), "recorded_until": recorded}
        sums.print_json(found, keys, dict(facts))
    elif as_csv:
        sums.print_csv(found, keys)
    else:
        moment = datetime.fromtimestamp(recorded, UTC)
        sums.print_table(found, keys, f"{first} to {last}, as recorded at {moment:%F %T} UTC")
