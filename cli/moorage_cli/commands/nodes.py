"""`moorage nodes`."""

from typing import Annotated

import typer

from moorage_api.address import DEFAULT_CORE_ADDRESS
from moorage_cli.core_options import CoreAddress, TlsCa, TlsCert, TlsKey
from moorage_cli.look.asking import AsJson, InPartition, Target, ask, print_json

app = typer.Typer()


@app.command()
def nodes(
    name: Annotated[str, typer.Argument(help="Show each GPU of this node, and its pods.")] = "",
    gpus: Annotated[bool, typer.Option("--gpus", help="Show only the GPUs, by model.")] = False,
    partition: InPartition = "",
    as_json: AsJson = False,
    core: CoreAddress = DEFAULT_CORE_ADDRESS,
    tls_ca: TlsCa = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
) -> None:
    """Show the nodes and how full they are, and idle and stranded GPUs by model."""
    from rich.console import RenderableType

    from moorage_api.query_client import QueryClient
    from moorage_api.v1.accelerators_pb2 import ListAcceleratorsResponse
    from moorage_api.v1.query_pb2 import NodeInfo
    from moorage_cli.look import accelerators, tables
    from moorage_cli.look.text import show

    async def question(client: QueryClient) -> tuple[list[NodeInfo], ListAcceleratorsResponse]:
        listed = [] if name or gpus else await client.nodes(partition)
        return listed, await client.accelerators(partition, node=name)

    listed, found = ask(question, Target(core, tls_ca, tls_cert, tls_key))
    if as_json:
        print_json(found if name or gpus else listed)
    elif name and found.devices:
        show(accelerators.model_table(found.models), accelerators.device_table(found.devices))
    elif name or gpus:
        tables.show_by_partition(
            found.models, lambda each: [accelerators.model_table(each)], "No GPUs."
        )
    else:

        def with_models(nodes: list[NodeInfo]) -> list[RenderableType]:
            models = [each for each in found.models if each.partition == nodes[0].partition]
            return tables.node_tables(nodes) + [accelerators.model_table(models)] * bool(models)

        tables.show_by_partition(listed, with_models, "No nodes.")
