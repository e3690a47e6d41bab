"""What `moorage suspend` and `moorage resume` share."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from moorage_api.errors import MoorageError

if TYPE_CHECKING:
    from moorage_shim.workloads.suspension import Result

Target = Annotated[
    list[str],
    typer.Argument(
        metavar="[KIND/]NAME",
        help="A job or Workload, such as job/train or rayjob/tune.",
        show_default=False,
    ),
]
Namespace = Annotated[
    str | None, typer.Option("--namespace", "-n", help="Default: the kubeconfig's namespace.")
]
Kubeconfig = Annotated[
    Path | None, typer.Option(help="Default: $KUBECONFIG, ~/.kube/config, or the pod's account.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def act(
    words: list[str],
    namespace: str | None,
    kubeconfig: Path | None,
    as_json: bool,
    *,
    suspend: bool,
) -> None:
    import anyio

    kind, _, name = "/".join(words).rpartition("/")
    if not name or "/" in kind:
        raise MoorageError("name one job, as NAME or KIND/NAME; give its namespace with -n")
    result = anyio.run(_request, kind, name, namespace, kubeconfig, suspend)
    if as_json:
        print(json.dumps(result._asdict()))
        return
    done, nothing = (
        ("suspended", "is already suspended") if suspend else ("resumed", "is not suspended")
    )
    print(f"{result.kind} {result.namespace}/{result.name} {done if result.changed else nothing}")


async def _request(
    kind: str, name: str, namespace: str | None, kubeconfig: Path | None, suspend: bool
) -> "Result":
    from moorage_shim.kube.client import KubeClient
    from moorage_shim.workloads.suspension import set_suspended

    async with KubeClient.from_kubeconfig(kubeconfig) as client:
        namespace = namespace or client.config.namespace
        return await set_suspended(client, kind, namespace, name, suspended=suspend)
