"""Results as a table for the terminal, as JSON and as a page."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict

import rich.box
import rich.table
from rich.console import Console

from moorage_cli.bench.results import Result
from moorage_cli.report import BarChart, Block, Heading, LineChart, Table, Text, render_page
from moorage_cli.report.page import cell

_COLUMNS = {
    "pods": "pods",
    "pods_per_s": "pods/s",
    "p50_ms": "p50 ms",
    "p99_ms": "p99 ms",
    "cpu_seconds": "CPU s",
    "peak_mib": "MiB",
}
_CURVES = {
    "placed": ("Pods placed", "seconds", "pods"),
    "latency": ("Latency", "percentile", "milliseconds"),
    "memory": ("Memory", "virtual minutes", "MiB resident"),
    "objects": ("Live objects", "virtual minutes", "allocated blocks"),
}


def print_table(results: Sequence[Result]) -> None:
    table = rich.table.Table("scenario", "target", box=rich.box.SIMPLE_HEAD, collapse_padding=True)
    for header in _COLUMNS.values():
        table.add_column(header, justify="right")
    for row in _rows(results):
        table.add_row(*map(cell, row))
    console = Console(markup=False, highlight=False)
    console.print(table)
    for note in _notes(results):
        console.print(note)


def as_json(results: Sequence[Result], environment: dict[str, str]) -> str:
    entries = [
        {"scenario": result.scenario, "target": result.target}
        | result.figures
        | {"options": asdict(result.options), "runs": result.runs}
        for result in results
    ]
    return json.dumps({"environment": environment, "results": entries}, indent=2)


def as_html(results: Sequence[Result], environment: dict[str, str]) -> str:
    blocks: list[Block] = [Table(["scenario", "target", *_COLUMNS.values()], _rows(results))]
    blocks += map(Text, _notes(results))
    rates: dict[str, dict[str, float]] = {}
    for result in results:
        if rate := result.figures.get("pods_per_s"):
            rates.setdefault(result.target, {})[result.scenario] = rate
    blocks.append(BarChart("Rate", "pods/s", rates))
    for scenario in dict.fromkeys(result.scenario for result in results):
        blocks += _section([result for result in results if result.scenario == scenario])
    blocks += [Heading("Machine and versions"), Table(["", ""], list(environment.items()))]
    return render_page("Moorage benchmark", blocks)


def _section(results: Sequence[Result]) -> Iterator[Block]:
    yield Heading(results[0].scenario)
    settings = asdict(results[0].options) | {"runs": len(results[0].runs)}
    yield Text(", ".join(f"{name} {cell(value)}" for name, value in settings.items()))
    for name, labels in _CURVES.items():
        if series := {each.target: each.curves[name] for each in results if name in each.curves}:
            yield LineChart(*labels, series)


def _rows(results: Sequence[Result]) -> list[list[object]]:
    return [[each.scenario, each.target, *map(each.figures.get, _COLUMNS)] for each in results]


def _notes(results: Sequence[Result]) -> Iterator[str]:
    """The figures that only some scenarios have."""
    for result in results:
        extra = [
            f"{name} {cell(value)}"
            for name, value in result.figures.items()
            if name not in _COLUMNS and name != "seconds"
        ]
        if extra:
            yield f"{result.scenario} on {result.target}: {', '.join(extra)}"
