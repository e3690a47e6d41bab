"""The page and its plain blocks. Every piece of text is escaped where it is written."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Protocol

from moorage_api.errors import MoorageError
from moorage_cli.report.plots import number

_STYLE = """
:root { color-scheme: light dark; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }
h2 { margin-top: 2.5rem; }
.table { overflow-x: auto; margin: 1rem 0; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .3rem .8rem; border-bottom: 1px solid #8884; text-align: left; }
.number { text-align: right; }
svg { width: 100%; max-width: 30rem; margin: .5rem .5rem .5rem 0; vertical-align: top; }
"""


class Block(Protocol):
    def html(self) -> str: ...


@dataclass(frozen=True)
class Heading:
    text: str

    def html(self) -> str:
        return f"<h2>{escape(self.text)}</h2>"


@dataclass(frozen=True)
class Text:
    text: str

    def html(self) -> str:
        return f"<p>{escape(self.text)}</p>"


@dataclass(frozen=True)
class Table:
    """Columns of numbers are rounded for reading and set to the right. None is a dash."""

    headers: Sequence[str]
    rows: Sequence[Sequence[object]]

    def html(self) -> str:
        numeric = {
            column
            for row in self.rows
            for column, value in enumerate(row)
            if isinstance(value, int | float)
        }

        def line(tag: str, values: Sequence[object]) -> str:
            cells = (
                f"<{tag}{' class=number' * (column in numeric)}>{escape(cell(value))}</{tag}>"
                for column, value in enumerate(values)
            )
            return f"<tr>{''.join(cells)}</tr>"

        body = "\n".join(line("td", row) for row in self.rows)
        return f"<div class=table><table>{line('th', self.headers)}\n{body}</table></div>"


def cell(value: object) -> str:
    """A value as it reads in a table."""
    if value is None:
        return "-"
    return number(value) if isinstance(value, int | float) else str(value)


def render_page(title: str, blocks: Iterable[Block]) -> str:
    return "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{escape(title)}</title><style>{_STYLE}</style>",
            f"<h1>{escape(title)}</h1>",
            *(block.html() for block in blocks),
            "</html>\n",
        ]
    )


def write_report(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise MoorageError(f"cannot write {path}: {error.strerror}") from None
