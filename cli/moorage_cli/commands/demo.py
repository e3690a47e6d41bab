"""`moorage demo`: sample jobs on a throwaway real control plane."""

import sys
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def demo(
    once: Annotated[
        bool, typer.Option("--once", help="Exit when the sample jobs are placed.")
    ] = False,
) -> None:
    """Schedule sample jobs on a throwaway real control plane.

    On a terminal it then stays up, for you to explore, until Ctrl-C.
    """
    from moorage_cli.demo.stage import run_demo

    run_demo(stay_up=sys.stdout.isatty() and not once)
