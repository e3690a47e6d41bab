"""`moorage run`: the core and the shim as two supervised processes."""

import json
import os
import socket
import sys
from typing import Any, NoReturn

import typer
import typer.core

from moorage_api.address import Address
from moorage_api.errors import MoorageError
from moorage_cli.subcommands import load_command

app = typer.Typer()

_CHILDREN = ("core", "shim")
_CORE_ADDRESS = "--core"  # `run` sets this itself.
_LISTENERS = ("--listen", "--http", "--shim-http")
_WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1"}

Flags = dict[str, Any]


class PairCommand(typer.core.TyperCommand):
    """Takes every option of `core` and `shim`, so that the three cannot drift apart."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        options: dict[str, Any] = {}
        for child in _CHILDREN:
            for option in load_command(child).params:
                option.name = option.opts[0].lstrip("-").replace("-", "_")
                option.rich_help_panel = option.rich_help_panel or f"The {child}"
                options.setdefault(option.opts[0], option)
        del options[_CORE_ADDRESS]
        self.params = list(options.values())

    def invoke(self, ctx: Any) -> NoReturn:
        flags = {option.opts[0]: ctx.params[option.name] for option in self.params}
        _supervise(flags, log_level=ctx.parent.params["log_level"])


@app.command(cls=PairCommand)
def run() -> None:
    """Run the core and the shim as two processes, and restart either if it dies."""


def _supervise(flags: Flags, log_level: str) -> NoReturn:
    from moorage_cli import supervisor

    reservations = [_reserve(flags, name) for name in _LISTENERS if _wants_any_port(flags[name])]
    host, port = Address.parse(flags["--listen"])
    flags[_CORE_ADDRESS] = str(Address(_WILDCARDS.get(host, host), port))
    children = {child: [log_level, _options(child, flags)] for child in _CHILDREN}
    for reservation in reservations:
        # Only Linux lets a child listen on a port that stays reserved here.
        reservation.set_inheritable(sys.platform == "linux")
    # Each of gRPC's threads would otherwise keep freed memory of its own.
    os.environ.setdefault("MALLOC_ARENA_MAX", "1")
    # Replacing this process gives back the memory that parsing the command line took.
    os.execv(sys.executable, [sys.executable, "-Pm", supervisor.__name__, json.dumps(children)])


def _wants_any_port(address: str | None) -> bool:
    return bool(address) and Address.parse(str(address)).port == 0


def _reserve(flags: Flags, name: str) -> socket.socket:
    """Turn port 0 into one port, which every restart of the child then uses."""
    host = Address.parse(flags[name]).host
    reservation = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    try:
        reservation.bind((host, 0))
    except OSError as error:
        raise MoorageError(f"cannot listen on {flags[name]}: {error.strerror}") from None
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    flags[name] = str(Address(host, reservation.getsockname()[1]))
    return reservation


def _options(child: str, flags: Flags) -> str:
    params = load_command(child).params
    return json.dumps({option.name: flags[option.opts[0]] for option in params}, default=str)
