"""`moorage explain`."""

from __future__ import annotations

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from moorage_api.address import DEFAULT_CORE_ADDRESS
from moorage_api.errors import MoorageError
from moorage_cli.core_options import CoreAddress, TlsCa, TlsCert, TlsKey
from moorage_cli.look.asking import AsJson, InPartition, Target, ask, print_json

if TYPE_CHECKING:
    from moorage_api.query_client import QueryClient
    from moorage_api.v1.query_pb2 import DryRunResponse, Explanation

app = typer.Typer()


@app.command()
def explain(
    name: Annotated[
        str,
        typer.Argument(
            show_default=False,
            help="A pod, job or queue, such as team/train-0, job/train or root.a.",
        ),
    ] = "",
    file: Annotated[
        Path | None,
        typer.Option("--file", "-f", help="Try a Pod, a job or a Workload without submitting it."),
    ] = None,
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", help="The namespace of the pod or job.")
    ] = "",
    kubeconfig: Annotated[
        Path | None,
        typer.Option(
            help="Ask this cluster, with your own rights, not a core. "
            "With --file: apply its defaults, queues and classes."
        ),
    ] = None,
    partition: InPartition = "",
    as_json: AsJson = False,
    core: CoreAddress = "",
    tls_ca: TlsCa = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
) -> None:
    """Say why a pod, job or queue waits, or what would happen to the job in a file."""
    from moorage_cli.look.explanation import show_explanation

    if bool(name) == (file is not None):
        raise MoorageError("give either the name of a pod, job or queue, or -f FILE")
    target = Target(core or DEFAULT_CORE_ADDRESS, tls_ca, tls_cert, tls_key)
    if file is not None:
        _try_file(file, namespace, kubeconfig, partition, target, as_json)
        return
    if core:
        answer = _ask_core(name, namespace, partition, target)
    elif kubeconfig:
        answer = _ask_cluster(name, namespace, kubeconfig)
    else:
        answer = _ask_either(name, namespace, partition, target)
    if as_json:
        print_json(answer)
    else:
        show_explanation(answer, time.time())


def _ask_core(name: str, namespace: str, partition: str, target: Target) -> Explanation:
    kind = ""
    if namespace:
        kind, _, name = name.strip().rpartition("/")
        name = f"{namespace}/{name}"
    return ask(lambda client: client.explain(name, kind=kind, partition=partition), target)


def _ask_cluster(name: str, namespace: str, kubeconfig: Path | None) -> Explanation:
    import anyio

    from moorage_cli.look import from_cluster

    return anyio.run(from_cluster.explain, kubeconfig, name, namespace)


def _ask_either(name: str, namespace: str, partition: str, target: Target) -> Explanation:
    """An operator has a core on this machine, or a port-forward to one. A researcher has not."""
    from grpc import StatusCode

    from moorage_api.channel import CoreError

    try:
        return _ask_core(name, namespace, partition, target)
    except CoreError as error:
        if error.code is not StatusCode.UNAVAILABLE:
            raise
    try:
        return _ask_cluster(name, namespace, None)
    except MoorageError as error:
        raise MoorageError(f"{error} (cannot reach the core at {target.address} either)") from None


def _try_file(
    file: Path,
    namespace: str,
    kubeconfig: Path | None,
    partition: str,
    target: Target,
    as_json: bool,
) -> None:
    from moorage_api.plain import plain
    from moorage_cli.look.cluster_names import resolve
    from moorage_cli.look.explanation import show_dry_run
    from moorage_cli.look.manifests import read_questions
    from moorage_shim.kube.kubeconfig import load_config

    namespace = namespace or (load_config(kubeconfig).namespace if kubeconfig else "default")
    questions = read_questions(file, namespace)

    async def try_each(client: QueryClient) -> list[DryRunResponse]:
        for question in questions:
            question.request.partition = partition
            await resolve(question, kubeconfig)
        return [await client.dry_run(question.request) for question in questions]

    results = list(zip(ask(try_each, target), questions, strict=True))
    if as_json:
        print_json([plain(answer) | {"assumed": question.notes} for answer, question in results])
        return
    for index, (answer, question) in enumerate(results):
        print(end="\n" if index else "")
        show_dry_run(answer, question.notes)
