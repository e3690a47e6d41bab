"""`moorage config`: work with queue files."""

from typing import Annotated

import typer

from moorage_api.errors import MoorageError

app = typer.Typer(no_args_is_help=True)


@app.callback()
def config() -> None:
    """Check a queue file."""


@app.command()
def check(
    file: Annotated[str, typer.Argument(help="A queue file or its ConfigMap; - reads stdin.")],
    strict: Annotated[bool, typer.Option("--strict", help="Fail on a warning too.")] = False,
) -> None:
    """Exit 0 if the scheduler would load FILE, or 1 with the line and the cause."""
    from moorage_api.files import read_bytes
    from moorage_core.config import parse_config

    path = "/dev/stdin" if file == "-" else file
    loaded = parse_config(read_bytes(path), source=path)
    for warning in loaded.warnings:
        typer.echo(f"warning: {warning}", err=True)
    if strict and loaded.warnings:
        raise MoorageError(f"{file}: --strict allows no warnings")
    typer.echo(f"{file} is valid")
    for partition in loaded.partitions:
        queues = [partition.root]
        for queue in queues:
            queues.extend(queue.children)
        rules = len(partition.placement_rules)
        typer.echo(f"partition {partition.name!r}: queues {len(queues)}, placement rules {rules}")
