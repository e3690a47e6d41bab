"""Reads a CSV file as people and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from pathlib import Path

from moorage_api.errors import MoorageError
from moorage_api.files import read_bytes, to_text

MAX_BYTES = 256 * 2**20
MAX_NUMBER = 10**15
_HEADER_WITHIN = 30  # lines
_DELIMITERS = ",;\t|"
_BLANKS = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
_PLAIN = re.compile(r"\+?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,2})?", re.ASCII)
_GROUPED = re.compile(r"[1-9]\d{0,2}([,. '\u00a0\u202f\u2019])\d{3}(\1\d{3})*([.,]\d+)?", re.ASCII)


@dataclass(frozen=True, slots=True)
class Row:
    path: Path
    line: int
    cells: dict[str, str]
    decimal_comma: bool  # where commas do not separate cells, they may mark decimals

    def error(self, column: str, cause: str) -> MoorageError:
        return MoorageError(f"{self.path}: line {self.line}, column {column}: {cause}")

    def text(self, column: str) -> str:
        return self.cells.get(column, "")

    def optional(self, column: str) -> str:
        """The text, unless it is one of the ways to write "nothing"."""
        text = self.text(column)
        return "" if text.lower() in _BLANKS else text

    def number(self, column: str) -> float | None:
        text = self.optional(column)
        if not text:
            return None
        plain = text if text.isdigit() else self._ungrouped(column, text)
        if len(plain) > 40 or not _PLAIN.fullmatch(plain):
            raise self.error(column, f"{text[:40]!r} is not a number of zero or more")
        if Decimal(plain) > MAX_NUMBER:
            raise self.error(column, f"{text!r} is over the limit of {MAX_NUMBER:.0e}")
        return float(plain)

    def required(self, column: str) -> float:
        value = self.number(column)
        if value is None:
            raise self.error(column, "a number is needed here")
        return value

    def count(self, column: str, default: int | None = None) -> int:
        value = self.required(column) if default is None else self.number(column) or default
        if value != int(value):
            raise self.error(column, f"{self.text(column)!r} is not a whole number")
        return int(value)

    def _ungrouped(self, column: str, text: str) -> str:
        grouped = _GROUPED.fullmatch(text)
        if not grouped:
            return text.replace(",", ".")
        mark, fraction = grouped[1], grouped[3] or ""
        if text.count(mark) == 1 and not fraction:
            if mark in ".," and self.decimal_comma:
                cause = f"{text!r} could be a fraction or thousands: save it without separators"
                raise self.error(column, cause)
            if mark == ".":
                return text
        return text.removesuffix(fraction).replace(mark, "") + fraction.replace(",", ".")


def read_rows(path: Path, required: Collection[str], optional: Collection[str]) -> Iterator[Row]:
    """The rows under the header, which may have a title above it. Other columns are ignored."""
    text = _text_of(path)
    delimiter, header_line, names = _find_header(path, text, required)
    wanted = {index: name for index, name in enumerate(names) if name in (*required, *optional)}
    for name in wanted.values():
        if names.count(name) > 1:
            raise MoorageError(f"{path}: line {header_line}: the column {name} is there twice")
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            filled = [index for index, cell in enumerate(cells) if cell.strip()]
            if reader.line_num <= header_line or not filled or _is_remark(cells, filled, names):
                continue
            if filled[-1] >= len(names):
                cause = f"{filled[-1] + 1} cells, but the header has {len(names)} columns"
                raise MoorageError(f"{path}: line {reader.line_num}: {cause}")
            found = {name: cells[at].strip() for at, name in wanted.items() if at < len(cells)}
            yield Row(path, reader.line_num, found, decimal_comma=delimiter == ";")
    except csv.Error as error:
        raise MoorageError(f"{path}: line {reader.line_num}: {error}") from None


def as_cell(text: str) -> str:
    """Keep a spreadsheet from running a name as a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def _text_of(path: Path) -> str:
    data = read_bytes(path, MAX_BYTES)
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise MoorageError(f"{path} is a workbook or an archive: save it as CSV")
    return to_text(data).rstrip("\x1a")


def _find_header(path: Path, text: str, required: Collection[str]) -> tuple[str, int, list[str]]:
    missing = list(required)
    for number, line in enumerate(islice(io.StringIO(text, newline=None), _HEADER_WITHIN), 1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line[:65536]], delimiter=delimiter, skipinitialspace=True), [])
            names = [column_name(cell) for cell in cells]
            absent = [name for name in required if name not in names]
            if not absent:
                return delimiter, number, names
            missing = min(missing, absent, key=len)
    raise MoorageError(f"{path}: the header lacks the column(s) {', '.join(missing)}")


def column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip(" \t\u00a0\ufeff#").lower())


def _is_remark(cells: list[str], filled: list[int], names: list[str]) -> bool:
    """A comment, or the header again where two files were joined."""
    if filled == [0] and cells[0].startswith("#"):
        return True
    return column_name(cells[0]) == names[0] and [column_name(cell) for cell in cells] == names
