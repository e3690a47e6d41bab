"""Empties the shared control plane between tests. CRDs stay, as adding one takes seconds."""

import contextlib

import anyio

from moorage_cli.cluster.api import ApiError

SERVER_OWNED_GROUPS = ("apiextensions.k8s.io/", "apiregistration.k8s.io/", "flowcontrol.")
KEPT_LABEL = "tests.moorage.io/kept"


async def empty_cluster(api):
    kinds = [
        kind
        for kind in await api.kinds()
        if {"list", "delete"} <= set(kind.verbs)
        and not kind.api_version.startswith(SERVER_OWNED_GROUPS)
    ]
    # Webhooks go first, since their servers are gone; namespaces go once they are empty.
    kinds.sort(key=lambda kind: (kind.name == "Namespace", "Webhook" not in kind.name))
    for kind in kinds:
        with anyio.fail_after(120):
            while leftovers := await _leftovers(api, kind):
                async with anyio.create_task_group() as tasks:
                    for item in leftovers:
                        tasks.start_soon(_remove, api, kind, item["metadata"])
    await _reset_default_namespace(api)


async def _leftovers(api, kind):
    try:
        listed = await api.request("GET", kind.path(), params={"labelSelector": f"!{KEPT_LABEL}"})
    except ApiError as error:
        if error.status == 404:  # The test deleted its CRD.
            return []
        raise
    return [item for item in listed["items"] if kind.name == "Pod" or not _is_built_in(item)]


def _is_built_in(item):
    managers = {entry["manager"] for entry in item["metadata"].get("managedFields", [])}
    return "kube-apiserver" in managers or item["metadata"]["name"] == "kubernetes"


async def _remove(api, kind, metadata):
    path = kind.path(metadata.get("namespace"), metadata["name"])
    with contextlib.suppress(ApiError):  # The caller lists again, and sees what is left.
        if metadata.get("finalizers"):
            await api.request("PATCH", path, {"metadata": {"finalizers": None}})
        options = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
        deleted = await api.request("DELETE", path, options)
        if kind.name == "Namespace":  # No namespace controller runs to do this.
            await api.request("PUT", f"{path}/finalize", {**deleted, "spec": {"finalizers": []}})


async def _reset_default_namespace(api):
    await api.patch("Namespace", "default", {"metadata": {"labels": None, "annotations": None}})
