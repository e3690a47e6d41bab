"""`moorage bench`: the load harness."""

from __future__ import annotations

import enum
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from moorage_api.errors import MoorageError
from moorage_cli.core_options import TlsCa, TlsCert, TlsKey

if TYPE_CHECKING:
    from moorage_cli.bench.results import Result

app = typer.Typer()


class Scenario(enum.StrEnum):
    BURST = "burst"
    STEADY = "steady"
    GANGS = "gangs"
    GANG_REFUSAL = "gang-refusal"
    AFFINITY = "affinity"
    TENANTS = "tenants"
    SHAPES = "shapes"
    PREEMPTION = "preemption"
    BACKLOG = "backlog"
    CHURN = "churn"
    TOPOLOGY = "topology"
    TOPOLOGY_REFUSAL = "topology-refusal"
    TOPOLOGY_PREEMPTION = "topology-preemption"
    ADMISSION = "admission"
    ADMISSION_ONE_COHORT = "admission-one-cohort"
    RELEASE_SIZES = "release-sizes"
    RELEASE_GANGS = "release-gangs"
    FINISH_QUOTA = "finish-quota"
    FINISH_ROOM = "finish-room"
    FINISH_RECLAIM = "finish-reclaim"
    VICTIM_LEAVES = "victim-leaves"


class Target(enum.StrEnum):
    CORE = "core"
    SI = "si"
    PAIR = "pair"
    KUBE_SCHEDULER = "kube-scheduler"
    LIMIT = "limit"


def _finite(value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise typer.BadParameter("it must be a finite number")
    return value


def _size(help: str, least: float = 1) -> object:
    return typer.Option(
        help=help,
        min=least,
        callback=_finite,
        metavar="N",
        show_default=False,
        rich_help_panel="Sizes (each scenario has defaults)",
    )


@app.command()
def bench(
    scenarios: Annotated[
        list[Scenario] | None,
        typer.Argument(metavar="SCENARIO", help=f"{', '.join(Scenario)}. Default: burst."),
    ] = None,
    target: Annotated[
        list[Target] | None,
        typer.Option(
            metavar="NAME",
            help="What to drive; repeat it to compare. Over gRPC: core (the default) or si. "
            "Through a real API server: pair, kube-scheduler or limit.",
        ),
    ] = None,
    address: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Drive this core, which must have no other client."),
    ] = None,
    pid: Annotated[
        int | None, typer.Option(min=1, help="That core's process, to report its CPU and memory.")
    ] = None,
    runs: Annotated[int, typer.Option(min=1, help="Report the median of this many runs.")] = 1,
    seed: Annotated[int, typer.Option(help="The same seed gives the same pods.")] = 1,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
    html: Annotated[Path | None, typer.Option(help="Also write a page with plots.")] = None,
    patience: Annotated[
        int, typer.Option(min=1, help="Give up after this many seconds with no answer.")
    ] = 120,
    nodes: Annotated[int | None, _size("Nodes in the cluster.")] = None,
    pods: Annotated[int | None, _size("Pods in all.")] = None,
    apps: Annotated[int | None, _size("Applications that share them.")] = None,
    queues: Annotated[int | None, _size("Queues that share the applications.")] = None,
    shapes: Annotated[int | None, _size("Different pod sizes.")] = None,
    gang_size: Annotated[int | None, _size("Pods in a gang.")] = None,
    rate: Annotated[float | None, _size("steady, churn: pods a second.", 0.01)] = None,
    load: Annotated[float | None, _size("steady: the rate as a share of the top.", 0.01)] = None,
    lifetime: Annotated[float | None, _size("steady, churn: mean seconds of life.", 0)] = None,
    seconds: Annotated[float | None, _size("steady, churn, backlog: how long.", 0.01)] = None,
    backlog: Annotated[int | None, _size("release-*, finish-*, victim-leaves: its size.")] = None,
    events: Annotated[int | None, _size("The same: how many events are timed.")] = None,
    fair_sharing: Annotated[
        bool, typer.Option("--fair-sharing", help="finish-*, victim-leaves: cohorts share fairly.")
    ] = False,
    topology: Annotated[
        bool, typer.Option("--topology", help="The same: each Workload asks for one rack.")
    ] = False,
    run_limits: Annotated[
        bool, typer.Option("--run-limits", help="release-*, finish-*: jobs declare a limit.")
    ] = False,
    devices: Annotated[
        bool, typer.Option("--devices", help="The same: each pod claims a GPU for two cores.")
    ] = False,
    tls_ca: TlsCa = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
) -> None:
    """Measure a scheduler under load, and check every placement that it makes."""
    import uvloop

    from moorage_api.tls import TlsFiles
    from moorage_cli.bench.plan import carry_out, plan
    from moorage_cli.bench.runner import Remote
    from moorage_cli.main import start_logging

    if rate and load:
        raise MoorageError("give --rate or --load, not both")
    if pid and not address:
        raise MoorageError("--pid goes with --address")
    if html and html.is_dir():
        raise MoorageError(f"cannot write {html}: it is a folder")
    if html and not html.parent.is_dir():
        raise MoorageError(f"cannot write {html}: there is no such folder")
    given = {
        "nodes": nodes,
        "pods": pods,
        "apps": apps,
        "queues": queues,
        "shapes": shapes,
        "gang_size": gang_size,
        "rate": rate,
        "lifetime": lifetime,
        "seconds": seconds,
        "backlog": backlog,
        "events": events,
        "fair_sharing": fair_sharing,
        "topology": topology,
        "run_limits": run_limits,
        "devices": devices,
        "seed": seed,
        "patience": patience,
    }
    sizes = {name: value for name, value in given.items() if value is not None}
    remote = Remote(address, TlsFiles.given(tls_ca, tls_cert, tls_key), pid) if address else None
    names = [each.value for each in scenarios or [Scenario.BURST]]
    trials = plan(names, [each.value for each in target or [Target.CORE]], sizes, bool(remote))
    start_logging("warning")  # an engine in this process would log each job that finishes
    results = []
    try:
        for trial in trials:
            results.append(uvloop.run(carry_out(trial, runs, load, remote)))
    finally:
        # One trial that fails, or Ctrl-C, must not cost the minutes spent on the others.
        if results:
            _report(results, as_json, html)


def _report(results: list[Result], as_json: bool, html: Path | None) -> None:
    from moorage_cli.bench import output
    from moorage_cli.bench.results import environment
    from moorage_cli.bench.runner import CLUSTER_TARGETS
    from moorage_cli.report import write_report

    machine = environment(any(result.target in CLUSTER_TARGETS for result in results))
    if as_json:
        print(output.as_json(results, machine))
    else:
        output.print_table(results)
    if html:
        write_report(html, output.as_html(results, machine))
