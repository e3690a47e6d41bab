"""`moorage doctor`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from moorage_cli.commands._suspension import AsJson, Kubeconfig

if TYPE_CHECKING:
    from moorage_shim.workloads.doctor import Finding

app = typer.Typer()


@app.command()
def doctor(kubeconfig: Kubeconfig = None, as_json: AsJson = False) -> None:
    """Find what Kueue leaves in Moorage's way, and print each cure. Exits 1 if there is any."""
    import anyio

    findings = anyio.run(_examine, kubeconfig)
    if as_json:
        print(json.dumps([finding._asdict() for finding in findings]))
    else:
        listing = (f"{finding.problem}\n    {finding.cure}" for finding in findings)
        print("\n".join(listing) or "Nothing is in Moorage's way.")
    raise typer.Exit(bool(findings))


async def _examine(kubeconfig: Path | None) -> list["Finding"]:
    from moorage_shim.kube.client import KubeClient
    from moorage_shim.workloads.doctor import examine

    async with KubeClient.from_kubeconfig(kubeconfig) as client:
        return await examine(client)
