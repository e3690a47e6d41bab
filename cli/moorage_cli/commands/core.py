"""`moorage core`: the core alone."""

from __future__ import annotations

import gc
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from moorage_api.address import DEFAULT_CORE_ADDRESS, DEFAULT_HTTP_ADDRESS
from moorage_cli.imports import import_aiohttp

if TYPE_CHECKING:
    from moorage_core.server.core import Settings

app = typer.Typer()


def _security(help: str) -> object:
    return typer.Option(help=help, rich_help_panel="Security", show_default=False)


@app.command()
def core(
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where gRPC listens. Port 0 picks one.")
    ] = DEFAULT_CORE_ADDRESS,
    http: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where REST, metrics and the page are served.")
    ] = DEFAULT_HTTP_ADDRESS,
    config: Annotated[
        Path | None,
        typer.Option(help="The queue file, reloaded as it changes. Else a queue per namespace."),
    ] = None,
    instance_type_label: Annotated[
        str, typer.Option(help="The node label by which usage is reported.")
    ] = "node.kubernetes.io/instance-type",
    server_cert: Annotated[
        Path | None, _security("Serve gRPC over TLS with this certificate, reloaded as it rotates.")
    ] = None,
    server_key: Annotated[Path | None, _security("The key of --server-cert.")] = None,
    client_ca: Annotated[
        Path | None, _security("Demand client certificates signed by this authority.")
    ] = None,
    insecure: Annotated[
        bool, _security("Let gRPC and HTTP listen beyond loopback without TLS.")
    ] = False,
    insecure_http: Annotated[bool, _security("Let only HTTP do so.")] = False,
    http_token_file: Annotated[
        Path | None, _security("Demand the token in this file of HTTP clients.")
    ] = None,
) -> None:
    """Run the core alone, serving moorage.v1, si.v1 and HTTP."""
    gc.disable()  # until it serves: loading makes many objects, and no garbage
    import_aiohttp()
    from moorage_api.tls import TlsFiles
    from moorage_cli.signals import run_until_stopped
    from moorage_core.server.core import Settings
    from moorage_core.server.observe import read_token

    tls = TlsFiles.given(client_ca, server_cert, server_key)
    token = read_token(http_token_file) if http_token_file else None
    settings = Settings(
        listen, http, config, instance_type_label, tls, insecure, insecure_http, token
    )
    run_until_stopped(lambda: _serve(settings))


async def _serve(settings: Settings) -> None:
    import anyio

    from moorage_api.readiness import announce_ready
    from moorage_core.server.core import serve, tune_garbage_collector

    async with serve(settings):
        tune_garbage_collector()
        announce_ready()
        await anyio.sleep_forever()
