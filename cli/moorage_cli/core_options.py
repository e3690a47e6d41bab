"""The options by which a command reaches a core, spelt the same way everywhere."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

_TLS = "TLS to the core"

CoreAddress = Annotated[
    str,
    typer.Option("--core", envvar="MOORAGE_CORE", metavar="HOST:PORT", help="The core's address."),
]
TlsCa = Annotated[
    Path | None,
    typer.Option(
        "--tls-ca",
        envvar="MOORAGE_TLS_CA",
        help="Use TLS, and trust this authority for the core's certificate.",
        rich_help_panel=_TLS,
    ),
]
TlsCert = Annotated[
    Path | None,
    typer.Option(
        "--tls-cert",
        envvar="MOORAGE_TLS_CERT",
        help="This client's certificate, for mutual TLS.",
        rich_help_panel=_TLS,
    ),
]
TlsKey = Annotated[
    Path | None,
    typer.Option(
        "--tls-key",
        envvar="MOORAGE_TLS_KEY",
        help="The key of that certificate.",
        rich_help_panel=_TLS,
    ),
]
