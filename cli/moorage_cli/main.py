"""The entry point: finds the subcommand, runs it, and turns failures into one line."""

import enum
import io
import os
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from moorage_api.errors import MoorageError
from moorage_cli import __version__
from moorage_cli.imports import hidden
from moorage_cli.subcommands import LazyCommands


class LogLevel(enum.StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


app = typer.Typer(
    cls=LazyCommands,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"moorage {__version__}")
        raise typer.Exit


@app.callback()
def moorage(
    context: typer.Context,
    log_level: Annotated[
        LogLevel, typer.Option(envvar="MOORAGE_LOG_LEVEL", help="Least severe level to log.")
    ] = LogLevel.INFO,
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """A batch and AI scheduler for Kubernetes."""
    if context.invoked_subcommand != "run":  # Its children log, and it has no time to lose.
        start_logging(log_level)


def start_logging(level: str) -> None:
    with hidden("rich"), hidden("greenlet"):  # structlog would load them, at 4 MiB a process.
        from moorage_cli.logs import configure_logging

    configure_logging(level)


def _user_error(error: BaseException) -> MoorageError | None:
    """Find the error meant for the user, also inside the groups that task groups raise."""
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(_user_error, error.exceptions)), None)
    return error if isinstance(error, MoorageError) else None


def main(name: str = "moorage") -> None:
    run_command(lambda: app(prog_name=name))


def run_command(command: Callable[[], object]) -> None:
    # gRPC's C core would write its own lines between the JSON ones, and OpenBLAS start threads.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):  # Users' names may not be in the locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        command()
    except (MoorageError, BaseExceptionGroup) as error:
        if cause := _user_error(error):
            sys.exit(f"moorage: {cause}")
        raise


def kubectl_plugin() -> None:
    main("kubectl moorage")
