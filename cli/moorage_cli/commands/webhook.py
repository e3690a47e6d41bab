"""`moorage webhook`: the admission webhook."""

from pathlib import Path
from typing import Annotated

import typer

from moorage_api.address import DEFAULT_HTTP_ADDRESS, Address

app = typer.Typer()


@app.command()
def webhook(
    kubeconfig: Annotated[
        Path | None, typer.Option(help="Default: $KUBECONFIG, or the pod's service account.")
    ] = None,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where to serve HTTPS.")
    ] = "127.0.0.1:9443",
    core_http: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="The core that checks queue files.")
    ] = DEFAULT_HTTP_ADDRESS,
    name: Annotated[
        str, typer.Option(help="The name of its Service, Secret and webhook configurations.")
    ] = "moorage-webhook",
    own_namespace: Annotated[
        str, typer.Option(help="Where Moorage runs. Default: the kubeconfig's namespace.")
    ] = "",
    scheduler_name: Annotated[
        list[str] | None,
        typer.Option(help="A name of Moorage's. Pods get the first.", show_default="moorage"),
    ] = None,
    trusted_user: Annotated[
        list[str] | None,
        typer.Option(help="A controller that may act for other users; * matches any text."),
    ] = None,
    host: Annotated[
        list[str] | None,
        typer.Option(help="A name or address for its certificate, beside the Service's."),
    ] = None,
    admission_config: Annotated[
        Path | None, typer.Option(help="Kueue's Configuration file, as the shim has it.")
    ] = None,
) -> None:
    """Run the admission webhook that the Helm chart registers."""
    from moorage_cli.signals import run_until_stopped
    from moorage_shim.kube.client import KubeClient
    from moorage_shim.webhook.server import Settings, serve
    from moorage_shim.workloads import config

    client = KubeClient.from_kubeconfig(kubeconfig)
    settings = Settings(
        listen=Address.parse(listen),
        core_http=Address.parse(core_http),
        name=name,
        own_namespace=own_namespace or client.config.namespace,
        scheduler_names=scheduler_name or ["moorage"],
        trusted_users=trusted_user or (),
        extra_hosts=host or (),
        admission=config.load(admission_config),
    )

    async def connect_and_serve() -> None:
        async with client:
            await serve(client, settings)

    run_until_stopped(connect_and_serve)
