"""`moorage nodes`."""

import typer

from moorage_api.address import DEFAULT_CORE_ADDRESS
from moorage_cli.core_options import CoreAddress, TlsCa, TlsCert, TlsKey
from moorage_cli.look.asking import AsJson, InPartition, Target, ask, print_json

app = typer.Typer()


@app.command()
def nodes(
    partition: InPartition = "",
    as_json: AsJson = False,
    core: CoreAddress = DEFAULT_CORE_ADDRESS,
    tls_ca: TlsCa = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
) -> None:
    """Show the nodes and how full they are."""
    from moorage_cli.look import tables

    found = ask(lambda client: client.nodes(partition), Target(core, tls_ca, tls_cert, tls_key))
    if as_json:
        print_json(found)
    else:
        tables.show_by_partition(found, tables.node_tables, "No nodes.")
