"""Runs `core` or `shim` for `moorage run`, with the options that it has parsed already.

Parsing them again would load a validation library: a tenth of each process's memory.
"""

import importlib
import sys
from functools import partial
from typing import get_type_hints

import msgspec

from moorage_cli.main import run_command, start_logging


def _run(name: str, log_level: str, options: str) -> None:
    start_logging(log_level)
    command = getattr(importlib.import_module(f"moorage_cli.commands.{name}"), name)
    types = get_type_hints(command)
    command(
        **{
            option: msgspec.convert(value, types[option], dec_hook=lambda kind, text: kind(text))
            for option, value in msgspec.json.decode(options).items()
        }
    )


if __name__ == "__main__":
    run_command(partial(_run, *sys.argv[1:]))
