"""`moorage token`: the chart's HTTP token."""

import os
from pathlib import Path
from typing import Annotated

import typer

from moorage_api.errors import MoorageError

app = typer.Typer()


@app.command()
def token(
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", help="Where the chart is installed.")
    ] = "moorage",
    secret: Annotated[str, typer.Option(help="The Secret that holds it.")] = "moorage-http",
    kubeconfig: Annotated[
        Path | None, typer.Option(help="Default: $KUBECONFIG, or the pod's service account.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Write it to this file instead.")] = None,
) -> None:
    """Print the token for the web page, REST and metrics. Make one if its Secret is empty."""
    import anyio

    from moorage_shim.http_token import shared_token
    from moorage_shim.kube.client import KubeClient

    async def fetch() -> bytes:
        async with KubeClient.from_kubeconfig(kubeconfig) as client:
            return await shared_token(client, namespace, secret)

    found = anyio.run(fetch)
    if out is None:
        typer.echo(found.strip())
        return
    os.umask(0o077)
    try:
        out.write_bytes(found)
    except OSError as error:
        raise MoorageError(f"cannot write {out}: {error.strerror}") from None
