"""`moorage shim`: the shim alone."""

import gc
import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from moorage_api.address import DEFAULT_CORE_ADDRESS, Address
from moorage_api.errors import MoorageError
from moorage_cli.core_options import CoreAddress, TlsCa, TlsCert, TlsKey
from moorage_cli.imports import import_aiohttp

app = typer.Typer()

_OBJECT_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")


class AffinityMatch(StrEnum):
    ALL_TERMS = "all-terms"
    PER_TERM = "per-term"


@app.command()
def shim(
    core: CoreAddress = DEFAULT_CORE_ADDRESS,
    kubeconfig: Annotated[
        Path | None,
        typer.Option(help="Otherwise $KUBECONFIG, the pod's service account or ~/.kube/config."),
    ] = None,
    scheduler_name: Annotated[
        list[str] | None,
        typer.Option(
            help="Place pods with this schedulerName. Repeatable.", show_default="moorage"
        ),
    ] = None,
    namespace: Annotated[
        list[str] | None,
        typer.Option(help="Serve only this namespace. Repeatable.", show_default="all"),
    ] = None,
    admission_config: Annotated[
        Path | None, typer.Option(help="Kueue's Configuration file.")
    ] = None,
    affinity_match: Annotated[
        AffinityMatch,
        typer.Option(help="Whether one pod must meet all of a pod's required affinity terms."),
    ] = AffinityMatch.ALL_TERMS,
    max_gang_timeout: Annotated[
        int, typer.Option(min=1, max=2**31, help="The most seconds that task groups may ask for.")
    ] = 3600,
    max_stand_ins: Annotated[
        int,
        typer.Option(min=0, max=100_000, help="The most pods that show autoscalers waiting jobs."),
    ] = 2000,
    own_namespace: Annotated[
        str,
        typer.Option(help="Where the Lease and the ConfigMaps are.", show_default="the context's"),
    ] = "",
    config_map: Annotated[
        str, typer.Option(help="The ConfigMap that holds queues.yaml. Empty reads none.")
    ] = "yunikorn-configs",
    usage_record: Annotated[
        str, typer.Option(help="Names the ConfigMaps that record usage. Empty keeps none.")
    ] = "moorage-usage",
    shadow: Annotated[
        bool, typer.Option("--shadow", help="Write nothing, and log what would have been done.")
    ] = False,
    leader_elect: Annotated[
        bool, typer.Option("--leader-elect", help="Schedule only while holding the Lease.")
    ] = False,
    lease_name: Annotated[str, typer.Option(help="The Lease's name.")] = "moorage",
    lease_seconds: Annotated[
        int, typer.Option(min=2, max=3600, help="How long a dead leader is waited for.")
    ] = 15,
    pod_name: Annotated[
        str, typer.Option(help="This replica's pod, labelled moorage.io/leader while it leads.")
    ] = "",
    pod_namespace: Annotated[
        str, typer.Option(help="That pod's namespace.", show_default="--own-namespace")
    ] = "",
    shim_http: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Serve the shim's /healthz, /readyz and /metrics."),
    ] = None,
    cluster: Annotated[str, typer.Option(help="This cluster's name, to the core.")] = "kubernetes",
    partition: Annotated[str, typer.Option(help="The queue file's partition to use.")] = "default",
    tls_ca: TlsCa = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
) -> None:
    """Run the shim: watch a cluster, stream it to a core, and carry out the core's decisions."""
    # Loading, and a burst, make many objects and few cycles; the default would collect throughout.
    gc.set_threshold(20_000, 20, 20)
    import_aiohttp()
    import uvloop

    from moorage_api.tls import TlsFiles
    from moorage_shim.settings import Settings
    from moorage_shim.shim import serve

    if shadow and leader_elect:
        raise MoorageError(
            "--shadow writes nothing, so it cannot take a Lease: drop --leader-elect"
        )
    settings = Settings(
        core=str(Address.parse(core)),
        tls=TlsFiles.given(tls_ca, tls_cert, tls_key),
        cluster=cluster,
        partition=partition,
        kubeconfig=kubeconfig,
        scheduler_names=_names("--scheduler-name", scheduler_name or ["moorage"]),
        namespaces=_names("--namespace", namespace or []),
        own_namespace=own_namespace and _name("--own-namespace", own_namespace),
        config_map=config_map and _name("--config-map", config_map),
        usage_record=usage_record and _name("--usage-record", usage_record),
        admission_config=admission_config,
        per_term_default=affinity_match is AffinityMatch.PER_TERM,
        max_gang_timeout=max_gang_timeout,
        max_stand_ins=max_stand_ins,
        shadow=shadow,
        leader_elect=leader_elect,
        lease_name=_name("--lease-name", lease_name),
        lease_seconds=lease_seconds,
        pod_name=pod_name and _name("--pod-name", pod_name),
        pod_namespace=pod_namespace and _name("--pod-namespace", pod_namespace),
        http=Address.parse(shim_http) if shim_http else None,
    )
    uvloop.run(serve(settings))


def _names(option: str, values: list[str]) -> frozenset[str]:
    """Each value may also be a list with commas."""
    return frozenset(_name(option, name.strip()) for each in values for name in each.split(","))


def _name(option: str, name: str) -> str:
    if not _OBJECT_NAME.fullmatch(name):
        raise MoorageError(f"{option} {name!r}: use lower-case letters, digits, '-' and '.'")
    return name
