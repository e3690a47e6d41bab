"""The record's rows, added up and printed."""

import csv
import json
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from datetime import date, timedelta

from moorage_cli.look.text import show, table
from moorage_cli.simulate.sheet import as_cell
from moorage_cli.usage.options import EPOCH
from moorage_core.model.usage import queue_name
from moorage_shim.record.layout import Day, Row

Sums = dict[tuple[str, ...], list[float]]

_HOURS = {"gpu_hours": "GPU-HOURS", "core_hours": "CORE-HOURS", "gib_hours": "GIB-HOURS"}
_KEYS: dict[str, Callable[[date, Row], str]] = {
    "queue": lambda _, row: queue_name(row.queue),
    "user": lambda _, row: row.user,
    "type": lambda _, row: row.instance_type or row.flavor,
    "flavor": lambda _, row: row.flavor,
    "day": lambda day, _: day.isoformat(),
}


async def add_up(days: AsyncIterator[Day], first: date, last: date, by: Sequence[str]) -> Sums:
    """Hours of GPUs, cores and GiB. The largest come first, within each day if that is a key."""
    sums: Sums = {}
    keys = [_KEYS[name] for name in by]
    async for each in days:
        day = EPOCH + timedelta(each.day)
        if day < first:
            break
        for row, seconds in each.rows() if day <= last else ():
            hours = sums.setdefault(tuple(key(day, row) for key in keys), [0, 0, 0])
            for index, amount in enumerate(seconds):
                hours[index] += amount / 3600
    ordered = sorted(sums.items(), key=lambda item: ([-each for each in item[1]], item[0]))
    if "day" in by:
        ordered.sort(key=lambda item: item[0][by.index("day")])
    return dict(ordered)


def print_table(sums: Sums, by: Sequence[str], title: str) -> None:
    digits = [1 if min(column) >= 10 else 3 for column in zip(*sums.values(), strict=True)]

    def figures(hours: Sequence[float]) -> list[str]:
        return [f"{each:,.{n}f}" for each, n in zip(hours, digits, strict=True)]

    rows = [[*(name or "-" for name in key), *figures(hours)] for key, hours in sums.items()]
    total = [sum(column) for column in zip(*sums.values(), strict=True)]
    rows.append(["Total", *[""] * (len(by) - 1), *figures(total)])
    headings = [*map(str.upper, by), *_HOURS.values()]
    show(title, table(headings, rows, names=len(by)) if sums else "Nothing ran.")


def print_json(sums: Sums, by: Sequence[str], facts: dict[str, object]) -> None:
    rows = [dict(zip((*by, *_HOURS), (*key, *hours), strict=True)) for key, hours in sums.items()]
    print(json.dumps({**facts, "rows": rows}, indent=2))


def print_csv(sums: Sums, by: Sequence[str]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow([*by, *_HOURS])
    for key, hours in sums.items():
        writer.writerow([*map(as_cell, key), *(f"{each:.6f}" for each in hours)])
