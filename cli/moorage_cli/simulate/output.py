"""A replay's figures as tables, JSON and a page; and its runs as CSV."""

import csv
import io
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path

from rich.console import RenderableType

from moorage_api.errors import MoorageError
from moorage_cli import report
from moorage_cli.look.text import literal, show, table
from moorage_cli.simulate.figures import Figures, Waits
from moorage_cli.simulate.replay import Outcome
from moorage_cli.simulate.sheet import as_cell
from moorage_cli.simulate.trace import GPU

Results = Mapping[str, Figures]  # by the name of the queue file
_Table = tuple[str, list[str], list[list[str]]]

_NEVER_RAN_SHOWN = 10
_HOURLY_UNITS = {"cpu": ("core-hours", 1000), "memory": ("GiB-hours", 2**30), GPU: ("GPU-hours", 1)}


def refuse_to_overwrite(inputs: Iterable[Path | None], outputs: Iterable[Path | None]) -> None:
    taken = {os.path.realpath(path) for path in inputs if path}
    for path in filter(None, outputs):
        if os.path.realpath(path) in taken:
            raise MoorageError(f"{path} is given twice, and writing it would lose what it holds")
        taken.add(os.path.realpath(path))


def print_tables(results: Results) -> None:
    parts: list[RenderableType] = []
    for title, headings, rows in _tables(results):
        if not rows:
            continue
        shown = table(headings, rows, names=1 + (len(headings) == 2))
        parts += [literal(title, "bold"), shown] if title.startswith("Never") else [shown]
    show(*parts)


def print_json(results: Results) -> None:
    """One object for one queue file; for a comparison, a list of them under `runs`."""
    runs = [{"config": name, **asdict(figures)} for name, figures in results.items()]
    for run in runs:
        del run["timeline"]
    print(json.dumps(runs[0] if len(runs) == 1 else {"runs": runs}, indent=2))


def write_page(path: Path, results: Results) -> None:
    blocks = list(_charts(results)) or [report.Text("No pod ran, so there is nothing to plot.")]
    for title, headings, rows in _tables(results):
        blocks += [report.Heading(title), report.Table(headings, rows)] if rows else []
    report.write_report(path, report.render_page("Moorage simulation", blocks))


def _charts(results: Results) -> Iterator[report.Block]:
    """Only those that have something to show."""
    for resource in next(iter(results.values())).timeline:
        lines = {
            name: [(seconds / 3600, 100 * share) for seconds, share in each.timeline[resource]]
            for name, each in results.items()
        }
        if any(percent for line in lines.values() for _, percent in line):
            yield report.LineChart(f"{resource} in use", "hours", "percent", lines, y_top=100)
    bars = {
        name: {size: waits.p95 for size, waits in each.waits_by_size.items()}
        for name, each in results.items()
    }
    if any(bars.values()):
        yield report.BarChart("95th percentile of the wait, by job size", "s", bars, _duration)


def write_runs(path: Path, outcome: Outcome, with_gpus: bool = False) -> None:
    """A pod that is still running at the end has no end."""
    text = io.StringIO()
    rows = csv.writer(text, lineterminator="\n")
    rows.writerow(["name", "node", "start", "end", *["gpus"] * with_gpus])
    for run in outcome.runs:
        end = _seconds(run.end - outcome.origin) if run.end <= outcome.end else ""
        start = _seconds(run.start - outcome.origin)
        gpus = [as_cell("|".join(run.devices))] * with_gpus
        rows.writerow([as_cell(run.pod.name), as_cell(run.node), start, end, *gpus])
    report.write_report(path, text.getvalue())


def _duration(seconds: float) -> str:
    """In two units, so that 2h32m can be compared with 1h53m."""
    if round(seconds) < 60:
        return f"{seconds:.0f}s"
    if round(seconds) < 3600:
        return "{}m{:02}s".format(*divmod(round(seconds), 60))
    return "{:,}h{:02}m".format(*divmod(round(seconds / 60), 60))


def _seconds(value: float) -> str:
    return f"{value:.6f}".rstrip("0").rstrip(".")


def _tables(results: Results) -> Iterator[_Table]:
    names, several = list(results), len(results) > 1
    summaries = [_summary(figures) for figures in results.values()]
    rows = [[label, *(each[label] for each in summaries)] for label in summaries[0]]
    yield "Summary", ["", *names] if several else ["", ""], rows

    def labelled(label: str, name: str) -> str:
        return f"{label} ({name})" if several else label

    spread = ["Jobs", "Mean", "p50", "p95", "Max"]
    for title, field in (("Wait by queue", "waits_by_queue"), ("Wait by size", "waits_by_size")):
        found = [(name, getattr(figures, field)) for name, figures in results.items()]
        labels = dict.fromkeys(label for _, waits in found for label in waits)
        rows = [
            [labelled(label, name), *_wait_cells(waits[label])]
            for label in labels
            for name, waits in found
            if label in waits
        ]
        yield title, [title, *spread], rows
    rows = [
        [
            labelled(level, name),
            f"{one.gangs:,}",
            f"{one.in_one:,}",
            f"{one.mean:.2f}",
            f"{one.max}",
        ]
        for name, figures in results.items()
        for level, one in figures.spans.items()
    ]
    if rows:
        yield "Domains spanned", ["Domains spanned", "Gangs", "In one", "Mean", "Max"], rows
    rows = [
        [labelled(kind or "unlabelled", name), *_hour_cells(usage)]
        for name, figures in results.items()
        for kind, usage in figures.usage_by_instance_type.items()
    ]
    yield "Usage", ["Instance type", *(unit for unit, _ in _HOURLY_UNITS.values())], rows
    for name, figures in results.items():
        if causes := [list(pair) for pair in figures.never_ran.items()]:
            shown = causes[:_NEVER_RAN_SHOWN]
            more = f", the first {len(shown)} (--json lists all)" if shown != causes else ""
            yield labelled("Never ran", name) + more, ["Pod", "Cause"], shown


def _summary(figures: Figures) -> dict[str, str]:
    fragmentation = "-" if figures.fragmentation is None else f"{figures.fragmentation:.1%}"
    return {
        "Pods run": f"{figures.pods_run:,}",
        "Pods that never ran": f"{len(figures.never_ran):,}",
        "Time simulated": _duration(figures.seconds),
        **{f"{name} in use": f"{share:.1%}" for name, share in figures.utilisation.items()},
        "Free GPUs on part-used nodes": fragmentation,
        "Preemptions": f"{figures.preemptions:,}",
        "Pods moved": f"{figures.moves:,}",
        "Stopped at a limit": f"{figures.capped:,}",
    }


def _wait_cells(waits: Waits) -> list[str]:
    return [f"{waits.jobs:,}", *map(_duration, (waits.mean, waits.p50, waits.p95, waits.max))]


def _hour_cells(usage: Mapping[str, float]) -> list[str]:
    return [f"{usage.get(name, 0) / size / 3600:,.1f}" for name, (_, size) in _HOURLY_UNITS.items()]
