"""The Helm chart, and running its containers as local processes."""

import json
import subprocess
from pathlib import Path

import yaml

from moorage_cli.cluster.binaries import binary

CHART = Path(__file__).parents[2] / "deploy/chart"


def helm(*args, values=None):
    command = [binary("helm"), *args, "--values", "-"]
    result = subprocess.run(command, input=json.dumps(values or {}), capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def render(namespace="moorage", **values):
    """The chart's objects by (kind, name)."""
    text = helm("template", "moorage", CHART, "--namespace", namespace, values=values)
    objects = filter(None, yaml.safe_load_all(text))
    return {(item["kind"], item["metadata"]["name"]): item for item in objects}


def containers(deployment):
    return {item["name"]: item for item in deployment["spec"]["template"]["spec"]["containers"]}


def on_loopback(container):
    """The container's arguments, with no listener open to other machines."""
    return [argument.replace("=0.0.0.0:", "=127.0.0.1:") for argument in container["args"]]


async def account_kubeconfig(plane, api, namespace, name):
    """A kubeconfig with a token of this ServiceAccount."""
    path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token"
    request = await api.request("POST", path, {"spec": {"expirationSeconds": 86400}})
    return plane.write_kubeconfig(f"{namespace}-{name}", {"token": request["status"]["token"]})
