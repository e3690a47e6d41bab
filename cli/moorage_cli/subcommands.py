"""Finds the modules in `moorage_cli.commands`, and imports one only when it is asked for."""

import importlib
import pkgutil
from typing import Any

import typer
import typer.core
import typer.main

from moorage_cli import commands


def command_names() -> list[str]:
    modules = pkgutil.iter_modules(commands.__path__)
    return sorted(module.name for module in modules if not module.name.startswith("_"))


def load_command(name: str) -> Any:
    """The parsed form of a subcommand. Typer keeps its type private."""
    app = importlib.import_module(f"{commands.__name__}.{name}").app
    parent = typer.Typer(add_completion=False)  # Completion belongs to the top level alone.
    if len(app.registered_commands) == 1 and not app.registered_callback:
        parent.registered_commands = app.registered_commands
        command = typer.main.get_command(parent)
    else:
        parent.add_typer(app, name=name, no_args_is_help=True)
        command = typer.main.get_group(parent).commands[name]
    command.name = name
    return command


class LazyCommands(typer.core.TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return command_names()

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        return load_command(cmd_name) if cmd_name in command_names() else None
