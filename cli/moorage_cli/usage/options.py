"""Where the record is, and which days of it are wanted."""

import re
from datetime import date, timedelta
from typing import Annotated

import typer

from moorage_api.errors import MoorageError

_DAYS = {"d": 1, "w": 7}
EPOCH = date(1970, 1, 1)

Since = Annotated[
    str,
    typer.Option(help="The first day, as 2027-01-31; or the last so many, as 7d or 4w. In UTC."),
]
OwnNamespace = Annotated[
    str,
    typer.Option("--namespace", "-n", help="Moorage's namespace.", show_default="the context's"),
]
RecordName = Annotated[str, typer.Option("--usage-record", help="As for `moorage shim`.")]


def day_of(option: str, text: str, today: date) -> date:
    """`1d` is today."""
    try:
        if span := re.fullmatch(r"([1-9][0-9]{0,3})([dw])", text):
            return today - timedelta(int(span[1]) * _DAYS[span[2]] - 1)
        return date.fromisoformat(text)
    except (ValueError, OverflowError):
        cause = "the record is by day: write a date such as 2027-01-31, or 7d or 4w"
        raise MoorageError(f"{option} {text[:40]!r}: {cause}") from None
