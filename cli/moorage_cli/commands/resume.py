"""`moorage resume`."""

import typer

from moorage_cli.commands._suspension import AsJson, Kubeconfig, Namespace, Target, act

app = typer.Typer()


@app.command()
def resume(
    target: Target,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    as_json: AsJson = False,
) -> None:
    """Let a suspended or deactivated job queue again."""
    act(target, namespace, kubeconfig, as_json, suspend=False)
