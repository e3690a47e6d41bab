"""`moorage snapshot`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def snapshot(
    context: typer.Context,
    out: Annotated[Path, typer.Option("--out", "-o", help="The file to write.")],
    kubeconfig: Annotated[Path | None, typer.Option(help="As for `moorage shim`.")] = None,
    config: Annotated[
        Path | None, typer.Option(help="The queue file in force, if no ConfigMap holds it.")
    ] = None,
) -> None:
    """Save a live cluster for `moorage simulate --snapshot`. It only reads.

    Options of `moorage shim`, such as --scheduler-name, work here too.
    """
    import anyio

    from moorage_cli.simulate import output, recorder, snapshot_file
    from moorage_core.config import load_config

    output.refuse_to_overwrite([kubeconfig, config], [out])
    queue_file = load_config(config).text if config else ""
    arguments = [*context.args, *(["--kubeconfig", str(kubeconfig)] if kubeconfig else [])]
    taken = anyio.run(recorder.record, arguments)
    snapshot_file.save(out, replace(taken, queue_file=taken.queue_file or queue_file))
    kinds = [command.WhichOneof("kind") for command in taken.commands]
    print(f"Saved {kinds.count('add_node')} nodes and {kinds.count('put_ask')} pods in {out}")
