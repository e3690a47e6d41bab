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

#: The scenarios that take no target, with their defaults.
_ON_THE_ENGINE: Mapping[str, Mapping[str, Any]] = {
    "churn": {"seconds": 3600, "lifetime": 60},
    "topology": {"gang_size": 1024},
    "topology-refusal": {"gang_size": 1024},
    "topology-preemption": {"gang_size": 700, "lift_eviction_cap": True},
    "admission": {"backlog": 3000, "queues": 30},
    "admission-one-cohort": {"backlog": 3000, "queues": 200},
    "release-sizes": {"backlog": 4000, "nodes": 200},
    "release-gangs": {"backlog": 2000, "nodes": 1000, "queues": 50},
    "finish-quota": {"backlog": 2000, "nodes": 200, "queues": 6},
    "finish-room": {"backlog": 1000, "nodes": 200, "queues": 6},
    "finish-reclaim": {"backlog": 200},
    "victim-leaves": {"backlog": 800},
}


_WITH_WORKLOADS = ("admission", "finish-", "victim-leaves")
_WITH_A_BACKLOG = ("release-", *_WITH_WORKLOADS)
#: How the names of the scenarios that heed each option begin.
_HEEDED_BY = {
    "backlog": _WITH_A_BACKLOG,
    "events": ("release-", "finish-", "victim-leaves"),
    "fair_sharing": _WITH_WORKLOADS,
    "topology": _WITH_WORKLOADS,
    "run_limits": _WITH_A_BACKLOG,
    "devices": _WITH_A_BACKLOG,
}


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
    for option, heeding in _HEEDED_BY.items():
        if sizes.get(option) and not any(name.startswith(heeding) for name in scenarios):
            raise MoorageError(
                f"--{option.replace('_', '-')} does nothing for {', '.join(scenarios)}"
            )
    trials = []
    for name in dict.fromkeys(scenarios):
        if name in _ON_THE_ENGINE:
            trials.append(Trial(name, "engine", Options(**{**_ON_THE_ENGINE[name], **sizes})))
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
                from moorage_cli.bench.churn import run_churn  # Only these need the engine here.

                results.append(run_churn(options, progress))
            elif trial.scenario.startswith("topology"):
                from moorage_cli.bench.topology import run_topology

                results.append(run_topology(trial.scenario, options))
            elif trial.scenario.startswith("admission"):
                from moorage_cli.bench.admission import run_admission

                results.append(run_admission(trial.scenario, options))
            elif trial.target == "engine":
                from moorage_cli.bench.growth import run_growth

                results.append(run_growth(trial.scenario, options))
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
