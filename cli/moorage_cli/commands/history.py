"""`moorage history`."""

from datetime import UTC, datetime, time
from pathlib import Path
from typing import Annotated

import typer

from moorage_api.address import DEFAULT_CORE_ADDRESS
from moorage_api.errors import MoorageError
from moorage_cli.commands._suspension import Kubeconfig
from moorage_cli.core_options import CoreAddress, TlsCa, TlsCert, TlsKey
from moorage_cli.look.asking import Target, ask
from moorage_cli.usage.options import OwnNamespace, RecordName, Since, day_of

app = typer.Typer()


@app.command()
def history(
    out: Annotated[Path, typer.Option("--out", "-o", help="The folder to write three files in.")],
    since: Since = "7d",
    namespace: OwnNamespace = "",
    record: RecordName = "moorage-usage",
    kubeconfig: Kubeconfig = None,
    partition: Annotated[str, typer.Option(help="The shim's partition.")] = "default",
    core: CoreAddress = DEFAULT_CORE_ADDRESS,
    tls_ca: TlsCa = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
) -> None:
    """Export past and present jobs, the nodes and the queues, for `moorage simulate`."""
    from moorage_api.query_client import QueryClient
    from moorage_cli.usage import export, reading

    first = day_of("--since", since, datetime.now(UTC).date())
    paths = [out / name for name in export.FILES]
    if taken := [path for path in paths if path.exists()]:  # it may have been edited
        raise MoorageError(f"{taken[0]} exists: delete it, or give another folder")

    async def write(asked: QueryClient) -> str:
        async with reading.opened(kubeconfig, namespace, record) as (client, store, _):
            return await export.export(
                asked,
                client,
                store,
                out,
                since=datetime.combine(first, time(), UTC).timestamp(),
                partition=partition,
            )

    print(ask(write, Target(core, tls_ca, tls_cert, tls_key)))
