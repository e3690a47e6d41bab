"""The figures of a run, and the median of several."""

from __future__ import annotations

import math
import os
import platform
import statistics
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib import metadata
from pathlib import Path

from moorage_cli import __version__
from moorage_cli.bench.scenarios import Outcome
from moorage_cli.bench.workload import Options
from moorage_cli.cluster.binaries import binary

Figures = dict[str, float | None]
Curve = list[tuple[float, float]]

_CURVE_POINTS = 200


@dataclass(frozen=True)
class Result:
    """A figure is None where it could not be measured, such as the CPU of a remote core."""

    scenario: str
    target: str
    options: Options
    figures: Figures
    curves: dict[str, Curve] = field(default_factory=dict)
    runs: list[Figures] = field(default_factory=list)


def percentile(ordered: Sequence[float], percent: float) -> float:
    """By nearest rank, so it is always a value that was seen."""
    return ordered[max(0, math.ceil(len(ordered) * percent / 100) - 1)]


def summarise(outcome: Outcome) -> tuple[Figures, dict[str, Curve]]:
    waits = sorted(1000 * (end - start) for start, end in outcome.spans)
    first = min(start for start, _ in outcome.spans)
    ends = sorted(end - first for _, end in outcome.spans)
    figures: Figures = {
        "pods": outcome.pods,
        "seconds": ends[-1],
        "pods_per_s": outcome.pods / ends[-1] if outcome.pods and ends[-1] else None,
        "p50_ms": percentile(waits, 50),
        "p99_ms": percentile(waits, 99),
    }
    percents = [100 * step / _CURVE_POINTS for step in range(_CURVE_POINTS + 1)]
    curves = {"latency": [(percent, percentile(waits, percent)) for percent in percents]}
    if outcome.pods:
        curves["placed"] = [(percentile(ends, p), outcome.pods * p / 100) for p in percents]
    return figures | outcome.figures, curves


def median_of(results: Sequence[Result]) -> Result:
    """Each figure's median, with the curves of the run that took the middle time."""
    figures: Figures = {}
    for name in results[0].figures:
        values = [value for result in results if (value := result.figures[name]) is not None]
        figures[name] = statistics.median(values) if values else None
    middle = sorted(results, key=lambda result: result.figures["seconds"] or 0)[len(results) // 2]
    return replace(middle, figures=figures, runs=[result.figures for result in results])


def environment(with_kubernetes: bool) -> dict[str, str]:
    """The machine and the versions, without which a figure means little."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    facts = {
        "processor": f"{_processor()}, {cores} cores",
        "memory": f"{memory:.1f} GiB",
        "system": f"{platform.system()} {platform.release()}",
        "python": platform.python_version(),
        "moorage": __version__,
        **{name: metadata.version(name) for name in ("grpcio", "protobuf", "numpy", "uvloop")},
    }
    if with_kubernetes:
        command = [str(binary("kube-apiserver")), "--version"]
        facts["kubernetes"] = subprocess.check_output(command, text=True).split()[-1]
    return facts


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    for line in info.read_text().splitlines() if info.exists() else ():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()
