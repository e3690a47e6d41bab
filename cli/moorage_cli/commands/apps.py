"""`moorage apps`."""

import time
from functools import partial
from typing import Annotated

import typer

from moorage_api.address import DEFAULT_CORE_ADDRESS
from moorage_cli.core_options import CoreAddress, TlsCa, TlsCert, TlsKey
from moorage_cli.look.asking import AsJson, InPartition, Target, ask, print_json

app = typer.Typer()


@app.command()
def apps(
    queue: Annotated[str, typer.Option(help="Only this queue and those below it.")] = "",
    state: Annotated[str, typer.Option(help="Only this state, such as running or waiting.")] = "",
    search: Annotated[str, typer.Option(help="A job, pod or user, such as job/train.")] = "",
    partition: InPartition = "",
    as_json: AsJson = False,
    core: CoreAddress = DEFAULT_CORE_ADDRESS,
    tls_ca: TlsCa = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
) -> None:
    """Show applications, with estimated starts and usage by instance type."""
    from moorage_cli.look import tables

    found = ask(
        lambda client: client.applications(partition, queue=queue, state=state, search=search),
        Target(core, tls_ca, tls_cert, tls_key),
    )
    if as_json:
        print_json(found)
    else:
        tables.show_by_partition(
            found, partial(tables.application_tables, now=time.time()), "No applications."
        )
