"""`moorage simulate`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from moorage_api.errors import MoorageError

app = typer.Typer()


class Policy(StrEnum):
    BACKFILL = "backfill"
    BALANCED = "balanced"
    STRICT = "strict"
    BEST_EFFORT = "best-effort"


@app.command()
def simulate(
    nodes: Annotated[Path | None, typer.Option(help="A CSV file of nodes.")] = None,
    pods: Annotated[Path | None, typer.Option(help="A CSV file of pods.")] = None,
    snapshot: Annotated[
        Path | None, typer.Option(help="Start from what `moorage snapshot` saved.")
    ] = None,
    assume_runtime: Annotated[
        float | None,
        typer.Option(min=1, help="Seconds that a snapshot's pods run if they declare no limit."),
    ] = None,
    config: Annotated[
        list[Path] | None,
        typer.Option(help="A queue file, or Kueue's objects. Give two to compare them."),
    ] = None,
    policy: Annotated[Policy | None, typer.Option(help="Overrides every queue's policy.")] = None,
    share_gpus: Annotated[
        bool, typer.Option("--share-gpus", help="Give a pod only its gpu_milli of a GPU.")
    ] = False,
    out: Annotated[
        Path | None,
        typer.Option(
            help="Write name,node,start,end for each time a pod ran; and gpus, if shared."
        ),
    ] = None,
    html: Annotated[Path | None, typer.Option(help="Write a page with plots.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not tables.")] = False,
) -> None:
    """Replay a trace on the real engine, in virtual time."""
    from moorage_cli.simulate import configs, figures, output, session, snapshot_file, trace

    if not (snapshot or (nodes and pods)):
        raise MoorageError("give --nodes and --pods, or --snapshot")
    if out and config and len(config) > 1:
        raise MoorageError("--out holds one replay: give one --config with it")
    output.refuse_to_overwrite([nodes, pods, snapshot, *(config or [])], [out, html])
    arrivals = trace.read_pods(pods, share_gpus) if pods else []
    if (levels := trace.levels_named(arrivals)) and not nodes:
        raise MoorageError(f"{pods} names the column {levels[0]} of a nodes file: give --nodes")
    inputs = session.Inputs(
        trace.read_nodes(nodes, levels, share_gpus) if nodes else [],
        arrivals,
        snapshot_file.load(snapshot) if snapshot else None,
        assume_runtime,
        share_gpus,
    )
    paths = config or []
    short = len({path.name for path in paths}) == len(paths)
    loaded = {path.name if short else str(path): configs.load(path) for path in paths}
    results = {}
    for name in loaded or ["default"]:
        outcome = session.simulate(inputs, loaded.get(name), policy)
        results[name] = figures.summarise(outcome)
        if out:
            output.write_runs(out, outcome, share_gpus)
    if html:
        output.write_page(html, results)
    (output.print_json if as_json else output.print_tables)(results)
