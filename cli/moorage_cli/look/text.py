"""Text and tables for a terminal of 80 columns or more."""

from collections.abc import Iterable, Sequence

from rich.console import Console, RenderableType
from rich.table import Column, Table
from rich.text import Text

from moorage_api.v1.query_pb2 import StartEstimate

Cell = str | Sequence[str]
"""One line, or several."""

_TIME_UNITS = ((86400, "d", 3600, "h"), (3600, "h", 60, "m"))


def literal(value: str, style: str = "") -> Text:
    """Users choose names, so neither markup nor control characters in them may take effect."""
    if not value.isprintable():
        value = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in value)
    return Text(value, style)


def table(headings: Sequence[str], rows: Iterable[Sequence[Cell]], names: int = 1) -> Table:
    """The first `names` columns fold when room is short. Figures are never cut or folded."""
    columns = [
        Column(literal(heading), overflow="fold", no_wrap=index >= names)
        for index, heading in enumerate(headings)
    ]
    result = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        result.add_row(*map(_lines, row))
    return result


def facts(rows: Iterable[tuple[str, Cell]]) -> Table:
    """Labels, each with its text wrapped beside it."""
    result = Table.grid(Column(style="bold", no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for label, cell in rows:
        result.add_row(label, _lines(cell))
    return result


def show(*parts: RenderableType) -> None:
    """Prints the parts with a blank line between them."""
    console = Console(highlight=False, markup=False, emoji=False)
    with console.capture() as captured:
        for part in parts:
            console.print(part, "", sep="\n")
    print("\n".join(line.rstrip() for line in captured.get().rstrip().splitlines()))


def duration(seconds: float) -> str:
    """In two units from an hour on, so that 3h and 3h29m differ."""
    for size, unit, step, lesser in _TIME_UNITS:
        if seconds >= size - 30:
            whole, rest = divmod(round(seconds / step), size // step)
            return f"{whole}{unit}{rest}{lesser}" if rest else f"{whole}{unit}"
    return f"{round(seconds / 60)}m" if seconds >= 120 else f"{max(round(seconds), 0)}s"


def estimate(start: StartEstimate, now: float) -> str:
    if not start.known:
        return "unknown"
    if start.overdue:
        return "overdue"
    return f"in ~{duration(start.time - now)}" if start.time - now >= 1 else "now"


def _lines(cell: Cell) -> Text:
    return literal(cell) if isinstance(cell, str) else Text("\n").join(map(literal, cell))
