"""Turns a command line into runs, and carries them out with progress."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import rich.progress
from rich.console import Console

from moorage_api.errors import MoorageError
from moorage_cli.bench.results import Result, median_of
from moorage_cli.bench.runner import GRPC_TARGETS, Remote, at_load, run_once
from moorage_cli.bench.scenarios import SCENARIOS
from moorage_cli.bench.workload import Options

_CHURN_DEFAULTS: Mapping[str, Any] = {"seconds": 3600, "lifetime": 60}


@dataclass(frozen=True)
class Trial:
    scenario: str
    target: str
    options: Options


def plan(
    scenarios: Sequence[str], targets: Sequence[str], sizes: Mapping[str, Any], remote: bool
) -> list[Trial]:
    """Every scenario on each target that can play it. `sizes` override the scenarios' own."""
    if remote and not set(targets) <= set(GRPC_TARGETS):
        raise MoorageError("--address goes with the targets core and si")
    trials = []
    for name in dict.fromkeys(scenarios):
        if name == "churn":
            trials.append(Trial(name, "engine", Options(**{**_CHURN_DEFAULTS, **sizes})))
            continue
        scenario = SCENARIOS[name]
        able = [target for target in dict.fromkeys(targets) if target in scenario.targets]
        if not able:
            raise MoorageError(f"{name} runs only on {', '.join(sorted(scenario.targets))}")
        lift = name == "preemption" and not (remote and "si" in able)
        options = Options(**{**scenario.defaults, **sizes, "lift_eviction_cap": lift})
        trials += [Trial(name, target, options) for target in able]
    return trials


async def carry_out(trial: Trial, runs: int, load: float | None, remote: Remote | None) -> Result:
    options, results = trial.options, []
    if load and trial.scenario == "steady":
        with _progress(f"top rate for {trial.target}") as progress:
            options = await at_load(load, trial.target, options, progress, remote)
    for run in range(1, runs + 1):
        with _progress(f"{trial.scenario} on {trial.target}, run {run} of {runs}") as progress:
            if trial.scenario == "churn":
                from moorage_cli.bench.churn import run_churn  # It alone needs the engine here.

                results.append(run_churn(options, progress))
            else:
                results.append(
                    await run_once(trial.scenario, trial.target, options, progress, remote)
                )
    return median_of(results)


@contextmanager
def _progress(title: str) -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal, and one line for each run elsewhere."""
    if not sys.stderr.isatty():
        print(title, file=sys.stderr, flush=True)
        yield lambda done, total: None
        return
    columns = (
        "{task.description}",
        rich.progress.BarColumn(),
        rich.progress.MofNCompleteColumn(),
        rich.progress.TimeElapsedColumn(),
    )
    console = Console(stderr=True)
    with rich.progress.Progress(*columns, console=console, refresh_per_second=2) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total or None)
