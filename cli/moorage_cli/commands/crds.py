"""`moorage crds`."""

import typer

app = typer.Typer()


@app.command()
def crds() -> None:
    """Print the CRDs of Kueue's API and the PodGroup, for `kubectl apply -f -`."""
    from moorage_shim.workloads.crds import as_yaml

    print(as_yaml(), end="")
