"""`moorage suspend`."""

import typer

from moorage_cli.commands._suspension import AsJson, Kubeconfig, Namespace, Target, act

app = typer.Typer()


@app.command()
def suspend(
    target: Target,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    as_json: AsJson = False,
) -> None:
    """Stop a job, free its quota, and keep it down until it is resumed."""
    act(target, namespace, kubeconfig, as_json, suspend=True)
