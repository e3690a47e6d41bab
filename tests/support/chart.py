"""The Helm chart, and running its containers as local processes."""

import json
import subprocess
from pathlib import Path

import yaml

from moorage_cli.cluster.binaries import binary
from tests.support import ApiError, pod
from tests.support.cleanup import KEPT_LABEL

CHART = Path(__file__).parents[2] / "deploy/chart"


def helm(*args, values=None):
    command = [binary("helm"), *args, "--values", "-"]
    result = subprocess.run(command, input=json.dumps(values or {}), capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def render(*flags, namespace="moorage", **values):
    """The chart's objects by (kind, name)."""
    text = helm("template", "moorage", CHART, "--namespace", namespace, *flags, values=values)
    objects = filter(None, yaml.safe_load_all(text))
    return {(item["kind"], item["metadata"]["name"]): item for item in objects}


def containers(deployment):
    spec = deployment["spec"]["template"]["spec"]
    return {item["name"]: item for item in [*spec.get("initContainers", ()), *spec["containers"]]}


def on_loopback(container):
    """The container's arguments, with no listener open to other machines."""
    return [argument.replace("=[::]:", "=127.0.0.1:") for argument in container["args"]]


def point_at_loopback(configuration, port):
    """Replace the webhook's Service, which nothing routes to here, by a local port."""
    for hook in configuration["webhooks"]:
        path = hook["clientConfig"]["service"]["path"]
        hook["clientConfig"] = {"url": f"https://127.0.0.1:{port}{path}"}


async def dry_run(api, manifest):
    kind = await api.kind(f"{manifest['apiVersion']}/{manifest['kind']}")
    path = kind.path(manifest["metadata"]["namespace"])
    return await api.request("POST", path, manifest, params={"dryRun": "All"})


async def hands_over_pods(api, namespace):
    """Whether the API server has begun to call the webhook, and trusts it."""
    probe = pod("probe", namespace=namespace, schedulerName="default-scheduler")
    try:
        return (await dry_run(api, probe))["spec"]["schedulerName"] == "moorage"
    except ApiError:
        return False


async def account_kubeconfig(plane, api, namespace, name):
    """A kubeconfig with a token of this ServiceAccount."""
    path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token"
    request = await api.request("POST", path, {"spec": {"expirationSeconds": 86400}})
    return plane.write_kubeconfig(f"{namespace}-{name}", {"token": request["status"]["token"]})


async def install_account(plane):
    """Create the scheduler's account and rights for the whole run, and return its kubeconfig."""
    kinds = ("ServiceAccount", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding")
    objects = render(namespace="default", hami=True)
    # Renamed, so that a test can still install the chart itself.
    objects["ClusterRole", "moorage"]["metadata"]["name"] = "moorage-tests"
    objects["ClusterRoleBinding", "moorage"]["metadata"]["name"] = "moorage-tests"
    objects["ClusterRoleBinding", "moorage"]["roleRef"]["name"] = "moorage-tests"
    async with plane.api() as api:
        for (kind, name), item in objects.items():
            if kind in kinds and name not in ("moorage-webhook", "moorage-view"):
                item["metadata"]["labels"][KEPT_LABEL] = "true"
                await api.create(item)
        return await account_kubeconfig(plane, api, "default", "moorage")
